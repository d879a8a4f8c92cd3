import assert from "node:assert/strict";
import * as fc from "npm:fast-check@5.0.1";
import { baseShapes, freshWeights } from "../../models/decoder/architecture.ts";
import { loadModel, saveModel } from "../../models/hf/builtin.ts";
import {
  CONTROL_WORDS,
  MAX_VOCABULARY,
  UNKNOWN,
  WordTokenizer,
} from "../../models/tokenizers/word.ts";
import { temporaryFolder } from "../support/folders.ts";
import { architecture, tokenizer } from "../support/models.ts";

/** Words that an object, used as a table, would reorder or already know. */
const AWKWARD = ["10", "2", "constructor", "toString", "__proto__"];

Deno.test("a tokenizer spells the text it learned, one token per word", async () => {
  const word = fc.oneof(
    fc.string({ unit: "grapheme", minLength: 1 }).filter((text) => !/\s/.test(text)),
    fc.constantFrom(...AWKWARD),
  );
  const property = fc.property(
    fc.array(word),
    fc.constantFrom(" ", "  ", "\n", "\t"),
    (words, gap) => {
      const text = words.join(gap), learned = WordTokenizer.learn([text]);
      assert.deepEqual(learned.encode(text).map((id) => learned.words[id]), words);
    },
  );
  await fc.assert(property, { seed: 1 });
});

Deno.test("each unknown word is one unknown token", () => {
  assert.deepEqual(tokenizer.encode(AWKWARD.join(" ")), AWKWARD.map(() => UNKNOWN));
});

Deno.test("text cannot spell a control token, even if the tokenizer learned from it", () => {
  const text = CONTROL_WORDS.join(" ");
  assert.deepEqual(WordTokenizer.learn([text]).encode(text), CONTROL_WORDS.map(() => UNKNOWN));
});

Deno.test("a saved vocabulary keeps its ids, whatever its words", async () => {
  using folder = temporaryFolder();
  const learned = WordTokenizer.learn(AWKWARD);
  const sized = { ...architecture, vocabulary: learned.words.length };
  const tensors = freshWeights(baseShapes(sized), 0);
  await saveModel(folder.path, {
    kind: "builtin",
    architecture: sized,
    tokenizer: learned,
    tensors,
  });
  assert.deepEqual((await loadModel(folder.path)).tokenizer.words, learned.words);
});

Deno.test("a vocabulary that passes its limit is refused without reading further texts", () => {
  function* texts() {
    for (let index = 0; index < MAX_VOCABULARY; index++) yield `word${index}`;
    assert.fail("every text was read");
  }
  assert.throws(() => WordTokenizer.learn(texts()), /at least 32769 distinct words/);
});
