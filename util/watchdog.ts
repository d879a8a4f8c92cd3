/**
 * Detects an environment's step that never ends. A step that waits is timed in its own thread. A
 * step that loops blocks that thread's timers, so another thread has to watch for it.
 */

import { createContext, Script } from "node:vm";

/** Counting a timer's ticks, not time, keeps a busy or sleeping machine from looking like a hang. */
const TICKS = 4;

const CALL = 0, INSTANCE = 1, STEP = 2, SECONDS = 3;
/** The step that this thread is running, in shared memory. Its call number is 0 between steps. */
export const currentStep: Uint32Array = new Uint32Array(new SharedArrayBuffer(16));
let calls = 0;

/** Calls `onHang` when another thread stays in one step for a second longer than its limit. */
export function watchForHang(other: Uint32Array, onHang: (message: string) => void): Disposable {
  let seen = 0, seconds = 0;
  const timer = setInterval(() => {
    const call = Atomics.load(other, CALL);
    seconds = call !== 0 && call === seen ? seconds + 1 : 0;
    seen = call;
    if (seconds <= other[SECONDS]) return;
    onHang(`the environment hangs at instance ${other[INSTANCE]}, step ${other[STEP]}`);
  }, 1000);
  return { [Symbol.dispose]: (): void => clearInterval(timer) };
}

/** A process that runs the steps of many attempts, one after another. */
export interface StepQueue {
  /** A number that changes whenever it starts a step. */
  position(): number;
  /** Fails the step that it is running. */
  abort(error: Error): void;
}

/** While a queue is busy, an attempt may only be waiting in line, so the queue is timed instead. */
export const busyQueues: Set<StepQueue> = new Set();

function timeoutError(seconds: number): Error {
  return new Error(`it gave no answer in ${seconds} s. If it is slow, raise stepTimeout`);
}

/** Makes the function that, at each tick, aborts the queues that have stayed too long in one step. */
function watchQueues(seconds: number): () => void {
  const stalls = new WeakMap<StepQueue, { position: number; ticks: number }>();
  return () =>
    busyQueues.forEach((queue) => {
      const position = queue.position(), last = stalls.get(queue);
      const ticks = last?.position === position ? last.ticks + 1 : 0;
      stalls.set(queue, { position, ticks });
      if (ticks === TICKS) queue.abort(timeoutError(seconds));
    });
}

/** Watchdogs with one time limit share a timer, as Deno's are costly to make. */
const timers = new Map<number, { id: ReturnType<typeof setInterval>; users: Set<Watchdog> }>();
let sandbox: { script: Script; context: { call?: () => unknown } } | undefined;

/** Limits the time of one attempt's steps. */
export class Watchdog implements Disposable {
  hasFired = false;
  /** The ticks since the step began, or -1 while the clock is stopped. */
  #ticks = -1;
  #reject?: (error: Error) => void;

  /** With `interruptsLoops`, the engine stops a step that loops. That costs about 0.1 ms a step. */
  constructor(private readonly seconds: number, private readonly interruptsLoops = false) {
    if (!timers.has(seconds)) {
      const users = new Set<Watchdog>(), period = Math.min(seconds * 1000 / TICKS, 2 ** 31 - 1);
      const tickQueues = watchQueues(seconds);
      const tickUsers = (): void => users.forEach((user) => user.#tick());
      const id = setInterval(() => busyQueues.size > 0 ? tickQueues() : tickUsers(), period);
      timers.set(seconds, { id, users });
    }
    timers.get(seconds)!.users.add(this);
  }

  /** Runs a step. One that answers with a promise is rejected if it takes too long. */
  run<T>(call: () => T | Promise<T>, instance: number, step: number): T | Promise<T> {
    this.start();
    currentStep[INSTANCE] = instance;
    currentStep[STEP] = step;
    currentStep[SECONDS] = Math.ceil(this.seconds);
    Atomics.store(currentStep, CALL, calls = calls % 2 ** 30 + 1);
    try {
      const result = this.interruptsLoops ? this.#interruptibly(call) : call();
      if (typeof (result as Promise<T> | undefined)?.then !== "function") return result;
      return new Promise((resolve, reject) => {
        this.#reject = reject;
        (result as Promise<T>).then(resolve, reject);
      });
    } finally {
      Atomics.store(currentStep, CALL, 0);
    }
  }

  start(): void {
    this.#ticks = 0;
  }

  stop(): void {
    this.#ticks = -1;
  }

  #tick(): void {
    if (this.#ticks >= 0 && this.#ticks++ === TICKS) this.#reject?.(this.#fire());
  }

  #fire(): Error {
    this.hasFired = true;
    return timeoutError(this.seconds);
  }

  /** Runs a call, up to its first `await`, as a script with a time limit. */
  #interruptibly<T>(call: () => T): T {
    const { script, context } = sandbox ??= {
      script: new Script("call()"),
      context: createContext({}),
    };
    context.call = call;
    try {
      return script.runInContext(context, { timeout: Math.ceil(1000 * this.seconds) });
    } catch (error) {
      throw (error as { code?: string })?.code === "ERR_SCRIPT_EXECUTION_TIMEOUT"
        ? this.#fire()
        : error;
    }
  }

  [Symbol.dispose](): void {
    const { id, users } = timers.get(this.seconds)!;
    users.delete(this);
    if (users.size > 0) return;
    clearInterval(id);
    timers.delete(this.seconds);
  }
}
