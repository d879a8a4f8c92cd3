import assert from "node:assert/strict";
import type { Environment } from "../../envs/environment.ts";
import aim from "../../examples/aim.ts";
import dilemma from "../../examples/dilemma.ts";
import mastermind from "../../examples/mastermind.ts";
import { hash, RandomStream } from "../../kernels/random.ts";
import { noOpponent, scripted } from "../../trainers/rollout/batch.ts";
import { variedAction } from "../../trainers/supervised/hindsight/actions.ts";
import { labelRollout } from "../../trainers/supervised/hindsight/labels.ts";
import { LabelledRollouts } from "../../trainers/supervised/hindsight/rollouts.ts";
import { solveInstance } from "../../trainers/supervised/hindsight/solved_instance.ts";
import { MISS, PICK, watched } from "../support/toys.ts";
import { configFor, workspace } from "../support/training.ts";

function solve(env: Environment, instance: number, opponent = scripted(noOpponent)) {
  const rollout = { instance, seat: "first", key: instance, opponent } as const;
  const config = configFor(env, { maxTurns: 30 });
  return solveInstance(env, config, rollout, { maxMoves: 4096, patience: Infinity });
}

async function bestRewards(...args: Parameters<typeof solve>) {
  return (await solve(...args)).solutions.map(({ best }) => best.reward);
}

Deno.test("the search finds the best line against each partner of the dilemma", async () => {
  for (
    const [name, points] of Object.entries({ titForTat: 17, grudger: 17, pushover: 25, bully: 5 })
  ) {
    const opponent = scripted(await dilemma.opponents![name]());
    assert.deepEqual(await bestRewards(dilemma, 1, opponent), [points, points, points], name);
  }
});

Deno.test("the search opens a lock that random play opens once in 65,536 tries", async () => {
  const keys = ["a", "b", "c", "d"];
  const lock: Environment = {
    name: "lock",
    rules: "",
    *play({ random }) {
      for (let place = 0; place < 8; place++) {
        if (random.pick(keys) !== (yield { observation: "click", actions: keys })) return MISS;
      }
      return { observation: "open", reward: 1, won: true };
    },
  };
  for (const instance of [1, 2, 3]) assert.deepEqual(await bestRewards(lock, instance), [1, 1, 1]);
});

Deno.test("the search completes open actions and finds numbers", async () => {
  const words = ["red", "fox", "old", "dog", "big", "cat"];
  const riddle: Environment = {
    name: "riddle",
    rules: "",
    *play() {
      const action = yield {
        observation: "?",
        actions: [],
        open: { prefix: "[", suffix: "]", words },
      };
      const said = action.slice(1, -1).split(" ");
      const right = ["old", "red", "fox"].filter((word) => said.includes(word)).length;
      return { observation: "", reward: 2 * right / (3 + said.length), won: false };
    },
  };
  for (const instance of [1, 2, 3]) {
    assert.ok((await bestRewards(riddle, instance))[2] >= 0.8);
    assert.deepEqual(await bestRewards(aim, instance), [1, 1, 1]);
  }
});

Deno.test("every move of Mastermind is labelled with the secret, which its play seldom meets", async () => {
  let wins = 0;
  for (let instance = 0; instance < 20; instance++) {
    const solved = await solve(mastermind, instance);
    const options = { stopOnWin: true, budget: 10, adviceWeight: 1, onTrial() {} };
    const attempts = await labelRollout(solved, options, new RandomStream(instance));
    const { actions } = attempts[0].moves[0].turn,
      secret = new RandomStream(hash(instance)).pick(actions);
    for (const labels of attempts.flatMap(({ labels }) => labels)) {
      assert.deepEqual(labels[0], { action: secret, weight: 1 });
    }
    wins += Number(attempts[0].outcome.won);
  }
  assert.ok(wins < 10);
});

Deno.test("one question is tried about as often as many answers", () => {
  const turn = {
    observation: "",
    actions: ["Ask.", ...Array.from("abcdefghi", (bag) => `Fetch ${bag}.`)],
  };
  const random = new RandomStream(1);
  const asked = Array.from({ length: 1000 }, () => variedAction(turn, random)).filter((a) =>
    a === "Ask."
  );
  assert.ok(Math.abs(asked.length - 500) < 50);
});

Deno.test("the warm start plays no held-out instance, and keeps to its search budget", async () => {
  const attemptsPlayed = async (search: number) => {
    const { env, setups } = watched(mastermind);
    const source = new LabelledRollouts(env, configFor(env, { builtin: { search } }), []);
    for (let batch = 0; batch < 20; batch++) await source.next(16);
    assert.ok(setups.every(({ instance }) => instance < 2 ** 31));
    return setups.length;
  };
  const plain = 20 * 16 * 3;
  assert.equal(await attemptsPlayed(0), plain);
  const searched = await attemptsPlayed(6);
  assert.ok(searched > 3 * plain && searched < 8 * plain, `${searched}`);
});

Deno.test("a warm start whose search meets no reward learns the text, and says so", async () => {
  const barren: Environment = {
    name: "barren",
    rules: "",
    *play() {
      yield PICK;
      return MISS;
    },
  };
  using space = await workspace();
  const losses: number[] = [], warnings: string[] = [];
  await space.train("run", {
    env: barren,
    model: undefined,
    iterations: 0,
    builtin: { tokens: 20_000, learningRate: 0.02 },
    onProgress(progress) {
      if (progress.phase === "warm-start") losses.push(progress.loss);
      if (progress.phase === "warning") warnings.push(progress.message);
    },
  });
  assert.ok(losses.at(-1)! < losses[0] / 2, `${losses}`);
  assert.equal(
    warnings.filter((message) => /never met a difference in reward/.test(message)).length,
    1,
  );
});
