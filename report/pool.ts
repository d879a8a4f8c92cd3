/** Groups runs that differ only in their seed, and estimates what such runs give on average. */

import { listSettings } from "../trainers/config/list.ts";
import { changedKeys } from "../trainers/config/overlay.ts";
import type { Config } from "../trainers/config/schema.ts";
import { type Interval, mean, standardError } from "../trainers/metrics/statistics.ts";
import { listChanges } from "../trainers/run/fingerprint.ts";
import type { RunRecord } from "./record.ts";

/** Settings that do not define an experiment: runs that differ only in these are pooled. */
const INCIDENTAL =
  /^(seed|backend|threads|precision|checkpointEvery|memoryBudget|stepTimeout|shards|onRollouts)$/;
const MAX_LABEL_LENGTH = 40;

/** Student's t for a 95% interval, from one degree of freedom. */
const T_QUANTILES = [
  12.7062,
  4.3027,
  3.1824,
  2.7764,
  2.5706,
  2.4469,
  2.3646,
  2.306,
  2.2622,
  2.2281,
];

export interface Pool {
  label: string;
  /** One run per seed. */
  runs: RunRecord[];
  /** Further runs of a seed. They are no new evidence, so they would narrow an interval falsely. */
  repeats: RunRecord[];
}

export interface Estimate {
  value: number;
  interval: Interval | null;
}

/** The mean of one value per seed, with its 95% interval if there are several. */
export function overSeeds(values: readonly number[], isShare = false): Estimate {
  const value = mean(values), degrees = values.length - 1;
  if (degrees < 1) return { value, interval: null };
  // Past the table, the Cornish-Fisher series is right to three decimals.
  const t = T_QUANTILES[degrees - 1] ??
    1.96 + (2.3723 + (2.8225 + 2.5558 / degrees) / degrees) / degrees;
  const margin = t * standardError(values), low = value - margin, high = value + margin;
  return { value, interval: isShare ? [Math.max(low, 0), Math.min(high, 1)] : [low, high] };
}

/** The settings in which some runs differ, with each run's value. */
export function differences(runs: readonly RunRecord[]): { key: string; values: string[] }[] {
  const settings = runs.map(({ config }) =>
    new Map(listSettings(config).map(({ key, value }) => [key, value]))
  );
  return [...new Set(settings.flatMap((listed) => [...listed.keys()]))]
    .map((key) => ({ key, values: settings.map((listed) => listed.get(key) ?? "unset") }))
    .filter(({ key, values }) => !INCIDENTAL.test(key) && new Set(values).size > 1);
}

/** The settings by which two configs are different experiments. */
export function listRealChanges(before: Config, after: Config): string[] {
  return changedKeys(before, after).filter((key) => !INCIDENTAL.test(key));
}

export function poolSeeds(records: readonly RunRecord[]): Pool[] {
  const groups: RunRecord[][] = [];
  for (const record of records) {
    const group = groups.find(([{ config, stages, fingerprint }]) =>
      listRealChanges(config, record.config).length === 0 &&
      changedKeys(stages, record.stages).length === 0 &&
      listChanges(fingerprint, record.fingerprint).length === 0
    );
    if (group) group.push(record);
    else groups.push([record]);
  }
  const labels = chooseLabels(groups.map(([first]) => first));
  return groups.map((group, index) => {
    const runs = [...Map.groupBy(group, ({ config }) => config.seed).values()]
      .map((same) => same.find(({ evaluation }) => evaluation) ?? same[0]);
    return { label: labels[index], runs, repeats: group.filter((run) => !runs.includes(run)) };
  });
}

/**
 * Distinct labels: the runs' own, or else short ones. Those are the methods if they will do, else the
 * changed settings, else the folders.
 */
function chooseLabels(runs: readonly RunRecord[]): string[] {
  const given = runs.flatMap(({ label }) => label ?? []);
  if (new Set(given).size === runs.length) return given;
  const changed = differences(runs);
  const kinds = [
    runs.map(({ config }) => config.method),
    runs.map((_, index) =>
      changed.map(({ key, values }) => `${key}=${values[index].replaceAll('"', "")}`).join(" ")
    ),
    runs.map(({ name }) => name),
  ];
  return kinds.find((labels) =>
    new Set(labels).size === runs.length && labels.every(({ length }) => length <= MAX_LABEL_LENGTH)
  ) ?? runs.map((_, index) => `group ${index + 1}`);
}
