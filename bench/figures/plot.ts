/**
 * Draws a run's training reward in each attempt for the docs, as its report does.
 *
 *     deno run -A bench/figures/plot.ts RUN > docs/plots/NAME.svg
 */

import { type Curve, curveChart } from "../../report/charts.ts";
import { readRecord } from "../../report/record.ts";

if (Deno.args.length !== 1) throw new Error("usage: bench/figures/plot.ts RUN");
const { iterations } = await readRecord(Deno.args[0]);
const curves = iterations[0].reward.map((_, index): Curve => (
  {
    name: `attempt ${index + 1}`,
    runs: [iterations],
    read: ({ latestReward }) => latestReward?.[index],
  }
));
console.log(curveChart(curves, false)!.source);
