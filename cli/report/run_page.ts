/** A run's report.html. */

import type { Config } from "../../trainers/config.ts";
import { count } from "../numbers.ts";
import { allTables } from "../results.ts";
import { listSettings } from "../settings.ts";
import { attemptsChart, iterationsPerPoint, learningCurves } from "./charts.ts";
import { type Content, html } from "./html.ts";
import { figures, note, page, section, table } from "./page.ts";
import type { RunRecord } from "./record.ts";

export function runPage(record: RunRecord): string {
  const { name, config, iterations } = record;
  const progress = `${count(iterations.length)} of ${count(config.iterations)} iterations`;
  return page(`Rematch: ${name}`, [
    html`<p>${config.env.name}, trained with ${config.method}: ${progress}.</p>`,
    section("Results", results(record)),
    section("Learning curves", curves(record)),
    section("Transcripts", transcripts(record)),
    section("Settings", settings(config)),
  ]);
}

function results({ evaluation, config }: RunRecord): Content {
  if (!evaluation) return note("The run has not finished, so it has no closing evaluation yet.");
  return [
    figures([attemptsChart(evaluation, "success"), attemptsChart(evaluation, "reward")]),
    allTables(evaluation, config).map(table),
  ];
}

function curves({ iterations }: RunRecord): Content {
  if (iterations.length < 2) return note("A curve needs two iterations.");
  const size = iterationsPerPoint(iterations);
  return [
    note("Training plays the whole mix of seats and opponents, and samples more freely."),
    size > 1 && note(`Each point is the mean of ${count(size)} iterations.`),
    figures(learningCurves(iterations)),
  ];
}

function transcripts({ evaluation, samples }: RunRecord): Content {
  const show = (heading: string, text: string): Content =>
    html`
      <h3>${heading}</h3>
      <pre>${text.trimEnd()}</pre>
    `;
  return [
    note(evaluation || samples.length > 0 ? "The agent's actions are in brackets." : "None yet."),
    evaluation && show("From the closing evaluation", evaluation.transcript),
    samples.map(({ iteration, transcript }) => show(`Iteration ${count(iteration)}`, transcript)),
  ];
}

/** Not a table, because a long value, such as a path, has to wrap. */
function settings(config: Config): Content {
  const lines = listSettings(config).map(({ key, value }) => `${key} = ${value}`);
  return html`<pre>${lines.join("\n")}</pre>`;
}
