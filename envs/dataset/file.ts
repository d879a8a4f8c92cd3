/** Reads the rows of a JSON Lines, JSON or CSV file. */

import { extname } from "node:path";
// @ts-types="npm:@types/papaparse@5.5.3"
import Papa from "npm:papaparse@5.7.2";
import { z } from "npm:zod@4.6.7";
import { InputError } from "../../util/errors.ts";
import { readText } from "../../util/fs.ts";
import { parseJson } from "../../util/schema.ts";

const MAX_BYTES = 256 * 2 ** 20;

export type Row = Readonly<Record<string, unknown>>;

export interface PlacedRow {
  row: Row;
  /** Where it is, for messages, as in `qa.jsonl, line 3`. */
  place: string;
}

const rowSchema = z.record(
  z.string(),
  z.unknown(),
  "expected an object with a key for each column",
);

const READERS: Readonly<Record<string, (text: string, path: string) => PlacedRow[]>> = {
  ".jsonl": readJson,
  ".ndjson": readJson,
  ".json": readJson,
  ".csv": readCsv,
  ".tsv": readCsv,
};

export async function readRows(path: string): Promise<PlacedRow[]> {
  const read = READERS[extname(path).toLowerCase()];
  if (!read) {
    throw new InputError(`${path} must be a file that ends in ${Object.keys(READERS).join(", ")}`);
  }
  const rows = read((await readText(path, MAX_BYTES)).replace(/\r\n?/g, "\n"), path);
  if (rows.length === 0) throw new InputError(`${path} has no rows`);
  return rows;
}

/** Reads an array, or an object on each line: `datasets` writes the latter to `.json` files too. */
function readJson(text: string, path: string): PlacedRow[] {
  if (text.trimStart().startsWith("[")) {
    return parseJson(z.array(rowSchema), text, path)
      .map((row, index) => ({ row, place: `${path}, row ${index + 1}` }));
  }
  if (/^\s*\{ *\n/.test(text)) {
    throw new InputError(`${path} must hold an array of rows, or one whole row on each line`);
  }
  return text.split("\n").flatMap((line, index) => {
    const place = `${path}, line ${index + 1}`;
    return line.trim() ? { row: parseJson(rowSchema, line, place), place } : [];
  });
}

function readCsv(text: string, path: string): PlacedRow[] {
  // Only the header decides the delimiter, as prose is full of commas and choices of bars.
  const { delimiter } = Papa.parse(text.trimStart().split("\n", 1)[0]).meta;
  const { data, errors: [fault] } = Papa.parse<string[]>(text, { delimiter });
  const placeOf = (index: number): string => `${path}, row ${index + 1}`;
  if (fault) throw new InputError(`${placeOf(fault.row ?? 0)}: ${fault.message}`);

  const [header, ...records] = data.map((cells, index) => ({ cells, place: placeOf(index) }))
    .filter(({ cells }) => cells.some((cell) => cell.trim()));
  const columns = header?.cells.map((name) => name.trim()) ?? [];
  const twice = columns.find((name, index) => name && columns.indexOf(name) < index);
  if (twice) throw new InputError(`${path} has two columns named "${twice}"`);
  // Files that were joined repeat their header.
  return records.filter(({ cells }) => `${cells}` !== `${header.cells}`).map(({ cells, place }) => {
    if (cells.slice(columns.length).some((cell) => cell.trim())) {
      throw new InputError(
        `${place} has ${cells.length} cells, but the header in ${header.place} has ${columns.length}. ` +
          `The header must come first, and a cell that holds "${delimiter}" must be in quotes`,
      );
    }
    const named = columns.flatMap((name, index) => name ? [[name, cells[index] ?? ""]] : []);
    return { row: Object.fromEntries(named), place };
  });
}
