/**
 * The ceilings of an agent that is told which opponent it faces. It has nothing left to learn, so
 * its attempts are independent tries, and no agent that must find out can do better.
 */

import type { Ceiling, Contest, Seat } from "../environment.ts";
import { perAttempt, sum } from "../numbers.ts";
import { isExact } from "../opponents.ts";
import { BestResponse } from "./best_response.ts";
import { game, type Position } from "./game.ts";

/** An opening position, its chance, and the best chance of a win and best reward from there. */
interface Prospect {
  chance: number;
  win: number;
  reward: number;
}

/** The positions in which the agent may make its first move, with their chances. */
async function openings(response: BestResponse, seat: Seat): Promise<[Position, number][]> {
  const [start] = game.starts;
  if (seat === "first") return [[start, 1]];
  return (await response.chances(start)).map((chance, move) => [game.after(start, move), chance]);
}

async function prospects(response: BestResponse, seat: Seat): Promise<Prospect[]> {
  const win = response.value(({ won }) => Number(won));
  const reward = response.value((outcome) => outcome.reward);
  const found: Prospect[] = [];
  for (const [position, chance] of await openings(response, seat)) {
    if (chance === 0) continue;
    found.push({ chance, win: await win(position), reward: await reward(position) });
  }
  return found;
}

function mean(prospects: readonly Prospect[], value: (prospect: Prospect) => number): number {
  return sum(prospects.map((prospect) => prospect.chance * value(prospect)));
}

/** A replayed opening keeps its own odds in every attempt; a fresh one is drawn again. */
function successWithin(prospects: readonly Prospect[], attempts: number, fresh: boolean): number {
  const anyOf = (win: number): number => 1 - (1 - win) ** attempts;
  return fresh
    ? anyOf(mean(prospects, ({ win }) => win))
    : mean(prospects, ({ win }) => anyOf(win));
}

export async function ceiling(contest: Contest): Promise<Ceiling> {
  const { population, seats, attempts, stopOnWin, freshInstances, random } = contest;
  const matches: { weight: number; prospects: Prospect[] }[] = [];
  for (const { opponent, weight } of population) {
    const response = new BestResponse(opponent, random, contest.signal);
    for (const seat of seats) {
      matches.push({ weight: weight / seats.length, prospects: await prospects(response, seat) });
    }
  }
  const overall = (value: (prospects: Prospect[]) => number): number =>
    sum(matches.map(({ weight, prospects }) => weight * value(prospects)));
  const bestReward = overall((prospects) => mean(prospects, ({ reward }) => reward));
  return {
    success: perAttempt(
      attempts,
      (attempt) => overall((prospects) => successWithin(prospects, attempt, freshInstances)),
    ),
    ...(stopOnWin ? {} : { reward: perAttempt(attempts, () => bestReward) }),
    memorylessReward: bestReward,
    winnable: overall((prospects) => mean(prospects, ({ win }) => Number(win > 0))),
    estimated: !population.every(({ opponent }) => isExact(opponent)),
  };
}
