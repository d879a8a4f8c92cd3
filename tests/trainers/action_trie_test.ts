import assert from "node:assert/strict";
import { WordTokenizer } from "../../models/tokenizers/word.ts";
import { actionTrie, routeTo } from "../../trainers/rollout/action_trie.ts";

const words = Array.from({ length: 5000 }, (_, index) => `a${index}`);

Deno.test("long lists of actions leave the cache sooner than short ones, unless in use", () => {
  const tokenizer = WordTokenizer.withPieces(words.map((word) => ` ${word}`));
  const trieFor = (actions: string[]) => actionTrie(tokenizer, { observation: "", actions });
  const first = trieFor(words), inUse = trieFor(["a0", "a1"]);
  for (let index = 0; index < 60; index++) trieFor([words[index]]);
  assert.ok(trieFor(words) === first);
  for (let index = 0; index < 60; index++) {
    trieFor(words.toSpliced(index, 1));
    assert.ok(trieFor(["a0", "a1"]) === inUse);
  }
  assert.ok(trieFor(words) !== first);
  assert.deepEqual(trieFor(words).root.allowed, first.root.allowed);
});

Deno.test("a cached trie does not grow with each open action that is taken", () => {
  const tokenizer = WordTokenizer.withPieces([" search", " go", " a", " b", " end"]);
  const open = { prefix: "search ", suffix: " end", words: ["a", "b"] };
  const turn = { observation: "", actions: ["go"], open };
  const tokens = routeTo(tokenizer, turn, "search b a end")!.steps.map(({ token }) => token);
  assert.equal(tokenizer.decode(tokens), "search b a end");
  const { root } = actionTrie(tokenizer, turn), [go] = tokenizer.encode("go");
  assert.ok(root.after(go) === root.after(go));
  assert.ok(root.after(tokens[0]) !== root.after(tokens[0]));
});
