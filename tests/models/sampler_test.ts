import assert from "node:assert/strict";
import type { Backend } from "../../kernels/backend.ts";
import { RandomStream } from "../../kernels/random.ts";
import type { Decision } from "../../models/loss.ts";
import { modelToDevice } from "../../models/model.ts";
import { type Request, Sampler } from "../../models/sampler.ts";
import { ROOT } from "../../models/tree.ts";
import { testOnBackends } from "../support/backends.ts";
import { assertClose } from "../support/close.ts";
import { adapter, architecture, base, freshLogProbs, PLAIN, tokensTo } from "../support/models.ts";
import { testOnCpu } from "../support/training.ts";

const decoderOn = (backend: Backend) => modelToDevice(backend, base, adapter).decoder;
const tokensOf = (decisions: Decision[]) => decisions.map(({ token }) => token);

function randomTokens(key: number, length: number) {
  const random = new RandomStream(key);
  return Array.from({ length }, () => random.int(architecture.vocabulary));
}

/** Request `key` of a series whose prompts and lengths all differ. */
function requestFor({ tree }: Sampler, key: number, rest: Partial<Request>): Request {
  return { node: tree.extend(ROOT, randomTokens(key, 1 + key % 7)), key, counter: 0, ...rest };
}

testOnBackends("cached decoding equals fresh scoring, turn after turn", async (backend) => {
  const decoder = decoderOn(backend);
  using sampler = new Sampler(decoder, PLAIN);
  const { tree } = sampler, decisions: Decision[] = [];
  let nodes = Array.from({ length: 24 }, () => ROOT);
  for (let turn = 0; turn < 3; turn++) {
    const replies = await sampler.sample(nodes.map((node, row) => ({
      // Rows share prompts in pairs, and a turn goes on from the last one's reply.
      node: tree.extend(node, randomTokens(100 * turn + (row >> 1), 1 + row % 12)),
      key: row,
      counter: 100 * turn,
      maxTokens: 1 + (row + 5 * turn) % 24,
    })));
    nodes = replies.map((reply) => tree.child(reply.at(-1)!.node, reply.at(-1)!.token));
    decisions.push(...replies.flat());
    assert.ok(replies.some(({ length }) => length > backend.tokensPerRead));
  }
  assert.ok(tree.size > 1024, `the cache never grew for ${tree.size} tokens`);
  assertClose(
    decisions.map(({ logProb }) => logProb),
    await freshLogProbs(decoder, tree, decisions, 1),
  );
});

testOnBackends("a prompt batch too large for one pass equals fresh scoring", async (backend) => {
  const decoder = decoderOn(backend);
  using sampler = new Sampler(decoder, PLAIN);
  const requests = Array.from({ length: 50 }, (_, key) => (
    { node: sampler.tree.extend(ROOT, randomTokens(key, 45)), key, counter: 0 }
  ));
  const decisions = (await sampler.sample(requests)).flat();
  const fresh = await freshLogProbs(decoder, sampler.tree, decisions, 1);
  assertClose(decisions.map(({ logProb }) => logProb), fresh);
});

testOnBackends(
  "every ratio starts at 1, whatever the temperature, top-k, top-p and mask",
  async (backend) => {
    const decoder = decoderOn(backend);
    for (const change of [{ temperature: 0.6 }, { temperature: 1.3 }, { topK: 2 }, { topP: 0.5 }]) {
      const sampling = { ...PLAIN, ...change };
      using sampler = new Sampler(decoder, sampling);
      const kinds = [{ maxTokens: 2 }, { allowed: [5, 9, 20] }, { allowed: [2, 9, 11, 30] }];
      const requests = Array.from(
        { length: 12 },
        (_, key) => requestFor(sampler, key, kinds[key % 3]),
      );
      const decisions = (await sampler.sample(requests)).flat();
      assert.ok(decisions.every(({ allowed, token }) => allowed?.includes(token) ?? true));
      const fresh = await freshLogProbs(decoder, sampler.tree, decisions, sampling.temperature);
      assertClose(decisions.map(({ logProb }) => logProb), fresh, JSON.stringify(change));
    }
  },
);

testOnBackends("a draw does not depend on what it is batched with", async (backend) => {
  const decoder = decoderOn(backend);
  const kinds = [{ maxTokens: 18 }, { allowed: [3, 8, 21] }, { maxTokens: 4 }, { allowed: [8, 9] }];
  const draw = async (keys: number[]) => {
    using sampler = new Sampler(decoder, PLAIN);
    const requests = keys.map((key) => requestFor(sampler, key, kinds[key % kinds.length]));
    return (await sampler.sample(requests)).map(tokensOf);
  };
  const together = await draw([0, 1, 2, 3, 4, 5, 6, 7]);
  for (const keys of [[4], [7], [6, 5, 3, 2, 1, 0]]) {
    assert.deepEqual(await draw(keys), keys.map((key) => together[key]));
  }
});

testOnBackends("text drawn in one request equals text drawn token by token", async (backend) => {
  const decoder = decoderOn(backend);
  using atOnce = new Sampler(decoder, PLAIN), stepwise = new Sampler(decoder, PLAIN);
  const [reply] = await atOnce.sample([requestFor(atOnce, 3, { maxTokens: 20 })]);
  const request = requestFor(stepwise, 3, {});
  for (; request.counter < 20; request.counter++) {
    const [[{ token }]] = await stepwise.sample([request]);
    request.node = stepwise.tree.child(request.node, token);
  }
  assert.deepEqual(tokensOf(reply), tokensTo(stepwise.tree, request.node).slice(-20));
});

testOnBackends(
  "each of two end tokens stops the text, and is its last decision",
  async (backend) => {
    using sampler = new Sampler(decoderOn(backend), { ...PLAIN, temperature: 3 });
    const draw = async (stop: number[]) => {
      const requests = Array.from(
        { length: 24 },
        (_, key) => requestFor(sampler, key, { maxTokens: 18, stop }),
      );
      return (await sampler.sample(requests)).map(tokensOf);
    };
    const stop = [4, 17], stopped = await draw(stop);
    const expected = (await draw([])).map((tokens) =>
      tokens.slice(
        0,
        tokens.findIndex((token) => stop.includes(token)) + 1 || undefined,
      )
    );
    assert.deepEqual(stopped, expected);
    for (const end of stop) assert.ok(stopped.some((tokens) => tokens.at(-1) === end));
    assert.ok(stopped.some((tokens) => !stop.includes(tokens.at(-1)!)));
  },
);

testOnCpu("weights that have diverged are reported, not sampled from", async (backend) => {
  const decoder = decoderOn(backend), { flat } = decoder.adapter!.weights;
  backend.write(flat, new Float32Array(flat.length).fill(NaN));
  using sampler = new Sampler(decoder, PLAIN);
  await assert.rejects(sampler.sample([requestFor(sampler, 0, {})]), /diverged/);
});
