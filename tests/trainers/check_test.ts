import assert from "node:assert/strict";
import type { Environment } from "../../envs/environment.ts";
import { kuhn } from "../../envs/kuhn/mod.ts";
import { tictactoe } from "../../envs/tictactoe/mod.ts";
import hiddenGoal from "../../examples/hidden_goal.ts";
import { hash, RandomStream } from "../../kernels/random.ts";
import { checkEnvironment, type CheckOptions } from "../../trainers/check/check.ts";
import { assertRefused } from "../support/folders.ts";
import { ARMS, duel, PICK } from "../support/toys.ts";

type Play = Environment["play"];

const verdict = (won: boolean) => ({ observation: "over", reward: Number(won), won });
const check = (play: Play, more: Partial<Environment> = {}, options: CheckOptions = {}) =>
  checkEnvironment({ name: "toy", rules: "", play, ...more }, options);
const warningsOf = async (...args: Parameters<typeof check>) =>
  (await check(...args)).warnings.join("\n");

Deno.test("sound environments pass the check with no warning, in both wordings", async () => {
  for (const env of [tictactoe, kuhn, hiddenGoal, duel]) {
    for (const text of ["terse", "full"] as const) {
      assert.deepEqual(await checkEnvironment(env, { text }), { warnings: [] });
    }
  }
});

Deno.test("a restart with another opening is refused, unless instances are fresh", async () => {
  let count = 0;
  const play: Play = function* () {
    return verdict("a" === (yield { ...PICK, task: `${"far ".repeat(50)}room ${count++}` }));
  };
  await assertRefused(
    check(play),
    /^toy failed at instance \d+, step 0: a restart is not the same instance: task was ….{30,40}room 0", then ….*room \d+"/,
  );
  assert.match(await warningsOf(play, {}, { freshInstances: true }), /differently/);
  assert.match(await warningsOf(play, { defaults: { freshInstances: true } }), /differently/);
});

/** Runs `body` once for each seed, with a `Math.random` that the seed fixes. */
async function withSeededChance(seeds: number, body: () => Promise<unknown>) {
  const { random } = Math;
  try {
    for (let seed = 0; seed < seeds; seed++) {
      const stream = new RandomStream(hash(seed)), seeded = () => stream.float();
      Math.random = seeded;
      await body();
    }
  } finally {
    Math.random = random;
  }
}

Deno.test("a secret from Math.random gets a warning that names setup.random", async () => {
  const secret: Play = function* () {
    const prize = ARMS[Math.floor(Math.random() * 3)];
    return verdict(prize === (yield PICK));
  };
  const secretOfALongGame: Play = async function* () {
    const prize = ARMS[Math.floor(Math.random() * 3)];
    for (let turn = 0; turn < 3; turn++) if (prize === await (yield PICK)) return verdict(true);
    return verdict(false);
  };
  await withSeededChance(20, async () => {
    for (const play of [secret, secretOfALongGame]) {
      assert.match(await warningsOf(play), /differently at instance \d+, step \d: .*setup\.random/);
    }
  });
});

Deno.test("dice rolled before each turn pass, even if most attempts end at once", async () => {
  for (const chance of [0.002, 0.02, 0.5, 0.9]) {
    await withSeededChance(2, () =>
      check(function* () {
        for (let turn = 0; turn < 10; turn++) {
          const slips = Math.random() < chance;
          const action = yield PICK;
          if (slips) return verdict(action === "a");
        }
        return verdict("a" === (yield PICK));
      }));
  }
});

Deno.test("chance after the opening is a warning, also behind an await", async () => {
  const noisy: Play = function* () {
    yield PICK;
    return { ...verdict(true), reward: Math.random() };
  };
  const remote: Play = async function* () {
    yield PICK;
    await Promise.resolve();
    return verdict(Math.random() < 0.5);
  };
  await withSeededChance(4, async () => {
    for (const play of [noisy, remote]) {
      assert.match(await warningsOf(play), /same actions differently at instance \d+, step 1: rew/);
    }
  });
});

Deno.test("an environment sees the program's own Math.random", async () => {
  const seen = new Set();
  await check(function* () {
    seen.add(Math.random);
    return verdict("a" === (yield PICK));
  });
  assert.deepEqual([...seen], [Math.random]);
});

Deno.test("state that open attempts share is refused, unless only one may be open", async () => {
  let prize = "", position = 0;
  const sharedSecret: Play = function* ({ random }) {
    prize = random.pick(ARMS);
    const won = (yield PICK) === prize;
    return { ...verdict(won), observation: prize };
  };
  const sharedPosition: Play = async function* () {
    for (position = 0; position < 4; position++) yield { ...PICK, observation: `at ${position}` };
    return verdict("a" === (yield PICK));
  };
  for (const play of [sharedSecret, sharedPosition]) {
    await assertRefused(check(play), /step \d: attempts that are open at once share state/);
    assert.equal(await warningsOf(play, { concurrency: 1 }), "");
  }
});

Deno.test("a legal action that throws is named, and every attempt is closed", async () => {
  const actions = Array.from({ length: 30 }, (_, index) => `go${index}`);
  let open = 0;
  await assertRefused(
    check(function* () {
      open++;
      try {
        const action = yield { observation: "", actions };
        if (action === "go29") throw new Error("no such move");
        return verdict(action === "go1");
      } finally {
        open--;
      }
    }),
    /instance \d+, step 1: no such move \(after the legal action "go29"\)/,
  );
  assert.equal(open, 0);
});

Deno.test("a reward that is not finite is refused with its step", async () => {
  for (const reward of [NaN, Infinity, "1"]) {
    await assertRefused(
      check(function* () {
        yield PICK;
        yield PICK;
        return { ...verdict(true), reward: reward as number };
      }),
      /step 2: the reward is .*not a finite number/,
    );
  }
});

Deno.test("a step that waits or loops for ever is refused with its step", async () => {
  const hanging: Play[] = [
    async function* () {
      yield PICK;
      return await new Promise(() => {});
    },
    function* () {
      yield PICK;
      for (;;);
    },
    async function* () {
      yield PICK;
      for (;;);
    },
  ];
  for (const play of hanging) {
    await assertRefused(
      check(play, {}, { stepTimeout: 0.3 }),
      /step 1: it gave no answer in 0.3 s/,
    );
  }
  await assertRefused(
    check(async function* ({ opponent }) {
      yield PICK;
      for (;;) await opponent(PICK);
    }, { opponents: duel.opponents }),
    /step 1: the attempt never ends/,
  );
});

Deno.test("an attempt that never ends is refused only if nothing could be learned", async () => {
  const endless: Play = function* () {
    for (let step = 0;; step++) yield { ...PICK, observation: `step ${step}` };
  };
  await assertRefused(check(endless), /step 5000: the attempt never ends/);
  assert.match(await warningsOf(endless, {}, { text: "full" }), /ended within maxTurns \(64\)/);
  assert.match(await warningsOf(endless, { defaults: { maxTurns: 9 } }), /\(9\), and all earned/);

  const paying: Play = function* () {
    for (let reward = 0;;) reward = Number("a" === (yield { ...PICK, reward }));
  };
  assert.match(await warningsOf(paying), /ended within maxTurns \(64\)\. An attempt/);
  assert.equal(await warningsOf(paying, { defaults: { maxTurns: 9 } }), "");

  const long = await warningsOf(function* () {
    for (let step = 0; step < 100; step++) yield PICK;
    return verdict(true);
  });
  assert.match(long, /took 100 turns: raise maxTurns/);
});

Deno.test("a reward that never differs is a warning, and a rare one is not", async () => {
  const winsWith = (wanted: string): Play =>
    async function* () {
      let line = "";
      while (line.length < 3) line += yield PICK;
      return verdict(line === wanted);
    };
  assert.match(await warningsOf(winsWith("never")), /all earned the same reward/);
  assert.equal(await warningsOf(winsWith("cab")), "");
});

Deno.test("the check tries open actions, and refuses bad options", async () => {
  const open = { prefix: "say[", suffix: "]", words: ["yes", "no"] };
  const play: Play = function* () {
    return verdict("say[yes]" === (yield { observation: "", actions: ["wait"], open }));
  };
  assert.equal(await warningsOf(play), "");
  await assertRefused(check(play, {}, { maxTurn: 3 } as CheckOptions), /bad option.*maxTurn/);
  await assertRefused(checkEnvironment({} as Environment), /is not an environment/);
});
