/** The worker that redraws a report for `ReportRefresher`. Each message is the path of a run. */

import { messageOf } from "../../util/errors.ts";
import type { Refreshed } from "./refresh.ts";

// Loaded at once, so that loading does not count as the cost of the first page.
import "../../report/run_page.ts";
import { writeReport } from "../../report/write.ts";

const trainer = self as unknown as Pick<Worker, "onmessage" | "postMessage">;

trainer.onmessage = async ({ data: run }): Promise<void> => {
  const started = performance.now();
  const result: Refreshed = await writeReport(run).then(
    () => ({ milliseconds: performance.now() - started }),
    (error: unknown) => ({ error: messageOf(error) }),
  );
  trainer.postMessage(result);
};
