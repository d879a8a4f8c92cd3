/** Draws a table as plain text. */

import type { Table } from "../../report/table.ts";
import { withoutControls } from "../../util/text.ts";
import { WIDTH, wrap } from "./terminal.ts";

const GAP = "  ";

/** The table in aligned columns. A row name that is too wide loses its start, as suits a path. */
export function tableText({ caption, columns, warnings = [], notes }: Table): string {
  const [names, ...numbers] = columns.map(({ heading, cells }) => [heading, ...cells]);
  const widest = (cells: readonly string[]): number => Math.max(...cells.map((c) => c.length));
  const padded = numbers.map((cells) => cells.map((cell) => GAP + cell.padStart(widest(cells))));
  const room = WIDTH - padded.reduce((sum, [heading]) => sum + heading.length, 0);
  const fitted = names.map(withoutControls).map((name) =>
    name.length > room ? `…${name.slice(1 - room)}` : name
  );
  return [
    wrap(caption),
    ...fitted.map((name, row) =>
      name.padEnd(widest(fitted)) + padded.map((cells) => cells[row]).join("")
    ),
    ...warnings.map((warning) => wrap(`warning: ${warning}`)),
    ...notes.map((note) => wrap(note)),
  ].join("\n");
}
