/** The record of a run's earlier stages, as `config.json` holds only the settings of its latest. */

import { z } from "npm:zod@4.6.7";
import { InputError } from "../../util/errors.ts";
import { exists, readJson, writeJson } from "../../util/fs.ts";
import { scheduleAt } from "../algorithm/schedule.ts";
import { changedKeys } from "../config/overlay.ts";
import type { Config } from "../config/schema.ts";
import type { RunFolder } from "./folder.ts";

const STAGES = "stages.json";

const stagesSchema = z.array(
  z.looseObject({ until: z.int().positive(), iterations: z.int().positive() }),
).refine(
  (stages) =>
    stages.every(({ until, iterations }, index) =>
      until <= iterations && until > (stages[index - 1]?.until ?? 0)
    ),
  "each stage must end after the one before it, and within its iterations",
);

/** A stage with the rate and the entropy that it had. */
export type SavedStage = z.output<typeof stagesSchema>[number];

function scheduleSettings(
  { iterations, update: { learningRate, schedule, entropy, entropyDecay }, reflection }: Config,
): Pick<SavedStage, "iterations"> & Record<"update" | "reflection", object> {
  return {
    iterations,
    update: { learningRate, schedule, entropy, entropyDecay },
    reflection: { entropy: reflection.entropy },
  };
}

export async function readStages(folder: RunFolder): Promise<SavedStage[]> {
  const path = folder.file(STAGES);
  return await exists(path) ? await readJson(stagesSchema, path) : [];
}

/**
 * Ends a stage at the checkpoint's `iteration` if `config` has another schedule than the run's saved
 * one, which it must not have replaced yet. Returns all the stages before the one that now runs.
 */
export async function updateStages(
  folder: RunFolder,
  config: Config,
  iteration: number,
  warn: (message: string) => void,
): Promise<SavedStage[]> {
  const saved = await readStages(folder),
    before = scheduleSettings((await folder.readConfig()).config);
  const changed = changedKeys(before, scheduleSettings(config));
  const changedValues = changed.filter((key) => key !== "iterations").join(", ");
  if (changedValues && iteration > 0 && iteration === config.iterations) {
    throw new InputError(
      `${folder.path} has done all its ${iteration} iterations, so another ${changedValues} would ` +
        "change nothing: raise iterations too",
    );
  }
  // A run that falls back to an earlier checkpoint loses the stages, or the part of one, after it.
  const stages = [...saved, ...changed.length > 0 ? [{ until: iteration, ...before }] : []]
    .map((stage) => ({ ...stage, until: Math.min(stage.until, iteration) }))
    .filter(({ until }, index, all) => until > (all[index - 1]?.until ?? 0));
  if (saved.length + stages.length > 0) await writeJson(folder.file(STAGES), stages);
  if (changedValues && iteration > 0) {
    const { learningRate, entropyFactor } = scheduleAt(config, iteration, stages);
    const short = (value: number): number => Number(value.toPrecision(3));
    warn(
      `the schedules do not start again: the run goes on at a learning rate of ${
        short(learningRate)
      } ` +
        `and an entropy bonus of ${short(entropyFactor * config.update.entropy)}`,
    );
  }
  return stages;
}
