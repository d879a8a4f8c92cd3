/** A run's report.html. */

import { listSettings } from "../trainers/config/list.ts";
import type { Config } from "../trainers/config/schema.ts";
import { attemptsChart, curveChart, iterationsPerPoint, rowsChart } from "./charts.ts";
import { type Content, html } from "./html.ts";
import { DIAGNOSTICS, listEstimates, OUTCOMES } from "./measures.ts";
import { count } from "./numbers.ts";
import { type Figure, figures, folded, note, page, section, table, warning } from "./page.ts";
import type { Iteration, RunRecord, SavedEvaluation } from "./record.ts";
import { allTables, describeDemonstrations, listWarnings, REWARD_NOTE } from "./results.ts";
import { transcript } from "./transcript.ts";
import { listVerdict } from "./verdict.ts";

/** The most opponents in one plot: more lines would hide each other. */
const MAX_OPPONENT_CURVES = 5;

export function runPage(record: RunRecord): string {
  const { name, config, iterations } = record, { env, method, model, demonstrations } = config;
  const progress = `${count(iterations.length)} of ${count(config.iterations)} iterations`;
  return page(`Rematch: ${name}`, [
    html`<p>${env.name}, trained with ${method}: ${progress}.</p>`,
    note(`Model: ${model ?? "built-in"}. ${describeDemonstrations(demonstrations.from)}`),
    record.stages.map(({ until, ...settings }) =>
      note(`Up to iteration ${count(until)}, it had these settings: ${JSON.stringify(settings)}`)
    ),
    section("Results", results(record)),
    section("Learning curves", curves(record)),
    section("Transcripts", transcripts(record)),
    section("Settings", settings(config)),
  ]);
}

function results({ evaluation, config }: RunRecord): Content {
  if (!evaluation) return note("The run has not finished, so it has no closing evaluation yet.");
  return [
    listWarnings(evaluation, config).map(warning),
    listVerdict(evaluation, config).map((line) => html`<p>${line}</p>`),
    note("On held-out instances. Bars are 95% intervals."),
    figures([...byAttempt(evaluation), ...byOpponent(evaluation)]),
    allTables(evaluation, config).map(table),
  ];
}

function byAttempt(evaluation: SavedEvaluation): Figure[] {
  const { control, chance, ceiling } = evaluation;
  return OUTCOMES.map(({ measure, name, caption, isShare }) => {
    const best = ceiling?.[name]?.map((value) => ({ value, interval: null }));
    const series = [
      { name: "agent", estimates: listEstimates(evaluation, measure) },
      { name: "control", estimates: listEstimates(control, measure) },
      ...chance ? [{ name: "chance", estimates: listEstimates(chance, measure) }] : [],
      ...best
        ? [{ name: `ceiling${ceiling?.estimated ? " (estimated)" : ""}`, estimates: best }]
        : [],
    ];
    return { caption, svg: attemptsChart(series, isShare) };
  });
}

function byOpponent({ opponents, success }: SavedEvaluation): Figure[] {
  const names = Object.keys(opponents);
  if (names.length < 2) return [];
  return OUTCOMES.map(({ measure, caption, isShare }) => {
    const series = [...new Set([0, success.length - 1])].map((index) => ({
      name: `attempt ${index + 1}`,
      estimates: names.map((name) => listEstimates(opponents[name], measure)[index]),
    }));
    return { caption: `${caption} by opponent`, svg: rowsChart(names, series, isShare) };
  });
}

function curves({ iterations, config }: RunRecord): Content {
  if (iterations.length < 2) return note("A curve needs two iterations.");
  const runs = [iterations], size = iterationsPerPoint(runs);
  const last = iterations[0].success.length - 1;
  const perAttempt = OUTCOMES.map(({ measure, caption, isShare }) => {
    // The first, the middle and the last attempt: more lines than that only hide each other.
    const lines = [...new Set([0, Math.floor(last / 2), last])].map((index) => (
      { name: `attempt ${index + 1}`, runs, read: (step: Iteration) => step[measure]?.[index] }
    ));
    return { caption: `${caption} in training`, svg: curveChart(lines, isShare) };
  });
  const opponentNames = [...new Set(iterations.flatMap(({ opponents }) => Object.keys(opponents)))];
  const perOpponent = (opponentNames.length > 1 ? OUTCOMES : []).map(
    ({ measure, caption, isShare }) => {
      const lines = opponentNames.slice(0, MAX_OPPONENT_CURVES).map((name) => (
        { name, runs, read: ({ opponents }: Iteration) => opponents[name]?.[measure]?.[last] }
      ));
      return {
        caption: `${caption} at attempt ${last + 1}, by opponent`,
        svg: curveChart(lines, isShare),
      };
    },
  );
  const diagnostics = DIAGNOSTICS.map(({ caption, read, isShare = false }) => (
    { caption, svg: curveChart([{ name: caption, runs, read }], isShare) }
  ));
  return [
    note("Training plays the whole mix of seats and opponents, and samples more freely."),
    config.stopOnWin && note(REWARD_NOTE),
    size > 1 && note(`Each point is the mean of ${count(size)} iterations.`),
    opponentNames.length > MAX_OPPONENT_CURVES &&
    note(`Only the first ${MAX_OPPONENT_CURVES} of ${opponentNames.length} opponents are drawn.`),
    figures([...perAttempt, ...perOpponent, ...diagnostics]),
  ];
}

/** The transcripts, with the latest first and only that one unfolded. */
function transcripts({ evaluation, samples }: RunRecord): Content {
  const all = [
    ...evaluation ? [["From the closing evaluation", evaluation.transcript]] : [],
    ...samples.toReversed().map((
      sample,
    ) => [`Iteration ${count(sample.iteration)}`, sample.transcript]),
  ];
  return [
    note(all.length > 0 ? "The agent's actions are in brackets." : "None yet."),
    all.map(([heading, text], index) => folded(heading, transcript(text), index === 0)),
  ];
}

/** The settings as text and not as a table, because a long value, such as a path, has to wrap. */
function settings(config: Config): Content {
  const lines = listSettings(config).map(({ key, value }) => `${key} = ${value}`);
  return folded("Every value that the run used", html`<pre>${lines.join("\n")}</pre>`);
}
