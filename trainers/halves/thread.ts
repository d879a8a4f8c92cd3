/** Calls to a `Half` in a thread of its own, or in this one. */

import { InputError } from "../../errors.ts";
import type { Board, Half } from "./half.ts";
import { Line, lineEnds } from "./line.ts";

export type Method = keyof Half;
export interface Request {
  method: Method;
  args: unknown[];
}
export type Answer = { value?: unknown } | { error: unknown; isInputError: boolean };

/** Waits for a call's result, meanwhile doing `fill`. Results are collected in the order of the calls. */
export type Pending<T> = (fill?: () => Promise<boolean>) => Promise<T>;
type Start = <M extends Method>(
  method: M,
  ...args: Parameters<Half[M]>
) => Pending<Awaited<ReturnType<Half[M]>>>;

export interface FarHalf extends Disposable {
  start: Start;
}

export function call(half: Half, { method, args }: Request): Promise<never> {
  return Reflect.apply(half[method], half, args);
}

/** It does each call only when its result is collected. */
export function inThisThread(half: Half): FarHalf {
  return {
    start: (method, ...args) => () => call(half, { method, args }),
    [Symbol.dispose]: () => half.close(),
  };
}

export class HalfThread implements FarHalf {
  readonly #worker = new Worker(new URL("./thread_main.ts", import.meta.url), { type: "module" });
  readonly #line: Line<Request, Answer>;

  constructor(board: Board) {
    const [own, other] = lineEnds();
    this.#line = new Line(own);
    this.#worker.postMessage([other, board]);
    this.#worker.onerror = (event): void => {
      event.preventDefault();
      this.#line.cut(new Error(`a training thread failed: ${event.message}`));
    };
  }

  readonly start: Start = (method, ...args) => {
    this.#line.send({ method, args });
    return async (fill): Promise<never> => {
      const answer = await this.#line.receive(fill);
      if (!("isInputError" in answer)) return answer.value as never;
      // An error's class does not survive posting.
      throw answer.isInputError ? new InputError((answer.error as Error).message) : answer.error;
    };
  };

  /** The thread ends once it has closed its half, whose backend may have threads of its own. */
  [Symbol.dispose](): void {
    this.start("close");
    this.#line.cut(new Error("the training thread is closed"));
  }
}
