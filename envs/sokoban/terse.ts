/**
 * The built-in model's view. It follows the nearest box that is off its target, and is written in
 * offsets and distances from walls, which mean the same in every room. Nothing comes from the solver.
 *
 *     other:u1r2    another such box, from this one: one up, two right
 *     goal:d2       a bare target, from this box; the nearest comes last
 *     u0d2 l1r2     how many free cells lie each way from this box
 *     corners:ul+dr which cells diagonal to it are blocked
 *     walls:u+r     which cells beside the player are walls
 *     box:l1        this box, from the player
 *
 * Every turn has the last two words. The others come only when a box moves or another becomes the nearest.
 */

import type { Position, Room } from "./level.ts";

/** The highest count of cells that is shown, which is enough for a 6×6 room. */
const REACH = 3;
/** The most other boxes, and the most targets, that are named. */
const MAX_NAMED = 3;
const NEIGHBOURS = { walls: ["u", "d", "l", "r"], corners: ["ul", "ur", "dl", "dr"] };

function offsetWord(rows: number, columns: number): string {
  const part = (amount: number, less: string, more: string): string =>
    amount === 0 ? "" : `${amount < 0 ? less : more}${Math.min(Math.abs(amount), REACH)}`;
  return part(rows, "u", "d") + part(columns, "l", "r") || "here";
}

function blockedWord(kind: keyof typeof NEIGHBOURS, isBlocked: (index: number) => boolean): string {
  return `${kind}:${NEIGHBOURS[kind].filter((_, index) => isBlocked(index)).join("+") || "none"}`;
}

/** The writer of one attempt's terse observations. */
export class Narrator {
  #box = -1;
  #boxes?: readonly number[];

  constructor(private readonly room: Room) {}

  tell({ player, boxes }: Position): string {
    const { room } = this;
    const loose = boxes.filter((box) => !room.targets.includes(box));
    // Among boxes as near, it stays with the one that it was following.
    const rank = (box: number): number =>
      2 * room.distance(player, box) + Number(box !== this.#box);
    const box = (loose.length > 0 ? loose : boxes).reduce((a, b) => rank(b) < rank(a) ? b : a);
    const isNew = box !== this.#box || boxes !== this.#boxes;
    this.#box = box;
    this.#boxes = boxes;
    const walls = blockedWord("walls", (move) => !room.floor[player + room.steps[move]]);
    const whereabouts = `${walls} box:${this.#offset(player, box)}`;
    return isNew ? `${this.#surroundings(box, boxes, loose)} ${whereabouts}` : whereabouts;
  }

  #surroundings(box: number, boxes: readonly number[], loose: readonly number[]): string {
    const { room } = this;
    const name = (kind: string, cells: number[]): string[] =>
      cells.sort((a, b) => room.distance(box, b) - room.distance(box, a)).slice(-MAX_NAMED)
        .map((cell) => `${kind}:${this.#offset(box, cell)}`);
    const [up, down, left, right] = room.steps.map((step) => {
      let free = 0;
      while (free < REACH && room.isFree(box + (free + 1) * step, boxes)) free++;
      return free;
    });
    return [
      ...name("other", loose.filter((other) => other !== box)),
      ...name("goal", room.targets.filter((target) => !boxes.includes(target))),
      `u${up}d${down} l${left}r${right}`,
      blockedWord(
        "corners",
        (corner) => !room.isFree(box + room.steps[corner >> 1] + room.steps[2 + corner % 2], boxes),
      ),
    ].join(" ");
  }

  #offset(from: number, to: number): string {
    const { room } = this;
    return offsetWord(room.row(to) - room.row(from), room.column(to) - room.column(from));
  }
}

/** Every word of a `Narrator`, so that a model knows those of rooms that it was not trained on. */
export function* terseWords(): Generator<string> {
  for (let rows = -REACH; rows <= REACH; rows++) {
    for (let columns = -REACH; columns <= REACH; columns++) {
      for (const kind of ["other", "goal", "box"]) yield `${kind}:${offsetWord(rows, columns)}`;
      if (rows >= 0 && columns >= 0) yield `u${rows}d${columns} l${rows}r${columns}`;
    }
  }
  for (const kind of ["walls", "corners"] as const) {
    for (let bits = 0; bits < 16; bits++) yield blockedWord(kind, (at) => (bits >> at) % 2 === 1);
  }
}
