/** Populations: the league, and opponents that are models or modules. */

import assert from "node:assert/strict";
import { pathToFileURL } from "node:url";
import { modelToDevice } from "../../models/model.ts";
import { Sampler } from "../../models/sampler.ts";
import { League } from "../../trainers/algorithm/league.ts";
import { opponentAt, type WeightedOpponent } from "../../trainers/algorithm/population.ts";
import { playBatch, type Rollout, rolloutOptions } from "../../trainers/rollout/batch.ts";
import { Replica } from "../../trainers/workers/replica.ts";
import { rollOut as rollOutGroups } from "../../trainers/workers/shards.ts";
import { adapter, base, noise, PLAIN } from "../support/models.ts";
import { always, bandit, duel } from "../support/toys.ts";
import {
  configFor,
  movesOf,
  rollOut,
  testOnCpu,
  trainerFor,
  workspace,
} from "../support/training.ts";

const FIXED = ["x", "y"].map((name) => ({ name, weight: 0.5, script: always("a") }));

function leagueOf(settings: { every?: number; share?: number } = {}) {
  return new League(FIXED, { every: 1000, size: 2, share: 0.5, ...settings });
}

/** Records 200 attempts with the same result for the agent. */
function record(league: League, name: string, result: "won" | "drawn" | "lost") {
  const outcome = { observation: "", reward: 0, won: result === "won", drawn: result === "drawn" };
  const attempts = new Array(200).fill({ moves: [], outcome, reward: 0 });
  league.recordResults([{ opponent: name, attempts }]);
}

/** How often each rival is drawn in 100 evenly spaced draws. */
function drawsOf(league: League) {
  const counts: Record<string, number> = {};
  for (let draw = 0; draw < 100; draw++) {
    const name = opponentAt(league.opponents(), (draw + 0.5) / 100)!;
    counts[name] = (counts[name] ?? 0) + 1;
  }
  return counts;
}

/** What the opponent opened with, in each attempt from the second seat. */
function openingsOf(rollouts: Rollout[]) {
  return rollouts.flatMap(({ attempts }) => attempts.map(({ moves }) => moves[0].turn.observation));
}

testOnCpu("snapshots join on schedule, stay as they were, and are capped", async (backend) => {
  const trainer = await trainerFor(backend, duel, {
    iterations: 7,
    groups: 8,
    league: { every: 2, size: 2 },
  });
  const adapters = new Map(), sizes = [], met = [];
  while (trainer.iteration < 7) {
    met.push(Object.keys((await trainer.iterate()).metrics.opponents));
    adapters.set(`snapshot:${trainer.iteration}`, (await trainer.checkpoint()).adapter);
    sizes.push((await trainer.checkpoint()).league.snapshots.size);
  }
  assert.deepEqual(sizes, [0, 1, 1, 2, 2, 2, 2]);
  assert.deepEqual(met.slice(1, 3), [["always", "random"], ["always", "random", "snapshot:2"]]);
  assert.ok(met[6].includes("snapshot:6"));

  for (const [name, tensors] of (await trainer.checkpoint()).league.snapshots) {
    assert.deepEqual(tensors, adapters.get(name));
  }
});

testOnCpu("a snapshot plays with its own weights, not the agent's", async (backend) => {
  const agent = modelToDevice(backend, base, adapter),
    other = { ...adapter, tensors: noise(agent.decoder.adapter!.weights.shapes, 9, 2) };
  const specs = Array.from(
    { length: 20 },
    (_, key) => ({ instance: key, seat: "second" as const, key, opponent: "old" }),
  );
  const options = rolloutOptions(configFor(duel, { attempts: 1 }), PLAIN);
  const openings = async (model: typeof adapter, isSnapshot: boolean) => {
    const opponents = isSnapshot
      ? []
      : [{ name: "old", model: modelToDevice(backend, base, model) }];
    const snapshots = new Map(isSnapshot ? [["old", model.tensors]] : []);
    const { groups } = await rollOutGroups(
      new Replica({ agent, env: duel, opponents }),
      [specs],
      options,
      { snapshots },
    );
    return openingsOf(groups.flat());
  };
  assert.deepEqual(await openings(other, true), await openings(other, false));
  assert.notDeepEqual(await openings(other, true), await openings(adapter, false));
});

Deno.test("snapshots start with their share of the draws", () => {
  const league = leagueOf({ share: 0.2 });
  for (const name of ["old", "new"]) league.admit(name, adapter.tensors);
  assert.deepEqual(drawsOf(league), { x: 40, y: 40, old: 10, new: 10 });
});

Deno.test("an opponent is drawn more the more it wins, and a beaten one is not dropped", () => {
  const league = leagueOf();
  for (const name of ["old", "new"]) league.admit(name, adapter.tensors);
  record(league, "x", "won");
  record(league, "y", "drawn");
  record(league, "old", "lost");
  const draws = drawsOf(league);
  assert.ok(draws.old > draws.new && draws.new > draws.x && draws.x > 0, JSON.stringify(draws));
  assert.ok(Math.abs(draws.x - draws.y) <= 1, "a draw counted as the opponent's win");
});

Deno.test("without a league, results never move the mix", () => {
  const league = leagueOf({ every: 0 });
  record(league, "x", "won");
  assert.deepEqual(drawsOf(league), { x: 50, y: 50 });
});

Deno.test("a full league drops the snapshot that wins least", () => {
  const league = leagueOf();
  for (const name of ["strong", "weak"]) league.admit(name, adapter.tensors);
  record(league, "weak", "won");
  league.admit("new", adapter.tensors);
  assert.deepEqual(Object.keys(drawsOf(league)), ["x", "y", "strong", "new"]);
});

testOnCpu("a model opponent answers all its games in one call per move", async (backend) => {
  const rival: WeightedOpponent = {
    name: "model",
    weight: 1,
    model: modelToDevice(backend, base, adapter),
  };
  const pairings = Array.from(
    { length: 20 },
    (_, key) => ({ instance: key, seat: "second" as const, key, opponent: rival.name }),
  );
  const options = { ...configFor(duel, { attempts: 2 }), sampling: PLAIN };

  const calls: [Sampler, number][] = [], { sample } = Sampler.prototype;
  using restore = new DisposableStack();
  restore.defer(() => Sampler.prototype.sample = sample);
  Sampler.prototype.sample = function (requests) {
    calls.push([this, requests.length]);
    return sample.call(this, requests);
  };
  const { tree } = await playBatch(
    { env: duel, agent: modelToDevice(backend, base), opponents: [rival] },
    pairings,
    options,
  );

  const attempt = ["rival 20", "agent 20", "rival 20", "agent 20"];
  assert.deepEqual(
    calls.map(([sampler, size]) => `${sampler.tree === tree ? "agent" : "rival"} ${size}`),
    [...attempt, "agent 20", ...attempt],
  );
});

Deno.test("another run's agent plays as an opponent, with what it learned", async () => {
  using space = await workspace();
  const shareOfB = async (iterations: number) => {
    const { run } = await space.train(`after-${iterations}`, {
      env: bandit,
      iterations,
      attempts: 1,
      groupSize: 16,
    });
    const settings = {
      opponents: { [`run:${run}`]: 1 },
      seats: ["second" as const],
      groups: 40,
      attempts: 1,
    };
    const openings = openingsOf((await rollOut(duel, settings)).rollouts);
    return openings.filter((action) => action === "b").length / openings.length;
  };
  assert.ok(await shareOfB(0) < 0.5);
  assert.ok(await shareOfB(12) > 0.8);
});

Deno.test("a module's function plays as an opponent, named by path or URL", async () => {
  using space = await workspace();
  const path = space.file("last.ts");
  await Deno.writeTextFile(path, "export default async ({ actions }) => actions.at(-1);");
  for (const name of [path, pathToFileURL(path).href]) {
    const { rollouts } = await rollOut(duel, { opponents: { [name]: 1 }, seats: ["second"] });
    assert.deepEqual(new Set(movesOf(rollouts).map(({ turn }) => turn.observation)), new Set("c"));
  }
});
