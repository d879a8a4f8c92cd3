/**
 * ALFWorld runs on every game of a split, with intervals that resample games.
 *
 *     deno run -A bench/figures/alfworld_learning.ts [--split NAME] [--attempts N] [--seed N] RUN…
 */

import { parseArgs } from "node:util";
import { findGames, TASK_TYPES } from "../../envs/alfworld/catalogue.ts";
import { alfworld, type AlfworldOptions } from "../../envs/alfworld/mod.ts";
import { requireData } from "../../envs/data_folder.ts";
import { FIRST_HELD_OUT } from "../../envs/environment.ts";
import { RunFolder } from "../../trainers/run/folder.ts";
import { compareRuns, heading } from "./held_out.ts";

const { values: { split, seed, attempts }, positionals: runs } = parseArgs({
  args: Deno.args,
  allowPositionals: true,
  options: {
    split: { type: "string", default: "valid_unseen" },
    attempts: { type: "string", default: "3" },
    seed: { type: "string", default: "0" },
  },
});
const { name: _name, ...saved } = (await new RunFolder(runs[0]).readConfig()).config.env;
const data = saved.data ?? await requireData("alfworld");
// The environment refuses a split that the run was trained on.
const env = await alfworld({ ...saved, split } as AlfworldOptions);
const selection = { split, trainSplits: [], taskTypes: TASK_TYPES };
const games = (await findGames(data, selection)).evaluation.map((_, at) => [FIRST_HELD_OUT + at]);

console.log(`${games.length} games`);
console.log(heading(Number(attempts)));
await compareRuns(runs, env, games, { seed: Number(seed), attempts: Number(attempts) });
