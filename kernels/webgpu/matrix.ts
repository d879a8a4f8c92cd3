/** Rectangles of an array, and the pieces in which a large one is bound. */

import { type DeviceArray, VIEW_ALIGNMENT, type WeightFormat } from "../backend.ts";
import { createView } from "./memory.ts";

/** A strided matrix within an array. Every size counts values, whatever their format. */
export interface Matrix {
  array: DeviceArray;
  format: WeightFormat;
  rows: number;
  columns: number;
  /** Where the first row starts, and how far it is to the next. */
  start: number;
  stride: number;
}

/** `FORMAT` in weights.wgsl. */
export const FORMAT_CODES: Readonly<Record<WeightFormat, number>> = { f32: 0, bf16: 1, f16: 2 };

export function valuesPerWord(format: WeightFormat): number {
  return format === "f32" ? 1 : 2;
}

export function asMatrix(
  array: DeviceArray,
  rows: number,
  columns: number,
  format: WeightFormat = "f32",
): Matrix {
  return { array, format, rows, columns, start: 0, stride: columns };
}

export function sliceRows(matrix: Matrix, first: number, rows: number): Matrix {
  return { ...matrix, rows, start: matrix.start + first * matrix.stride };
}

export function sliceColumns(matrix: Matrix, first: number, columns: number): Matrix {
  return { ...matrix, columns, start: matrix.start + first };
}

export function hasWholeQuads({ start, stride, columns }: Matrix): boolean {
  return start % 4 === 0 && stride % 4 === 0 && columns % 4 === 0;
}

/** The same matrix in the shortest view that can be bound. */
export function cropped(matrix: Matrix): Matrix {
  const { array, format, rows, columns, start, stride } = matrix;
  const packing = valuesPerWord(format);
  const offset = Math.floor(start / packing / VIEW_ALIGNMENT) * VIEW_ALIGNMENT;
  const end = Math.ceil((start + (rows - 1) * stride + columns) / packing);
  return {
    ...matrix,
    array: createView(array, offset, end - offset),
    start: start - offset * packing,
  };
}

/** Cuts `length` into ranges of at most `longest`, as [first, length]. */
export function* splitIntoRanges(length: number, longest: number): Generator<[number, number]> {
  for (let first = 0; first < length; first += longest) {
    yield [first, Math.min(longest, length - first)];
  }
}

/** A range of a matrix's rows in a view of their own, with the index of the first. */
export type Piece = Matrix & { firstRow: number };

/** Cuts a matrix at multiples of four rows, into pieces that fit in `words` if four rows do. */
export function splitIntoPieces(matrix: Matrix, words: number): Piece[] {
  const fitting = (words - VIEW_ALIGNMENT) * valuesPerWord(matrix.format) / matrix.stride;
  return [...splitIntoRanges(matrix.rows, Math.max(1, Math.floor(fitting / 4)) * 4)]
    .map(([firstRow, rows]) => ({ ...cropped(sliceRows(matrix, firstRow, rows)), firstRow }));
}
