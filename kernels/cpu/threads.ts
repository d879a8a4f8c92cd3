/**
 * Runs each kernel call as tasks shared between the calling thread and Workers.
 *
 * A call can last microseconds, so Workers spin briefly before they sleep. Threads steal work, so
 * the caller never waits for a Worker that is asleep or has lost its core. Each thread's
 * share ends in smaller pieces, so that none is left long at work while the others wait.
 */

import type { Heap } from "./heap.ts";
import { NATIVE_KERNELS, type NativeCode, RUN_TASK, type RunNativeTask } from "./native/library.ts";

/** The kernels that `assembly/mod.ts` exports. */
export type KernelName =
  | "adamW"
  | "addAncestorShares"
  | "addBias"
  | "advantages"
  | "attention"
  | "attentionBackward"
  | "copy"
  | "gather"
  | "gatherBackward"
  | "matmul"
  | "matvec"
  | "policyLoss"
  | "rmsNorm"
  | "rmsNormBackward"
  | "sample"
  | "splitHeads"
  | "splitHeadsBackward"
  | "sumRows"
  | "sumSquares"
  | "swiglu"
  | "swigluBackward"
  | "useWideTile";

export const MAX_TASKS = 256;
export const MAX_HALVINGS = 2;
export const MAX_THREADS = 64;
const MAX_PIECES = MAX_TASKS + MAX_THREADS * MAX_HALVINGS;
export const SCRATCH_BYTES = 768 * 1024;

/**
 * `count` tasks, of which each thread's last is cut into a half, a quarter and so on, `halvings`
 * times. A kernel sees such a piece as one task of a larger count, so its result must not depend on
 * the count.
 */
export interface Tasks {
  count: number;
  halvings: number;
}

/** Indices into the control words. Those written by different threads are a cache line apart. */
const SLOT = {
  call: 0,
  kernel: 1,
  pieces: 2,
  pages: 3,
  /** The kernel's number in the native library, or -1 to run it in WebAssembly. */
  nativeKernel: 4,
  done: 16,
  failed: 17,
  asleep: 32,
  claims: 48,
  /** Two words for each piece: its index and its count, as the kernel sees them. */
  shares: 48 + MAX_PIECES,
};

/** The state of one thread, all of which can be posted to a Worker. */
interface ThreadState {
  module: WebAssembly.Module;
  memory: WebAssembly.Memory;
  control: Int32Array;
  args: Float64Array;
  slot: typeof SLOT;
  scratch: number;
  /**
   * The point in a call's pieces at which this thread starts, from 0 to 1. It then tends to get the
   * same rows in every call, and finds them in its cache.
   */
  firstPiece: number;
}

/**
 * Returns a function that claims and runs the open pieces of a call.
 * Workers get this and `serve` as source text, so neither may use anything else from this file.
 */
function createTaskRunner(state: ThreadState, runNative?: RunNativeTask): (call: number) => void {
  const { module, memory, control, args: a, slot, scratch, firstPiece } = state;
  const { exports } = new WebAssembly.Instance(module, { env: { memory } });
  const kernels = Object.values(exports) as ((...args: number[]) => void)[];
  // A shared memory keeps its address when it grows.
  const heapAddress = runNative ? Deno.UnsafePointer.of(new Uint8Array(memory.buffer)) : null;
  const argsAddress = runNative ? Deno.UnsafePointer.of(a) : null;
  let pages = 0;
  const runPiece = (task: number, tasks: number): void => {
    const native = control[slot.nativeKernel];
    if (native >= 0) {
      if (runNative!(native, task, tasks, scratch, heapAddress, argsAddress)) return;
      throw new RangeError("an index is out of bounds");
    }
    // Growing by nothing makes this thread's bounds checks see the pages that another has added.
    if (pages !== control[slot.pages]) pages = memory.grow(0);
    // deno-fmt-ignore
    kernels[control[slot.kernel]](
      task, tasks, scratch,
      a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13], a[14],
      a[15], a[16], a[17], a[18],
    );
  };
  return (call: number): void => {
    const pieces = control[slot.pieces], first = Math.floor(firstPiece * pieces);
    for (let i = 0; i < pieces; i++) {
      const piece = (first + i) % pieces, share = slot.shares + 2 * piece;
      // An open piece holds its call's number, so a thread that wakes late cannot take a newer one.
      if (Atomics.compareExchange(control, slot.claims + piece, call, 0) !== call) continue;
      try {
        runPiece(control[share], control[share + 1]);
      } catch {
        Atomics.store(control, slot.failed, 1);
      }
      Atomics.add(control, slot.done, 1);
    }
  };
}

/** A Worker's main loop: waits for each call, and helps with it. */
function serve({ control, slot }: ThreadState, runTasks: (call: number) => void): void {
  for (let seen = 0;;) {
    for (let spins = 0; spins < 50_000 && Atomics.load(control, slot.call) === seen; spins++);
    if (Atomics.load(control, slot.call) === seen) {
      Atomics.add(control, slot.asleep, 1);
      Atomics.wait(control, slot.call, seen);
      Atomics.sub(control, slot.asleep, 1);
    }
    seen = Atomics.load(control, slot.call);
    if (seen < 0) return;
    runTasks(seen);
  }
}

const NATIVE_NUMBERS = new Map<string, number>(NATIVE_KERNELS.map((name, i) => [name, i]));

export class ThreadPool implements Disposable {
  readonly #control = new Int32Array(new SharedArrayBuffer((SLOT.shares + 2 * MAX_PIECES) * 4));
  /** The arguments of the next call, after the three that every kernel takes. */
  readonly args = new Float64Array(new SharedArrayBuffer(19 * 8));
  readonly #runTasks: (call: number) => void;
  readonly #workers: Worker[] = [];
  readonly #wasmNumbers: Map<string, number>;
  #call = 0;
  /** The address at which the threads' scratch memory ends and arrays start. */
  endOfScratch = 0;

  private constructor(
    private readonly module: WebAssembly.Module,
    private readonly heap: Heap,
    readonly threads: number,
    readonly native?: NativeCode,
  ) {
    this.#wasmNumbers = new Map(WebAssembly.Module.exports(module).map(({ name }, i) => [name, i]));
    this.#runTasks = createTaskRunner(this.#createState(0), native?.runTask);
  }

  /** Without `native`, every kernel runs in WebAssembly. */
  static async start(heap: Heap, threads: number, native?: NativeCode): Promise<ThreadPool> {
    // Imported here, because a Deno that cannot load this module must first be told it is too old.
    const { module } = await import("./module.js");
    const pool = new ThreadPool(module, heap, threads, native);
    // A Blob URL needs no permission, unlike a Worker from a file or from the network.
    const script = `onmessage = ({ data: { state, library } }) => {
      const native = library && Deno.dlopen(library.path, library.symbols).symbols.runTask;
      const runTasks = (${createTaskRunner})(state, native);
      postMessage("ready");
      (${serve})(state, runTasks);
    };`;
    const url = URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
    try {
      await Promise.all(Array.from({ length: threads - 1 }, (_, i) => pool.#spawn(url, i + 1)));
      return pool;
    } catch (error) {
      pool[Symbol.dispose]();
      throw error;
    } finally {
      URL.revokeObjectURL(url);
    }
  }

  #createState(thread: number): ThreadState {
    const scratch = this.heap.allocate(SCRATCH_BYTES);
    this.endOfScratch = scratch + SCRATCH_BYTES;
    return {
      module: this.module,
      memory: this.heap.memory,
      control: this.#control,
      args: this.args,
      slot: SLOT,
      scratch,
      firstPiece: thread / this.threads,
    };
  }

  #spawn(url: string, thread: number): Promise<unknown> {
    const worker = new Worker(url, { type: "module" });
    this.#workers.push(worker);
    const { native } = this;
    const library = native &&
      { path: native.path, symbols: { runTask: { ...RUN_TASK, name: native.build } } };
    worker.postMessage({ state: this.#createState(thread), library });
    return new Promise((resolve, reject) => {
      worker.onmessage = resolve;
      worker.onerror = (event) => {
        event.preventDefault();
        reject(new Error(`a cpu thread did not start: ${event.message}`));
      };
    });
  }

  /** Lists the pieces of a call, and returns their number. */
  #listPieces(count: number, halvings: number): number {
    const control = this.#control, perThread = count / this.threads;
    let at = SLOT.shares;
    for (let whole = 0; whole < count; whole++) {
      let task = whole, tasks = count;
      for (let i = 0; i < halvings && (whole + 1) % perThread === 0; i++, task++) {
        control[at++] = task *= 2;
        control[at++] = tasks *= 2;
      }
      control[at++] = task;
      control[at++] = tasks;
    }
    return (at - SLOT.shares) / 2;
  }

  /** Calls a kernel once for each piece of its {@link Tasks}, and returns when all are done. */
  run(kernel: KernelName, count: number, halvings = 0): void {
    const control = this.#control, pieces = this.#listPieces(count, halvings);
    const call = this.#call = this.#call % 2 ** 30 + 1;
    control[SLOT.kernel] = this.#wasmNumbers.get(kernel)!;
    control[SLOT.nativeKernel] = this.native ? NATIVE_NUMBERS.get(kernel) ?? -1 : -1;
    control[SLOT.pieces] = pieces;
    control[SLOT.pages] = this.heap.words.length / 16384;
    control[SLOT.done] = 0;
    for (let piece = 0; piece < pieces; piece++) Atomics.store(control, SLOT.claims + piece, call);
    if (pieces > 1) {
      Atomics.store(control, SLOT.call, call);
      if (Atomics.load(control, SLOT.asleep) > 0) Atomics.notify(control, SLOT.call);
    }
    this.#runTasks(call);
    while (Atomics.load(control, SLOT.done) < pieces);
    if (Atomics.exchange(control, SLOT.failed, 0)) {
      throw new RangeError(`the cpu kernel ${kernel} was given an index that is out of bounds`);
    }
  }

  [Symbol.dispose](): void {
    Atomics.store(this.#control, SLOT.call, -1);
    Atomics.notify(this.#control, SLOT.call);
    for (const worker of this.#workers.splice(0)) worker.terminate();
  }
}
