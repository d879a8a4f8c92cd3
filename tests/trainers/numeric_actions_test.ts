import assert from "node:assert/strict";
import * as fc from "npm:fast-check@5.0.1";
import { readAction } from "../../cli/play/actions.ts";
import type { Environment, NumberRange, Turn } from "../../envs/environment.ts";
import { checkTurn } from "../../envs/validate.ts";
import { RandomStream } from "../../kernels/random.ts";
import { WordTokenizer } from "../../models/tokenizers/word.ts";
import { toGrammar } from "../../trainers/evaluation/grammar.ts";
import { actionTrie, routeTo, type TrieNode } from "../../trainers/rollout/action_trie.ts";
import { actionNamed, listActions } from "../../trainers/rollout/prompts.ts";
import { randomAction } from "../../trainers/rollout/random_play.ts";
import { openBaseModel } from "../../trainers/run/base_model.ts";
import { train } from "../../trainers/train.ts";
import { writeChatModel } from "../support/chat.ts";
import { SENTENCEPIECE_STEPS, TEMPLATES, writeChatFolder } from "../support/chat_folders.ts";
import { temporaryFolder } from "../support/folders.ts";

const asking = (...numbers: NumberRange[]): Turn => ({ observation: "", actions: [], numbers });

/** Every action that decoding can end at, with the tokens that lead to it. */
function* leaves(node: TrieNode, path: number[] = []): Generator<[string, number[]]> {
  for (const action of node.actions) yield [action, path];
  for (const token of node.allowed) yield* leaves(node.after(token), [...path, token]);
}

/** A range, with its numbers written out by whole-number arithmetic. */
const spelledRange = (width: number) =>
  fc.tuple(
    fc.oneof(fc.integer({ min: -120, max: 120 }), fc.integer({ min: -1e5, max: 1e5 })),
    fc.nat(width),
    fc.nat(3),
  )
    .map(([low, more, decimals]) => {
      const texts = Array.from({ length: more + 1 }, (_, index) => {
        const digits = `${Math.abs(low + index)}`.padStart(decimals + 1, "0"),
          at = digits.length - decimals;
        return `${low + index < 0 ? "-" : ""}${digits.slice(0, at)}${decimals ? "." : ""}${
          digits.slice(at)
        }`;
      });
      return { texts, range: { min: Number(texts[0]), max: Number(texts.at(-1)), decimals } };
    });

Deno.test("an endpoint's grammar takes every number in a range, and none around it", () => {
  fc.assert(
    fc.property(spelledRange(1200), ({ texts, range }) => {
      // Without its quotes and spaces, a grammar of numbers is a regular expression.
      const grammar = toGrammar(asking(range)).replace('root ::= " "?', "");
      const pattern = new RegExp(`^${grammar.replace(/[" ]/g, "").replaceAll(".", "\\.")}$`);
      const around = Array.from(
        { length: texts.length + 400 },
        (_, index) => (range.min + (index - 200) / 10 ** range.decimals).toFixed(range.decimals),
      ).map((text) => text.replace(/^-(?=[0.]+$)/, ""));
      const misspelt = texts.flatMap((text) => [`0${text}`, `${text}.`, `-${text}-`]);
      assert.deepEqual([...around, ...misspelt].filter((text) => pattern.test(text)), texts);
    }),
    { seed: 1, numRuns: 60 },
  );
});

Deno.test("decoding reaches every number in the ranges once, and nothing else", () => {
  const tokenizer = WordTokenizer.withPieces([" wait", " 1", " 12"]);
  fc.assert(
    fc.property(spelledRange(150), fc.option(spelledRange(3)), (first, second) => {
      const turn = { ...asking(first.range, ...second ? [second.range] : []), actions: ["wait"] };
      const numbers = first.texts.flatMap((a) => second?.texts.map((b) => `${a} ${b}`) ?? a);
      const { root, longest } = actionTrie(tokenizer, turn), reached = [...leaves(root)];
      assert.deepEqual(reached.map(([action]) => action).sort(), ["wait", ...numbers].sort());
      for (const [action, tokens] of reached) {
        assert.ok(tokens.length <= longest);
        assert.deepEqual(routeTo(tokenizer, turn, action)!.steps.map(({ token }) => token), tokens);
        const written = tokens.filter((token) => !tokenizer.ends.includes(token));
        assert.equal(tokenizer.decode(written).replace(/ +/g, " "), action);
      }
    }),
    { seed: 1, numRuns: 40 },
  );
});

Deno.test("a pretrained model's numbers have the tokens of a reply that spells them", async () => {
  using folder = temporaryFolder();
  const turn = asking({ min: -11, max: 11 }, { min: -0.1, max: 0.1, decimals: 1 });
  for (const steps of [...Object.keys(SENTENCEPIECE_STEPS), "smollm", "spaced"]) {
    for (const template of Object.keys(TEMPLATES)) {
      await writeChatFolder(folder.path, { family: "llama", steps, template });
      const { tokenizer } = await openBaseModel(folder.path, { thinking: false });
      const { root, longest } = actionTrie(tokenizer, turn), reached = [...leaves(root)];
      assert.equal(reached.length, 23 * 3);
      for (const [action, tokens] of reached) {
        assert.deepEqual(tokens, tokenizer.encodeReply(action), `${steps}, ${template}: ${action}`);
        assert.deepEqual(routeTo(tokenizer, turn, action)!.steps.map(({ token }) => token), tokens);
        assert.ok(tokens.length <= longest);
      }
    }
  }
});

Deno.test("random play draws each number of a range, and a huge range costs only its digits", () => {
  const random = new RandomStream(0), small = asking({ min: -0.15, max: 0.1, decimals: 1 });
  const drawn = new Set(Array.from({ length: 60 }, () => randomAction(small, random)));
  assert.deepEqual(drawn, new Set(["-0.1", "0.0", "0.1"]));

  const huge = asking({ min: -1e9, max: 1e9, decimals: 6 }),
    tokenizer = WordTokenizer.withPieces([]);
  for (const action of ["-999999999.999999", "1000000000.000000", randomAction(huge, random)]) {
    assert.ok(routeTo(tokenizer, huge, action)!.steps.length <= action.length + 1);
  }
  assert.equal(routeTo(tokenizer, huge, "1000000000.000001"), undefined);
});

Deno.test("typed numbers are rounded to their one spelling, and those that do not fit are refused", () => {
  const turn = asking({ name: "angle", min: -90, max: 90 }, { min: 0, max: 1, decimals: 2 });
  assert.equal(listActions(turn, "choose"), "Actions: (angle: -90 to 90) (0.00 to 1.00)");
  const read = {
    "45 .7": "45 0.70",
    "(+045, 1)": "45 1.00",
    "-0.2; 0.285": "0 0.29",
    "1e1 0": "10 0.00",
  };
  for (const [typed, action] of Object.entries(read)) {
    assert.equal(actionNamed(turn, typed), action);
    assert.deepEqual(readAction(typed, turn), { action });
  }
  for (const typed of ["91 0", "45", "45 0,7", "0x1 0", "4 5 0", "a b", "0 1.001"]) {
    assert.equal(actionNamed(turn, typed), undefined);
    assert.ok("error" in readAction(typed, turn));
  }
});

Deno.test("a malformed or empty range is refused", () => {
  for (
    const range of [{ min: 0 }, { min: 0, max: Infinity }, { min: 0, max: 1, decimals: 0.5 }, {
      min: 0,
      max: 1,
      step: 1,
    }]
  ) {
    assert.throws(() => checkTurn(asking(range as NumberRange)), /ranges such as/);
  }
  assert.throws(() => checkTurn(asking({ min: 0.2, max: 0.8 })), /no number with 0 decimals/);
});

/** The reward falls with the distance from a number that depends on the observation. */
const dial: Environment = {
  name: "dial",
  rules: "Turn the dial.",
  *play({ random }) {
    const [observation, wanted] = random.pick([["cold", -6.5], ["hot", 7.5]] as const);
    const action = yield { ...asking({ min: -9.9, max: 9.9, decimals: 1 }), observation };
    assert.match(action, /^-?\d\.\d$/);
    const miss = Math.abs(Number(action) - wanted);
    return { observation: "set", reward: -miss / 10, won: miss <= 1 };
  },
};

Deno.test("the built-in model learns a number, and a pretrained one is held to valid ones", async () => {
  using folder = temporaryFolder();
  const shared = { env: dial, backend: "cpu", threads: 1, attempts: 1, groups: 8 } as const;
  const { evaluation } = await train({
    ...shared,
    out: folder.file("builtin"),
    iterations: 40,
    builtin: { tokens: 20_000, layers: 1 },
    evaluation: { instances: 200 },
  });
  assert.ok(
    evaluation.chance.success[0] < 0.2 && evaluation.success[0] > 0.8,
    `${evaluation.success}`,
  );

  const model = await writeChatModel(folder.file("chat"));
  const chat = await train({
    ...shared,
    model,
    out: folder.file("run"),
    iterations: 1,
    evaluation: { instances: 16 },
  });
  assert.match(chat.evaluation.transcript, /\[-?\d\.\d\]/);
});
