/** Tables as plain data, which the terminal and the report each draw their own way. */

export interface Column {
  heading: string;
  cells: readonly string[];
}

/** The first column names the rows, and the others hold numbers. */
export interface Table {
  caption: string;
  columns: readonly Column[];
  /** Facts that change how the numbers must be read. */
  warnings?: readonly string[];
  notes: readonly string[];
}
