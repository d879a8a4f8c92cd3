/** The ceilings of an agent that knows the population, but not its opponent or the hidden card. */

import type { Ceiling, Contest, Random, Seat, TurnOpponent } from "../environment.ts";
import { dot, perAttempt, sum } from "../numbers.ts";
import { actionChances, isExact } from "../opponents.ts";
import { bestPlay, bestScores, type Goal, type Outlook } from "./beliefs.ts";
import { game, type Hand } from "./game.ts";

const SAMPLES_PER_STATE = 4096;

/** Earlier attempts are free to explore: only the last one's chips count. */
const LAST_REWARD: Goal = { score: ({ reward }) => reward, settles: () => false };
const ANY_WIN: Goal = { score: ({ won }) => Number(won), settles: ({ won }) => won };

/** An opponent's chances of a pass and a bet, by `Turn.state`. */
type Habits = ReadonlyMap<string, readonly number[]>;

/** One way a hand may stand, and its chance. */
interface World {
  hand: Hand;
  habits: Habits;
  chance: number;
}

/** One value of what is fixed during a rollout, with its chance and the ways an attempt may start. */
interface Hypothesis {
  prior: number;
  starts: readonly World[];
}

/** The hand and every later one at which someone must act. */
function decisions(hand: Hand): Hand[] {
  if (!game.mover(hand)) return [];
  return [hand, ...[0, 1].flatMap((action) => decisions(game.after(hand, action)))];
}

async function habitsOf(
  opponent: TurnOpponent,
  random: Random,
  signal?: AbortSignal,
): Promise<Habits> {
  const habits = new Map<string, readonly number[]>();
  for (const hand of game.starts.flatMap(decisions)) {
    const turn = game.turn(hand, "terse");
    if (habits.has(turn.state!)) continue;
    habits.set(turn.state!, await actionChances(opponent, turn, SAMPLES_PER_STATE, random, signal));
  }
  return habits;
}

/** The worlds once the opponent has acted, if it is its turn. */
function afterOpponent<W extends World>(world: W, seat: Seat): W[] {
  const { hand, habits } = world;
  const mover = game.mover(hand);
  if (!mover || mover === seat) return [world];
  return habits.get(game.turn(hand, "terse").state!)!
    .map((chance, action) => ({
      ...world,
      hand: game.after(hand, action),
      chance: world.chance * chance,
    }))
    .filter(({ chance }) => chance > 0);
}

/** The instances against one opponent: a deal, and the opponent's opening action if it has one. */
function instances(habits: Habits, seat: Seat): World[] {
  return game.starts.flatMap((hand) =>
    afterOpponent({ hand, habits, chance: 1 / game.starts.length }, seat)
  );
}

/** An attempt as the agent sees it: worlds that give it the same text fall together. */
function outlookOf(hypotheses: readonly Hypothesis[], seat: Seat): Outlook {
  const seen = ({ hand }: World): string =>
    (game.mover(hand) ? game.turn(hand, "terse") : game.outcome(hand, seat, "terse")).observation;
  const unfold = (worlds: readonly (World & { hypothesis: number })[]): Outlook => {
    const sights = Map.groupBy(worlds.flatMap((world) => afterOpponent(world, seat)), seen);
    return [...sights.values()].map((alike) => {
      if (game.mover(alike[0].hand)) {
        const after = (action: number): Outlook =>
          unfold(alike.map((world) => ({ ...world, hand: game.after(world.hand, action) })));
        return { options: [after(0), after(1)] };
      }
      const likelihood = hypotheses.map(() => 0);
      for (const { hypothesis, chance } of alike) likelihood[hypothesis] += chance;
      return { outcome: game.outcome(alike[0].hand, seat, "terse"), likelihood };
    });
  };
  return unfold(
    hypotheses.flatMap(({ starts }, hypothesis) => starts.map((w) => ({ ...w, hypothesis }))),
  );
}

/** Each instance on its own, as when a rollout replays it. */
function replayed({ prior, starts }: Hypothesis): Hypothesis[] {
  return starts.map((world) => ({
    prior: prior * world.chance,
    starts: [{ ...world, chance: 1 }],
  }));
}

function canWin(instance: Hypothesis, seat: Seat): boolean {
  return bestPlay(outlookOf([instance], seat), ({ outcome }) => Number(outcome.won)) > 0;
}

export async function ceiling(contest: Contest): Promise<Ceiling> {
  const { population, seats, attempts, stopOnWin, freshInstances, random } = contest;
  const habits: Habits[] = [];
  for (const { opponent } of population) {
    habits.push(await habitsOf(opponent, random, contest.signal));
  }

  const games = seats.map((seat) => {
    const fresh = population.map(({ weight }, index) => ({
      prior: weight,
      starts: instances(habits[index], seat),
    }));
    const same = fresh.flatMap(replayed);
    const hypotheses = freshInstances ? fresh : same;
    return {
      outlook: outlookOf(hypotheses, seat),
      prior: hypotheses.map(({ prior }) => prior),
      winnable: dot(same.map(({ prior }) => prior), same.map((one) => Number(canWin(one, seat)))),
    };
  });
  const mean = (bySeat: readonly number[]): number => sum(bySeat) / seats.length;
  const solve = (goal: Goal, attempts: number): number[] | undefined => {
    const bySeat = games.map(({ outlook, prior }) => bestScores(outlook, prior, attempts, goal));
    if (!bySeat.every((scores) => scores !== undefined)) return undefined;
    return perAttempt(attempts, (attempt) => mean(bySeat.map((scores) => scores[attempt - 1])));
  };

  const success = solve(ANY_WIN, attempts);
  // After a stop, an attempt's mean is over the rollouts that reach it, which this does not bound.
  const reward = stopOnWin ? undefined : solve(LAST_REWARD, attempts);
  return {
    ...(success && { success }),
    ...(reward && { reward }),
    memorylessReward: solve(LAST_REWARD, 1)![0],
    winnable: mean(games.map(({ winnable }) => winnable)),
    estimated: !population.every(({ opponent }) => isExact(opponent)),
  };
}
