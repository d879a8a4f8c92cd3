/**
 * WebShop runs and the script on the same held-out goals, with intervals that resample products.
 * A product's goals differ only in options, so an interval over goals is far too narrow.
 *
 *     deno run -A bench/figures/webshop_learning.ts [--goals human] [--split all] RUN…
 */

import { parseArgs } from "node:util";
import { requireData } from "../../envs/data_folder.ts";
import { FIRST_HELD_OUT } from "../../envs/environment.ts";
import { loadCatalogue } from "../../envs/webshop/catalogue.ts";
import { Goals } from "../../envs/webshop/goals.ts";
import { webshop, webshopOptions } from "../../envs/webshop/mod.ts";
import { createScript } from "../../envs/webshop/script.ts";
import { resolveConfig } from "../../trainers/config/defaults.ts";
import { summarize } from "../../trainers/metrics/statistics.ts";
import { playRollout } from "../../trainers/rollout/attempts.ts";
import { noOpponent } from "../../trainers/rollout/batch.ts";
import { scriptedPlayer } from "../../trainers/rollout/random_play.ts";
import { RunFolder } from "../../trainers/run/folder.ts";
import { compareRuns, heading, report, type Successes } from "./held_out.ts";

const ATTEMPTS = 5;

const { values: { seed, ...flags }, positionals: runs } = parseArgs({
  args: Deno.args,
  allowPositionals: true,
  options: {
    data: { type: "string" },
    goals: { type: "string" },
    split: { type: "string" },
    seed: { type: "string", default: "0" },
  },
});
const saved = runs.length > 0 ? (await new RunFolder(runs[0]).readConfig()).config.env : undefined;
const options = webshopOptions.parse({
  data: saved?.data,
  split: saved?.split,
  view: saved?.view,
  ...flags,
});
const catalogue = await loadCatalogue(options.data ?? await requireData("webshop"), options.goals);
const goals = [...new Goals(catalogue, options.split).evaluation];
const instances = goals.map((_, index) => FIRST_HELD_OUT + index);
/** Each product's instances. */
const products = [...Map.groupBy(instances, (_, index) => goals[index].product).values()];

async function playScript(): Promise<Successes> {
  const env = await webshop({ ...options, view: "summary" });
  const protocol = resolveConfig(env, { attempts: ATTEMPTS });
  return await Promise.all(products.map(async (product) => {
    const rollouts = await Promise.all(product.map(async (instance) => {
      const match = { instance, seat: "first", key: 0 } as const;
      const player = scriptedPlayer(createScript());
      return { attempts: await playRollout(env, protocol, match, player, () => noOpponent) };
    }));
    return summarize(rollouts, ATTEMPTS).success;
  }));
}

console.log(`${goals.length} ${options.goals} goals of ${products.length} products`);
console.log(heading(ATTEMPTS));
report("the script", await playScript(), products);
await compareRuns(runs, await webshop(options), products, {
  seed: Number(seed),
  attempts: ATTEMPTS,
});
