/**
 * Runs each kernel call as tasks shared between the calling thread and Workers.
 *
 * A call can last microseconds, so Workers spin briefly before they sleep. Tasks are claimed, not
 * assigned: the caller never waits for a Worker that is asleep or has lost its core. Each thread's
 * share ends in smaller pieces, so that none is left long at work while the others wait.
 */

import type { Heap } from "./heap.ts";
import { module } from "./module.js";

/** The exports of `assembly/mod.ts`. */
export type KernelName =
  | "adamW"
  | "addAncestorShares"
  | "addBias"
  | "advantages"
  | "attention"
  | "attentionBackward"
  | "chooseTile"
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
  | "swigluBackward";

export const MAX_TASKS = 256;
export const MAX_HALVINGS = 2;
export const MAX_THREADS = 64;
const MAX_PIECES = MAX_TASKS + MAX_THREADS * MAX_HALVINGS;
export const SCRATCH_BYTES = 768 * 1024;

/**
 * `count` tasks, of which each thread's last is cut into a half, a quarter and so on, `halvings`
 * times. A kernel gets such a piece as one of more tasks, so any number must give it the same result.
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
  done: 16,
  failed: 17,
  asleep: 32,
  guests: 33,
  claims: 48,
  /** For each piece, its task and how many there are of its size. */
  shares: 48 + MAX_PIECES,
};

/** What a thread needs, all of which can be posted to a Worker. */
export interface Station {
  module: WebAssembly.Module;
  memory: WebAssembly.Memory;
  control: Int32Array;
  args: Float64Array;
  slot: typeof SLOT;
  scratch: number;
  /** Where in the tasks it starts, from 0 to 1: the same rows each call, so they stay in its cache. */
  home: number;
}

/**
 * Returns a function that does whatever tasks of a call are still open, and says if there were any.
 * Workers get this and `serve` as source text, so neither may use anything else from this file.
 */
export function taskRunner(station: Station): (call: number) => boolean {
  const { module, memory, control, args: a, slot, scratch, home } = station;
  const { exports } = new WebAssembly.Instance(module, { env: { memory } });
  const kernels = Object.values(exports) as ((...args: number[]) => void)[];
  let pages = 0;
  return (call: number): boolean => {
    const pieces = control[slot.pieces];
    const first = Math.floor(home * pieces);
    let hadAny = false;
    for (let i = 0; i < pieces; i++) {
      const piece = (first + i) % pieces, share = slot.shares + 2 * piece;
      // An open piece holds its call's number, so a thread that wakes late cannot take a newer one.
      if (Atomics.compareExchange(control, slot.claims + piece, call, 0) !== call) continue;
      try {
        // Growing by nothing makes this thread's bounds checks see what another has added.
        if (pages !== control[slot.pages]) pages = memory.grow(0);
        // deno-fmt-ignore
        kernels[control[slot.kernel]](
          control[share], control[share + 1], scratch,
          a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13], a[14],
          a[15], a[16], a[17], a[18],
        );
      } catch {
        Atomics.store(control, slot.failed, 1);
      }
      Atomics.add(control, slot.done, 1);
      hadAny = true;
    }
    return hadAny;
  };
}

/** A Worker's whole life. */
function serve({ control, slot }: Station, runTasks: (call: number) => void): void {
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

export class ThreadPool implements Disposable {
  readonly #control = new Int32Array(new SharedArrayBuffer((SLOT.shares + 2 * MAX_PIECES) * 4));
  /** The arguments of the next call, after the three that every kernel takes. */
  readonly args = new Float64Array(new SharedArrayBuffer(19 * 8));
  readonly #indices = new Map(WebAssembly.Module.exports(module).map(({ name }, i) => [name, i]));
  readonly #runTasks: (call: number) => void;
  readonly #workers: Worker[] = [];
  #call = 0;
  /** Where the threads' scratch memory ends and arrays start. */
  endOfScratch = 0;
  /** How many threads the next call should be cut for: its own, and any guests. */
  hands: number;

  private constructor(private readonly heap: Heap, readonly threads: number) {
    this.hands = threads;
    this.#runTasks = taskRunner(this.#station(0));
  }

  static async start(heap: Heap, threads: number): Promise<ThreadPool> {
    const pool = new ThreadPool(heap, threads);
    // A Blob URL needs no permission, unlike a Worker from a file or from the network.
    const script = `onmessage = ({ data }) => {
      const runTasks = (${taskRunner})(data);
      postMessage("ready");
      (${serve})(data, runTasks);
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

  /** The station of a `Guest`. */
  invite(): Station {
    return this.#station(this.threads / (this.threads + 1));
  }

  #station(home: number): Station {
    const scratch = this.heap.allocate(SCRATCH_BYTES);
    this.endOfScratch = scratch + SCRATCH_BYTES;
    return {
      module,
      memory: this.heap.memory,
      control: this.#control,
      args: this.args,
      slot: SLOT,
      scratch,
      home,
    };
  }

  #spawn(url: string, thread: number): Promise<unknown> {
    const worker = new Worker(url, { type: "module" });
    this.#workers.push(worker);
    worker.postMessage(this.#station(thread / this.threads));
    return new Promise((resolve, reject) => {
      worker.onmessage = resolve;
      worker.onerror = (event) => {
        event.preventDefault();
        reject(new Error(`a cpu thread did not start: ${event.message}`));
      };
    });
  }

  /** Lists the pieces of a call, and returns their number. */
  #cut(count: number, halvings: number): number {
    const control = this.#control, perThread = count / this.hands;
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
    const control = this.#control, pieces = this.#cut(count, halvings);
    const call = this.#call = this.#call % 2 ** 30 + 1;
    control[SLOT.kernel] = this.#indices.get(kernel)!;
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
    this.hands = this.threads + Atomics.load(control, SLOT.guests);
    if (Atomics.exchange(control, SLOT.failed, 0)) {
      throw new Error(`the cpu kernel ${kernel} reached outside its memory`);
    }
  }

  [Symbol.dispose](): void {
    Atomics.store(this.#control, SLOT.call, -1);
    Atomics.notify(this.#control, SLOT.call);
    for (const worker of this.#workers.splice(0)) worker.terminate();
  }
}
