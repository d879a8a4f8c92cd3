/**
 * Keeps a report fresh during training. A worker draws it, because the trainer's thread may be
 * busy for a whole iteration.
 */

import { writeReport } from "../../report/write.ts";

const MIN_PAUSE_MILLISECONDS = 10_000;
/**
 * The pause is at least this many times the last page's drawing time, which caps the cost at 2%.
 */
const PAUSE_PER_COST = 50;

/** The worker's reply: how long the page took, or why it failed. */
export type Refreshed = { milliseconds: number } | { error: string };

export class ReportRefresher implements AsyncDisposable {
  #worker?: Worker;
  /**
   * The refresh in progress. A failed one resolves to false and stays, which stops further ones.
   */
  #pending?: Promise<boolean>;
  #dueAt: number;

  constructor(
    private readonly warn: (message: string) => void,
    private readonly pause = MIN_PAUSE_MILLISECONDS,
  ) {
    this.#dueAt = performance.now() + pause;
  }

  /** Starts on a new page if one is due. */
  refresh(run: string): void {
    if (this.#pending || performance.now() < this.#dueAt) return;
    const started = performance.now();
    this.#pending = this.#draw(run).then((result) => {
      if ("error" in result) {
        this.warn(`the report is no longer refreshed: ${result.error}`);
        return false;
      }
      this.#dueAt = started + Math.max(this.pause, PAUSE_PER_COST * result.milliseconds);
      this.#pending = undefined;
      return true;
    });
  }

  /**
   * Writes the final page, in the worker if that has not failed: it has the plotting library
   * loaded.
   */
  async finish(run: string): Promise<void> {
    const isWorkerUsable = this.#worker && await this.#pending !== false;
    if (!isWorkerUsable || "error" in await this.#draw(run)) await writeReport(run);
  }

  #draw(run: string): Promise<Refreshed> {
    const worker = this.#worker ??= new Worker(new URL("./refresh_worker.ts", import.meta.url), {
      type: "module",
    });
    return new Promise((resolve) => {
      worker.onmessage = ({ data }): void => resolve(data);
      worker.onerror = (event): void => {
        // An error in the worker would otherwise end the training process.
        event.preventDefault();
        resolve({ error: event.message });
      };
      worker.postMessage(run);
    });
  }

  /** Waits for the page in progress, then ends the worker. */
  async [Symbol.asyncDispose](): Promise<void> {
    await this.#pending;
    this.#worker?.terminate();
  }
}
