/** A run's closing evaluation, as a model card shows it. */

import { z } from "npm:zod@4.6.7";
import { exists, readJson } from "../../../util/fs.ts";
import { portableName } from "../../config/paths.ts";
import type { RunFolder } from "../folder.ts";
import { code, table } from "./markdown.ts";

const numbers = z.array(z.number());
const intervals = z.array(z.tuple([z.number(), z.number()]).nullable());
const resultsSchema = z.object({
  success: numbers,
  latestReward: numbers,
  intervals: z.object({ success: intervals, latestReward: intervals }),
});
const evaluationSchema = resultsSchema.extend({
  iteration: z.number().nullable(),
  instances: z.number(),
  opponents: z.record(z.string(), z.unknown()),
  demonstrations: z.string().nullable(),
  control: resultsSchema,
  chance: resultsSchema,
});

/** Describes the results of the weights of `iteration`, or says how to get them. */
export async function describeResults(
  folder: RunFolder,
  iteration: number | null,
): Promise<string> {
  const path = folder.file("evaluation.json");
  const { data } = evaluationSchema.safeParse(
    await exists(path) && await readJson(z.unknown(), path),
  );
  if (!data || iteration === null || data.iteration !== iteration) {
    return "The run holds no evaluation of these weights. `deno task eval RUN` makes one.";
  }
  const { instances, demonstrations, control, chance } = data;
  const cells = (measure: "success" | "latestReward", attempt: number): string[] => {
    const ends = data.intervals[measure][attempt]?.map((end) => end.toFixed(3));
    const [own, ...others] = [data, control, chance].map((of) => of[measure][attempt].toFixed(3));
    return [ends ? `${own} (${ends.join(" to ")})` : own, ...others];
  };
  const opponents = Object.keys(data.opponents).map((name) => code(portableName(name))).join(", ");
  return [
    `On ${instances} held-out instances${
      opponents && ` against ${opponents}`
    }, with 95% intervals:`,
    table(
      ["Attempt", "Won by then", "Control", "Chance", "Reward", "Control", "Chance"],
      data.success.map((
        _,
        at,
      ) => [`${at + 1}`, ...cells("success", at), ...cells("latestReward", at)]),
    ),
    "The control is the same agent with its memory wiped between attempts, and chance is random " +
    `legal play. Training used ${demonstrations === null ? "no " : ""}demonstrations.`,
  ].join("\n\n");
}
