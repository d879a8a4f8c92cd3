import assert from "node:assert/strict";
import { setTimeout as delay } from "node:timers/promises";
import * as fc from "npm:fast-check@5.0.1";
import { MAX_MESSAGE_LENGTH } from "../../envs/openenv/connection.ts";
import { openEnv } from "../../envs/openenv/mod.ts";
import { checkEnvironment } from "../../trainers/check/check.ts";
import { train } from "../../trainers/train.ts";
import { assertRefused, digestOf, temporaryFolder } from "../support/folders.ts";
import { begin, counting, type Game, mockServer, playOut } from "./openenv_mock.ts";

async function connect(url: string, options = {}) {
  const env = await openEnv(url, { connections: 4, ...options });
  return { ...env, [Symbol.asyncDispose]: async () => await env.close!() };
}

/** A game that gives these replies in turn. */
const replying = (...replies: ReturnType<ReturnType<Game>>[]): Game => () => () => replies.shift();

Deno.test("the defaults read OpenSpiel's fields, and send the instance as the seed", async () => {
  await using server = mockServer(replying(
    { observation: { info_state: [0, 1, 0, 0.5], legal_actions: [2, 7] }, reward: null },
    { observation: { info_state: [1, 0, 0, 0], legal_actions: [] }, reward: 1, done: true },
  ));
  await using env = await connect(server.url);
  assert.deepEqual(await playOut(begin(env, 2 ** 32 - 1), ["7"]), [
    { observation: "#1 #3=0.5", actions: ["2", "7"], lenient: false, reward: 0 },
    { observation: "#0", reward: 1, won: true },
  ]);
  assert.deepEqual(server.requests, [
    { type: "reset", data: { seed: 2 ** 32 - 1 } },
    { type: "step", data: { action_id: 7 } },
  ]);
  assert.deepEqual([...server.paths], ["/ws"]);
});

Deno.test("the defaults read TextArena's fields, show only what is new, and guess no actions", async () => {
  const opening = "\n[GAME] Type [up] or [down].", next = `${opening}\n[Player] [up]\n[GAME] Ice.`;
  const said = (content: string) => ({ prompt: "Lake-v0", messages: [{ content, sender_id: -1 }] });
  await using server = mockServer(replying(
    { observation: said(opening) },
    { observation: said(next) },
    { observation: said(`${next}\n[GAME] A hole.`), reward: 0.9, done: true },
  ));
  await using env = await connect(server.url);
  const turn = { actions: [], lenient: true, reward: 0 };
  assert.deepEqual(await playOut(begin(env, 0), ["[up]", "jump"]), [
    { ...turn, task: "[GAME] Type [up] or [down].", observation: "" },
    { ...turn, observation: "[Player] [up]\n[GAME] Ice." },
    { observation: "[GAME] A hole.", reward: 0.9, won: false },
  ]);
  assert.deepEqual(server.requests.at(-1), { type: "step", data: { message: "jump" } });
});

Deno.test("options name every field, and a wrong name gets the right ones", async () => {
  const observation = { room: "A red hall.", info: { hint: "exits: n, s", escaped: true } };
  const game: Game = () => (type) => ({ observation, reward: -1, done: type === "step" });
  await using server = mockServer(game);
  await using env = await connect(`${server.url}/maze`, {
    rules: "Get out.",
    observation: ["room", "info.hint"],
    terse: "A (\\w+)",
    actionsPattern: "\\b[ns]\\b",
    actionField: "go",
    step: { speed: 2 },
    reset: { size: 5 },
    seedField: "level",
    winField: "info.escaped",
  });
  const [full] = await playOut(begin(env, 3), []);
  assert.deepEqual([env.rules, full.observation], ["Get out.", "A red hall.\nexits: n, s"]);
  assert.deepEqual(await playOut(begin(env, 3, "terse"), ["s"]), [
    { observation: "red", actions: ["n", "s"], lenient: true, reward: -1 },
    { observation: "red", reward: -1, won: true },
  ]);
  assert.deepEqual(server.requests.slice(1).map(({ data }) => data), [
    { level: 3, size: 5 },
    { speed: 2, go: "s" },
  ]);
  assert.deepEqual([...server.paths], ["/maze"]);

  await using unnamed = await connect(server.url);
  const [turn] = await playOut(begin(unnamed, 0), []);
  assert.match(turn.observation, /^room: A red hall\.\ninfo: \{"hint"/);
  await assertRefused(
    playOut(begin(unnamed, 0, "terse"), []),
    /lists no actions.*Set env\.actions/,
  );
  await using misnamed = await connect(server.url, { observation: "info.tip" });
  await assertRefused(playOut(begin(misnamed, 0), []), /no "tip"\. It sent: hint, escaped/);
});

Deno.test("a server that ignores the seed is refused, even if only a late reply shows it", async () => {
  let resets = 0;
  await using server = mockServer(() => {
    let secret = 0;
    return (type, { message }) => {
      if (type === "reset") secret = resets++;
      const text = message === "[1]" ? `the secret is ${secret}` : "guess";
      return { observation: { text }, reward: Number(message === "[1]"), done: type === "step" };
    };
  });
  const cause = /ignores the seed.*secret is \d+", then .*pass "seed" on.*env\.seeded=false/;
  await using free = await connect(server.url);
  for (const move of ["pass", "[1]", "pass"]) await playOut(begin(free, 7), [move]);
  await assertRefused(playOut(begin(free, 7), ["[1]"]), cause);

  await using listed = await connect(server.url, { actions: ["[1]", "[2]"] });
  await assertRefused(checkEnvironment(listed), cause);
  await using unseeded = await connect(server.url, { actions: ["[1]", "[2]"], seeded: false });
  assert.equal(unseeded.defaults!.freshInstances, true);
  await checkEnvironment(unseeded);
});

Deno.test("a server that gives the agent both seats is refused", async () => {
  const game = (seats: number[]): Game => () => {
    let moves = 0;
    return (type) => {
      moves = type === "reset" ? 0 : moves + 1;
      const observation = { text: "move", legal_actions: [0, 1], current_player_id: seats[moves] };
      return { observation, done: moves === 2 };
    };
  };
  await using both = mockServer(game([0, 1, 0]));
  await using env = await connect(both.url);
  await assertRefused(checkEnvironment(env), /both seats: .* from 0 to 1.*opponent's moves too/);

  await using one = mockServer(game([1, 1, -4]));
  await using fair = await connect(one.url);
  assert.equal((await playOut(begin(fair, 0), ["0", "1"]))[2].won, false);
});

Deno.test("bad options, and a server that is absent or full, are refused", async () => {
  await using server = mockServer(counting, { sessions: 0 });
  await assertRefused(openEnv(server.url, { action: "x" }), /env: .*"action"/);
  await assertRefused(openEnv(server.url, { terse: "(" }), /terse: Invalid regular expression/);
  await assertRefused(openEnv(server.url, { actions: ["a"], actionsField: "b" }), /only one of/);
  await assertRefused(openEnv("ws://"), /not a server's address/);
  await assertRefused(openEnv(server.url), /cannot use .*\/ws: CAPACITY_REACHED/);
  await server.stop();
  await assertRefused(openEnv(server.url), /cannot use the OpenEnv server at ws:\/\/127/);
});

Deno.test("a message that is malformed, too large or an error is refused with its cause", async () => {
  const errors = [{ loc: ["move"], msg: "Field required" }];
  const fault = { type: "error", data: { code: "VALIDATION_ERROR", message: "Invalid", errors } };
  const cases: [ReturnType<ReturnType<Game>>, RegExp][] = [
    ["<html>", /not valid JSON/],
    [new Uint8Array(3), /bytes, not JSON/],
    [`"${"x".repeat(MAX_MESSAGE_LENGTH)}"`, /the limit is 1048576/],
    ["[".repeat(9999) + "]".repeat(9999), /nested more than/],
    [{ observation: "text" }, /data\.observation/],
    [{ observation: {}, reward: "1" }, /data\.reward/],
    [{ observation: { legal_actions: [{}] } }, /the field legal_actions/],
    [{ observation: { legal_actions: [] } }, /not over, but the server lists no action/],
    [JSON.stringify({ type: "state" }), /with no observation/],
    [JSON.stringify(fault), /reset \{"seed":0\} with VALIDATION_ERROR: Invalid; move: Field req/],
  ];
  await using server = mockServer(replying(...cases.map(([reply]) => reply)));
  await using env = await connect(server.url);
  for (const [, cause] of cases) await assertRefused(playOut(begin(env, 0), []), cause);
});

Deno.test("any number of attempts, in any order, share the sessions that a server grants", async () => {
  await using server = mockServer(counting, { sessions: 2 });
  await using env = await connect(server.url);
  assert.equal(env.concurrency, 2);
  const rounds = fc.array(fc.uniqueArray(fc.nat(4), { minLength: 1 }), { maxLength: 8 });
  await fc.assert(
    fc.asyncProperty(rounds, async (rounds) => {
      const plays = [0, 1, 2, 3, 4].map((instance) => begin(env, instance));
      const steps = plays.map(() => 0);
      for (const round of rounds) {
        await Promise.all(
          round.filter((index) => steps[index] <= 3).map(async (index) => {
            const move = `${index % 2}`, { value } = await plays[index].next(move);
            const expected = `goal ${index % 3} after ${move.repeat(steps[index]++)}`;
            assert.equal(value.observation, expected.trim());
          }),
        );
      }
      for (const play of plays) await play.return({ observation: "", reward: 0, won: false });
    }),
    { seed: 1, numRuns: 30 },
  );
  server.requests.length = 0;
  await Promise.all([0, 1].map((instance) => playOut(begin(env, instance), ["0", "0", "0"])));
  assert.equal(server.requests.length, 8, "within the limit, nothing is replayed");
  assert.deepEqual(await checkEnvironment(env), { warnings: [] });
  await env.close!();
  assert.equal(server.sockets.size, 0);
});

Deno.test("attempts go on after a restart, even with fewer sessions", async () => {
  const first = mockServer(counting);
  await using env = await connect(first.url);
  const plays = [0, 1, 2, 3].map((instance) => begin(env, instance));
  const step = (action: string) => Promise.all(plays.map((play) => play.next(action)));
  await step("");
  await step("2");
  await first.stop();
  const waiting = step("0");
  await delay(50);
  await using _second = mockServer(counting, { port: first.port, sessions: 1 });
  await waiting;
  assert.deepEqual(
    (await step("1")).map(({ value }) => [value.observation, value.reward]),
    [0, 1, 2, 0].map((goal) => [`goal ${goal} after 201`, Number(goal === 1)]),
  );
});

Deno.test("a replay that differs, and a server that stays away, fail with the cause", async () => {
  let version = 0;
  await using server = mockServer(() => (type) => ({
    observation: { text: type === "step" ? `roll ${version}` : "start", legal_actions: [0] },
  }));
  await using env = await connect(server.url, { reconnect: 0.2 });
  const play = begin(env, 0);
  await play.next();
  await play.next("0");
  version++;
  for (const socket of server.sockets) socket.close();
  await assertRefused(
    Promise.resolve(play.next("0")),
    /differs at step 1: text was "roll 0", then "roll 1"/,
  );
  await server.stop();
  await assertRefused(playOut(begin(env, 0), []), /lost the server.*env\.reconnect \(0\.2 s\)/);
});

Deno.test("a step that gets no answer is tried again in a new session, but not for ever", async () => {
  let silences = 1;
  await using server = mockServer(() => {
    const answer = counting();
    return (type, data) => data.action_id === 2 && silences-- > 0 ? undefined : answer(type, data);
  });
  await using env = await connect(server.url, { timeout: 0.5, reconnect: 0.1 });
  assert.equal((await playOut(begin(env, 0), ["1", "2"]))[2].observation, "goal 0 after 12");
  silences = Infinity;
  await assertRefused(playOut(begin(env, 0), ["2"]), /no answer within 0\.5 s/);
});

Deno.test("a run whose connections are cut trains the same weights as one left alone", async () => {
  using folder = temporaryFolder();
  const weightsAfter = async (out: string, cutEvery: number, model?: string) => {
    let requests = 0;
    await using server = mockServer(() => {
      const answer = counting();
      return (type, data) => {
        if (++requests % cutEvery > 0) return answer(type, data);
        for (const socket of server.sockets) socket.close();
      };
    }, { sessions: 3 });
    await train({
      env: server.url,
      out: folder.file(out),
      model,
      backend: "cpu",
      threads: 1,
      iterations: 3,
      groups: 2,
      builtin: { tokens: 0, layers: 1 },
      evaluation: { instances: 8 },
    });
    assert.equal(server.sockets.size, 0, "the run gives its sessions back");
    return digestOf(folder.file(out, "model", "model.safetensors"));
  };
  const whole = await weightsAfter("whole", Infinity);
  assert.equal(await weightsAfter("cut", 101, folder.file("whole", "base")), whole);
});
