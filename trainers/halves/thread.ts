/** Calls to a `Half`, in this thread or in one of its own. They are done in order. */

import { InputError } from "../../errors.ts";
import { Half } from "./half.ts";

export type Method = keyof Half;
export type Answer = { value: unknown } | { error: unknown; isInputError: boolean };

export interface Handle {
  call<M extends Method>(
    method: M,
    ...args: Parameters<Half[M]>
  ): Promise<Awaited<ReturnType<Half[M]>>>;
  /** How many calls are not done. It is right even before this thread has seen their answers. */
  readonly backlog: number;
  /** Ends its thread, once it is closed. */
  end(): void;
}

export class LocalHalf implements Handle {
  readonly #half = new Half();
  #last: Promise<unknown> = Promise.resolve();
  readonly backlog = 0;

  call: Handle["call"] = (method, ...args) => {
    const run = () => Reflect.apply(this.#half[method], this.#half, args);
    return this.#last = this.#last.then(run, run);
  };

  end(): void {}
}

export class HalfThread implements Handle {
  readonly #worker = new Worker(new URL("./thread_main.ts", import.meta.url), { type: "module" });
  readonly #backlog = new Int32Array(new SharedArrayBuffer(4));
  readonly #waiting: ((answer: Answer) => void)[] = [];
  #crash?: Answer;

  constructor() {
    this.#worker.postMessage(this.#backlog);
    this.#worker.onmessage = ({ data }: MessageEvent<Answer>): void =>
      this.#waiting.shift()?.(data);
    this.#worker.onerror = (event): void => {
      event.preventDefault();
      this.#crash = { error: new Error(event.message), isInputError: false };
      for (const resolve of this.#waiting.splice(0)) resolve(this.#crash);
    };
  }

  get backlog(): number {
    return Atomics.load(this.#backlog, 0);
  }

  call: Handle["call"] = async (method, ...args): Promise<never> => {
    const answer = this.#crash ?? await new Promise<Answer>((resolve) => {
      this.#waiting.push(resolve);
      Atomics.add(this.#backlog, 0, 1);
      this.#worker.postMessage({ method, args });
    });
    if ("value" in answer) return answer.value as never;
    // An error's class does not survive posting.
    throw answer.isInputError ? new InputError((answer.error as Error).message) : answer.error;
  };

  end(): void {
    this.#worker.terminate();
  }
}
