/** Draws with Observable Plot, without a browser. */

import * as Plot from "npm:@observablehq/plot@0.6.19";
import { DOMParser } from "npm:linkedom@0.18.15";
import { withoutControls } from "../util/text.ts";
import { Html } from "./html.ts";

/**
 * The series' colours. Each stands out on white and on near-black, and the first five differ under
 * colour blindness.
 */
export const COLORS = [
  "#3b82f6",
  "#d97706",
  "#14a38b",
  "#c860b4",
  "#848d97",
  "#e5484d",
  "#8b5cf6",
  "#7c9a0d",
  "#0ea5c9",
  "#a9744f",
] as const;

const FONT_SIZE = 12;
const LEGEND_ROW = 16;

interface LegendEntry {
  name: string;
  text: string;
  left: number;
  row: number;
}

/**
 * An SVG that fits a phone and serves both inline and as a file of its own. `series` names the values
 * of the colour channel; the legend for them is drawn inside, where Plot's own would be HTML.
 */
export function plotSvg(options: Plot.PlotOptions, series: readonly string[] = []): Html {
  const { width = 400, height = 240, marginLeft = 50 } = options;
  const entries = layOutLegend(series, width - marginLeft);
  const extra = LEGEND_ROW * (entries.at(-1)?.row ?? 0);
  const legend = entries.map(({ name, text, left, row }) =>
    Plot.text([`● ${text}`], {
      frameAnchor: "top-left",
      dx: left,
      dy: LEGEND_ROW * row - extra - 24,
      fill: () => name,
    })
  );
  const svg = Plot.plot({
    document: new DOMParser().parseFromString("<html></html>", "text/html"),
    width,
    marginTop: 28 + extra,
    marginBottom: 38,
    marginLeft,
    color: { domain: series, range: COLORS },
    ...options,
    height: height + extra,
    marks: [...options.marks ?? [], legend],
  });
  svg.setAttribute("xmlns", "http://www.w3.org/2000/svg");
  svg.setAttribute("font-size", String(FONT_SIZE));
  // In a file of its own, this is what turns `currentColor` light on a dark page.
  svg.setAttribute("style", "color-scheme: light dark");
  return new Html(svg.outerHTML);
}

/** Text on one line of at most `length` characters. It loses its start, as suits a path. */
export function shortened(text: string, length: number): string {
  const plain = withoutControls(text).replace(/\s/g, " ");
  return plain.length > length ? `…${plain.slice(1 - length)}` : plain;
}

/** Places the names from left to right, in as many rows as they need. */
function layOutLegend(series: readonly string[], room: number): LegendEntry[] {
  // Text cannot be measured without a browser.
  const letter = FONT_SIZE * 0.6;
  let left = 0, row = 0;
  return series.map((name) => {
    const text = shortened(name, Math.floor(room / letter) - 4), width = (text.length + 4) * letter;
    if (left + width > room) [left, row] = [0, row + 1];
    const entry = { name, text, left, row };
    left += width;
    return entry;
  });
}
