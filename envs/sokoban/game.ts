/** One attempt at a level, with gym-sokoban's rewards. */

import type { Outcome, TextStyle, Turn } from "../environment.ts";
import { styleOf, type View } from "../view.ts";
import { advance, type Level, MOVES, type Position, positionKey, type Room } from "./level.ts";
import type { Solver } from "./solver.ts";
import { Narrator, terseWords } from "./terse.ts";

export interface Rules {
  /** What the built-in model reads: the paper's board, or a summary of the nearest box. */
  view: View;
  maxMoves: number;
  movesPerTurn: Readonly<Record<TextStyle, number>>;
}

export const MAX_MOVES_PER_TURN = 4;

/** The rewards in tenths, so that sums are exact. */
const REWARD = { move: -1, placed: 10, solved: 100 };

const ENDINGS = {
  solved: "Every box is on a target: you win.",
  stuck: "The level can no longer be solved: you lose.",
  late: "You have no moves left: you lose.",
};

/** `ACTIONS[n]` lists every sequence of 1 to `n` moves. */
const ACTIONS: (readonly string[])[] = [[]];
while (ACTIONS.length <= MAX_MOVES_PER_TURN) {
  const longer = ACTIONS.at(-1)!.flatMap((action) => MOVES.map((move) => `${action} ${move}`));
  ACTIONS.push([...MOVES, ...longer]);
}

export function rulesText({ view, maxMoves, movesPerTurn }: Rules): Record<TextStyle, string> {
  const full = [
    "You are playing Sokoban. Push every box onto a target.",
    "On the board, # is a wall, _ is floor, O is a target, X is a box, √ is a box on a target, P is you, and S is you on a target.",
    "You move up, down, left or right. Walking into a box pushes it one cell, unless a wall or another box is behind it. You cannot pull.",
    movesPerTurn.full > 1 &&
    `A turn is 1 to ${movesPerTurn.full} moves separated by spaces, such as "up left".`,
    `You lose as soon as the level cannot be solved${
      maxMoves < Infinity ? `, or after ${maxMoves} moves` : ""
    }.`,
  ];
  const terse = view === "summary" ? "sokoban" : "Push every box onto a target.";
  return { terse, full: full.filter(Boolean).join("\n") };
}

export function vocabulary(view: View): string[] {
  if (view === "summary") return [...terseWords(), ...MOVES, ...Object.keys(ENDINGS)];
  return [...listRows(), ...Object.values(ENDINGS)].map((line) => `\n${line}`);
}

/** Every inner row of a 6×6 room, so that a model can read levels with more boxes than it has met. */
function listRows(): string[] {
  let rows = [""];
  for (let cell = 0; cell < 4; cell++) {
    rows = rows.flatMap((row) => [..."#_OX√PS"].map((symbol) => `${row} ${symbol}`));
  }
  return rows.filter((row) => !/[PS].*[PS]/.test(row)).map((row) => `1: #${row} #`);
}

function draw(room: Room, { player, boxes }: Position): string {
  const symbols = Array.from(room.floor, (floor): string => floor ? "_" : "#");
  for (const target of room.targets) symbols[target] = "O";
  for (const box of boxes) symbols[box] = symbols[box] === "O" ? "√" : "X";
  symbols[player] = symbols[player] === "O" ? "S" : "P";
  const digits = String(room.height - 1).length;
  return Array.from({ length: room.height }, (_, row) => {
    const cells = symbols.slice(row * room.width, (row + 1) * room.width);
    return `${String(row).padStart(digits)}: ${cells.join(" ")}`;
  }).join("\n");
}

export function* playLevel(
  { room, start }: Level,
  solver: Solver,
  { view, maxMoves, movesPerTurn }: Rules,
  text: TextStyle,
): Generator<Turn, Outcome, string> {
  const narrator = styleOf(view, text) === "terse" ? new Narrator(room) : undefined;
  let position = start, tenths = 0, moves = 0;
  for (;;) {
    const action = yield {
      observation: narrator?.tell(position) ?? draw(room, position),
      actions: ACTIONS[movesPerTurn[text]],
      reward: tenths / 10,
      state: positionKey(position),
    };
    tenths = 0;
    for (const name of action.split(" ")) {
      const { boxes } = position;
      position = advance(room, position, MOVES.findIndex((move) => move === name));
      tenths += REWARD.move;
      let ending: keyof typeof ENDINGS | undefined = ++moves >= maxMoves ? "late" : undefined;
      // Walking can be undone, so only a push can win or ruin a level.
      if (position.boxes !== boxes) {
        const placed = room.placed(position.boxes);
        tenths += REWARD.placed * (placed - room.placed(boxes));
        if (placed === boxes.length) ending = "solved";
        else if (solver.isDeadEnd(position)) ending = "stuck";
      }
      if (!ending) continue;
      const won = ending === "solved";
      return {
        observation: narrator ? ending : `${draw(room, position)}\n${ENDINGS[ending]}`,
        reward: (tenths + (won ? REWARD.solved : 0)) / 10,
        won,
      };
    }
  }
}
