/** Byte-pair merging, over pieces of any size. */

const MAX_MERGES = 2000;
/** More than any piece's number, so that two make one key. */
const MAX_PIECES = 2 ** 20;

/** A text as the numbers of its pieces. A word that has no piece is -1, and is never merged. */
export interface Row {
  ids: number[];
  /** How often the text occurs. */
  count: number;
}

/** Two neighbouring pieces, with how often they occur and the rows that have held them. */
interface Pair {
  left: number;
  right: number;
  count: number;
  rows: Set<Row>;
}

/** Merges the commonest pair in `rows` until none is common enough. New texts are added to `pieces`. */
export function mergePairs(
  rows: readonly Row[],
  pieces: string[],
  { minCount, maxLetters }: { minCount: number; maxLetters: number },
): void {
  const pairs = new Map<number, Pair>();
  const countPairs = (row: Row, sign: 1 | -1): void => {
    for (let at = 1; at < row.ids.length; at++) {
      const left = row.ids[at - 1], right = row.ids[at], key = left * MAX_PIECES + right;
      if (left < 0 || right < 0 || pieces[left].length + pieces[right].length > maxLetters) {
        continue;
      }
      let pair = pairs.get(key);
      if (!pair) pairs.set(key, pair = { left, right, count: 0, rows: new Set() });
      pair.count += sign * row.count;
      if (sign > 0) pair.rows.add(row);
      else if (pair.count === 0) pairs.delete(key);
    }
  };
  for (const row of rows) countPairs(row, 1);

  for (let merges = 0; merges < MAX_MERGES; merges++) {
    let best: Pair | undefined;
    for (const pair of pairs.values()) if (pair.count > (best?.count ?? 0)) best = pair;
    if (!best || best.count < minCount) return;
    const merged = pieces.push(pieces[best.left] + pieces[best.right]) - 1;
    for (const row of [...best.rows]) {
      countPairs(row, -1);
      row.ids = replacePair(row.ids, best, merged);
      countPairs(row, 1);
    }
  }
}

function replacePair(ids: readonly number[], { left, right }: Pair, merged: number): number[] {
  const result: number[] = [];
  for (let at = 0; at < ids.length; at++) {
    const isPair = ids[at] === left && ids[at + 1] === right;
    result.push(isPair ? merged : ids[at]);
    if (isPair) at++;
  }
  return result;
}
