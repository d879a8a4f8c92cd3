/**
 * A `Station` in a thread of its own. Both backends block their thread while they compute, and the
 * main one must stay free to tell the server that this worker is alive.
 */

import { InputError } from "../../../util/errors.ts";
import { watchPulse } from "../../rollout/watchdog.ts";
import type { WorkerOptions } from "./lookup.ts";
import { type Content, type Job, type RunManifest, weightsOf } from "./messages.ts";
import type { Delivery, Facts } from "./station.ts";

export type Request =
  | { kind: "open"; brief: RunManifest; model: string; own: WorkerOptions }
  | { kind: "work"; job: Job; delivery: Delivery }
  | { kind: "close" };

export type Answer = { value: unknown } | { error: string };

/** Whatever fails inside the thread is thrown as an `InputError`: trying again would not help. */
export class StationThread implements AsyncDisposable {
  readonly #worker = new Worker(new URL("./thread_main.ts", import.meta.url), { type: "module" });
  #waiting?: (answer: Answer) => void;
  #crash?: Answer;
  #held = new Set<string>();
  #watch?: Disposable;

  constructor() {
    this.#worker.onmessage = ({ data }: MessageEvent<Answer>): void => this.#waiting?.(data);
    this.#worker.onerror = (event): void => {
      event.preventDefault();
      this.#fail(event.message);
    };
  }

  #fail(error: string): void {
    this.#crash = { error };
    this.#waiting?.(this.#crash);
  }

  async #ask<T>(request: Request, transfer: Transferable[] = []): Promise<T> {
    const answer = this.#crash ?? await new Promise<Answer>((resolve) => {
      this.#waiting = resolve;
      this.#worker.postMessage(request, transfer);
    });
    this.#waiting = undefined;
    if ("error" in answer) throw new InputError(answer.error);
    return answer.value as T;
  }

  async open(brief: RunManifest, model: string, own: WorkerOptions): Promise<Facts> {
    const facts = await this.#ask<Facts>({ kind: "open", brief, model, own });
    // A step that loops for ever would keep its job, since this thread goes on saying that all is well.
    this.#watch = watchPulse(facts.pulse, (message) => this.#fail(message));
    return facts;
  }

  /** `fetch` is asked only for the weights that the thread does not hold. */
  async work(
    job: Job,
    fetch: (content: Content) => Promise<Uint8Array<ArrayBuffer>>,
  ): Promise<{ result: Uint8Array; seconds: number }> {
    const contents = weightsOf(job), delivery: Delivery = new Map();
    for (const content of contents) {
      if (this.#held.has(content.hash) || delivery.has(content.hash)) continue;
      delivery.set(content.hash, await fetch(content));
    }
    this.#held = new Set(contents.map(({ hash }) => hash));
    const buffers = [...delivery.values()].map(({ buffer }) => buffer), started = performance.now();
    const result = await this.#ask<Uint8Array>({ kind: "work", job, delivery }, buffers);
    return { result, seconds: (performance.now() - started) / 1000 };
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#watch?.[Symbol.dispose]();
    // A thread in the middle of a job would not answer until its end.
    if (!this.#waiting) await this.#ask({ kind: "close" }).catch(() => {});
    this.#worker.terminate();
  }
}
