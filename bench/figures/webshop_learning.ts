/**
 * WebShop runs and two scripts on the same held-out goals, with intervals that resample products.
 * A product's goals differ only in options, so an interval over goals is far too narrow.
 *
 *     deno run -A bench/figures/webshop_learning.ts [--goals human] [--split all] RUN…
 */

import { parseArgs } from "node:util";
import { requireData } from "../../envs/data_folder.ts";
import { FIRST_HELD_OUT, type Turn } from "../../envs/environment.ts";
import { loadCatalogue } from "../../envs/webshop/catalogue.ts";
import { Goals } from "../../envs/webshop/goals.ts";
import { webshop, webshopOptions } from "../../envs/webshop/mod.ts";
import { resolveConfig } from "../../trainers/config/defaults.ts";
import { summarize } from "../../trainers/metrics/statistics.ts";
import { playRollout } from "../../trainers/rollout/attempts.ts";
import { noOpponent } from "../../trainers/rollout/batch.ts";
import type { Player } from "../../trainers/rollout/player.ts";
import { RunFolder } from "../../trainers/run/folder.ts";
import { ATTEMPTS, compareRuns, report, type Successes } from "./held_out.ts";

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
const options = webshopOptions.parse({ data: saved?.data, split: saved?.split, ...flags });
const env = await webshop(options);
const catalogue = await loadCatalogue(options.data ?? await requireData("webshop"), options.goals);
const goals = [...new Goals(catalogue, options.split).evaluation];
const instances = goals.map((_, index) => FIRST_HELD_OUT + index);
/** Each product's instances. */
const products = [...Map.groupBy(instances, (_, index) => goals[index].product).values()];

/** Clicks the named options and buys. `wary` skips what is over the limit or lacks an option. */
function script(wary: boolean): Player {
  const opened = new Set<number>();
  const choose = ({ observation, actions }: Turn): string => {
    if (actions.includes("search")) return "search";
    if (wary && observation === "lacks") return "back";
    if (actions.includes("buy")) return actions.find((name) => name.endsWith(":named")) ?? "buy";
    const link = actions.find((name) =>
      /^\d/.test(name) && !opened.has(parseInt(name)) && !(wary && name.endsWith(":dear"))
    );
    if (link) opened.add(parseInt(link));
    return link ?? "home";
  };
  return {
    act: (turn) => ({ text: choose(turn), decisions: [], valid: true, freeTokens: 0 }),
    conclude: () => {},
    reflect: () => undefined,
  };
}

function playScript(wary: boolean): Promise<Successes> {
  const protocol = resolveConfig(env, { attempts: ATTEMPTS });
  return Promise.all(products.map(async (product) => {
    const rollouts = await Promise.all(product.map(async (instance) => {
      const match = { instance, seat: "first", key: 0 } as const;
      return { attempts: await playRollout(env, protocol, match, script(wary), () => noOpponent) };
    }));
    return summarize(rollouts, ATTEMPTS).success;
  }));
}

console.log(`${goals.length} ${options.goals} goals of ${products.length} products`);
console.log("who | success@1 | success@2 | success@3");
report("script: the next result", await playScript(false), products);
report("script: the next result that fits", await playScript(true), products);
await compareRuns(runs, env, products, Number(seed));
