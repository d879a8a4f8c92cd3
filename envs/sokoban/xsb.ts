/** Reads level collections: XSB, Boxoban's files, and `.sok` with its run lengths and notes. */

import { InputError } from "../../util/errors.ts";
import { MAX_NESTING } from "../../util/schema.ts";
import { connected, type Level, MAX_SIDE, Room } from "./level.ts";

/** One level's lines as they stand in a file. */
export interface Drawing {
  path: string;
  /** The line number of the level's first row, from 1. */
  line: number;
  text: string;
}

const MAX_LINES = 2 ** 21;
const MAX_ROW_TEXT = 4 * MAX_SIDE * MAX_SIDE;
const ONLY_SYMBOLS = /^[-_ #@+$*.pPbB\d()|]*$/;
const STARTS_WITH_WALL = /^[-_\s\d(]*[#*B]/;

function withoutComment(line: string): string {
  const comment = line.indexOf(";");
  return (comment < 0 ? line : line.slice(0, comment)).trimEnd().replaceAll("\u00a0", " ");
}

/** A row with a typing error still counts, so that it is reported and does not split its level. */
function isRow(line: string): boolean {
  if (/^#+ *\d+$/.test(line)) return false;
  if (ONLY_SYMBOLS.test(line)) return line.includes("#");
  const isProse = /\p{L}{3}/u.test(line) || line.indexOf("#") === line.lastIndexOf("#");
  return STARTS_WITH_WALL.test(line) && !isProse;
}

/** A file's lines, with its comments blank: what follows `;`, and `Comment:` to `Comment-End:`. */
function splitLines(text: string, path: string): string[] {
  const written = text.split(/\r\n?|\n/, MAX_LINES + 1);
  if (written.length > MAX_LINES) throw new InputError(`${path} has more than ${MAX_LINES} lines`);
  const lines = written.map(withoutComment);
  let opened = -1;
  lines.forEach((line, index) => {
    if (/^\s*comment:/i.test(line)) opened = index;
    else if (opened >= 0 && /^\s*comment[-_ ]?end/i.test(line)) {
      lines.fill("", opened, index);
      opened = -1;
    }
  });
  return lines;
}

/** Finds the levels among titles, notes and solutions. It does not check them. */
export function findDrawings(text: string, path: string): Drawing[] {
  const drawings: Drawing[] = [];
  let rows: string[] = [];
  [...splitLines(text, path), ""].forEach((line, index) => {
    if (isRow(line)) return void rows.push(line);
    if (rows.length === 0) return;
    const block = rows.join("\n");
    // A rule of # between two parts of a file is no level.
    if (rows.length > 2 || /[@+$|]/.test(block)) {
      drawings.push({ path, line: index + 1 - rows.length, text: block });
    }
    rows = [];
  });
  return drawings;
}

type Fail = (cause: string) => never;

/** Writes out run lengths, such as `3#` and `2(#-)`. */
function expand(text: string, fail: Fail): string {
  const tooLong = (): never => fail(`a level may have at most ${MAX_SIDE}×${MAX_SIDE} cells`);
  if (text.length > MAX_ROW_TEXT) tooLong();
  const groups = [{ times: 1, text: "" }];
  for (const [, count, symbol] of text.matchAll(/(\d*)(\D|$)/g)) {
    let piece = { times: Number(count || 1), text: symbol };
    if (count && (symbol === "" || symbol === ")")) fail(`the count ${count} repeats nothing`);
    if (symbol === "(") {
      if (groups.length > MAX_NESTING) fail(`brackets are nested more than ${MAX_NESTING} deep`);
      groups.push({ ...piece, text: "" });
      continue;
    }
    if (symbol === ")") piece = groups.length > 1 ? groups.pop()! : fail("a ) closes nothing");
    const group = groups.at(-1)!;
    if (group.text.length + piece.times * (piece.text.length || 1) > MAX_ROW_TEXT) tooLong();
    group.text += piece.text.repeat(piece.times);
  }
  return groups.length > 1 ? fail("a ( is not closed") : groups[0].text;
}

export function parseLevel({ path, line, text }: Drawing): Level {
  const failAt = (at: number): Fail => (cause) => {
    throw new InputError(`${path}, line ${at}: ${cause}`);
  };
  const rows: { text: string; fail: Fail }[] = [];
  text.split("\n", MAX_SIDE + 1).forEach((written, index) => {
    const fail = failAt(line + index);
    const [stray] = written.match(/[^-_ #@+$*.pPbB\d()|]/u) ?? [];
    if (stray) fail(`${JSON.stringify(stray)} is not a Sokoban symbol`);
    const plain = /[\d()]/.test(written) ? expand(written, fail) : written;
    for (const row of plain.replace(/\|$/, "").split("|")) {
      if (rows.push({ text: row, fail }) > MAX_SIDE || row.length > MAX_SIDE) {
        fail(`a level may have at most ${MAX_SIDE}×${MAX_SIDE} cells`);
      }
    }
  });

  const width = Math.max(...rows.map(({ text }) => text.length));
  const symbols = rows.map(({ text }) => text.padEnd(width)).join("");
  const cellsOf = (kinds: string): number[] =>
    [...symbols].flatMap((symbol, cell) => kinds.includes(symbol) ? [cell] : []);
  const failOn = (cell: number): Fail => rows[Math.floor(cell / width)].fail;

  const [player, second] = cellsOf("@+pP");
  if (player === undefined) failOn(0)("the level has no player");
  if (second !== undefined) failOn(second)("the level has a second player");
  const floor = connected(width, Uint8Array.from(symbols, (s) => Number(s !== "#")), player);
  const gap = floor.findIndex((reached, cell) =>
    reached > 0 && (cell < width || cell >= floor.length - width || (cell + 1) % width < 2)
  );
  if (gap >= 0) failOn(gap)("the walls do not enclose the player");
  // A box that is shut away on its target is decoration, and as good as a wall.
  const lost = cellsOf("$b.").find((cell) => !floor[cell]);
  if (lost !== undefined) failOn(lost)("a box or a target is walled off from the player");

  const inside = (kinds: string): number[] => cellsOf(kinds).filter((cell) => floor[cell]);
  const boxes = inside("$*bB"), room = new Room(width, floor, inside(".*+PB"));
  if (boxes.length === 0) failOn(0)("the level has no boxes");
  if (boxes.length !== room.targets.length) {
    failOn(0)(
      `the level's boxes (${boxes.length}) and targets (${room.targets.length}) differ in number`,
    );
  }
  return { room, start: { player, boxes } };
}
