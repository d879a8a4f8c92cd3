import assert from "node:assert/strict";
import * as fc from "npm:fast-check@5.0.1";
import { sokoban } from "../../envs/sokoban/mod.ts";
import { resolveConfig } from "../../trainers/config/defaults.ts";
import { train } from "../../mod.ts";
import { assertRefused, readJsonFile, temporaryFolder } from "../support/folders.ts";
import { runOracle, testWithOracle } from "../support/oracle.ts";
import {
  boardOf,
  fewestMoves,
  fromText,
  HELD_OUT,
  opening,
  orientations,
  setupOf,
} from "./sokoban_support.ts";
import { attempt, scripted } from "./support.ts";

const CORRIDOR = "########\n#@$ .  #\n#  $.  #\n#      #\n########";

const rewardsOf = ({ turns, outcome }: Awaited<ReturnType<typeof attempt>>) =>
  [...turns.slice(1), outcome].map(({ reward }) => reward);

Deno.test("every move of a Sokoban turn is rewarded, and a win ends the turn", async () => {
  const played = await attempt(await fromText("#######\n#@$ . #\n#  $ .#\n#     #\n#######"), {
    agent: scripted("up right right", "left left down", "right right right"),
    text: "full",
  });
  assert.deepEqual(rewardsOf(played), [0.7, -0.3, 10.7]);
  const early = await attempt(await fromText("######\n#@$. #\n######"), {
    agent: scripted("right right right"),
    text: "full",
  });
  assert.deepEqual(early.outcome, {
    observation:
      "0: # # # # # #\n1: # _ P √ _ #\n2: # # # # # #\nEvery box is on a target: you win.",
    reward: 10.9,
    won: true,
  });
});

Deno.test("a Sokoban attempt ends at its last move, or at the push that ruins it", async () => {
  const late = await attempt(await fromText(CORRIDOR, { maxMoves: 4, movesPerTurn: 3 }), {
    agent: () => "up up up",
  });
  assert.deepEqual([late.outcome.observation, rewardsOf(late)], ["late", [-0.3, -0.1]]);
  const stuck = await attempt(await fromText(CORRIDOR), { agent: () => "right" });
  assert.deepEqual([stuck.outcome.observation, rewardsOf(stuck)], ["stuck", [
    -0.1,
    0.9,
    -1.1,
    -0.1,
  ]]);
});

Deno.test("terse Sokoban describes the nearest loose box when it is new or has moved", async () => {
  const { turns } = await attempt(await fromText(CORRIDOR, { maxMoves: 5 }), {
    agent: scripted("up", "right", "down", "down", "up"),
  });
  assert.deepEqual(turns.map(({ observation }) => observation), [
    "other:d1r1 goal:d1r2 goal:r2 u0d2 l1r3 corners:ul+ur+dr walls:u+l box:r1",
    "walls:u+l box:r1",
    "other:d1 goal:d1r1 goal:r1 u0d0 l2r3 corners:ul+ur walls:u box:r1",
    "other:u1 goal:u1r1 goal:r1 u0d1 l2r3 corners:none walls:none box:r1",
    "walls:d box:u1r1",
  ]);
});

Deno.test("generated Sokoban levels keep to their recipe, and demonstrations are shortest", async () => {
  const recipes = fc.record({
    width: fc.integer({ min: 6, max: 7 }),
    height: fc.integer({ min: 6, max: 7 }),
    boxes: fc.integer({ min: 1, max: 3 }),
    minMoves: fc.integer({ min: 1, max: 7 }),
    maxMoves: fc.integer({ min: 12, max: 21 }),
    movesPerTurn: fc.integer({ min: 1, max: 4 }),
  });
  const instances = fc.integer({ min: 0, max: 2 ** 31 - 1 });
  await fc.assert(
    fc.asyncProperty(recipes, instances, fc.boolean(), async (recipe, number, heldOut) => {
      const env = await sokoban({ ...recipe, view: "summary" }),
        instance = number + (heldOut ? HELD_OUT : 0);
      const board = await opening(env, instance), fewest = fewestMoves(board);
      assert.deepEqual(await opening(await sokoban(recipe), instance), board);
      assert.deepEqual(
        [board[0].length, board.length, board.join("").match(/X/g)!.length],
        [recipe.width, recipe.height, recipe.boxes],
      );
      assert.ok(recipe.minMoves <= fewest && fewest <= recipe.maxMoves, `${fewest} moves`);

      const actions = (await env.demonstrate!(setupOf(instance, "terse")))!;
      assert.equal(actions.join(" ").split(" ").length, fewest);
      const { outcome, turns, observations } = await attempt(env, {
        agent: scripted(...actions),
        instance,
      });
      assert.ok(outcome.won);
      assert.ok(actions.every((action, turn) => turns[turn].actions.includes(action)));
      const known = [...env.vocabulary!()].join(" ").split(" ");
      assert.deepEqual(observations.join(" ").split(" ").filter((w) => !known.includes(w)), []);
    }),
    { seed: 1, numRuns: 60 },
  );
});

Deno.test("a large Sokoban room is generated with a solution that wins", async () => {
  const env = await sokoban({ width: 14, height: 11, boxes: 6 });
  const agent = scripted(...(await env.demonstrate!(setupOf(0)))!);
  assert.ok((await attempt(env, { agent, text: "full" })).outcome.won);
});

Deno.test("in a 6×6 room, Sokoban stops exactly when no solution is left", async () => {
  let stuck = 0;
  for (let instance = 0; instance < 90; instance++) {
    const env = await sokoban({ boxes: 1 + instance % 3, movesPerTurn: 1 });
    const { observations } = await attempt(env, { instance, seed: instance, text: "full" });
    for (const observation of new Set(observations)) {
      const isLost = observation.includes("no longer be solved");
      assert.equal(isLost, fewestMoves(boardOf(observation)) === Infinity, observation);
      stuck += Number(isLost);
    }
  }
  assert.ok(stuck > 30);
});

Deno.test("no held-out Sokoban layout occurs in training, in any orientation", async () => {
  // One box gives so few layouts that a split by seed alone would share most of them.
  const env = await sokoban({ boxes: 1 }), trained = new Set<string>(), held = new Set<string>();
  for (let instance = 0; instance < 1500; instance++) {
    for (const layout of orientations(await opening(env, instance))) trained.add(layout);
  }
  for (let instance = 0; instance < 500; instance++) {
    held.add(orientations(await opening(env, HELD_OUT + instance))[0]);
  }
  assert.ok(held.size > 200 && trained.size > 2000);
  assert.deepEqual([...held.intersection(trained)], []);
});

Deno.test("Sokoban's paper preset allows 21 moves, in 7 turns of three", async () => {
  const turns = async (options = {}) =>
    resolveConfig(await sokoban(options), { preset: "paper" }).maxTurns;
  assert.deepEqual([await turns({ movesPerTurn: 3 }), await turns()], [7, 21]);
});

Deno.test("Sokoban refuses options that give no level", async () => {
  await assertRefused(sokoban({ boxes: 0 }), /env: boxes/);
  await assertRefused(sokoban({ box: 1 } as object), /"box"/);
  await assertRefused(sokoban({ boxes: 1, data: "levels.xsb" }), /cannot be set with data/);
  await assertRefused(sokoban({ minMoves: 30 }), /minMoves is 30.*maxMoves is 21/);
  const crowded = await sokoban({ boxes: 15 });
  await assertRefused(opening(crowded, 0), /no training level of 6×6 cells with 15 boxes/);
});

testWithOracle("Sokoban's moves and rewards agree with gym-sokoban on random play", async () => {
  const games = [], expected = [];
  const sources = [
    await sokoban({ boxes: 1 }),
    await sokoban({ boxes: 3 }),
    await sokoban({ width: 8, height: 7, movesPerTurn: 1 }),
    await fromText("########\n#      #\n# $**. #\n#  @*  #\n#      #\n########", { maxMoves: 60 }),
  ];
  for (let seed = 0; seed < 400; seed++) {
    const env = sources[seed % sources.length], instance = seed % 4 === 3 ? 0 : seed;
    // Random play seldom wins, so some games follow a solution first.
    const start = seed % 5 ? [] : (await env.demonstrate!(setupOf(instance)))!.slice(0, seed % 7);
    const played = await attempt(env, {
      agent: (turn, random) => start.shift() ?? random.pick(turn.actions.slice(0, 4)),
      text: "full",
      instance,
      seed,
    });
    const [board, ...boards] = played.observations.map(boardOf);
    games.push({ board, turns: played.actions.map((action) => action.split(" ")) });
    expected.push(
      rewardsOf(played).map((reward, turn) => ({
        board: boards[turn],
        reward,
        won: played.outcome.won && turn === boards.length - 1,
      })),
    );
  }
  const rewards = new Set(expected.flat().map(({ reward }) => reward));
  assert.ok([-1.1, -0.3, -0.1, 0.9, 10.9].every((reward) => rewards.has(reward)));
  assert.deepEqual(await runOracle("sokoban.py", games), expected);
});

Deno.test("the built-in model reads the paper's board, and a run keeps its view", async () => {
  const env = await sokoban();
  const [terse, full] = await Promise.all(
    (["terse", "full"] as const).map((text) => attempt(env, { text, agent: () => "up" })),
  );
  assert.equal(terse.observations[0], full.observations[0]);

  using folder = temporaryFolder();
  const viewOf = async (name: string, options: object) => {
    const { evaluation } = await train({
      env: { name: "sokoban", boxes: 1, ...options },
      out: folder.file(name),
      backend: "cpu",
      threads: 1,
      iterations: 0,
      maxTurns: 8,
      builtin: { width: 16, layers: 1, heads: 2, kvHeads: 1, tokens: 0 },
      demonstrations: { from: null },
      evaluation: { instances: 8, checkpointInstances: 0 },
    });
    assert.equal(evaluation.unknownWords, 0);
    return readJsonFile(folder.file(name, "config.json")).env.view;
  };
  assert.deepEqual([await viewOf("small", {}), await viewOf("large", { width: 7 })], [
    "original",
    "summary",
  ]);
});
