/** Several runs side by side, with their seeds pooled. */

import type { Results } from "../trainers/metrics/statistics.ts";
import { attemptsChart, curveChart, iterationsPerPoint, type Reader, rowsChart } from "./charts.ts";
import { type Content, html } from "./html.ts";
import { DIAGNOSTICS, listEstimates, type Measure, OUTCOMES } from "./measures.ts";
import { count, decimal } from "./numbers.ts";
import { type Figure, figures, note, page, section, table, warning } from "./page.ts";
import { listSetupWarnings, pairedTables } from "./paired.ts";
import { differences, type Estimate, overSeeds, type Pool, poolSeeds } from "./pool.ts";
import type { Iteration, RunRecord, SavedEvaluation } from "./record.ts";
import { describeDemonstrations, describeIteration, listWarnings, REWARD_NOTE } from "./results.ts";
import type { Column, Table } from "./table.ts";

export function comparisonPage(records: readonly RunRecord[]): string {
  const pools = poolSeeds(records);
  return page(`Rematch: ${count(records.length)} runs compared`, [
    html`<ul>${pools.map(describePool)}</ul>`,
    section("Results", results(pools)),
    section("Learning curves", curves(pools)),
    pools.length > 1 && section("Settings", table(settingsTable(pools))),
  ]);
}

function describePool({ label, runs, repeats }: Pool): Content {
  const { env, method, demonstrations } = runs[0].config;
  const describe = ({ name, config, evaluation }: RunRecord): string =>
    `${name} (seed ${config.seed}${
      evaluation ? describeIteration(evaluation, config) : ", unfinished"
    })`;
  return html`<li><b>${label}</b>: ${env.name}, trained with ${method}. ${[
    note(`${runs.map(describe).join(", ")}. ${describeDemonstrations(demonstrations.from)}`),
    repeats.length > 0 &&
    note(`Left out, as a seed counts once: ${repeats.map(describe).join(", ")}.`),
  ]}</li>`;
}

function listEvaluations({ runs }: Pool): SavedEvaluation[] {
  return runs.flatMap(({ evaluation }) => evaluation ?? []);
}

/**
 * Each attempt's mean, if every seed has one. Its interval is over seeds, or one run's instances.
 */
function poolEstimates(all: readonly Results[], measure: Measure): (Estimate | null)[] {
  if (all.length < 2) return all.flatMap((results) => listEstimates(results, measure));
  return all[0].success.map((_, index) => {
    const values = all.flatMap((results) => results[measure][index] ?? []);
    return values.length === all.length ? overSeeds(values, measure === "success") : null;
  });
}

function results(pools: readonly Pool[]): Content {
  const finished = pools.filter((pool) => listEvaluations(pool).length > 0);
  if (finished.length === 0) return note("No run has finished, so there is no evaluation yet.");
  const byAttempt = OUTCOMES.map(({ measure, caption, isShare }) => {
    const series = pools.map((pool) => ({
      name: pool.label,
      estimates: poolEstimates(listEvaluations(pool), measure),
    }));
    return { caption, svg: attemptsChart(series, isShare) };
  });
  return [
    note(
      "On held-out instances. With several seeds, a value is their mean and its 95% interval is " +
        "Student's t over them. With one, the interval is over its instances, and says nothing of " +
        "how training varies.",
    ),
    listSetupWarnings(pools).map(warning),
    pools.flatMap(({ runs }) => runs).map(({ name, evaluation, config }) =>
      evaluation && listWarnings(evaluation, config).map((text) => warning(`${name}: ${text}`))
    ),
    figures([...byAttempt, ...byOpponent(pools)]),
    finished.length > 1 && pairedTables(pools).map(table),
    finished.map((pool) => table(poolTable(pool))),
    pools.some(({ runs }) => runs[0].config.stopOnWin) && note(REWARD_NOTE),
    note("control: the same agent with its memory wiped between attempts."),
  ];
}

function byOpponent(pools: readonly Pool[]): Figure[] {
  const names = [
    ...new Set(pools.flatMap(listEvaluations).flatMap(({ opponents }) => Object.keys(opponents))),
  ];
  if (names.length < 2) return [];
  return OUTCOMES.map(({ measure, caption, isShare }) => {
    const series = pools.map((pool) => ({
      name: pool.label,
      estimates: names.map((name) =>
        poolEstimates(
          listEvaluations(pool).flatMap(({ opponents }) => opponents[name] ?? []),
          measure,
        ).at(
          -1,
        ) ?? null
      ),
    }));
    return {
      caption: `${caption} at the last attempt, by opponent`,
      svg: rowsChart(names, series, isShare),
    };
  });
}

function poolTable(pool: Pool): Table {
  const all = listEvaluations(pool), controls = all.map(({ control }) => control);
  const [{ success, ceiling }] = all, mark = ceiling?.estimated ? "~" : "";
  const columns = OUTCOMES.flatMap(({ measure, name }): Column[] => {
    const own = poolEstimates(all, measure), ceilings = all.map((one) => one.ceiling?.[name]);
    const best = (index: number): number => overSeeds(ceilings.map((one) => one![index])).value;
    return [
      { heading: name, cells: own.map((estimate) => decimal(estimate?.value)) },
      {
        heading: "95% interval",
        cells: own.map((estimate) => estimate?.interval?.map(decimal).join(" to ") ?? "-"),
      },
      {
        heading: "control",
        cells: poolEstimates(controls, measure).map((one) => decimal(one?.value)),
      },
      ...ceilings.every(Boolean)
        ? [{ heading: "ceiling", cells: own.map((_, index) => mark + decimal(best(index))) }]
        : [],
    ];
  });
  return {
    caption: `${pool.label}: ${all.length} seed${all.length === 1 ? "" : "s"}`,
    columns: [{ heading: "attempt", cells: success.map((_, index) => `${index + 1}`) }, ...columns],
    notes: [],
  };
}

function curves(pools: readonly Pool[]): Content {
  const lines = pools.map(({ label, runs }) => ({
    name: label,
    runs: runs.map(({ iterations }) => iterations).filter(({ length }) => length > 1),
  }));
  const started = lines.flatMap(({ runs }) => runs), size = iterationsPerPoint(started);
  if (started.length === 0) return note("A curve needs two iterations.");
  const figure = (caption: string, read: Reader, isShare = false): Figure => (
    { caption, svg: curveChart(lines.map((line) => ({ ...line, read })), isShare, true) }
  );
  return [
    note(
      "Bands are 95% intervals over seeds, cut at the frame. A line ends where its shortest run does.",
    ),
    new Set(started.map(([{ success }]) => success.length)).size > 1 &&
    note("The runs train on different numbers of attempts, so their last attempts are not alike."),
    size > 1 && note(`Each point is the mean of ${count(size)} iterations.`),
    figures([
      ...OUTCOMES.map(({ measure, caption, isShare }) =>
        figure(
          `${caption} at the last attempt`,
          (step: Iteration) => step[measure]?.[step.success.length - 1],
          isShare,
        )
      ),
      ...DIAGNOSTICS.map(({ caption, read, isShare }) => figure(caption, read, isShare)),
    ]),
  ];
}

function settingsTable(pools: readonly Pool[]): Table {
  const changed = differences(pools.map(({ runs }) => runs[0]));
  return {
    caption: "Settings that differ",
    columns: [
      { heading: "setting", cells: changed.map(({ key }) => key) },
      ...pools.map(({ label }, index) => ({
        heading: label,
        cells: changed.map(({ values }) => values[index]),
      })),
    ],
    notes: [],
  };
}
