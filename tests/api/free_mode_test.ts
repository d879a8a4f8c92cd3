/** `free` mode from end to end, with a tiny chat model that starts from noise. */

import assert from "node:assert/strict";
import type { Progress, Rollout, TrainOptions } from "../../mod.ts";
import { loadChatTokenizer } from "../../models/tokenizers/chat.ts";
import { resolveConfig } from "../../trainers/config/defaults.ts";
import { listReplies } from "../../trainers/rollout/batch.ts";
import { baseModelToDevice, openBaseModel } from "../../trainers/run/base_model.ts";
import { formatPhase } from "../../trainers/supervised/format.ts";
import { writeChatModel } from "../support/chat.ts";
import { bandit, MISS } from "../support/toys.ts";
import { testOnCpu, workspace } from "../support/training.ts";

const FREE = {
  ...{ env: bandit, mode: "free", weights: "all", replyTokens: 12, attempts: 1 },
  ...{ formatSteps: 100, demonstrations: { batch: 6, learningRate: 0.02 } },
  ...{ groups: 1, groupSize: 32, update: { learningRate: 2e-3 }, evaluation: { instances: 64 } },
} satisfies TrainOptions;

Deno.test("in free mode a model gets its tags from the environment, and the best arm from reward", async () => {
  using space = await workspace();
  const model = await writeChatModel(space.file("chat")), iterations: (readonly Rollout[])[] = [];
  const { evaluation } = await space.train("run", {
    ...FREE,
    model,
    iterations: 30,
    onRollouts: (groups) => void iterations.push(groups.flat()),
  });
  const metrics = space.metricsOf("run"), [first] = metrics;
  assert.ok(first.invalid < 0.2 && first.success[0] < 0.55, JSON.stringify(first));
  assert.ok(evaluation.success[0] > 0.95 && evaluation.demonstrations === null);

  // The update trains each sampled token and no other, and gives it the probability that it was drawn with.
  const tokenizer = await loadChatTokenizer(model, { thinking: false, endTokens: [273] });
  iterations.forEach((rollouts, index) => {
    const replies = rollouts.flatMap(listReplies), { decisions, approxKl } = metrics[index];
    for (const reply of replies) {
      const tokens = reply.decisions.map(({ token }) => token).filter((id) =>
        !tokenizer.ends.includes(id)
      );
      assert.equal(tokenizer.decode(tokens), reply.written);
    }
    assert.equal(decisions, replies.flatMap(({ decisions }) => decisions).length);
    assert.ok(approxKl < 1e-8, `${approxKl}`);
  });
  assert.equal(iterations.length, 30);
});

Deno.test("the start teaches reflections too, and a model that has the tags is left alone", async () => {
  using space = await workspace();
  const settings = {
    ...FREE,
    attempts: 2,
    memory: "reflection",
    reflection: { maxTokens: 24 },
  } as const;
  const start = async (name: string, model: string) => {
    const phases = new Set<Progress["phase"]>();
    const onProgress = ({ phase }: Progress) => phases.add(phase);
    const { evaluation } = await space.train(name, {
      ...settings,
      model,
      iterations: 0,
      onProgress,
    });
    return { ...evaluation, wasTaught: phases.has("format") };
  };
  const { replies, transcript, wasTaught } = await start(
    "first",
    await writeChatModel(space.file("chat")),
  );
  assert.ok(wasTaught && replies.cutOff + replies.untagged + replies.illegal < 0.2 * replies.total);
  assert.match(transcript, /reflects +"<remark>.*(miss|win)<\/remark>"/);
  assert.equal((await start("second", space.file("first", "model"))).wasTaught, false);
});

testOnCpu(
  "where a turn takes any text, the start teaches the tags and no answer",
  async (backend) => {
    using space = await workspace();
    const base = await openBaseModel(await writeChatModel(space.file("chat")), { thinking: false });
    const model = await baseModelToDevice(backend, base);
    const env = {
      ...bandit,
      *play() {
        yield { observation: "Name a fruit.", actions: [], lenient: true };
        return MISS;
      },
    };
    const config = resolveConfig(env, { mode: "free", attempts: 1, memory: "none" }, true);
    const { targets } = await formatPhase(env, config, model).nextBatch();
    assert.equal(
      model.tokenizer.decode(targets.map(({ token }) => token)),
      "<action></action><|close|>".repeat(config.demonstrations.batch),
    );
  },
);
