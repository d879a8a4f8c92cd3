/** Calls to a `Half`, in this thread or in one of its own. They are done in order. */

import { InputError } from "../../errors.ts";
import { Half } from "./half.ts";

/** Waking a sleeping thread takes a tenth of a step, so a short wait is spent awake. */
const SPIN_MILLISECONDS = 4;

/** Indices into the counts of messages that two threads share. */
export const POSTED = { calls: 0, answers: 1 };

export type Method = Exclude<keyof Half, "prepare">;
export type Answer = { value: unknown } | { error: unknown; isInputError: boolean };
type Call = <M extends Method>(
  method: M,
  ...args: Parameters<Half[M]>
) => Promise<Awaited<ReturnType<Half[M]>>>;

export interface Handle {
  call: Call;
  /** Whether every call is answered, even if this thread has yet to see it. */
  isDone(): boolean;
  /** Ends its thread, once it is closed. */
  end(): void;
}

export class LocalHalf implements Handle {
  readonly #half = new Half();
  #last: Promise<unknown> = Promise.resolve();

  #enqueue<T>(work: () => Promise<T>): Promise<T> {
    return this.#last = this.#last.then(work, work);
  }

  readonly call: Call = (method, ...args) =>
    this.#enqueue(() => Reflect.apply(this.#half[method], this.#half, args));

  /** Prepares lessons, and then spins for a while, until a message has been posted. */
  fillWait(isPosted: () => boolean): Promise<void> {
    return this.#enqueue(async () => {
      while (!isPosted() && await this.#half.prepare());
      const deadline = performance.now() + SPIN_MILLISECONDS;
      while (!isPosted() && performance.now() < deadline);
    });
  }

  isDone(): boolean {
    return true;
  }

  end(): void {}
}

export class HalfThread implements Handle {
  readonly #worker = new Worker(new URL("./thread_main.ts", import.meta.url), { type: "module" });
  readonly #posted = new Int32Array(new SharedArrayBuffer(8));
  readonly #waiting: ((answer: Answer) => void)[] = [];
  #crash?: Answer;

  constructor() {
    this.#worker.postMessage(this.#posted);
    this.#worker.onmessage = ({ data }: MessageEvent<Answer>): void =>
      this.#waiting.shift()?.(data);
    this.#worker.onerror = (event): void => {
      event.preventDefault();
      this.#crash = { error: new Error(event.message), isInputError: false };
      for (const resolve of this.#waiting.splice(0)) resolve(this.#crash);
    };
  }

  readonly call: Call = async (method, ...args): Promise<never> => {
    const answer = this.#crash ?? await new Promise<Answer>((resolve) => {
      this.#waiting.push(resolve);
      this.#worker.postMessage({ method, args });
      Atomics.add(this.#posted, POSTED.calls, 1);
    });
    if ("value" in answer) return answer.value as never;
    // An error's class does not survive posting.
    throw answer.isInputError ? new InputError((answer.error as Error).message) : answer.error;
  };

  isDone(): boolean {
    return Atomics.load(this.#posted, POSTED.answers) === this.#posted[POSTED.calls];
  }

  end(): void {
    this.#worker.terminate();
  }
}
