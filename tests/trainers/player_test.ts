/** How actions are spelled in tokens and chosen. */

import assert from "node:assert/strict";
import * as fc from "npm:fast-check@5.0.1";
import type { Turn } from "../../envs/environment.ts";
import type { Backend } from "../../kernels/backend.ts";
import { modelToDevice } from "../../models/model.ts";
import { Sampler } from "../../models/sampler.ts";
import { END } from "../../models/tokenizers/word.ts";
import { TokenTree } from "../../models/tree.ts";
import { routeTo } from "../../trainers/rollout/action_trie.ts";
import { inLockstep } from "../../trainers/rollout/lockstep.ts";
import { type Ask, ModelPlayer } from "../../trainers/rollout/player.ts";
import { actionProbabilities } from "../../trainers/rollout/replay.ts";
import { WordTranscript } from "../../trainers/rollout/word_transcript.ts";
import { testOnBackends } from "../support/backends.ts";
import { assertWithin } from "../support/close.ts";
import { adapter, base, PLAIN, tokenizer } from "../support/models.ts";
import { MISS } from "../support/toys.ts";
import { testOnCpu } from "../support/training.ts";

/** Few words, so that actions often begin one another. The model knows neither `x` nor `y`. */
const actionLists = fc.uniqueArray(
  fc.array(fc.constantFrom("go", "north", "x", "y"), { maxLength: 3 }).map((words) =>
    words.join(" ")
  ),
  { minLength: 1, maxLength: 7 },
);

const transcriptIn = (tree: TokenTree) =>
  new WordTranscript(tree, tokenizer, {
    rules: "rules",
    memory: "both",
    mode: "choose",
    contextTokens: 64,
  });

const CHOOSING = { mode: "choose", replyTokens: 1, reflectionTokens: 3, lookahead: 1 } as const;

function samplerOn(backend: Backend, sampling = PLAIN) {
  return new Sampler(modelToDevice(backend, base, adapter).decoder, sampling);
}

async function chancesOf(sampler: Sampler, turn: Turn) {
  const lines = [{ turns: [turn], actions: [] }];
  return (await actionProbabilities(sampler, lines, () => transcriptIn(sampler.tree)))[0];
}

function play(sampler: Sampler, turn: Turn, times: number, lookahead = 1) {
  return inLockstep(
    times,
    (key, askOf) =>
      new ModelPlayer(transcriptIn(sampler.tree), askOf(sampler), key, { ...CHOOSING, lookahead })
        .act(turn),
  );
}

Deno.test("no action's spelling begins a longer one", async () => {
  const property = fc.property(actionLists, (actions) => {
    const spellings = actions.map((action) =>
      routeTo(tokenizer, { observation: "", actions }, action)!.steps.map(({ token }) => token)
    );
    spellings.forEach((spelling, index) => {
      assert.deepEqual(spelling.filter((token) => token !== END), tokenizer.encode(actions[index]));
      for (const longer of spellings.filter(({ length }) => length > spelling.length)) {
        assert.notDeepEqual(longer.slice(0, spelling.length), spelling);
      }
    });
  });
  await fc.assert(property, { seed: 1, numRuns: 300 });
});

testOnCpu(
  "action probabilities sum to 1, and are those of the decisions sampled",
  async (backend) => {
    using sampler = samplerOn(backend);
    const property = fc.asyncProperty(actionLists, async (actions) => {
      const turn = { observation: "pick", actions }, chances = await chancesOf(sampler, turn);
      assertWithin([chances.reduce((a, b) => a + b)], [1], 1e-5);
      for (const { text, decisions } of await play(sampler, turn, 6)) {
        const alike = actions.filter((other) =>
          `${tokenizer.encode(other)}` === `${tokenizer.encode(text)}`
        );
        const chance = Math.exp(decisions.reduce((sum, { logProb }) => sum + logProb, 0));
        assertWithin([chance / alike.length], [chances[actions.indexOf(text)]], 1e-5);
        assert.ok(
          decisions.every(({ allowed }) => allowed!.length > 1),
          "a forced token was a decision",
        );
      }
    });
    await fc.assert(property, { seed: 1, numRuns: 60 });
  },
);

testOnBackends("actions are played as often as their probabilities say", async (backend) => {
  const actions = ["", "go", "go north", "go north a", "go b", "x", "y"], times = 3000;
  const turn = { observation: "pick", actions };
  for (const sampling of [PLAIN, { temperature: 0.7, topK: 2, topP: 0.9 }]) {
    using sampler = samplerOn(backend, sampling);
    const chances = await chancesOf(sampler, turn), replies = await play(sampler, turn, times);
    assert.equal(chances.includes(0), sampling !== PLAIN);
    chances.forEach((chance, index) => {
      const share = replies.filter(({ text }) => text === actions[index]).length / times;
      const deviation = Math.sqrt(chance * (1 - chance) / times);
      assertWithin([share], [chance], 4 * deviation, `"${actions[index]}"`);
    });
  }
});

Deno.test("a reflection is valid if it ends itself, even with its last allowed token", async () => {
  const reflect = async (tokens: readonly number[]) => {
    const ask: Ask = ([{ node }]) =>
      Promise.resolve([tokens.map((token) => ({ node, token, logProb: 0 }))]);
    const player = new ModelPlayer(transcriptIn(new TokenTree()), ask, 0, CHOOSING);
    player.conclude(MISS);
    const { text, valid, decisions } = (await player.reflect())!;
    return [text, valid, decisions.length];
  };
  assert.deepEqual(await reflect([...tokenizer.encode("go north"), END]), ["go north", true, 3]);
  assert.deepEqual(await reflect(tokenizer.encode("go north a")), ["go north a", false, 3]);
  assert.deepEqual(await reflect([END]), ["", true, 1]);
});

testOnCpu("sampling an action's forks ahead of time changes no action", async (backend) => {
  using sampler = samplerOn(backend);
  const property = fc.asyncProperty(actionLists, async (actions) => {
    const open = { prefix: "pick ", suffix: "", words: ["a", "b"], maxWords: 3 };
    const texts = async (lookahead: number) =>
      (await play(sampler, { observation: "pick", actions, open }, 8, lookahead))
        .map(({ text, decisions }) => [text, decisions.map(({ node, token }) => [node, token])]);
    assert.deepEqual(await texts(5), await texts(1));
  });
  await fc.assert(property, { seed: 1, numRuns: 30 });
});

testOnCpu(
  "an open action is one to maxWords of its words, and replays to the same decisions",
  async (backend) => {
    using sampler = samplerOn(backend, { ...PLAIN, temperature: 50 });
    const open = { prefix: "go[", suffix: "]", words: ["a", "b"], maxWords: 2 };
    const turn = { observation: "pick", actions: ["north"], open };
    const replies = await play(sampler, turn, 200);
    assert.deepEqual(
      [...new Set(replies.map(({ text }) => text))].sort(),
      ["go[a a]", "go[a b]", "go[a]", "go[b a]", "go[b b]", "go[b]", "north"],
    );
    for (const { text, decisions } of replies) {
      const forks = routeTo(tokenizer, turn, text)!.steps.filter(({ allowed }) =>
        allowed.length > 1
      );
      assert.deepEqual(forks, decisions.map(({ token, allowed }) => ({ token, allowed })));
    }
    assert.equal(routeTo(tokenizer, turn, "go[a b a]"), undefined);
  },
);
