/** The paper's three claims, each tested as a paired difference between two variants. */

import { atLast, bySeed, pairedDifference, verdict, withMargin } from "../../report/paired.ts";
import type { Estimate, Pool } from "../../report/pool.ts";
import type { Table } from "../../report/table.ts";

/** Each claim names the variant that has the part, and the one that differs only in lacking it. */
const CLAIMS = [
  { part: "the differential return", variants: ["mage", "lamer"] },
  { part: "the population", variants: ["mage", "single-opponent"] },
  { part: "the agent-specific normalization", variants: ["mixed-groups", "mixed-no-key"] },
];

export interface TitledPools {
  title: string;
  pools: readonly Pool[];
}

/** What the part adds to the last attempt's reward. Undefined if the task lacks a variant. */
function gain({ pools }: TitledPools, variants: readonly string[]): Estimate | undefined {
  const [having, lacking] = variants.map((name) => pools.find(({ label }) => label === name));
  const read = atLast("latestReward");
  return having && lacking && pairedDifference(bySeed(having, read), bySeed(lacking, read));
}

export function claimsTable(tasks: readonly TitledPools[]): Table {
  return {
    caption: "What each part adds to the last attempt's reward",
    columns: [
      { heading: "task", cells: tasks.map(({ title }) => title) },
      ...CLAIMS.map(({ part, variants }) => ({
        heading: `${part}: \`${variants.join("` − `")}\``,
        cells: tasks.map((task) => withMargin(gain(task, variants))),
      })),
    ],
    notes: [],
  };
}

/** A question and its answer for each claim. */
export function answerClaims(tasks: readonly TitledPools[]): string[] {
  return CLAIMS.map(({ part, variants }) => {
    const tested = tasks.filter((task) => gain(task, variants));
    const [better, worse] = ["higher", "lower"].map((wanted) =>
      tested.filter((task) => verdict(gain(task, variants)) === wanted).map(({ title }) => title)
    );
    const name = (titles: string[]): string =>
      titles.length > 0 ? `${titles.length} (${titles.join("; ")})` : "none";
    const answer = better.length <= worse.length
      ? "No"
      : 2 * better.length > tested.length
      ? "Yes"
      : "Sometimes";
    return `**Does ${part} help?** ${answer}: of ${tested.length} tasks, it is clearly better on ${
      name(better)
    }, and clearly worse on ${name(worse)}.`;
  });
}
