/** OpenSpiel, TextArena and Gymnasium through the bridge. */

import assert from "node:assert/strict";
import { examine } from "../../bench/bridges/census.ts";
import { goOffline } from "../../bench/bridges/python.ts";
import type { Environment, Opponent } from "../../envs/environment.ts";
import { loadScript } from "../../envs/registry.ts";
import { RandomStream } from "../../kernels/random.ts";
import { resolveConfig } from "../../trainers/config/defaults.ts";
import { randomAction } from "../../trainers/rollout/random_play.ts";
import { train } from "../../trainers/train.ts";
import { assertRefused, digestOf, temporaryFolder } from "../support/folders.ts";
import { runOracle, testWithOracle } from "../support/oracle.ts";
import { open, TINY } from "./python_support.ts";
import { assertNear, attempt, scripted } from "./support.ts";

const NO_HISTORY = { agent: [], own: [] };

async function named(env: Environment, name: string): Promise<Opponent> {
  const opponent = await loadScript(env, name);
  return (turn, random) => opponent(turn, random, NO_HISTORY);
}

/** Plays instances 0, 1, … all at once. */
function playMany(env: Environment, count: number, options = {}) {
  return Promise.all(
    Array.from(
      { length: count },
      (_, instance) =>
        attempt(env, { agent: randomAction, text: "full", instance, seed: instance, ...options }),
    ),
  );
}

const total = ({ turns, outcome }) =>
  turns.reduce((sum, { reward = 0 }) => sum + reward, outcome.reward);

testWithOracle(
  "a sample of each library passes the check, or is refused with its cause",
  async () => {
    const path = Deno.env.get("PYTHONPATH");
    using _restore = {
      [Symbol.dispose]: () =>
        path ? Deno.env.set("PYTHONPATH", path) : Deno.env.delete("PYTHONPATH"),
    };
    goOffline();
    const sample = {
      "openspiel:blackjack": /^passes$/,
      "openspiel:negotiation": /^passes$/,
      "openspiel:matrix_rps": /^passes$/,
      "openspiel:hearts": /has 4 players, and Rematch plays one or two$/,
      "openspiel:crossword": /cannot list the legal ones/,
      "openspiel:leduc": /no game "leduc"/,
      "textarena:KuhnPoker-v0": /^passes$/,
      "textarena:Othello-v0-hard": /^passes in free mode$/,
      "textarena:Poker-v0-small": /^passes in free mode$/,
      "textarena:Taboo-v0": /requires at least 4 players/,
      "gym:Blackjack-v1": /^passes$/,
      "gym:FrozenLak-v1": /Did you mean: `FrozenLake`/,
    };
    for (const [name, expected] of Object.entries(sample)) {
      const { verdict, notes } = await examine({ name });
      assert.match([verdict, ...notes].join(": "), expected);
    }
  },
);

testWithOracle(
  "OpenSpiel's Kuhn poker hides the other card, and has its known values",
  async () => {
    await using env = await open("openspiel:kuhn_poker");
    const opponent = await named(env, "prefer:bet");
    for (const seat of ["first", "second"] as const) {
      for (
        const { turns, theirTurns, outcome } of await playMany(env, 12, {
          seat,
          opponent,
          agent: () => "Bet",
        })
      ) {
        const [own, other] = [turns, theirTurns].map(([{ observation }]) => observation);
        assert.match(own, seat === "first" ? /^\d$/ : /^\db$/);
        assert.deepEqual(
          [outcome.reward, outcome.won],
          own[0] > other[0] ? [2, true] : [-2, false],
        );
      }
    }
    const bestResponse = async (name: string, seat: "first" | "second", freshInstances = true) => {
      const population = [{ name, weight: 1, opponent }], random = new RandomStream(0);
      const terms = { attempts: 2, stopOnWin: false, freshInstances };
      return (await env.ceiling!({ ...terms, population, seats: [seat], random }))
        ?.memorylessReward;
    };
    assertNear(await bestResponse("cfr:1000", "first"), -1 / 18, 1e-3);
    assertNear(
      [await bestResponse("random", "first"), await bestResponse("random", "second")] as number[],
      [1 / 2, 5 / 12],
    );
    // Against a player who always bets: fold the jack, call with the queen and the king.
    assertNear(await bestResponse("prefer:Bet", "second"), (-1 + 0 + 2) / 3);
    assert.equal(await bestResponse("random", "first", false), undefined);

    await assertRefused(loadScript(env, "mcts:10"), /hidden information/);
    await assertRefused(
      loadScript(env, "prefer:Raise"),
      /no action is "raise"\. They are: bet, pass/,
    );
    await assertRefused(loadScript(env, "cfr:0"), /"cfr:1" to/);
    await assertRefused(
      open({ name: "openspiel:kuhn_poker", player: 2 }),
      /no option env\.player\. It has: players/,
    );
  },
);

testWithOracle(
  "OpenSpiel's MCTS is repeatable and beats random play, and CFR refuses a large game",
  async () => {
    await using env = await open("openspiel:tic_tac_toe");
    const options = { opponent: await named(env, "mcts:200"), seat: "second" };
    const games = await playMany(env, 20, options);
    assert.deepEqual(await playMany(env, 20, options), games);
    assert.ok(games.every(({ outcome }) => !outcome.won));
    assert.ok(games.filter(({ outcome }) => outcome.reward === -1).length >= 15);
    await assertRefused(loadScript(env, "cfr"), /whole tree/);
  },
);

testWithOracle("an OpenSpiel game's rewards on the way add up to its return", async () => {
  await using env = await open({ name: "openspiel:cliff_walking", width: 4, height: 2 });
  const game = await attempt(env, { agent: scripted("UP", "RIGHT", "RIGHT", "RIGHT", "DOWN") });
  assert.deepEqual([game.turns[1].reward, total(game), game.outcome.won], [-1, -5, true]);
});

testWithOracle("threads, each with its own Python, train the same weights as one", async () => {
  using folder = temporaryFolder();
  const weights = [];
  for (const threads of [1, 2]) {
    const out = folder.file(`${threads}`),
      model = threads > 1 ? folder.file("1", "base") : undefined;
    await train({ ...TINY, env: "openspiel:leduc_poker", groups: 16, threads, out, model });
    weights.push(digestOf(`${out}/model/model.safetensors`));
  }
  assert.equal(weights[0], weights[1]);
});

testWithOracle(
  "interleaved TextArena games with dice go as each does alone in the library",
  async () => {
    const name = "textarena:2048-v0-ultra-easy", actions = ["[Up]", "[Down]", "[Left]", "[Right]"];
    await using env = await open({ name, actions, target_tile: 32 });
    const games = await playMany(env, 6);
    const episodes = games.map(({ actions }, instance) => ({ instance, actions }));
    const expected = await runOracle("libraries.py", { name, episodes }) as {
      text: string;
      reward: number;
    }[];
    games.forEach(({ observations, outcome }, index) => {
      const lines = observations.flatMap((text) => text.split("\n")).slice(0, -1);
      assert.ok(lines.length > 20);
      assert.deepEqual(lines.filter((line) => !expected[index].text.includes(line)), []);
      assert.equal(outcome.reward, expected[index].reward);
    });
  },
);

testWithOracle(
  "TextArena's examples are not taken for moves, and its secret is not given away",
  async () => {
    const name = "textarena:GuessTheNumber-v0";
    await using unlisted = await open(name);
    assert.throws(() => resolveConfig(unlisted, {}), /lists no actions.*Set env\.actions.*--model/);
    assert.equal(resolveConfig(unlisted, {}, true).mode, "free");

    const numbers = [{ min: 1, max: 20 }];
    await using env = await open({ name, numbers, max_turns: 1, terse: "is (\\w+)", reuse: true });
    // After random.seed(1), randint(1, 20) is 5.
    const guess = (...actions: string[]) =>
      attempt(env, { instance: 1, agent: scripted(...actions) });
    const { turns, observations } = await guess("9", "2");
    assert.match(turns[0].task!, /^You are Player 0/);
    assert.deepEqual(observations, ["", "lower", "higher\nYou lost."]);
    assert.equal((await guess("5")).outcome.won, true);
  },
);

testWithOracle(
  "in TextArena's TicTacToe the agent has one seat, and the game's own moves",
  async () => {
    await using env = await open("textarena:TicTacToe-v0");
    const row = () => scripted("[0]", "[1]", "[2]"), other = () => scripted("[3]", "[4]");
    const won = await attempt(env, { agent: row(), opponent: other() });
    assert.deepEqual(won.turns[2].actions, ["[2]", "[5]", "[6]", "[7]", "[8]"]);
    const lost = await attempt(env, { agent: other(), opponent: row(), seat: "second" });
    assert.deepEqual([won, lost].map(({ outcome }) => [outcome.reward, outcome.won]), [[1, true], [
      -1,
      false,
    ]]);
  },
);

testWithOracle(
  "Gymnasium's tasks go as in the library, with words or numbers for actions",
  async () => {
    const moves = ["Move left", "Move down", "Move right", "Move up"];
    for (
      const [name, read] of [
        ["gym:FrozenLake-v1", (action: string) => moves.indexOf(action)],
        ["gym:Pendulum-v1", (action: string) => [Number(action)]],
      ] as const
    ) {
      await using env = await open(name);
      const games = await playMany(env, 4);
      const episodes = games.map(({ actions }, instance) => ({
        instance,
        actions: actions.map(read),
      }));
      const expected = await runOracle("libraries.py", { name, episodes }) as {
        observations: number[][];
        reward: number;
      }[];
      games.forEach((game, index) => {
        const seen = game.observations.flatMap((text) =>
          text.split("\n")[0].split(" ").map(Number)
        );
        assertNear(seen, expected[index].observations.flat(), 0.00501);
        assertNear(total(game), expected[index].reward);
      });
    }
  },
);

testWithOracle(
  "Gymnasium's action mask is heeded, and an action can be held for some steps",
  async () => {
    await using taxi = await open("gym:Taxi-v4");
    const [ride] = await playMany(taxi, 1);
    // Only a pickup or a drop-off that the mask forbids costs 10.
    assert.ok(ride.turns.length > 20 && ride.turns.every(({ reward }) => reward !== -10));

    await using pendulum = await open({ name: "gym:Pendulum-v1", repeat: 30, decimals: 1 });
    const [{ turns }] = await playMany(pendulum, 1);
    assert.deepEqual([turns.length, pendulum.defaults!.maxTurns], [7, 7]);
    assert.deepEqual(turns[0].numbers, [{ min: -2, max: 2, decimals: 1 }]);
    await assertRefused(open({ name: "gym:Taxi-v4", winReward: "high" }), /must be a number/);
  },
);
