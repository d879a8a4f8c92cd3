/** Against servers made with the `openenv` package. */

import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";
import type { Environment } from "../../envs/environment.ts";
import { openEnv } from "../../envs/openenv/mod.ts";
import { closing } from "../../envs/registry.ts";
import { checkEnvironment } from "../../trainers/check/check.ts";
import { train } from "../../trainers/train.ts";
import { assertRefused, temporaryFolder } from "../support/folders.ts";
import { testWithOracle } from "../support/oracle.ts";
import { begin, playOut } from "./openenv_mock.ts";

const GUESSES = Array.from({ length: 16 }, (_, index) => `[${index + 1}]`);

async function serve(port: number, sessions: number) {
  const script = fileURLToPath(new URL("../oracles/openenv_server.py", import.meta.url));
  const child = new Deno.Command(Deno.env.get("REMATCH_PYTHON")!, {
    args: ["-B", script, `${port}`, `${sessions}`],
    stdout: "piped",
  }).spawn();
  const { value } = await child.stdout.values().next();
  assert.ok(value, "the server did not start");
  let isRunning = true;
  const kill = () => {
    if (isRunning) child.kill("SIGKILL");
    isRunning = false;
    return child.status.then(() => {});
  };
  return { port: Number(new TextDecoder().decode(value)), kill, [Symbol.asyncDispose]: kill };
}

/** Has the remote game's words, so that the vocabulary does not cost 20,000 round trips. */
const wordsOnly: Environment = {
  name: "words",
  rules: "",
  *play({ random }) {
    yield { observation: "", actions: GUESSES };
    yield { observation: random.pick(["higher", "lower"]), actions: GUESSES };
    return { observation: random.pick(["higher", "lower"]), reward: random.float(), won: false };
  },
};

testWithOracle("real OpenEnv servers", async (context) => {
  await using stack = new AsyncDisposableStack();
  const server = stack.use(await serve(0, 8)), origin = `ws://127.0.0.1:${server.port}`;

  await context.step("OpenSpiel's Catch needs no options, and its limit is found", async () => {
    const env = await openEnv(`${origin}/catch/ws`);
    await using _owner = closing(env);
    assert.equal(env.concurrency, 8);
    await assertRefused(openEnv(`${origin}/catch/ws`), /CAPACITY_REACHED/);
    assert.deepEqual(await checkEnvironment(env), { warnings: [] });
    for (const instance of [0, 1, 5]) {
      const [{ observation, actions }] = await playOut(begin(env, instance), []);
      // The ball's cell in the top row is also the action that moves the paddle under it.
      const column = /^#(\d) #7$/.exec(observation)![1];
      assert.deepEqual(actions, ["0", "1", "2"]);
      assert.equal((await playOut(begin(env, instance), [column, "1"]))[2].won, true);
    }
  });

  await context.step("a misnamed action field is explained", async () => {
    const env = await openEnv(`${origin}/guess/ws`, { actionField: "text", connections: 1 });
    await using _owner = closing(env);
    await assertRefused(playOut(begin(env, 0), ["[3]"]), /VALIDATION_ERROR.*message: Field req/);
  });

  await context.step(
    "an MCP environment's tool takes the action, and its result is read",
    async () => {
      const call = { type: "call_tool", tool_name: "shout", arguments: { times: 2 } };
      const options = { actionField: "arguments.word", step: call, connections: 1 };
      for (
        const [observation, opening] of [
          [undefined, "message: Say a word."],
          [["metadata.message", "result.data"], "Say a word."],
        ]
      ) {
        const env = await openEnv(`${origin}/shout/ws`, { ...options, observation });
        await using _owner = closing(env);
        const turns = await playOut(begin(env, 0), ["hi"]);
        assert.deepEqual(turns.map(({ observation }) => observation), [opening, "HI HI"]);
      }
    },
  );

  await context.step("training on TextArena improves an agent through a restart", async () => {
    using folder = temporaryFolder();
    const shared = { backend: "cpu", threads: 1, seed: 1, memory: "history" } as const;
    await train({
      ...shared,
      env: wordsOnly,
      out: folder.file("words"),
      iterations: 0,
      builtin: { tokens: 10_000, layers: 1 },
      evaluation: { instances: 1 },
    });
    const remote = {
      ...shared,
      env: { name: `${origin}/guess/ws`, actions: GUESSES, terse: "is (higher|lower)" },
      model: folder.file("words", "base"),
      attempts: 1,
      groups: 8,
      update: { learningRate: 0.01, entropy: 0.01 },
      evaluation: { instances: 200 },
    };
    const before = await train({ ...remote, out: folder.file("before"), iterations: 0 });
    let restart: Promise<unknown> | undefined;
    const after = await train({
      ...remote,
      out: folder.file("after"),
      iterations: 20,
      onProgress(progress) {
        if (progress.phase !== "train" || progress.done !== 5) return;
        restart = server.kill().then(async () => stack.use(await serve(server.port, 5)));
      },
    });
    assert.ok(await restart);
    const [start, end] = [before, after].map(({ evaluation }) => evaluation.reward[0]!);
    assert.ok(end > start + 0.08, `the reward went from ${start} to ${end}`);
  });
});
