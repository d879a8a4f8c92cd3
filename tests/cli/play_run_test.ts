import assert from "node:assert/strict";
import * as fc from "npm:fast-check@5.0.1";
import { outcomeForOpponent, playStory, retell } from "../../cli/play/retell.ts";
import type { Turn } from "../../envs/environment.ts";
import { kuhn } from "../../envs/kuhn/mod.ts";
import { tictactoe } from "../../envs/tictactoe/mod.ts";
import { configSchema } from "../../trainers/config/schema.ts";
import { refuses, ROOT, succeeds, TINY, workspace } from "./support.ts";

async function trained(env: string, files: Record<string, string> = {}) {
  const here = await workspace(files);
  const flags = ["--env", env, "--iterations=0", "--out=run", "--set=evaluation.solve=false"];
  await succeeds(["train", ...TINY, ...flags], here);
  const play = (input: string, ...more: string[]) =>
    succeeds(["play", "run", "--backend=cpu", ...more], { cwd: here.cwd, input });
  return { ...here, play };
}

const count = (text: string, pattern: RegExp) => text.match(pattern)?.length ?? 0;

Deno.test("a retold attempt is the one that the same moves make in the other wording", async () => {
  const terms = (text: "terse" | "full") => ({ ...configSchema.parse({}), text });
  await fc.assert(
    fc.asyncProperty(
      fc.constantFrom(kuhn, tictactoe),
      fc.nat(),
      fc.constantFrom("first" as const, "second" as const),
      fc.array(fc.nat(), { minLength: 9, maxLength: 9 }),
      async (env, instance, seat, picks) => {
        const match = { instance, seat, key: 0 };
        const play = (text: "terse" | "full", seat = match.seat) => {
          let move = 0;
          const act = ({ actions }: Turn) => actions[picks[move++] % actions.length];
          return playStory(env, terms(text), { ...match, seat }, { own: act, other: act });
        };
        const full = await play("full");
        assert.deepEqual(await retell(env, terms("full"), match, await play("terse")), full);
        const opposite = await play("full", seat === "first" ? "second" : "first");
        assert.deepEqual(
          await outcomeForOpponent(env, terms("full"), match, full),
          opposite.outcome,
        );
      },
    ),
    { seed: 1, numRuns: 100 },
  );
});

Deno.test("a person plays a run's agent in prose, sees it reflect, and may leave", async () => {
  using run = await trained(`${ROOT}examples/rival.ts`);
  const [series, left, watched] = await Promise.all([
    run.play("rock\nlizard\nPAPER\nscissors\nrock\n", "--attempts=4"),
    run.play("rock\n"),
    run.play("", "--opponent=rock"),
  ]);
  const { stdout } = series;
  assert.match(stdout, /^Throw rock, paper or scissors[^]*You move second against the agent/);
  assert.equal(count(stdout, /^The agent reflects: ".*/gm), 3);
  assert.match(series.stderr, /"lizard" is not a legal action/);
  const beats: Record<string, string> = { rock: "scissors", paper: "rock", scissors: "paper" };
  const rounds = [...stdout.matchAll(/Your rival throws (\w+)\. (.*)/g)];
  const verdicts = ["rock", "paper", "scissors", "rock"].map((own, round) => {
    const theirs = rounds[round][1];
    return own === theirs ? "It is a draw." : beats[own] === theirs ? "You win." : "You lose.";
  });
  assert.deepEqual(rounds.map((round) => round[2]), verdicts);
  const [won, lost, drawn] = [/win/g, /lose/g, /draw/g].map((word) => count(`${verdicts}`, word));
  assert.ok(stdout.endsWith(`Score: you ${won}, the agent ${lost}, drawn ${drawn}\n`));

  assert.match(left.stdout, /Attempt 2 of 3\n\nThrow\.\nYour move: rock \| paper \| scissors\n$/);
  assert.equal(count(watched.stdout, /^> (rock|paper|scissors)\nYour rival throws/gm), 3);
  await refuses(["play", "run", "--json"], /without a run/, run);
});

Deno.test("an agent that works alone is shown in prose, with control characters removed", async () => {
  using run = await trained("walk.ts", {
    "walk.ts": `export default {
      name: "walk", rules: { terse: "walk", full: "Take a walk." }, defaults: { stopOnWin: false },
      *play({ text }) {
        const actions = text === "full" ? ["Go left", "Go right"] : ["L\\x07", "R\\x07"];
        const way = actions.indexOf(yield { observation: text + " fork\\x1b[2J", actions });
        return { observation: text + " end " + way, reward: way, won: way === 1 };
      },
    };`,
  });
  const [full, terse] = await Promise.all([run.play(""), run.play("", "--text=terse")]);
  assert.match(full.stdout, /^Take a walk\.\n\nAttempt 1 of 3\n/);
  assert.equal(count(full.stdout, /full fork\n> Go (left\nfull end 0|right\nfull end 1)/g), 3);
  assert.equal(count(terse.stdout, /terse fork\n> (L\nterse end 0|R\nterse end 1)/g), 3);
  assert.doesNotMatch(full.stdout + terse.stdout, /[^\P{Cc}\n]/u);
});

Deno.test("a game that differs between its wordings is refused, with the way out", async () => {
  using run = await trained("bluff.ts", {
    "bluff.ts": `export default {
      name: "bluff", rules: "bluff", opponents: { meek: () => () => "low" },
      async *play({ text, opponent }) {
        const actions = text === "full" ? ["high", "low"] : ["low", "high"];
        yield { observation: "hide", actions };
        const won = "low" === await opponent({ observation: "seek", actions });
        return { observation: won ? "safe" : "found", reward: Number(won), won };
      },
    };`,
  });
  await refuses(["play", "run", "--backend=cpu"], /same order.*Pass --text terse/, run);
  const { stdout } = await run.play("low\nhigh\n", "--text=terse", "--attempts=2");
  // No seat of this game is told what the seeker would be.
  assert.match(stdout, /The agent is told: safe[^]*told: found[^]*you 1, the agent 1, drawn 0\n$/);
});
