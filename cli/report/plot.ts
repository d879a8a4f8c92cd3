/** Draws with Observable Plot, without a browser. */

import * as Plot from "npm:@observablehq/plot@0.6.19";
import { DOMParser } from "npm:linkedom@0.18.15";
import { Html } from "./html.ts";

/** Each stands out on white and on near-black, and they differ under colour blindness. */
export const COLORS = ["#3b82f6", "#d97706", "#14a38b", "#c860b4", "#848d97"] as const;

const FONT_SIZE = 12;

/**
 * An SVG that fits a phone and serves both inline and as a file of its own. `series` names the values
 * of the colour channel; the legend for them is drawn inside, where Plot's own would be HTML.
 */
export function plotSvg(options: Plot.PlotOptions, series: readonly string[] = []): Html {
  const svg = Plot.plot({
    document: new DOMParser().parseFromString("<html></html>", "text/html"),
    width: 400,
    height: 240,
    marginTop: 28,
    marginBottom: 38,
    marginLeft: 50,
    color: { domain: series, range: COLORS },
    ...options,
    marks: [...options.marks ?? [], legend(series)],
  });
  svg.setAttribute("xmlns", "http://www.w3.org/2000/svg");
  svg.setAttribute("font-size", String(FONT_SIZE));
  // In a file of its own, this is what turns `currentColor` light on a dark page.
  svg.setAttribute("style", "color-scheme: light dark");
  return new Html(svg.outerHTML);
}

function legend(series: readonly string[]): Plot.Markish {
  // Text cannot be measured without a browser.
  const widthOf = (name: string): number => (name.length + 4) * FONT_SIZE * 0.6;
  return series.map((name, index) =>
    Plot.text([`● ${name}`], {
      frameAnchor: "top-left",
      dx: series.slice(0, index).reduce((sum, earlier) => sum + widthOf(earlier), 0),
      dy: -24,
      fill: () => name,
    })
  );
}
