/**
 * Hindsight labels. A solved instance is played with little or no regard to its best lines, and each
 * move is labelled with the action that would have done best. A model that predicts the labels must
 * work out from its history what the search found by trying.
 */

import type { Turn } from "../../../envs/environment.ts";
import { RandomStream } from "../../../kernels/random.ts";
import type { Attempt } from "../../rollout/attempts.ts";
import { advise, canChoose, exploringAction, follow, variedAction } from "./actions.ts";
import { compareAttempts, compareRewards } from "./search.ts";
import type { Solution, SolvedInstance } from "./solved_instance.ts";

/** The most actions that are tried for one label. */
const CANDIDATES = 5;
/** The chance that a move follows the best line. Each attempt draws one of these. */
const GUIDANCE = [0, 0, 0.5];

export interface Label {
  action: string;
  weight: number;
}

export interface LabelledAttempt extends Attempt {
  /** For each move, the actions that would have done best. Empty where that is not known. */
  labels: Label[][];
}

/** Tracks how often the action that a best line advises also does best when actions are tried. */
export class AdviceRecord {
  #confirmed = 1;
  #possible = 1;

  /** 1 if the advice always did best, and 0 if no more often than a random action. */
  get accuracy(): number {
    return Math.max(0, this.#confirmed / this.#possible);
  }

  /** `chance` is the share of the tried actions that did best. */
  add(isConfirmed: boolean, chance: number): void {
    this.#confirmed += Number(isConfirmed) - chance;
    this.#possible += 1 - chance;
  }
}

export interface LabelOptions {
  stopOnWin: boolean;
  /** The moves that trying actions may take, for each move of the rollout. */
  budget: number;
  /** The weight of a label that is only advised, as there was no budget to try it. */
  adviceWeight: number;
  /** Is told of each advised action that was tried. */
  onTrial(isConfirmed: boolean, chance: number): void;
}

/** Plays a new rollout of a solved instance, and labels its moves. */
export async function labelRollout(
  { solutions, isRepeatable }: SolvedInstance,
  options: LabelOptions,
  random: RandomStream,
): Promise<LabelledAttempt[]> {
  const attempts: LabelledAttempt[] = [], weight = isRepeatable ? options.adviceWeight : 1;
  let budget = 0;
  for (const solution of solutions) {
    const { simulate, best, hasSignal } = solution, guidance = random.pick(GUIDANCE);
    const attempt = await simulate((turn, step) =>
      random.float() < guidance ? follow(best, turn, step, random) : variedAction(turn, random)
    );
    const labels = attempt.moves.map(({ turn }, step) =>
      hasSignal ? share([...advise(best, turn, step).take(1)], weight) : []
    );
    budget += options.budget * attempt.moves.length;
    const untried = isRepeatable && hasSignal ? [...labels.keys()] : [];
    while (untried.length > 0 && budget > 0) {
      const [step] = untried.splice(random.int(untried.length), 1);
      const trials = await tryActions(solution, attempt, step, random);
      for (const trial of trials) budget -= trial.attempt.moves.length + 1;
      labels[step] = labelFromTrials(trials, step, options.onTrial);
    }
    attempts.push({ ...attempt, labels });
    if (attempt.outcome.won && options.stopOnWin) break;
  }
  return attempts;
}

/** An attempt in which one move was replaced by `action`. */
interface Trial {
  action: string;
  attempt: Attempt;
}

/** Tries some actions in place of one move, each followed by the best line. The advised one is first. */
async function tryActions(
  { simulate, best }: Solution,
  { moves }: Attempt,
  at: number,
  random: RandomStream,
): Promise<Trial[]> {
  const candidates = listCandidates(best, moves[at].turn, at, random);
  const key = random.int(2 ** 32), trials: Trial[] = [];
  for (const action of candidates.length > 1 ? candidates : []) {
    const shared = new RandomStream(key);
    const attempt = await simulate((turn, step) => {
      const planned = step < at ? moves[step].text : step === at ? action : undefined;
      return canChoose(turn, planned) ? planned : follow(best, turn, step, shared);
    });
    trials.push({ action, attempt });
  }
  return trials;
}

/** The actions to try at a turn: some advice first, and then others at random. */
function listCandidates(line: Attempt, turn: Turn, step: number, random: RandomStream): string[] {
  const candidates = new Set(advise(line, turn, step).take(2));
  const { actions, open, numbers } = turn, first = random.int(actions.length);
  if (open || numbers) candidates.add(exploringAction({ ...turn, actions: [] }, random));
  candidates.add(variedAction(turn, random));
  for (let index = 0; index < actions.length && candidates.size < CANDIDATES; index++) {
    candidates.add(actions[(first + index) % actions.length]);
  }
  return [...candidates];
}

/** The actions whose trials did best, or none if all did alike. */
function labelFromTrials(
  trials: readonly Trial[],
  step: number,
  onTrial: LabelOptions["onTrial"],
): Label[] {
  const compare = ({ attempt: a }: Trial, { attempt: b }: Trial): number =>
    compareAttempts(a, b) || compareRewards(a.moves[step]?.reward ?? 0, b.moves[step]?.reward ?? 0);
  const [top] = trials.toSorted((a, b) => compare(b, a));
  const winners = trials.filter((trial) => compare(trial, top) === 0);
  if (winners.length === trials.length) return [];
  onTrial(winners[0] === trials[0], winners.length / trials.length);
  // Hindsight never needs to ask a question, so an action that costs nothing but time counts too.
  const slower = trials.filter(({ attempt: { moves, reward } }) =>
    moves.length > top.attempt.moves.length && compareRewards(reward, top.attempt.reward) === 0
  );
  return [winners, slower].flatMap((some) => share(some.map(({ action }) => action), 1));
}

function share(actions: readonly string[], weight: number): Label[] {
  return actions.map((action) => ({ action, weight: weight / actions.length }));
}
