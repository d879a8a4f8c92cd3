/** Calls to a `Half` in a thread of its own, or in this one. */

import { InputError } from "../../errors.ts";
import { Guest, type Invitation } from "../../kernels/cpu/guest.ts";
import type { Config } from "../config.ts";
import { watchPulse } from "../watchdog.ts";
import type { Board, Half } from "./half.ts";
import { Line, type LineEnd, lineEnds } from "./line.ts";

export type Method = keyof Half;
export interface Request {
  method: Method;
  args: unknown[];
}
/** An `InputError` goes as its message: its class cannot be posted, and its cause may be anything. */
export type Answer = { value?: unknown } | { error: unknown } | { refusal: string };

/** Waits for a call's result, meanwhile doing `fill`. Results are collected in the order of the calls. */
export type Pending<T> = (fill?: () => Promise<boolean>) => Promise<T>;
type Start = <M extends Method>(
  method: M,
  ...args: Parameters<Half[M]>
) => Pending<Awaited<ReturnType<Half[M]>>>;

export interface FarHalf extends AsyncDisposable {
  start: Start;
}

export function call(half: Half, { method, args }: Request): Promise<never> {
  return Reflect.apply(half[method], half, args);
}

/** It does each call only when its result is collected. */
export function inThisThread(half: Half): FarHalf {
  return {
    start: (method, ...args) => () => call(half, { method, args }),
    [Symbol.asyncDispose]: () => half.close(),
  };
}

/** The first message to the thread, and its answer. They are posted, as a line carries only bytes. */
export interface Opening {
  end: LineEnd;
  board: Board;
  config: Config;
  threads: number;
  invitation: Invitation;
}
export type Greeting = { pulse: Uint32Array; invitation: Invitation } | { failure: string };

export class HalfThread implements FarHalf {
  readonly #worker = new Worker(new URL("./thread_main.ts", import.meta.url), { type: "module" });
  readonly #greeting: Promise<Greeting>;
  /** Both are set once it is open. */
  #line?: Line<Request, Answer>;
  #watch?: Disposable;
  #uncollected = 0;

  /** The thread loads its code while this one goes on. */
  constructor() {
    this.#greeting = new Promise((resolve) => {
      this.#worker.onmessage = ({ data }): void => resolve(data);
      this.#worker.onerror = (event): void => {
        event.preventDefault();
        resolve({ failure: event.message });
        this.#line?.cut(new Error(`a training thread failed: ${event.message}`));
      };
    });
  }

  async open(opening: Omit<Opening, "end">): Promise<void> {
    const [own, end] = lineEnds();
    this.#worker.postMessage({ ...opening, end });
    const greeting = await this.#greeting;
    if ("failure" in greeting) throw new Error(greeting.failure);
    const line = this.#line = new Line(own, new Guest(greeting.invitation));
    this.#watch = watchPulse(greeting.pulse, (message) => line.cut(new InputError(message)));
  }

  readonly start: Start = (method, ...args) => {
    this.#line!.send({ method, args });
    this.#uncollected++;
    return async (fill): Promise<never> => {
      const answer = await this.#collect(fill);
      if ("refusal" in answer) throw new InputError(answer.refusal);
      if ("error" in answer) throw answer.error;
      return answer.value as never;
    };
  };

  async #collect(fill?: () => Promise<boolean>): Promise<Answer> {
    const answer = await this.#line!.receive(fill);
    this.#uncollected--;
    return answer;
  }

  /** Waits until the half has closed its environment, and its backend, which may have threads. */
  async [Symbol.asyncDispose](): Promise<void> {
    try {
      if (this.#line) this.start("close");
      while (this.#uncollected > 0) await this.#collect();
    } catch {
      // The thread has failed or hangs, so there is nothing to wait for.
    }
    this.#watch?.[Symbol.dispose]();
    this.#worker.terminate();
  }
}
