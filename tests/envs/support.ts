/** Plays the environments as the trainer does, through their public interface. */

import assert from "node:assert/strict";
import type {
  Contest,
  Environment,
  Policy,
  Seat,
  TextStyle,
  Turn,
  TurnOpponent as Opponent,
} from "../../envs/environment.ts";
import type { ExactOpponent, Strategy } from "../../envs/opponents.ts";
import { RandomStream } from "../../kernels/random.ts";

export const anyAction: Opponent = (turn, random) => random.pick(turn.actions);

/** A player that takes these actions in order. */
export function scripted(...actions: string[]): Opponent {
  return () => actions.shift()!;
}

export function opponentNamed(environment: Environment, fullName: string) {
  const [name, argument] = fullName.split(":");
  return environment.opponents![name](argument) as Opponent | Promise<Opponent>;
}

export function strategyOf(environment: Environment, name: string) {
  return (opponentNamed(environment, name) as ExactOpponent).strategy;
}

export function policyOf(strategy: Strategy): Policy {
  return (lines) => Promise.resolve(lines.map(({ turns }) => [...strategy(turns.at(-1)!)]));
}

/** Plays one attempt. `theirTurns` are those that the opponent was asked about. */
export async function attempt(environment: Environment, {
  agent = anyAction,
  opponent = anyAction,
  seat = "first" as Seat,
  text = "terse" as TextStyle,
  instance = 0,
  seed = 0,
} = {}) {
  const random = new RandomStream(~seed);
  const turns: Turn[] = [];
  const theirTurns: Turn[] = [];
  const actions: string[] = [];
  const play = environment.play({
    instance,
    attempt: 1,
    random: new RandomStream(instance),
    dice: new RandomStream(seed),
    text,
    seat,
    opponent(turn) {
      theirTurns.push(turn);
      return Promise.resolve(opponent(turn, random));
    },
  });
  let step = await play.next();
  while (!step.done) {
    turns.push(step.value);
    actions.push(await agent(step.value, random));
    step = await play.next(actions.at(-1)!);
  }
  const observations = [...turns, step.value].map(({ observation }) => observation);
  return { turns, theirTurns, actions, observations, outcome: step.value };
}

/** The ceilings against named opponents, by default over both seats and three replayed attempts. */
export async function ceilingOf(
  environment: Environment,
  weights: Record<string, number>,
  overrides: Partial<Contest> = {},
) {
  const ceiling = await environment.ceiling!({
    population: Object.entries(weights)
      .map(([name, weight]) => ({ name, weight, opponent: opponentNamed(environment, name) })),
    seats: ["first", "second"],
    attempts: 3,
    stopOnWin: false,
    freshInstances: false,
    random: new RandomStream(1),
    ...overrides,
  });
  return ceiling!;
}

/** A population of one user's function, which shows nothing but its moves. */
export function disguised(opponent: Opponent): Contest["population"] {
  return [{ name: "custom", weight: 1, opponent: (turn, random) => opponent(turn, random) }];
}

export function assertNear(
  actual: number | readonly number[] | undefined,
  expected: number | readonly number[],
  tolerance = 1e-9,
) {
  const [got, wanted] = [[actual ?? NaN].flat(), [expected].flat()];
  assert(
    got.length === wanted.length && got.every((x, i) => Math.abs(x - wanted[i]) <= tolerance),
    `${actual} is not within ${tolerance} of ${expected}`,
  );
}
