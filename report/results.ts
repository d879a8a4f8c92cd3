/** An evaluation as tables. */

import type { Config } from "../trainers/config/schema.ts";
import type { Interval, Results } from "../trainers/metrics/statistics.ts";
import type { Measure } from "./measures.ts";
import { count, decimal } from "./numbers.ts";
import { PAPER_CAVEAT, type PaperFigure, paperFiguresFor } from "./paper.ts";
import type { SavedEvaluation } from "./record.ts";
import type { Column, Table } from "./table.ts";

type Values = readonly (number | null | undefined)[];

export const REWARD_NOTE =
  "reward: the mean over all rollouts. One that a win has ended keeps its winning reward.";

/** The evaluation's own warnings, and one for dropped context. */
export function listWarnings({ truncations, warnings }: SavedEvaluation, config: Config): string[] {
  if (truncations === 0) return warnings;
  return [
    ...warnings,
    `contexts that dropped their oldest history: ${count(truncations)}. ` +
    `They outgrew the run's contextTokens, which is ${count(config.contextTokens)}.`,
  ];
}

/** The iteration that was evaluated, as words after a comma. Empty if the run does not say. */
export function describeIteration({ iteration }: SavedEvaluation, { iterations }: Config): string {
  if (iteration === null) return "";
  const planned = iteration < iterations ? ` of ${count(iterations)}` : "";
  if (iteration === 0) return `, before any training (iteration 0${planned})`;
  return `, after ${planned && "only "}${count(iteration)}${planned} iteration${
    iterations > 1 ? "s" : ""
  }`;
}

/** Success and reward per attempt, each beside its control, chance and its ceiling. */
export function attemptsTable(evaluation: SavedEvaluation, config: Config): Table {
  const { success, latestReward, intervals, control, chance, ceiling } = evaluation;
  const { demonstrations, unknownWords } = evaluation;
  const perAttempt = (values: Values): Values => success.map((_, index) => values[index]);
  const margins = intervals.latestReward.map((ends) => ends && (ends[1] - ends[0]) / 2);
  const mark = ceiling?.estimated ? "~" : "";
  const ceilings = [ceiling?.success, ceiling?.reward].map((values) =>
    values ? [column("ceiling", values, mark)] : []
  );
  return {
    caption: describeEvaluation(evaluation) + describeIteration(evaluation, config),
    columns: [
      attemptColumn(evaluation),
      column("success", success),
      intervalColumn(intervals.success),
      column("control", control.success),
      ...chance ? [column("chance", chance.success)] : [],
      ...ceilings[0],
      column("reward", perAttempt(latestReward)),
      column("95% ±", perAttempt(margins)),
      column("control", perAttempt(control.latestReward)),
      ...chance ? [column("chance", chance.latestReward)] : [],
      ...ceilings[1],
    ],
    warnings: listWarnings(evaluation, config),
    notes: [
      ...config.stopOnWin
        ? ["success: won by this attempt.", REWARD_NOTE]
        : ["success: won by this attempt. reward: the mean of this attempt."],
      ...latestReward.length < success.length
        ? ["An earlier release did not record that for later attempts: evaluate the run again."]
        : [],
      "control: the same agent with its memory wiped between attempts.",
      ...chance ? ["chance: uniformly random legal play."] : [],
      ...ceilings.flat().length > 0
        ? [`ceiling: the best that any agent can expect${mark && "; ~ marks an estimate"}.`]
        : [],
      ...paperNotes("success", evaluation, config),
      ...demonstrations ? [describeDemonstrations(demonstrations)] : [],
      ...describeInvalid(evaluation, config),
      ...unknownWords > 0
        ? [`Words that the model had to spell, having no token for them: ${count(unknownWords)}.`]
        : [],
    ],
  };
}

/** A note on invalid replies. A reflection that is cut off in `choose` mode still serves, and needs none. */
function describeInvalid({ replies }: SavedEvaluation, { mode }: Config): string[] {
  if (!replies) return [];
  const { total, cutOff, untagged, illegal } = replies;
  if (untagged + illegal + (mode === "free" ? cutOff : 0) === 0) return [];
  return [
    `Of ${count(total)} replies, ${count(cutOff)} were cut off, ${
      count(untagged)
    } had no tags and ` +
    `${count(illegal)} named an illegal action.`,
  ];
}

export function describeDemonstrations(source: string | null): string {
  if (source === null) return "Training used no demonstrations.";
  return `The agent first imitated demonstrations from ${
    source === "environment" ? "the environment" : source
  }.`;
}

/** Every table that an evaluation has the data for. */
export function allTables(evaluation: SavedEvaluation, config: Config): Table[] {
  return [
    attemptsTable(evaluation, config),
    outcomesTable(evaluation, config),
    opponentsTable(evaluation),
    solvedTable(evaluation),
  ].filter(({ columns }) => columns[0].cells.length > 0);
}

function outcomesTable(evaluation: SavedEvaluation, config: Config): Table {
  const { instances, played, draws, losses, undefeated, intervals, control, chance } = evaluation;
  const ofAllRollouts = (shares: Values): Values =>
    shares.map((share, index) => (share ?? 0) * played[index] / instances);
  return {
    caption: "Draws and losses",
    columns: [
      attemptColumn(evaluation),
      { heading: "played", cells: played.map(count) },
      column("draws", ofAllRollouts(draws)),
      column("losses", ofAllRollouts(losses)),
      column("undefeated", undefeated),
      intervalColumn(intervals.undefeated),
      column("control", control.undefeated),
      ...chance ? [column("chance", chance.undefeated)] : [],
    ],
    notes: [
      "draws, losses: in this attempt, as shares of all rollouts. undefeated: won or drawn by this attempt.",
      ...paperNotes("undefeated", evaluation, config),
    ],
  };
}

/** Results by opponent, for the first and the last attempt only, so that the table always fits. */
function opponentsTable({ opponents, success }: SavedEvaluation): Table {
  const results = Object.values(opponents), last = success.length - 1;
  const ends = (name: string, measure: Measure): Column[] =>
    [...new Set([0, last])].map((index) =>
      column(`${name}@${index + 1}`, results.map((result) => result[measure][index]))
    );
  return {
    caption: "By opponent",
    columns: [
      { heading: "opponent", cells: Object.keys(opponents) },
      { heading: "instances", cells: results.map(({ instances }) => count(instances)) },
      ...ends("success", "success"),
      intervalColumn(results.map(({ intervals }) => intervals.success[last])),
      ...ends("reward", "latestReward"),
    ],
    notes: [],
  };
}

function solvedTable({ ceiling, exploitability }: SavedEvaluation): Table {
  const mark = ceiling?.estimated ? "~" : "";
  const rows = [
    { name: "ceiling of the reward with no memory", value: ceiling?.memorylessReward, mark },
    { name: "share of instances that can be won", value: ceiling?.winnable, mark },
    { name: "exploitability of the first attempt", value: exploitability, mark: "" },
  ].filter(({ value }) => typeof value === "number");
  return {
    caption: "From solving the game",
    columns: [
      { heading: "measure", cells: rows.map(({ name }) => name) },
      { heading: "value", cells: rows.map(({ value, mark }) => mark + decimal(value)) },
    ],
    notes: [],
  };
}

function describeEvaluation({ env, instances, seats, opponents }: SavedEvaluation): string {
  const names = Object.keys(opponents);
  const against = names.length === 1 ? names[0] : `${names.length} opponents`;
  const match = names.length > 0 ? `, moving ${seats.join(" or ")} against ${against}` : "";
  return `${env}, ${count(instances)} held-out instance${instances === 1 ? "" : "s"}${match}`;
}

function column(heading: string, values: Values, mark = ""): Column {
  return { heading, cells: values.map((value) => mark + decimal(value)) };
}

function attemptColumn({ success }: Results): Column {
  return { heading: "attempt", cells: success.map((_, index) => String(index + 1)) };
}

function intervalColumn(intervals: readonly Interval[]): Column {
  return {
    heading: "95% interval",
    cells: intervals.map((ends) => ends.map(decimal).join(" to ")),
  };
}

/** A note with the paper's figures, or none if the paper has no figure. */
function paperNotes(
  measure: PaperFigure["measure"],
  evaluation: SavedEvaluation,
  config: Config,
): string[] {
  const figures = paperFiguresFor(evaluation, config)
    .filter((found) => found.measure === measure && found.attempt <= evaluation.success.length)
    .map(({ attempt, value }) => `${decimal(value)} by attempt ${attempt}`);
  if (figures.length === 0) return [];
  return [`paper: ${measure} ${figures.join(", ")}. Figures from the paper are ${PAPER_CAVEAT}`];
}
