/** Draws a table as plain text. */

import type { Table } from "../../report/table.ts";
import { withoutControls } from "../../util/text.ts";
import { WIDTH, wrap } from "./terminal.ts";

const GAP = "  ";

/** Row names that would push the table past the width lose their start, as suits a path. */
export function tableText({ caption, columns, notes }: Table): string {
  const [names, ...numbers] = columns.map(({ heading, cells }) => [heading, ...cells]);
  const widthOf = (cells: readonly string[]): number => Math.max(...cells.map((c) => c.length));
  const padded = numbers.map((cells) => cells.map((cell) => GAP + cell.padStart(widthOf(cells))));
  const room = WIDTH - padded.reduce((sum, [heading]) => sum + heading.length, 0);
  const fitted = names.map(withoutControls).map((name) =>
    name.length > room ? `…${name.slice(1 - room)}` : name
  );
  return [
    wrap(caption),
    ...fitted.map((name, row) =>
      name.padEnd(widthOf(fitted)) + padded.map((cells) => cells[row]).join("")
    ),
    ...notes.map((note) => wrap(note)),
  ].join("\n");
}
