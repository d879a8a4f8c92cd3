import assert from "node:assert/strict";
import * as fc from "npm:fast-check@5.0.1";
import { cut, layOut, ROOT, subtreeEnds, TokenTree } from "../../models/tree.ts";
import { tokensTo } from "../support/models.ts";

const RUNS = { seed: 1, numRuns: 300 };

/** Three tokens make shared prefixes common. */
const sequences = fc.array(fc.array(fc.nat(2), { minLength: 1, maxLength: 8 }), { maxLength: 12 });

function plant(rows: number[][]) {
  const tree = new TokenTree();
  const ends = rows.map((row) => tree.extend(ROOT, row));
  return { tree, ends };
}

/** A tree, and the preorder of every other sequence in it. */
const trees = sequences.map((rows) => {
  const { tree, ends } = plant(rows);
  return { tree, nodes: tree.preorder(ends.filter((_, index) => index % 2 === 0)) };
});

/** As text, in which order is preorder. */
function prefixesOf(rows: number[][]) {
  return [...new Set(rows.flatMap((row) => row.map((_, i) => row.slice(0, i + 1).join(""))))]
    .sort();
}

Deno.test("a tree holds each distinct prefix once, and gives back every sequence", async () => {
  const property = fc.property(sequences, (rows) => {
    const { tree, ends } = plant(rows);
    assert.equal(tree.size, prefixesOf(rows).length);
    assert.deepEqual(ends.map((end) => tokensTo(tree, end)), rows);
  });
  await fc.assert(property, RUNS);
});

Deno.test("preorder lists the wanted prefixes in token order, whichever came first", async () => {
  const property = fc.property(sequences, sequences, (unwanted, wanted) => {
    const { tree, ends } = plant([...unwanted, ...wanted]);
    const nodes = tree.preorder(ends.slice(unwanted.length));
    assert.deepEqual(nodes.map((node) => tokensTo(tree, node).join("")), prefixesOf(wanted));
  });
  await fc.assert(property, RUNS);
});

Deno.test("a row attends to its ancestors, and is attended to up to its subtree's end", async () => {
  const property = fc.property(trees, ({ tree, nodes }) => {
    const rows = tree.tokens.map((_, node) => nodes.indexOf(node));
    const { tokens, positions, pathStarts, paths } = layOut(tree, nodes, rows);
    const seenBy = pathStarts.map((start, row) => paths.slice(start, start + positions[row] + 1));
    const ends = subtreeEnds(positions);
    nodes.forEach((node, row) => {
      assert.equal(tokens[row], tree.tokens[node]);
      assert.deepEqual(seenBy[row].map((slot) => nodes[slot]), tree.path(node));
      assert.deepEqual(
        seenBy.map((slots) => slots.includes(row)),
        nodes.map((_, other) => row <= other && other < ends[row]),
      );
    });
  });
  await fc.assert(property, RUNS);
});

Deno.test("a cut gives each node to one subtree, with its ancestors and within the budget", async () => {
  const property = fc.property(
    trees,
    fc.integer({ min: 1, max: 40 }),
    ({ tree, nodes }, budget) => {
      const subtrees = cut(tree, nodes, budget);
      assert.deepEqual(subtrees.flatMap(({ nodes, firstOwn }) => nodes.slice(firstOwn)), nodes);
      for (const { nodes } of subtrees) {
        assert.deepEqual(nodes, tree.preorder(nodes));
        if (nodes.length > budget) assert.deepEqual(nodes, tree.path(nodes.at(-1)!));
      }
      if (nodes.length <= budget) assert.ok(subtrees.length <= 1);
    },
  );
  await fc.assert(property, RUNS);
});
