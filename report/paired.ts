/**
 * Compares pools with the first of them, seed by seed. Runs of one seed draw the same training
 * instances and often share a warm start, so their difference varies less than their results do.
 */

import { type Measure, OUTCOMES } from "./measures.ts";
import { decimal } from "./numbers.ts";
import { type Estimate, overSeeds, type Pool } from "./pool.ts";
import type { SavedEvaluation } from "./record.ts";
import type { Table } from "./table.ts";

const ROUNDING = 1e-9;

type Reader = (evaluation: SavedEvaluation) => number | null | undefined;

/** A value for each seed whose run has finished and has one. */
export function bySeed({ runs }: Pool, read: Reader): Map<number, number> {
  return new Map(runs.flatMap(({ config, evaluation }) => {
    const value = evaluation && read(evaluation);
    return typeof value === "number" ? [[config.seed, value]] : [];
  }));
}

/** Undefined if there are no values. */
export function estimate(values: Iterable<number>): Estimate | undefined {
  const all = [...values];
  return all.length > 0 ? overSeeds(all) : undefined;
}

/** The mean of `own` less `other`, over the seeds that both have. */
export function pairedDifference(
  own: ReadonlyMap<number, number>,
  other: ReadonlyMap<number, number>,
): Estimate | undefined {
  return estimate(
    [...own].flatMap(([seed, value]) => other.has(seed) ? value - other.get(seed)! : []),
  );
}

export function withMargin(estimate: Estimate | undefined): string {
  const margin = estimate?.interval ? ` ± ${decimal(estimate.interval[1] - estimate.value)}` : "";
  return decimal(estimate?.value) + margin;
}

export function verdict(difference: Estimate | undefined): string {
  if (!difference?.interval) return "-";
  const [low, high] = difference.interval;
  // Where few seeds happen to differ by the very same amount, the interval shows nothing.
  if (high - low < ROUNDING) return "-";
  return low > 0 ? "higher" : high < 0 ? "lower" : "unclear";
}

/** A measure at the last attempt, of the agent or of its control. */
export function atLast(measure: Measure, whose: "agent" | "control" = "agent"): Reader {
  return (evaluation) =>
    (whose === "agent" ? evaluation : evaluation.control)[measure][evaluation.success.length - 1];
}

function listFinished(pools: readonly Pool[]): Pool[] {
  return pools.filter(({ runs }) => runs.some(({ evaluation }) => evaluation));
}

/** Says if some pools' results are not of the same test. */
export function listSetupWarnings(pools: readonly Pool[]): string[] {
  const runs = pools.flatMap(({ runs }) => runs.find(({ evaluation }) => evaluation) ?? []);
  const setups = runs.map(({ config, evaluation }) => {
    const { env, seats, opponents } = evaluation!;
    return JSON.stringify([env, config.env, config.freshInstances, seats, Object.keys(opponents)]);
  });
  const attempts = runs.map(({ evaluation }) => evaluation!.success.length);
  return [
    ...new Set(setups).size > 1
      ? ["these runs were not all evaluated on the same task, seats and opponents."]
      : [],
    ...new Set(attempts).size > 1
      ? ["these runs were evaluated on different numbers of attempts, so their last ones differ."]
      : [],
  ];
}

/** A table for success and one for reward, with a row for each pool that has a finished run. */
export function pairedTables(all: readonly Pool[]): Table[] {
  const pools = listFinished(all);
  if (pools.length === 0) return [];
  const notes = [
    `difference: from ${
      pools[0].label
    }, seed by seed. ±: the 95% interval over seeds (Student's t).`,
    "A verdict is higher or lower only where the difference's interval leaves out 0. Of equal " +
    "variants, one in twenty gets such a verdict by chance.",
  ];
  return OUTCOMES.map(({ measure, name, caption }, index) => {
    const values = pools.map((pool) => bySeed(pool, atLast(measure)));
    const controls = pools.map((pool) => bySeed(pool, atLast(measure, "control")));
    const differences = values.map((own, row) =>
      row > 0 ? pairedDifference(own, values[0]) : undefined
    );
    const isLast = index === OUTCOMES.length - 1;
    return {
      caption: `${caption} at the last attempt`,
      columns: [
        { heading: "variant", cells: pools.map(({ label }) => label) },
        { heading: "seeds", cells: values.map(({ size }) => `${size}`) },
        { heading: name, cells: values.map((own) => withMargin(estimate(own.values()))) },
        {
          heading: "control",
          cells: controls.map((own) => decimal(estimate(own.values())?.value)),
        },
        { heading: "difference", cells: differences.map(withMargin) },
        { heading: "verdict", cells: differences.map(verdict) },
      ],
      warnings: isLast ? listSetupWarnings(pools) : [],
      notes: isLast ? notes : [],
    };
  });
}
