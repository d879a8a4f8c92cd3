import assert from "node:assert/strict";
import { readAction } from "../../cli/play/actions.ts";
import { NOISY_ENV, refuses, start, succeeds, workspace } from "./support.ts";

const matchAction = (typed: string, actions: string[], more = {}) =>
  readAction(typed, { observation: "", actions, ...more });

async function frames(flags: string, input: string, cwd?: string) {
  const { stdout } = await succeeds(["play", "--json", ...flags.split(" ")], { input, cwd });
  return stdout.trimEnd().split("\n").map((line) => JSON.parse(line));
}

Deno.test("play --json takes moves as people type them, and repeats a turn after a bad one", async () => {
  // This opponent takes the centre, then the top left corner.
  const [opening, first, repeated, _second, end, ...rest] = await frames(
    "--opponent preferred:0",
    "\ufeff(3, 1)\r\n\r\n2,2\r\n 3 2 \r\n3,3\r\n1,2",
  );
  assert.deepEqual(opening, {
    observation: "The board is:\n. . .\n. . .\n. . .",
    actions: ["1,1", "1,2", "1,3", "2,1", "2,2", "2,3", "3,1", "3,2", "3,3"],
    reward: 0,
    done: false,
    won: false,
  });
  assert.equal(first.observation, "O played 2,2. The board is:\n. . .\n. O .\nX . .");
  const { error, ...turn } = repeated;
  assert.deepEqual(turn, first);
  assert.match(error, /"2,2" is not a legal action/);
  assert.deepEqual(end, {
    observation: "The board is:\nO . .\n. O .\nX X X\nYou win.",
    actions: [],
    reward: 1,
    done: true,
    won: true,
  });
  assert.deepEqual(rest, []);
});

Deno.test("play passes on the data, the instance and the seat, and ends with its input", async () => {
  using here = await workspace({
    "echo.ts": `export default ({ data }) => ({
      name: "echo", rules: "", opponents: { idle: () => () => "" },
      *play({ instance, seat, text }) {
        yield { observation: [data, instance, seat, text].join(" "), actions: ["go"] };
      },
    });`,
  });
  const shown = await frames(
    "--env echo.ts --data levels --instance 7 --seat second",
    "",
    here.cwd,
  );
  assert.deepEqual(shown.map(({ observation }) => observation), [
    `${here.path("levels")} 7 second full`,
  ]);
});

Deno.test("play faces the evaluation's opponent, else the heaviest of the mix", async () => {
  const [tictactoe, kuhn] = await Promise.all([
    succeeds(["play"]),
    succeeds(["play", "--env", "kuhn"], { input: "raise\n BET\n" }),
  ]);
  assert.match(tictactoe.stdout, /^You are playing tic-tac-toe[^]*move first against mcts:100\./);
  assert.match(kuhn.stdout, /against intermediate\.[^]*Your move: pass \| bet[^]*Reward: -?\d\n$/);
  assert.equal(kuhn.stderr, `"raise" is not a legal action: choose from "pass", "bet"\n`);
});

Deno.test("an environment's control characters never reach the terminal", async () => {
  using here = await workspace({ "noisy.ts": NOISY_ENV });
  const play = async (...flags: string[]) =>
    (await succeeds(["play", "--env=noisy.ts", ...flags], { cwd: here.cwd })).stdout;
  const [text, json] = await Promise.all([play(), play("--json")]);
  assert.match(text, /^Agree\.\n<script>alert\(1\)<\/script>$/m);
  assert.doesNotMatch(text + json, /[^\P{Cc}\n]/u);
  assert.ok(JSON.parse(json).observation.endsWith("\x1b]0;title\x07\x9b"));
});

Deno.test("a closed stdout ends a command quietly", async () => {
  const child = start(["play", "--json"], { input: "" });
  await child.stdout.cancel();
  // With stdin still open, nothing but the closed pipe can end it.
  assert.equal(await new Response(child.stderr).text(), "");
  assert.equal((await child.status).code, 0);
  await child.stdin.close();
});

Deno.test("play refuses what it cannot set up", async () => {
  using here = await workspace({ "noisy.ts": NOISY_ENV });
  await Promise.all([
    refuses(["play", "--set", "groups=2"], /only options of the environment/),
    refuses(["play", "--attempts", "2"], /name its run folder/),
    refuses(["play", "absent"], /not a run folder/, { cwd: here.cwd }),
    refuses(["play", "--instance", "-1"], /--instance.*>=0/),
    refuses(["play", "--opponent", "run:old"], /scripted opponent or a module/),
    refuses(["play", "--env=noisy.ts", "--seat=second"], /played alone/, { cwd: here.cwd }),
  ]);
});

Deno.test("a lenient reading never picks between two actions, nor drops a sign", () => {
  assert.deepEqual(matchAction("Ab", ["ab", "Ab"]), { action: "Ab" });
  assert.deepEqual(matchAction("AB", ["ab", "Ab"]), { error: `"AB" could mean any of "ab", "Ab"` });
  assert.deepEqual(matchAction("(-1)", ["1", "-1"]), { action: "-1" });
  assert.deepEqual(matchAction("Go  North.", ["go north"]), { action: "go north" });
});

Deno.test("an open action keeps what was typed, and a lenient turn takes any text", () => {
  const open = { prefix: "search[", suffix: "]", words: ["shoes"] };
  assert.deepEqual(matchAction(" Search[Red Hat] ", ["search red hat"], { open }), {
    action: "search[Red Hat]",
  });
  assert.deepEqual(matchAction("search[]", ["buy"], { open }), {
    error: `"search[]" is not a legal action: choose from "buy", "search[…]"`,
  });
  assert.deepEqual(matchAction("BUY", ["buy"], { lenient: true }), { action: "buy" });
  assert.deepEqual(matchAction(" Dance\r", ["buy"], { lenient: true }), { action: "Dance" });
});

Deno.test("play sets options, passes on unlisted text, and outlasts the turn limit", async () => {
  using here = await workspace({
    "long.ts": `export default ({ length }) => ({
      name: "long", rules: "", defaults: { maxTurns: 2 },
      *play() {
        let said = "";
        for (let turn = 0; turn < length; turn++) {
          said = yield { observation: said, actions: ["go"], lenient: true };
        }
        return { observation: said, reward: 1, won: true };
      },
    });`,
  });
  const shown = await frames("--env long.ts --set env.length=3", "GO\nsing\ndance\n", here.cwd);
  assert.deepEqual(shown.map(({ observation }) => observation), ["", "go", "sing", "dance"]);
  assert.equal(shown.at(-1).won, true);
});
