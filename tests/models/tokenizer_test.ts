import assert from "node:assert/strict";
import * as fc from "npm:fast-check@5.0.1";
import { baseShapes, freshWeights } from "../../models/decoder/architecture.ts";
import { loadModel, saveModel } from "../../models/hf/builtin.ts";
import { encodePassage, learnPhrases, learnWords } from "../../models/tokenizers/phrases.ts";
import { CONTROL_WORDS, PAD, type WordTokenizer } from "../../models/tokenizers/word.ts";
import { temporaryFolder } from "../support/folders.ts";
import { architecture, tokenizer as formatOne } from "../support/models.ts";
import { runOracle, testWithOracle } from "../support/oracle.ts";

/** Words that an object, used as a table, would reorder or already know. */
const AWKWARD = ["10", "2", "constructor", "toString", "__proto__"];
const SKIES = ["The sky is grey.", "The sky is blue."];
const ACTIONS = ["Take the umbrella.", "Leave it at home."];
const RESULTS = ["Dr. Lee says that it rained.", "It stayed dry."];

const passages = [
  ...SKIES.flatMap((question) =>
    ACTIONS.flatMap((action) => RESULTS.map((observation) => ({ question, action, observation })))
  ),
  ...[...SKIES, AWKWARD.join(" "), CONTROL_WORDS.join(" ")]
    .map((observation) => ({ question: "", action: "", observation })),
].map((passage) => ({ ...passage, count: 50 }));
const corpus = { passages, moves: 400, rollouts: 100, constants: ["Stay dry, and travel light."] };
const phrases = learnPhrases(corpus), words = learnWords(corpus);

/** Texts that mix learned phrases, control tokens and anything else. */
const anyText = fc.array(fc.oneof(
  fc.string({ unit: "grapheme" }),
  fc.constantFrom(...SKIES, ...ACTIONS, ...RESULTS, ...AWKWARD, ...CONTROL_WORDS, " ", "  ", "\n"),
)).map((parts) => parts.join(""));

function pieces(tokenizer: WordTokenizer, ids: readonly number[]) {
  return ids.map((id) => tokenizer.decode([id]));
}

async function save(path: string, tokenizer: WordTokenizer) {
  const sized = { ...architecture, vocabulary: tokenizer.words.length };
  const tensors = freshWeights(baseShapes(sized), 0);
  await saveModel(path, { kind: "builtin", architecture: sized, tokenizer, tensors });
}

Deno.test("any text is read back whole, so distinct texts stay distinct, and none holds a control token", async () => {
  const property = fc.property(anyText, fc.constantFrom(phrases, words), (text, tokenizer) => {
    const ids = tokenizer.encode(text);
    assert.equal(tokenizer.decode(ids), text);
    assert.ok(ids.every((id) => id >= CONTROL_WORDS.length));
  });
  await fc.assert(property, { seed: 1 });
});

Deno.test("the rules are one token, and so is an action with its question and its result", () => {
  assert.equal(phrases.encode(corpus.constants[0]).length, 1);
  assert.deepEqual(
    pieces(phrases, encodePassage(phrases, `Good morning. ${SKIES[0]}`, ACTIONS[1], RESULTS[0])),
    [`${SKIES[0]} ${ACTIONS[1]} ${RESULTS[0]}`],
  );
});

Deno.test("a question is not repeated where that would cost a token", () => {
  const ids = encodePassage(phrases, "The sky is green.", ACTIONS[0], RESULTS[1]);
  assert.equal(phrases.decode(ids), `${ACTIONS[0]} ${RESULTS[1]}`);
});

Deno.test("without phrases, each word between spaces is a token", () => {
  assert.deepEqual(pieces(words, words.encode(SKIES[0])), ["The", "sky", "is", "grey."]);
});

Deno.test("a new word is spelled and counted, and a new number or mark is not counted", () => {
  assert.equal(phrases.countUnknownWords(phrases.encode("The sky is mauve, Quentin.")), 2);
  assert.equal(phrases.countUnknownWords(phrases.encode("The sky is 4096 (7%)!")), 0);
});

Deno.test("in a model of format 1, an unknown word or a control token's name is one unknown token", () => {
  const text = [...AWKWARD, "<end>"];
  assert.deepEqual(formatOne.encode(text.join(" ")), text.map(() => PAD));
});

Deno.test("a saved vocabulary keeps its ids, whatever its words", async () => {
  using folder = temporaryFolder();
  await save(folder.path, phrases);
  assert.deepEqual((await loadModel(folder.path)).tokenizer.words, phrases.words);
});

testWithOracle("transformers gives the same ids from the saved tokenizer", async () => {
  using folder = temporaryFolder();
  await save(folder.path, phrases);
  const texts = [SKIES.join(" ").repeat(200)];
  await fc.assert(fc.property(anyText, (text) => void texts.push(text)), { seed: 2, numRuns: 300 });
  const [{ ids }] = await runOracle("chat.py", [{ folder: folder.path, chats: [], texts }]) as {
    ids: number[][];
  }[];
  assert.deepEqual(ids, texts.map((text) => phrases.encode(text)));
});
