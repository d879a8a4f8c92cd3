/** Two-player zero-sum games with public moves, and how one is played as an attempt. */

import { InputError } from "../util/errors.ts";
import type { Outcome, Play, Seat, Setup, TextStyle, Turn } from "./environment.ts";

/** The rules and wording of a game. Positions are immutable, so solvers can branch from them. */
export interface Game<Position> {
  /** The starting positions, which are equally likely. */
  starts: readonly Position[];
  /** What `seat` knows of a start. Everything that happens later is seen by both players. */
  privateView(start: Position, seat: Seat): string;
  /** Who moves next, or undefined once the game is over. */
  mover(position: Position): Seat | undefined;
  /** The position as its mover sees it. */
  turn(position: Position, text: TextStyle): Turn;
  /** The position after the mover takes the action at this index of its turn's `actions`. */
  after(position: Position, action: number): Position;
  /** A finished game as `seat` sees it. */
  outcome(position: Position, seat: Seat, text: TextStyle): Outcome;
}

export const SEATS: readonly Seat[] = ["first", "second"];

export function otherSeat(seat: Seat): Seat {
  return seat === "first" ? "second" : "first";
}

/** The index of `action` among the turn's actions. `player` is blamed if it is not one of them. */
export function actionIndex(turn: Turn, action: string, player: "agent" | "opponent"): number {
  const index = turn.actions.indexOf(action);
  if (index >= 0) return index;
  const legal = turn.actions.map((name) => JSON.stringify(name)).join(", ");
  throw new InputError(
    `The ${player} played ${JSON.stringify(action)}, but the legal actions are ${legal}.`,
  );
}

/** One attempt at `game`, between the agent and the setup's opponent. */
export async function* playGame<Position>(game: Game<Position>, setup: Setup): Play {
  let position = setup.random.pick(game.starts);
  for (let mover = game.mover(position); mover; mover = game.mover(position)) {
    const turn = game.turn(position, setup.text);
    const action = mover === setup.seat
      ? actionIndex(turn, yield turn, "agent")
      : actionIndex(turn, await setup.opponent(turn), "opponent");
    position = game.after(position, action);
  }
  return game.outcome(position, setup.seat, setup.text);
}
