/** The kinds of plot that reports have. */

import * as Plot from "npm:@observablehq/plot@0.6.19";
import { mean } from "../trainers/metrics/statistics.ts";
import type { Html } from "./html.ts";
import { COLORS, plotSvg, shortened } from "./plot.ts";
import { type Estimate, overSeeds } from "./pool.ts";
import type { Iteration } from "./record.ts";

const MAX_POINTS = 50;
const MAX_TICKS = 6;
const MAX_ROW_NAME = 16;
/** Pixels between the marks of series that share a place, so that their intervals can be told apart. */
const SERIES_SPACING = 5;

export type Reader = (iteration: Iteration) => number | null | undefined;

/** One line of a learning curve: a measure, over one run or over several seeds. */
export interface Curve {
  name: string;
  runs: readonly (readonly Iteration[])[];
  read: Reader;
}

/** One estimate, or none, for each attempt or for each row. */
export interface Series {
  name: string;
  estimates: readonly (Estimate | null)[];
}

interface Point {
  at: number;
  value: number;
  low?: number;
  high?: number;
  series: string;
}

function toPoint(series: string, at: number, { value, interval }: Estimate): Point {
  return { series, at, value, low: interval?.[0], high: interval?.[1] };
}

function toPoints({ name, estimates }: Series): Point[] {
  return estimates.flatMap((estimate, index) => estimate ? toPoint(name, index + 1, estimate) : []);
}

/** An axis with ticks at whole numbers. Over a short range, Plot's own would be fractions. */
function countAxis(label: string, last: number, inset = 8): Plot.ScaleOptions {
  const ticks = last > MAX_TICKS ? MAX_TICKS : Array.from({ length: last }, (_, i) => i + 1);
  return { label, ticks, tickFormat: "d", labelArrow: "none", labelAnchor: "center", inset };
}

function valueAxis(isShare: boolean, points: readonly Point[]): Plot.ScaleOptions {
  const values = points.map(({ value }) => value), largest = Math.max(...values.map(Math.abs));
  // Plot gives a constant no scale at all.
  const constant = new Set(values).size === 1 &&
    { domain: [Math.min(0, values[0]), Math.max(0, values[0]) || Number(largest === 0)] };
  const tickFormat = largest >= 1e3 ? "~s" : largest > 0 && largest < 1e-3 ? "~e" : undefined;
  const range = isShare ? { domain: [0, 1] } : constant;
  return { label: null, grid: true, ticks: 5, nice: true, tickFormat, ...range };
}

/**
 * A y range close to the means. Bands over few seeds are so wide that they would flatten the lines.
 */
function domainAroundMeans(points: readonly Point[]): Plot.ScaleOptions {
  const values = points.map(({ value }) => value);
  const low = Math.min(...values), high = Math.max(...values), margin = (high - low) / 4;
  return { domain: [Math.max(low - margin, low < 0 ? -Infinity : 0), high + margin], clamp: true };
}

/** How many iterations are averaged into each point of a learning curve. */
export function iterationsPerPoint(runs: readonly (readonly Iteration[])[]): number {
  return Math.ceil(Math.max(...runs.map(({ length }) => length)) / MAX_POINTS);
}

/** A curve's points, up to the end of its shortest run: a mean over fewer seeds would jump. */
function curvePoints({ name, runs, read }: Curve, size: number, isShare: boolean): Point[] {
  const length = Math.min(...runs.map((run) => run.length)), points: Point[] = [];
  for (let start = 0; start < length; start += size) {
    const end = Math.min(start + size, length);
    const means = runs.map((run) => run.slice(start, end).flatMap((step) => read(step) ?? []))
      .filter((values) => values.length > 0).map(mean);
    if (means.length === 0) continue;
    points.push(toPoint(name, runs[0][end - 1].iteration, overSeeds(means, isShare)));
  }
  return points;
}

/** Lines over the iterations, with bands where they pool seeds. Undefined if no run has the measure. */
export function curveChart(
  curves: readonly Curve[],
  isShare: boolean,
  hasLegend = curves.length > 1,
): Html | undefined {
  const size = iterationsPerPoint(curves.flatMap(({ runs }) => runs));
  const points = curves.filter(({ runs }) => runs.length > 0)
    .flatMap((curve) => curvePoints(curve, size, isShare));
  if (points.length === 0) return undefined;
  const color = hasLegend ? "series" : COLORS[0];
  const banded = points.filter(({ low }) => low !== undefined);
  return plotSvg({
    x: countAxis("iteration", Math.max(...points.map(({ at }) => at))),
    y: {
      ...!isShare && banded.length > 0 && domainAroundMeans(points),
      ...valueAxis(isShare, points),
    },
    marks: [
      Plot.areaY(banded, {
        x: "at",
        y1: "low",
        y2: "high",
        z: "series",
        fill: color,
        fillOpacity: 0.15,
      }),
      Plot.line(points, { x: "at", y: "value", z: "series", stroke: color }),
    ],
  }, hasLegend ? curves.map(({ name }) => name) : []);
}

function seriesOffset(index: number, all: readonly Series[]): number {
  return (index - (all.length - 1) / 2) * SERIES_SPACING;
}

/** Lines over the attempts, with bars for the intervals. */
export function attemptsChart(all: readonly Series[], isShare: boolean): Html {
  const attempts = Math.max(...all.map(({ estimates }) => estimates.length));
  // The marks are reversed, so that the first series is drawn on top.
  const marks = all.map((series, index) => {
    const points = toPoints(series), shared = { x: "at", dx: seriesOffset(index, all) };
    return [
      Plot.line(points, { ...shared, y: "value", z: "series", stroke: "series" }),
      Plot.ruleX(points, { ...shared, y1: "low", y2: "high", stroke: "series", strokeWidth: 2 }),
      Plot.dot(points, { ...shared, y: "value", fill: "series" }),
    ];
  }).reverse();
  return plotSvg({
    x: countAxis("attempt", attempts, 8 + seriesOffset(all.length - 1, all)),
    y: valueAxis(isShare, all.flatMap(toPoints)),
    marks,
  }, all.map(({ name }) => name));
}

/**
 * A row for each name, with a dot and an interval for each series. Undefined if there is no dot.
 */
export function rowsChart(
  names: readonly string[],
  all: readonly Series[],
  isShare: boolean,
): Html | undefined {
  if (all.flatMap(toPoints).length === 0) return undefined;
  const labels = names.map((name) => shortened(name, MAX_ROW_NAME));
  const marks = all.map((series, index) => {
    const points = toPoints(series), shared = { y: "at", dy: 1.6 * seriesOffset(index, all) };
    return [
      Plot.ruleY(points, { ...shared, x1: "low", x2: "high", stroke: "series", strokeWidth: 2 }),
      Plot.dot(points, { ...shared, x: "value", fill: "series" }),
    ];
  });
  return plotSvg({
    height: 60 + names.length * (16 + 8 * all.length),
    marginLeft: 16 + 7 * Math.max(...labels.map(({ length }) => length)),
    marginBottom: 28,
    x: valueAxis(isShare, all.flatMap(toPoints)),
    y: {
      type: "point",
      domain: names.map((_, index) => index + 1),
      tickFormat: (row: number) => labels[row - 1],
      label: null,
    },
    marks,
  }, all.map(({ name }) => name));
}
