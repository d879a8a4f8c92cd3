/** From each token's parent to the index arrays that the attention kernels read. */

import type { KernelCall } from "./call.ts";

/** The most entries in all root-to-leaf paths together: a gigabyte. */
const MAX_PATH_ENTRIES = 2 ** 28;

/**
 * A forest whose tokens are laid out as rows in preorder, as `Attention` in backend.ts describes.
 */
export interface TreeLayout {
  /** The token in each row. */
  tokens: Uint32Array;
  /** The row of each token. */
  rows: Uint32Array;
  positions: Uint32Array;
  pathStarts: Uint32Array;
  paths: Uint32Array;
  ends: Uint32Array;
}

/** Tokens in preorder, with siblings in the order given. A token on a cycle is never reached. */
function listInPreorder(parents: ArrayLike<number>): number[] {
  // Entry `parent + 1` holds a first child, so that entry 0 holds the first root.
  const firstChild = new Int32Array(parents.length + 1).fill(-1);
  const nextSibling = new Int32Array(parents.length);
  for (let token = parents.length - 1; token >= 0; token--) {
    nextSibling[token] = firstChild[parents[token] + 1];
    firstChild[parents[token] + 1] = token;
  }
  const order: number[] = [];
  for (const stack = [firstChild[0]]; stack.length > 0;) {
    const token = stack.pop()!;
    if (token < 0) continue;
    order.push(token);
    stack.push(nextSibling[token], firstChild[token + 1]);
  }
  return order;
}

export function layOutTree(call: KernelCall, parents: ArrayLike<number>): TreeLayout {
  const { length } = parents;
  for (let token = 0; token < length; token++) {
    const parent = parents[token];
    if (Number.isInteger(parent) && parent >= -1 && parent < length) continue;
    call.refuse(`parents[${token}] is ${parent}: it must be -1 or a token below ${length}`);
  }
  const tokens = Uint32Array.from(listInPreorder(parents));
  if (tokens.length < length) {
    const reached = new Set(tokens),
      stray = Array.from(parents).findIndex((_, t) => !reached.has(t));
    call.refuse(`parents has a cycle: token ${stray} has no root (a parent of -1) above it`);
  }

  const [rows, positions, pathStarts] = [0, 0, 0].map(() => new Uint32Array(length));
  const ends = new Uint32Array(length).fill(length);
  const isLeaf = (row: number): boolean => parents[tokens[row + 1]] !== tokens[row];
  let entries = 0;
  tokens.forEach((token, row) => {
    rows[token] = row;
    positions[row] = parents[token] < 0 ? 0 : positions[rows[parents[token]]] + 1;
    pathStarts[row] = entries;
    if (isLeaf(row)) entries += positions[row] + 1;
  });
  const limit = Math.min(MAX_PATH_ENTRIES, call.backend.maxBindingWords);
  if (entries > limit) {
    call.refuse(
      `the paths from roots to leaves hold ${entries} tokens, past the limit of ${limit}`,
    );
  }

  const paths = new Uint32Array(entries), path: number[] = [];
  for (let row = 0; row < length; row++) {
    while (path.length > positions[row]) ends[path.pop()!] = row;
    path.push(row);
    if (isLeaf(row)) paths.set(path, pathStarts[row]);
  }
  return { tokens, rows, positions, pathStarts, paths, ends };
}
