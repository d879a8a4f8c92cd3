import assert from "node:assert/strict";
import { activationBytes } from "../../models/decoder/activations.ts";
import { baseShapes } from "../../models/decoder/architecture.ts";
import type { MemorySettings } from "../../models/memory_plan.ts";
import { createLearner } from "../../trainers/algorithm/learner.ts";
import type { Settings } from "../../trainers/config/schema.ts";
import { Trainer } from "../../trainers/trainer.ts";
import { Relay } from "../../trainers/workers/relay.ts";
import { assertTensorsClose, assertWithin } from "../support/close.ts";
import { base, noise } from "../support/models.ts";
import { doors } from "../support/toys.ts";
import { configFor, testOnCpu } from "../support/training.ts";

const architecture = { ...base.architecture, layers: 3 };
const deep = { ...base, architecture, tensors: noise(baseShapes(architecture), 1, 1) };
const cache = { cacheSlots: 4096, prefillRows: 512 };

const CASES: Record<string, { tokens: number; cacheSlots?: number; settings: Settings }> = {
  "in parts": { tokens: 4096, settings: { groups: 7, update: { minibatches: 2 } } },
  "as one minibatch": { tokens: 4096, settings: { groups: 3, weights: "all" } },
  "when one transcript outgrows its cache": {
    tokens: 4096,
    cacheSlots: 8,
    settings: { groups: 3 },
  },
  "when its cache is outgrown midway": { tokens: 4096, cacheSlots: 48, settings: { groups: 3 } },
  "with no room to keep anything": { tokens: 3, settings: { update: { minibatches: 2 } } },
};

for (const [name, { tokens, cacheSlots = 4096, settings }] of Object.entries(CASES)) {
  testOnCpu(`a relay learns what one batch does, ${name}`, async (backend) => {
    const config = configFor(doors, { ...settings, reflection: { kl: 0.1 } }), sizes: number[] = [];
    const iterate = async (keeping?: MemorySettings["keeping"]) => {
      const limits = { ...cache, maxTokens: 4096, recompute: false, keeping };
      const learner = await createLearner(backend, deep, config, { limits });
      const trainer = new Trainer(backend, doors, config, learner, []);
      const relay = Relay.ifPlanned(
        { env: doors, config, learner },
        ({ rollouts }) => sizes.push(rollouts.length / config.groupSize),
      );
      await trainer.iterate(relay);
      return { ...await trainer.iterate(relay), ...await trainer.checkpoint() };
    };
    const whole = await iterate();
    const parts = await iterate({
      groups: 3,
      bytes: tokens * activationBytes(architecture),
      cache: { ...cache, cacheSlots },
      maxTokens: 4096,
    });

    if (config.groups === 7) assert.deepEqual(sizes, [3, 3, 1, 3, 3, 1]);
    assert.equal(parts.sample, whole.sample);
    for (const key of ["success", "played", "decisions", "signal"] as const) {
      assert.deepEqual(parts.metrics[key], whole.metrics[key]);
    }
    const figures = ({ metrics: { loss, gradNorm, kl } }: typeof whole) => [loss, gradNorm, kl!];
    assertWithin(figures(parts), figures(whole), 1e-4);
    assertTensorsClose(parts.optimizer.mean, whole.optimizer.mean);
  });
}
