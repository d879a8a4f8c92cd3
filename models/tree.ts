/**
 * The token tree: a batch in which each distinct prefix exists once. A node is a token in a context.
 * Its position is its depth, and it attends to its ancestors.
 */

/** The empty context. It holds no token, so it is never computed. */
export const ROOT = 0;

/** Each branch of a pass lists its whole path. Capping the lists keeps memory linear in the context. */
export const MAX_PATH_WORDS = 2 ** 21;

/** A tree as plain data, which can be sent to another thread. Entry 0 of both lists is the root. */
export interface TreeData {
  readonly tokens: readonly number[];
  readonly parents: readonly number[];
}

export class TokenTree implements TreeData {
  readonly tokens: number[] = [-1];
  readonly parents: number[] = [ROOT];
  readonly depths: number[] = [-1];
  // Siblings are linked in token order, so a layout does not depend on which rollout came first.
  readonly #firstChild: number[] = [ROOT];
  readonly #nextSibling: number[] = [ROOT];

  /** A tree from its data, with the same node numbers. */
  static from(data: TreeData): TokenTree {
    if (data instanceof TokenTree) return data;
    const tree = new TokenTree();
    tree.merge(data);
    return tree;
  }

  /** The number of tokens. */
  get size(): number {
    return this.tokens.length - 1;
  }

  /** The node for `token` after `parent`, made if it is new. */
  child(parent: number, token: number): number {
    let before = ROOT, after = this.#firstChild[parent];
    while (after !== ROOT && this.tokens[after] < token) {
      before = after;
      after = this.#nextSibling[after];
    }
    if (after !== ROOT && this.tokens[after] === token) return after;

    const node = this.tokens.push(token) - 1;
    this.parents.push(parent);
    this.depths.push(this.depths[parent] + 1);
    this.#firstChild.push(ROOT);
    this.#nextSibling.push(after);
    if (before === ROOT) this.#firstChild[parent] = node;
    else this.#nextSibling[before] = node;
    return node;
  }

  extend(node: number, tokens: readonly number[]): number {
    for (const token of tokens) node = this.child(node, token);
    return node;
  }

  /** Adds all of another tree's paths. Returns each of its nodes' numbers in this tree. */
  merge({ tokens, parents }: TreeData): number[] {
    const nodes = [ROOT];
    for (let node = 1; node < tokens.length; node++) {
      nodes.push(this.child(nodes[parents[node]], tokens[node]));
    }
    return nodes;
  }

  /** The nodes from the first token down to `node`. */
  path(node: number): number[] {
    const nodes = new Array<number>(this.depths[node] + 1);
    for (; node !== ROOT; node = this.parents[node]) nodes[this.depths[node]] = node;
    return nodes;
  }

  /** The given nodes and their ancestors, in preorder. */
  preorder(nodes: Iterable<number>): number[] {
    const wanted = new Uint8Array(this.tokens.length);
    for (let node of nodes) {
      for (; node !== ROOT && !wanted[node]; node = this.parents[node]) wanted[node] = 1;
    }
    const order: number[] = [];
    for (const stack = [this.#firstChild[ROOT]]; stack.length > 0;) {
      const node = stack.pop()!;
      if (node === ROOT) continue;
      stack.push(this.#nextSibling[node]);
      if (!wanted[node]) continue;
      order.push(node);
      stack.push(this.#firstChild[node]);
    }
    return order;
  }
}

/** Nodes as the rows of one forward pass; the arrays are those of the attention kernel. */
export interface Layout {
  tokens: number[];
  positions: number[];
  pathStarts: number[];
  paths: number[];
}

/** Lays out nodes as rows. `slots[node]` is where the key of each node and ancestor is kept. */
export function layOut(
  tree: TokenTree,
  nodes: readonly number[],
  slots: ArrayLike<number>,
): Layout {
  const layout: Layout = { tokens: [], positions: [], pathStarts: [], paths: [] };
  let start = 0;
  nodes.forEach((node, row) => {
    if (tree.parents[node] === nodes[row - 1]) layout.paths.push(slots[node]);
    else {
      start = layout.paths.length;
      for (const ancestor of tree.path(node)) layout.paths.push(slots[ancestor]);
    }
    layout.tokens.push(tree.tokens[node]);
    layout.positions.push(tree.depths[node]);
    layout.pathStarts.push(start);
  });
  return layout;
}

/** For rows in preorder, where each row's descendants end. */
export function subtreeEnds(positions: readonly number[]): Uint32Array {
  const ends = new Uint32Array(positions.length).fill(positions.length);
  const open: number[] = [];
  positions.forEach((depth, row) => {
    while (open.length > depth) ends[open.pop()!] = row;
    open.push(row);
  });
  return ends;
}

/** Part of a tree that can be trained on alone. */
export interface Subtree {
  /** In preorder, with all their ancestors. */
  nodes: number[];
  /** The nodes before this one repeat the last subtree's, as context only. */
  firstOwn: number;
}

/**
 * Cuts nodes in preorder into subtrees of at most `maxTokens` and `MAX_PATH_WORDS`, or of one path
 * where that is longer.
 */
export function cut(tree: TokenTree, preorder: readonly number[], maxTokens: number): Subtree[] {
  const subtrees: Subtree[] = [];
  for (let next = 0; next < preorder.length;) {
    const nodes = tree.path(tree.parents[preorder[next]]);
    subtrees.push({ nodes, firstOwn: nodes.length });
    let pathWords = 0;
    // Cutting only between branches keeps a long path from being recomputed token by token.
    do {
      let end = next + 1;
      while (tree.parents[preorder[end]] === preorder[end - 1]) end++;
      const isFirst = nodes.length === subtrees.at(-1)!.firstOwn;
      pathWords += tree.depths[preorder[end - 1]] + 1;
      if (!isFirst && (nodes.length + end - next > maxTokens || pathWords > MAX_PATH_WORDS)) break;
      while (next < end) nodes.push(preorder[next++]);
    } while (next < preorder.length);
  }
  return subtrees;
}
