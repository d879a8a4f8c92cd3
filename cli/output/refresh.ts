/**
 * Keeps a report fresh during training. A worker draws it, because the trainer's thread may not
 * attend to files for a whole iteration.
 */

import { readRecord } from "../../report/record.ts";
import { writeReport } from "../../report/write.ts";

const MIN_PAUSE_MILLISECONDS = 10_000;
/** The pause is also this many times what a page took, so a long run spends 2% of a core on it. */
const PAUSE_PER_COST = 50;

/** The worker's answer to the path of a run. */
export type Refreshed = { milliseconds: number } | { error: string };

export class ReportRefresher implements AsyncDisposable {
  #worker?: Worker;
  /** The page that is being drawn, or the one that failed. It tells whether it was written. */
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

  /** Writes the last page. A sound worker does it, as it has the plotting library loaded. */
  async finish(run: string): Promise<void> {
    const isSound = this.#worker && await this.#pending !== false;
    if (!isSound || "error" in await this.#draw(run)) await writeReport(await readRecord(run));
  }

  #draw(run: string): Promise<Refreshed> {
    const worker = this.#worker ??= new Worker(new URL("./refresh_worker.ts", import.meta.url), {
      type: "module",
    });
    return new Promise((resolve) => {
      worker.onmessage = ({ data }): void => resolve(data);
      worker.onerror = (event): void => {
        // A report is not worth a run.
        event.preventDefault();
        resolve({ error: event.message });
      };
      worker.postMessage(run);
    });
  }

  /** After this, no page is being written. */
  async [Symbol.asyncDispose](): Promise<void> {
    await this.#pending;
    this.#worker?.terminate();
  }
}
