/** What the benchmark prints. */

import { median, type Race, ratioOf, secondsOf } from "./race.ts";

export interface Result extends Race {
  /** The comparison's name. Several results of one name count as the lowest of their ratios. */
  name: string;
  work: string;
  /** The ratio that Rematch aims for. */
  target: number;
  /** The arithmetic in one run, where that is all it does. */
  flops?: number;
}

export function ratiosOf(results: readonly Result[]): Record<string, number> {
  const byName = Map.groupBy(results, ({ name }) => name);
  return Object.fromEntries(
    Array.from(byName, ([name, own]) => [name, Math.min(...own.map((race) => ratioOf(race)))]),
  );
}

/** The measured peaks as a line. A faster run of `products` raises f32's, as timings vary. */
export function describePeaks(peaks: Record<string, number>, products?: Result): string {
  const { ours = [], peer = [], flops = 0 } = products ?? {};
  const f32 = Math.max(peaks.f32, ...secondsOf([...ours, ...peer]).map((time) => flops / time));
  const rates = Object.entries({ ...peaks, f32 })
    .map(([precision, rate]) => `${Math.round(rate / 1e9)} in ${precision}`);
  return `The measured peak, in GFLOP/s: ${rates.join(", ")}`;
}

const figure = (value: number): string => value.toPrecision(3);

function spread(seconds: readonly number[]): string {
  const range = `${figure(Math.min(...seconds))} to ${figure(Math.max(...seconds))}`;
  const runs = seconds.length > 1 ? `${range}, ${seconds.length} runs` : "1 run";
  return `${figure(median(seconds))} s (${runs})`;
}

export function describe(result: Result): string {
  const { name, work, target, ours, peer, setting, flops } = result, ratio = ratioOf(result);
  const lines = [
    `${name}: ${figure(ratio)}×, ${ratio >= target ? "meets" : "MISSES"} ${target}×`,
    `${work}; the peer in ${setting}`,
  ];
  for (const part of Object.keys(ours[0].seconds)) {
    const [own, theirs] = [ours, peer].map((runs) => spread(secondsOf(runs, part)));
    lines.push(`${part}: Rematch ${own}, peer ${theirs}, ${figure(ratioOf(result, part))}×`);
  }
  if (flops) {
    const [own, theirs] = [ours, peer].map((runs) => figure(flops / median(secondsOf(runs)) / 1e9));
    lines.push(`GFLOP/s: Rematch ${own}, peer ${theirs}`);
  }
  const [own, theirs] = [ours[0].tokens, peer[0].tokens];
  if (own && theirs) {
    lines.push(
      `the update's gain: ${figure(theirs / own)}× from the token tree (${own} tokens, not ` +
        `${theirs}), ${figure(ratioOf(result, "update") * own / theirs)}× from speed per token`,
    );
  }
  const agreed = Object.entries(ours[0].values).map(([key, value]) =>
    `${key} ${figure(value)} and ${figure(peer[0].values[key])}`
  );
  if (agreed.length > 0) lines.push(`agreement: ${agreed.join(", ")}`);
  return lines.join("\n  ");
}
