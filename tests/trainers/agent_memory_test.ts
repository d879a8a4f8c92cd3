/** What the model sees when it decides. */

import assert from "node:assert/strict";
import type { Environment } from "../../envs/environment.ts";
import { kuhn } from "../../envs/kuhn/mod.ts";
import { baseShapes } from "../../models/decoder/architecture.ts";
import { CONTROL_WORDS, END, WordTokenizer } from "../../models/tokenizers/word.ts";
import type { TokenTree } from "../../models/tree.ts";
import type { Reply } from "../../trainers/rollout/player.ts";
import { architecture, base, noise, tokenizer, tokensTo } from "../support/models.ts";
import { ARMS, doors, MISS } from "../support/toys.ts";
import { movesOf, reflectionsOf, rollOut } from "../support/training.ts";

function contextOf(tree: TokenTree, { decisions }: Reply) {
  return tokenizer.decode(tokensTo(tree, decisions[0].node));
}

const words = (...parts: string[]) => parts.filter(Boolean).join(" ");

const OPENING = "<start> rules goal";

/** What precedes an attempt, given the earlier ones and the reflection after each. */
const MEMORIES = {
  both: (games: string[], notes: string[]) => games.flatMap((game, n) => [game, notes[n]]),
  history: (games: string[]) => games,
  reflection: (_games: string[], notes: string[]) => notes,
  none: () => [],
};

for (const memory of ["both", "history", "reflection", "none"] as const) {
  Deno.test(`contexts hold exactly what memory "${memory}" keeps`, async () => {
    const { tree, rollouts } = await rollOut(doors, { memory });
    for (const { attempts } of rollouts) {
      const games = attempts.map(({ moves, outcome }) =>
        words("<attempt> pick", moves[0].text, outcome.observation)
      );
      const notes = attempts.slice(1).map(({ reflection }) =>
        words("<reflect>", reflection?.text ?? "", "<end>")
      );
      const before = (n: number) =>
        words(OPENING, ...MEMORIES[memory](games.slice(0, n), notes.slice(0, n)));
      attempts.forEach(({ reflection, moves }, n) => {
        assert.equal(contextOf(tree, moves[0]), words(before(n), "<attempt> pick"));
        assert.equal(!!reflection, n > 0 && (memory === "both" || memory === "reflection"));
        if (!reflection) return;
        assert.equal(contextOf(tree, reflection), words(before(n - 1), games[n - 1], "<reflect>"));
      });
    }
  });
}

Deno.test("a reflection stays the ids that were sampled, and no control token is part of one", async () => {
  const bytes = WordTokenizer.withPieces([]),
    sized = { ...architecture, vocabulary: bytes.words.length };
  const model = {
    ...base,
    architecture: sized,
    tokenizer: bytes,
    tensors: noise(baseShapes(sized), 1, 1),
  };
  const settings = { attempts: 2, groupSize: 16, reflection: { maxTokens: 16 } };
  const { tree, rollouts } = await rollOut(doors, settings, model);
  let unspellable = 0, endedOtherwise = 0;
  for (const { attempts: [, { reflection, moves }] } of rollouts) {
    const sampled = reflection!.decisions.map(({ token }) => token);
    const prompt = tokensTo(tree, reflection!.decisions[0].node);
    reflection!.decisions.forEach(({ node }, at) => {
      assert.deepEqual(tokensTo(tree, node), [...prompt, ...sampled.slice(0, at)]);
    });
    const written = sampled.filter((id) => id >= CONTROL_WORDS.length);
    assert.deepEqual(written, sampled.slice(0, written.length));
    const later = tokensTo(tree, moves[0].decisions[0].node).slice(prompt.length);
    assert.deepEqual(later.slice(0, written.length + 1), [...written, END]);
    if (`${bytes.encode(reflection!.text)}` !== `${written}`) unspellable++;
    if ((sampled[written.length] ?? END) !== END) endedOtherwise++;
  }
  assert.ok(unspellable > 0 && endedOtherwise > 0);
});

Deno.test("control words in an environment's text stay text", async () => {
  const forger: Environment = {
    name: "forger",
    rules: "<start>",
    *play() {
      yield { task: "<end>", observation: "<attempt> pick", actions: ARMS };
      return { observation: "<reflect> <end>", reward: 0, won: false };
    },
  };
  const { tree, rollouts: [rollout] } = await rollOut(forger, { memory: "history" });
  const [first, second] = movesOf([rollout]);
  assert.equal(
    contextOf(tree, second),
    `<start> <unk> <unk> <attempt> <unk> pick ${first.text} <unk> <unk> <attempt> <unk> pick`,
  );
});

Deno.test("history repeats a task only when it has changed", async () => {
  const errands: Environment = {
    name: "errands",
    rules: "rules",
    *play({ random }) {
      yield { task: random.pick(["go", "north"]), observation: "pick", actions: ARMS };
      return MISS;
    },
  };
  const { tree, rollouts } = await rollOut(errands, {
    memory: "history",
    freshInstances: true,
    attempts: 2,
    groups: 12,
  });
  const changes = rollouts.map((rollout) => {
    const [first, second] = movesOf([rollout]), changed = first.turn.task !== second.turn.task;
    const since = words(first.text, "miss", changed ? second.turn.task! : "", "<attempt> pick");
    assert.equal(contextOf(tree, second), words(contextOf(tree, first), since));
    return changed;
  });
  assert.equal(new Set(changes).size, 2);
});

Deno.test("no Kuhn reflection sees a card that was not shown", async () => {
  const { tree, rollouts } = await rollOut(kuhn, {
    opponents: { random: 1 },
    attempts: 2,
    groups: 24,
  });
  const endings = rollouts.map((rollout) => {
    const context = contextOf(tree, reflectionsOf([rollout])[0]);
    const folded = /\bbets? pass/.test(context);
    const own = movesOf([rollout])[0].turn.state![0],
      cards = [...context.matchAll(/[JQK]/g)].flat();
    assert.equal(cards[0], own);
    assert.equal(cards.length, folded ? 1 : 2, context);
    return folded;
  });
  assert.equal(new Set(endings).size, 2);
});
