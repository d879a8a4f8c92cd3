/** Chooses each variant's settings from the same small grid, on seeds that the comparison never uses. */

import { readGrid } from "../../cli/sweep/grid.ts";
import type { Pool } from "../../report/pool.ts";
import type { RunRecord } from "../../report/record.ts";
import type { PartialConfig } from "../../trainers/config/overlay.ts";
import { mean } from "../../trainers/metrics/statistics.ts";
import { Checkpoints } from "../../trainers/run/checkpoints.ts";
import { readBase } from "../../trainers/run/saved_agent.ts";

/** A tuning run is validated at its end, on training instances and against its own opponents. */
export const TUNING = {
  set: [
    "seed=1",
    "checkpointEvery=1000000",
    "evaluation.checkpointInstances=2048",
    "evaluation.opponent=null",
    "evaluation.instances=1",
    "evaluation.solve=false",
  ],
};

const COMPARISON = { seed: 101, seeds: 5 };

async function readScore({ folder, config }: RunRecord): Promise<number> {
  const { architecture } = (await readBase(folder, config))!;
  return (await new Checkpoints(folder, architecture, config).read("latest"))!.score!;
}

/** The config of a sweep that has each variant of `file` once, with the settings that tuned best. */
export async function chooseSettings(file: string, tuned: readonly Pool[]): Promise<PartialConfig> {
  const set = ["checkpointEvery=1000000", "evaluation.checkpointInstances=0"];
  const variants: Record<string, PartialConfig> = {}, best = new Map<string, number>();
  for (const { parts, settings } of (await readGrid(file, { set })).variants) {
    const [name] = parts, pool = tuned.find(({ label }) => label === parts.join(" "))!;
    const score = mean(await Promise.all(pool.runs.map(readScore)));
    if (score <= (best.get(name) ?? -Infinity)) continue;
    best.set(name, score);
    variants[name] = settings;
  }
  return { seed: COMPARISON.seed, sweep: { seeds: COMPARISON.seeds, variants } };
}
