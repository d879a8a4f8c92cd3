import assert from "node:assert/strict";
import { tictactoe } from "../../envs/tictactoe/mod.ts";
import { openWebGpu } from "../../kernels/webgpu/backend.ts";
import { drawGroups } from "../../trainers/algorithm/groups.ts";
import { playBatch, rolloutOptions } from "../../trainers/rollout/batch.ts";
import { baseModelToDevice, openBaseModel } from "../../trainers/run/base_model.ts";
import { loadPopulation } from "../../trainers/run/opponents.ts";
import { testOnWebGpu } from "../support/backends.ts";
import { writeChatModel } from "../support/chat.ts";
import { temporaryFolder } from "../support/folders.ts";
import { PLAIN } from "../support/models.ts";
import { configFor, movesOf, reflectionsOf } from "../support/training.ts";

testOnWebGpu("a turn reads once per 16 tokens, however many rollouts play it", async (adapter) => {
  using folder = temporaryFolder();
  using backend = await openWebGpu(adapter);
  const base = await openBaseModel(await writeChatModel(folder.file("model")), { thinking: false });
  const agent = await baseModelToDevice(backend, base);
  const opponents = await loadPopulation(tictactoe, { random: 1 }, backend, "full");
  for (const groups of [1, 4]) {
    const settings = { groups, attempts: 2, maxTurns: 2, reflection: { maxTokens: 32 } };
    const config = configFor(tictactoe, settings), before = backend.usage.reads;
    const players = { env: tictactoe, agent, opponents },
      specs = drawGroups(config, 0, opponents).flat();
    const { rollouts } = await playBatch(players, specs, rolloutOptions(config, PLAIN));
    assert.ok(movesOf(rollouts).some(({ decisions }) => decisions.length > 1));
    assert.ok(reflectionsOf(rollouts).some(({ freeTokens }) => freeTokens === 32));
    // Four moves of three tokens, and one reflection.
    assert.equal(backend.usage.reads - before, 4 + 2);
  }
});
