/**
 * ALFWorld runs on every game of `valid_unseen`, with intervals that resample games.
 *
 *     deno run -A bench/figures/alfworld_learning.ts [--data DIR] [--seed N] RUN…
 */

import { parseArgs } from "node:util";
import { findGames, TASK_TYPES } from "../../envs/alfworld/catalogue.ts";
import { alfworld } from "../../envs/alfworld/mod.ts";
import { requireData } from "../../envs/data_folder.ts";
import { FIRST_HELD_OUT } from "../../envs/environment.ts";
import { compareRuns } from "./held_out.ts";

const { values, positionals: runs } = parseArgs({
  args: Deno.args,
  allowPositionals: true,
  options: { data: { type: "string" }, seed: { type: "string", default: "0" } },
});
const data = values.data ?? await requireData("alfworld");
const selection = { split: "valid_unseen", trainSplits: [], taskTypes: TASK_TYPES };
const games = (await findGames(data, selection)).evaluation.map((_, at) => [FIRST_HELD_OUT + at]);

console.log(`${games.length} games`);
console.log("who | success@1 | success@2 | success@3");
await compareRuns(runs, await alfworld({ data }), games, Number(values.seed));
