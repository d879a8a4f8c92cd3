/** The plots of one run. */

import * as Plot from "npm:@observablehq/plot@0.6.19";
import type { Evaluation } from "../../trainers/evaluate.ts";
import { mean } from "../../trainers/statistics.ts";
import type { Figure } from "./page.ts";
import { COLORS, plotSvg } from "./plot.ts";
import type { Iteration } from "./record.ts";

const MAX_POINTS = 100;
const MAX_TICKS = 6;

interface Point {
  x: number;
  y: number;
  series: string;
}

type Reader = (iteration: Iteration) => number | null | undefined;

/** Whole numbers only, which Plot's own ticks are not over a short range. */
function countAxis(label: string, last: number): Plot.ScaleOptions {
  const ticks = last > MAX_TICKS ? MAX_TICKS : Array.from({ length: last }, (_, i) => i + 1);
  return { label, ticks, tickFormat: "d", labelArrow: "none", labelAnchor: "center", inset: 8 };
}

function valueAxis(isShare: boolean): Plot.ScaleOptions {
  return { label: null, grid: true, ticks: 5, nice: true, ...isShare && { domain: [0, 1] } };
}

/** How many iterations are averaged into each point of a learning curve. */
export function iterationsPerPoint(iterations: readonly Iteration[]): number {
  return Math.ceil(iterations.length / MAX_POINTS);
}

function curve(
  caption: string,
  iterations: readonly Iteration[],
  readers: Readonly<Record<string, Reader>>,
  isShare = false,
): Figure {
  const size = iterationsPerPoint(iterations), names = Object.keys(readers);
  const spans = [...Map.groupBy(iterations, (_, index) => Math.floor(index / size)).values()];
  const points = names.flatMap((series) =>
    spans.flatMap((span): Point[] => {
      const values = span.flatMap((iteration) => readers[series](iteration) ?? []);
      return values.length > 0 ? [{ x: span.at(-1)!.iteration, y: mean(values), series }] : [];
    })
  );
  const hasLegend = names.length > 1;
  const svg = plotSvg({
    x: countAxis("iteration", iterations.at(-1)!.iteration),
    y: valueAxis(isShare),
    marks: [Plot.line(points, { x: "x", y: "y", stroke: hasLegend ? "series" : COLORS[0] })],
  }, hasLegend ? names : []);
  return { caption, svg };
}

export function learningCurves(iterations: readonly Iteration[]): Figure[] {
  const last = iterations[0].success.length - 1;
  // The first, the middle and the last attempt: more lines than that only hide each other.
  const perAttempt = (measure: "success" | "reward"): Record<string, Reader> =>
    Object.fromEntries([0, Math.floor(last / 2), last].map((index): [string, Reader] => [
      `attempt ${index + 1}`,
      (iteration) => iteration[measure][index],
    ]));
  return [
    curve("Success in training", iterations, perAttempt("success"), true),
    curve("Mean reward in training", iterations, perAttempt("reward")),
    curve("Entropy", iterations, { entropy: ({ entropy }) => entropy }),
    curve("Loss", iterations, { loss: ({ loss }) => loss }),
    curve("Gradient norm", iterations, { gradNorm: ({ gradNorm }) => gradNorm }),
    curve("KL from the sampling policy", iterations, { approxKl: ({ approxKl }) => approxKl }),
  ];
}

/** The agent with its 95% interval, beside its control and its ceiling. */
export function attemptsChart(evaluation: Evaluation, measure: "success" | "reward"): Figure {
  const { control, ceiling, intervals } = evaluation;
  const lines = Object.entries({
    agent: evaluation[measure],
    control: control[measure],
    [ceiling?.estimated ? "ceiling (estimated)" : "ceiling"]: ceiling?.[measure] ?? [],
  }).filter(([, values]) => values.length > 0);
  // In reverse, so that the agent is drawn on top.
  const points = lines.toReversed().flatMap(([series, values]) =>
    values.flatMap((y, index): Point[] => y === null ? [] : [{ x: index + 1, y, series }])
  );
  const bars = intervals[measure].flatMap((ends, index) =>
    ends ? { x: index + 1, low: ends[0], high: ends[1] } : []
  );
  const svg = plotSvg({
    x: countAxis("attempt", evaluation.success.length),
    y: valueAxis(measure === "success"),
    marks: [
      Plot.line(points, { x: "x", y: "y", stroke: "series" }),
      Plot.ruleX(bars, { x: "x", y1: "low", y2: "high", stroke: COLORS[0], strokeWidth: 2 }),
      Plot.dot(points, { x: "x", y: "y", fill: "series" }),
    ],
  }, lines.map(([series]) => series));
  return { caption: measure === "success" ? "Success" : "Mean reward", svg };
}
