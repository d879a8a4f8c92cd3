/**
 * Reports an environment's step that loops for ever in the main thread. Such a step blocks every
 * timer and signal handler, so only another thread can notice it, and can only end the process.
 */

import { currentStep, watchForHang } from "../../util/watchdog.ts";

const THREAD_NAME = "loop-watch";

/** Runs this module in a second thread, until the process exits. */
export function watchForLoops(): void {
  new Worker(import.meta.url, { type: "module", name: THREAD_NAME }).postMessage(currentStep);
}

function reportAndKill(message: string): void {
  console.error(
    `\nerror: ${message}: it has not returned within stepTimeout. The last checkpoint is good`,
  );
  Deno.kill(Deno.pid, "SIGKILL");
}

if (self.name === THREAD_NAME) {
  addEventListener("message", (event) => watchForHang((event as MessageEvent).data, reportAndKill));
}
