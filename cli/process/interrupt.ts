/** Turns Ctrl-C and SIGTERM into an AbortSignal. A second one exits at once. */

import { EXIT } from "../output/terminal.ts";

const SIGNALS = ["SIGINT", "SIGTERM"] as const;

/** Signals this close count as one: `deno task` forwards a Ctrl-C that the terminal also sends. */
const DUPLICATE_MILLISECONDS = 250;

/** Set for a run of a sweep. It may get one signal twice, at any distance, and the sweep can kill it. */
export const IGNORE_REPEATS = "REMATCH_IGNORE_REPEATED_SIGNALS";

export class Interrupt implements Disposable {
  readonly #controller = new AbortController();
  readonly #listeners = new DisposableStack();
  readonly signal: AbortSignal = this.#controller.signal;
  #receivedAt = 0;

  constructor() {
    for (const name of SIGNALS) {
      const listener = (): void => this.#receive(EXIT[name]);
      Deno.addSignalListener(name, listener);
      this.#listeners.defer(() => Deno.removeSignalListener(name, listener));
    }
  }

  #receive(exitCode: number): void {
    if (!this.signal.aborted) {
      this.#receivedAt = performance.now();
      Deno.exitCode = exitCode;
      this.#controller.abort();
    } else if (
      !Deno.env.has(IGNORE_REPEATS) && performance.now() - this.#receivedAt > DUPLICATE_MILLISECONDS
    ) {
      Deno.exit(exitCode);
    }
  }

  [Symbol.dispose](): void {
    this.#listeners.dispose();
  }
}
