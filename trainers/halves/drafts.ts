/**
 * How the halves even out their learning. Groups differ too much in length to be dealt out whole, so
 * each half adds the other's tokens to its tree, and takes one side of a cut through each minibatch.
 */

import { ROOT, type TokenTree } from "../../models/tree.ts";
import type { Lesson } from "../update.ts";

type Target = Lesson["targets"][number];

/** A target's work, as a share of a token's. */
const TARGET_COST = 0.2;
const FIELDS = 8;
const NO_MENU = -1;

/** A tree and its targets by minibatch. It is a few buffers, as objects are slow to post. */
export interface PostedDraft {
  /** Both of i32. */
  parents: ArrayBuffer;
  tokens: ArrayBuffer;
  /** The distinct lists of allowed tokens. */
  menus: (readonly number[])[];
  /** Of f64. */
  targets: ArrayBuffer[];
}

export function postDraft(tree: TokenTree, minibatches: readonly Target[][]): PostedDraft {
  const menus = new Map<readonly number[], number>();
  const menuOf = (allowed: readonly number[]): number =>
    menus.get(allowed) ?? menus.set(allowed, menus.size).size - 1;
  const targets = minibatches.map((own) => {
    const values = new Float64Array(own.length * FIELDS);
    own.forEach((target, index) => {
      const at = index * FIELDS;
      values[at] = target.node;
      values[at + 1] = target.allowed ? menuOf(target.allowed) : NO_MENU;
      values[at + 2] = target.token;
      values[at + 3] = Number(target.isMove);
      values[at + 4] = target.logProb;
      values[at + 5] = target.advantage;
      values[at + 6] = target.entropyWeight;
      values[at + 7] = target.klWeight;
    });
    return values.buffer;
  });
  const [parents, tokens] = [tree.parents, tree.tokens].map((list) => new Int32Array(list).buffer);
  return { parents, tokens, menus: [...menus.keys()], targets };
}

/** Adds the draft's tokens to `tree`, and returns its targets on their nodes there. */
export function graftDraft(tree: TokenTree, draft: PostedDraft): Target[][] {
  const parents = new Int32Array(draft.parents), tokens = new Int32Array(draft.tokens);
  const { menus } = draft, nodes = [ROOT];
  for (let node = 1; node < tokens.length; node++) {
    nodes.push(tree.child(nodes[parents[node]], tokens[node]));
  }
  return draft.targets.map((buffer) => {
    const values = new Float64Array(buffer), targets: Target[] = [];
    for (let at = 0; at < values.length; at += FIELDS) {
      targets.push({
        node: nodes[values[at]],
        allowed: values[at + 1] === NO_MENU ? undefined : menus[values[at + 1]],
        token: values[at + 2],
        logProb: values[at + 4],
        advantage: values[at + 5],
        referenceLogProb: values[at + 4],
        entropyWeight: values[at + 6],
        klWeight: values[at + 7],
        isMove: values[at + 3] === 1,
      });
    }
    return targets;
  });
}

/** Side 0 or 1 of an even cut. Preorder goes by tokens, so every tree of these paths gives this cut. */
export function sideOf(tree: TokenTree, targets: readonly Target[], side: number): Target[] {
  const counts = new Uint32Array(tree.size + 1), sides = new Uint8Array(tree.size + 1);
  for (const { node } of targets) counts[node]++;
  const order = tree.preorder(targets.map(({ node }) => node));
  let left = (order.length + TARGET_COST * targets.length) / 2;
  for (const node of order) {
    sides[node] = Number(left <= 0);
    left -= 1 + TARGET_COST * counts[node];
  }
  return targets.filter(({ node }) => sides[node] === side);
}
