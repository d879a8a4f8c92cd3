/** The protocol of groups and attempts, and environments that are slow or broken. */

import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import type { Environment, Opponent, Outcome, Turn } from "../../envs/environment.ts";
import { tictactoe } from "../../envs/tictactoe/mod.ts";
import { RandomStream } from "../../kernels/random.ts";
import type { Rollout } from "../../trainers/rollout/batch.ts";
import { assertRefused } from "../support/folders.ts";
import { ARMS, bandit, doors, duel, MISS, PICK, watched } from "../support/toys.ts";
import { movesOf, rollOut, testOnCpu, trainerFor } from "../support/training.ts";

const distinct = <T>(items: T[], keyOf: (item: T) => unknown) => new Set(items.map(keyOf)).size;
const rivalOf = ({ opponent }: Rollout) => opponent!;

function groupsOf(rollouts: Rollout[]) {
  return [...Map.groupBy(rollouts, ({ instance }) => instance).values()];
}

Deno.test("an attempt knows its number, and has the instance's secret and dice of its own", async () => {
  const gamble: Environment = {
    ...bandit,
    *play({ attempt, random, dice }) {
      yield { ...PICK, state: JSON.stringify([attempt, random.float(), dice.float()]) };
      return MISS;
    },
  };
  const draws = async () =>
    (await rollOut(gamble)).rollouts.map((rollout) =>
      movesOf([rollout]).map(({ turn }) => JSON.parse(turn.state!))
    );
  const first = await draws();
  for (const attempts of first) {
    assert.deepEqual(attempts.map(([attempt]) => attempt), [1, 2, 3]);
    assert.equal(distinct(attempts, ([, secret]) => secret), 1);
    assert.equal(distinct(attempts, ([, , luck]) => luck), 3);
  }
  assert.deepEqual(await draws(), first);
});

Deno.test("an opponent sees both players' actions in this attempt, and in no earlier one", async () => {
  const seen = new Set<string>();
  const echo: Opponent = (_turn, _random, { agent, own }) => {
    seen.add(`${agent.length} ${own.length}`);
    return agent.at(-1)!;
  };
  const { rollouts } = await rollOut({ ...duel, opponents: { echo: () => echo } }, {
    seats: ["first"],
  });
  assert.deepEqual([...seen], ["1 0", "2 1"]);
  assert.ok(rollouts.every(({ attempts }) => attempts.every(({ outcome }) => !outcome.won)));
});

Deno.test("a group shares its instance, opponent and seat, but not its draws", async () => {
  const { rollouts } = await rollOut(duel, {
    groups: 12,
    groupSize: 5,
    seats: ["first", "second"],
  });
  const groups = groupsOf(rollouts);
  assert.deepEqual(groups.map(({ length }) => length), new Array(12).fill(5));
  assert.deepEqual(groups.flat(), rollouts);
  for (const group of groups) {
    assert.equal(distinct(group, (rollout) => rivalOf(rollout) + rollout.seat), 1);
    assert.ok(distinct(group, (rollout) => `${movesOf([rollout]).map(({ text }) => text)}`) > 1);
  }
  assert.equal(distinct(rollouts, (rollout) => rivalOf(rollout) + rollout.seat), 4);
});

Deno.test("mixOpponents draws an opponent for each member of a group", async () => {
  const { rollouts } = await rollOut(duel, { mixOpponents: true, groupSize: 16, attempts: 1 });
  for (const group of groupsOf(rollouts)) {
    assert.deepEqual([distinct(group, rivalOf), distinct(group, ({ seat }) => seat)], [2, 1]);
  }
});

Deno.test("sixteen groups hold the paper's tic-tac-toe mix exactly, with any seed", async () => {
  for (let seed = 0; seed < 5; seed++) {
    const { rollouts } = await rollOut(tictactoe, {
      preset: "paper",
      seed,
      groups: 16,
      groupSize: 2,
      attempts: 1,
    });
    const names = groupsOf(rollouts).map(([first]) => rivalOf(first));
    assert.deepEqual(names.sort(), [
      ...new Array(8).fill("mcts:100"),
      ...[0, 1, 2, 3, 4, 5].map((list) => `preferred:${list}`),
      "random",
      "random",
    ]);
  }
});

Deno.test("single-attempt methods spend the same budget on larger groups", async () => {
  for (const method of ["gigpo", "grpo"] as const) {
    const { rollouts } = await rollOut(doors, { method, groups: 2, groupSize: 4, attempts: 3 });
    assert.deepEqual(groupsOf(rollouts).map(({ length }) => length), [12, 12]);
    assert.ok(rollouts.every(({ attempts }) => attempts.length === 1));
  }
});

Deno.test("a restart repeats the opponent's opening, but not its later moves", async () => {
  const { rollouts } = await rollOut(duel, {
    opponents: { random: 1 },
    seats: ["second"],
    groups: 24,
  });
  const variety = (rollouts: Rollout[], move: number) =>
    distinct(
      rollouts.flatMap(({ attempts }) => attempts),
      ({ moves }) => moves[move].turn.observation,
    );
  for (const group of groupsOf(rollouts)) assert.equal(variety(group, 0), 1);
  assert.equal(variety(rollouts, 0), ARMS.length);
  assert.ok(rollouts.filter((rollout) => variety([rollout], 1) > 1).length > rollouts.length / 2);
});

Deno.test("attempts replay their instance, or with freshInstances a group moves on together", async () => {
  for (const [freshInstances, plays] of [[false, [12, 12]], [true, [4, 4, 4, 4, 4, 4]]] as const) {
    const { env, setups } = watched(doors);
    await rollOut(env, { freshInstances, groups: 2, groupSize: 4, attempts: 3 });
    const byInstance = Map.groupBy(setups, ({ instance }) => instance);
    assert.deepEqual([...byInstance.values()].map(({ length }) => length), plays);
  }
});

Deno.test("a win ends the rollout only with stopOnWin", async () => {
  const records = async (stopOnWin: boolean) => {
    const { rollouts } = await rollOut(doors, { stopOnWin, groups: 16 });
    return rollouts.map(({ attempts }) =>
      attempts.map(({ outcome }) => outcome.won ? "W" : "L").join("")
    );
  };
  const stopped = await records(true), full = await records(false);
  assert.deepEqual(new Set(stopped), new Set(["W", "LW", "LLW", "LLL"]));
  assert.ok(full.every(({ length }) => length === 3));
  assert.deepEqual(stopped, full.map((record) => record.replace(/W.*/, "W")));
});

Deno.test("an attempt that outlasts maxTurns gets timeoutReward and is closed", async () => {
  let open = 0;
  const threeMoves: Environment = {
    ...bandit,
    *play() {
      open++;
      try {
        for (const reward of [0, 1, 2]) yield { ...PICK, reward };
        return { observation: "win", reward: 4, won: true };
      } finally {
        open--;
      }
    },
  };
  const summaryAt = async (maxTurns: number) => {
    const { rollouts } = await rollOut(threeMoves, { maxTurns, timeoutReward: -10 });
    const [{ moves, outcome, reward }] = rollouts[0].attempts;
    return [moves.map(({ reward }) => reward), reward, outcome.observation, outcome.won];
  };
  assert.deepEqual(await summaryAt(2), [[1, -8], -7, "timeout", false]);
  assert.deepEqual(await summaryAt(3), [[1, 2, 4], 7, "win", true]);
  assert.equal(open, 0);
});

Deno.test("a move's anchor is its state, or else all of its attempt so far", async () => {
  const stateful: Environment = {
    ...bandit,
    *play() {
      yield PICK;
      yield PICK;
      yield { ...PICK, state: "same" };
      return MISS;
    },
  };
  const attempts = (await rollOut(stateful)).rollouts.flatMap(({ attempts }) => attempts);
  const anchors = [0, 1, 2].map((move) => distinct(attempts, ({ moves }) => moves[move].anchor));
  assert.deepEqual(anchors, [1, ARMS.length, 1]);
});

testOnCpu("random delays in an environment do not change the adapter", async (backend) => {
  const delays = new RandomStream(0);
  const slow: Environment = {
    ...duel,
    async *play(setup) {
      await setTimeout(delays.int(4));
      const opponent = (turn: Turn) => setTimeout(delays.int(4)).then(() => setup.opponent(turn));
      return yield* duel.play({ ...setup, opponent });
    },
  };
  const adapterFrom = async (env: Environment) => {
    const trainer = await trainerFor(backend, env, { stopOnWin: true, league: { every: 1 } });
    while (trainer.iteration < 3) await trainer.iterate();
    return (await trainer.checkpoint()).adapter;
  };
  assert.deepEqual(await adapterFrom(slow), await adapterFrom(duel));
});

const FAULTS: Record<string, [() => Outcome, string]> = {
  "throws": [() => assert.fail("the server is down"), "the server is down"],
  "returns a NaN reward": [() => ({ ...MISS, reward: NaN }), "the reward is NaN"],
};

for (const [fault, [end, cause]] of Object.entries(FAULTS)) {
  testOnCpu(
    `an environment that ${fault} is named and closed, and nothing is learned`,
    async (backend) => {
      let open = 0, started = 0, culprit = -1;
      const faulty: Environment = {
        ...bandit,
        name: "faulty",
        async *play({ instance }) {
          const isCulprit = ++started === 6;
          if (isCulprit) culprit = instance;
          open++;
          try {
            yield PICK;
            yield PICK;
            if (isCulprit) return end();
            return { ...MISS, reward: ARMS.indexOf(yield PICK) };
          } finally {
            await setTimeout(1);
            open--;
          }
        },
      };
      const trainer = await trainerFor(backend, faulty),
        before = (await trainer.checkpoint()).adapter;
      const iteration = trainer.iterate();
      await iteration.catch(() => {});
      await assertRefused(
        iteration,
        new RegExp(`^faulty failed at instance ${culprit}, step 2: ${cause}`),
      );
      assert.equal(open, 0);
      assert.deepEqual([trainer.iteration, (await trainer.checkpoint()).adapter], [0, before]);
    },
  );
}

Deno.test("a malformed turn, outcome or opponent move is explained", async () => {
  const giving = (turn: unknown, outcome: unknown = MISS): Environment => ({
    ...bandit,
    *play() {
      yield turn as Turn;
      return outcome as Outcome;
    },
  });
  const faults: [Environment, RegExp][] = [
    [giving(null), /step 0: a turn needs an observation/],
    [giving({ ...PICK, actions: [] }), /step 0: a turn needs actions/],
    [giving({ ...PICK, actions: [1, 2] }), /step 0: a turn needs actions/],
    [giving({ ...PICK, reward: Infinity }), /step 0: the reward is Infinity/],
    [giving({ ...PICK, state: {} }), /step 0: .*must be strings/],
    [giving(PICK, null), /step 1: the returned outcome needs an observation/],
    [giving(PICK, { ...MISS, won: 1 }), /step 1: .*won: true or false/],
    [{ ...bandit, play: () => MISS as never }, /must be a generator/],
    [{ ...duel, opponents: undefined }, /declares no opponents/],
    [{ ...duel, opponents: { cheat: () => () => "z" } }, /chose "z", which is not one of a, b, c/],
  ];
  for (const [env, cause] of faults) await assertRefused(rollOut(env), cause);
});
