/**
 * `deno task results`: runs the sweep of each config in this folder, and rewrites docs/ablations.md.
 * Stopped at any point, it goes on where it was. Delete runs/study to start afresh.
 */

import { basename, join } from "node:path";
import { Interrupt } from "../../cli/process/interrupt.ts";
import { sweep } from "../../cli/sweep/sweep.ts";
import { InputError } from "../../util/errors.ts";
import { refuse } from "../support/refuse.ts";
import { listConfigs, type Study, writePage } from "./page.ts";

using interrupt = new Interrupt();
const { signal } = interrupt, studies: Study[] = [];
try {
  for (const config of listConfigs()) {
    const out = join("runs", "study", basename(config, ".toml"));
    const { pools, failures } = await sweep(config, { out }, signal);
    signal.throwIfAborted();
    if (failures > 0) throw new InputError(`runs failed in ${out}, so the page is left as it was`);
    studies.push({ config, pools });
  }
  console.log(await writePage("docs", studies));
} catch (error) {
  if (signal.aborted) console.error("stopped. The same command goes on.");
  else if (error instanceof InputError) refuse(error.message);
  else throw error;
}
