/** Bitboards. Cells are numbered 0 to 8 row by row, and a set of cells is a 9-bit mask. */

export const ALL_CELLS = 0b111_111_111;

/** The marks on a board, from the view of the player who moves next. */
export interface Board {
  readonly mine: number;
  readonly theirs: number;
}

// One octal digit per row.
const LINES = [0o007, 0o070, 0o700, 0o111, 0o222, 0o444, 0o421, 0o124];

/** One entry for every set of cells. */
export function tabulate<T>(entry: (cells: number) => T): readonly T[] {
  return Array.from({ length: ALL_CELLS + 1 }, (_, cells) => entry(cells));
}

/** The members of each set of cells, in ascending order. */
export const CELLS_IN: readonly (readonly number[])[] = tabulate((cells) =>
  [0, 1, 2, 3, 4, 5, 6, 7, 8].filter((cell) => cells >> cell & 1)
);

const HAS_LINE = Uint8Array.from(
  tabulate((cells) => Number(LINES.some((line) => (cells & line) === line))),
);

export function hasLine(cells: number): boolean {
  return HAS_LINE[cells] === 1;
}

export function emptyCells({ mine, theirs }: Board): number {
  return ALL_CELLS ^ mine ^ theirs;
}

/** Nine characters, row by row: `X` for mine, `O` for theirs and `.` for an empty cell. */
export function formatBoard({ mine, theirs }: Board): string {
  let text = "";
  for (let cell = 0; cell < 9; cell++) {
    text += mine >> cell & 1 ? "X" : theirs >> cell & 1 ? "O" : ".";
  }
  return text;
}

/** The inverse of `formatBoard`. */
export function parseBoard(text: string): Board {
  let mine = 0;
  let theirs = 0;
  for (let cell = 0; cell < 9; cell++) {
    if (text[cell] === "X") mine |= 1 << cell;
    if (text[cell] === "O") theirs |= 1 << cell;
  }
  return { mine, theirs };
}

/** Where each of the square's eight rotations and reflections sends each set of cells. */
const SYMMETRIES = [0, 1, 2, 3, 4, 5, 6, 7].map((symmetry) =>
  tabulate((cells) =>
    CELLS_IN[cells].reduce((image, cell) => {
      const row = symmetry & 1 ? 2 - Math.floor(cell / 3) : Math.floor(cell / 3);
      const column = symmetry & 2 ? 2 - cell % 3 : cell % 3;
      return image | 1 << (symmetry & 4 ? 3 * column + row : 3 * row + column);
    }, 0)
  )
);

/** A different 18-bit number for each board. */
export function boardKey({ mine, theirs }: Board): number {
  return mine << 9 | theirs;
}

/** The one board that stands for this one and all its rotations and reflections. */
export function canonical({ mine, theirs }: Board): Board {
  return SYMMETRIES.map((image) => ({ mine: image[mine], theirs: image[theirs] }))
    .reduce((least, board) => boardKey(board) < boardKey(least) ? board : least);
}
