import assert from "node:assert/strict";
import { join, resolve } from "node:path";
import { plan, walkthrough } from "../../envs/alfworld/expert.ts";
import { alfworld } from "../../envs/alfworld/mod.ts";
import { shuffleNames, withNewTask } from "../../envs/alfworld/new_tasks.ts";
import { kindOf, taskOf } from "../../envs/alfworld/task.ts";
import { RandomStream } from "../../kernels/random.ts";
import { readJsonFile } from "../support/folders.ts";
import { runOracle, testWithData, testWithOracle } from "../support/oracle.ts";
import { framesOf, gameAt, gamesOf, mixedGames, randomCommands } from "./alfworld_support.ts";
import { attempt, scripted } from "./support.ts";

testWithData("all 274 ALFWorld walkthroughs win, at their last step", "alfworld", async (data) => {
  const paths = [
    ...await gamesOf(data, "current", "valid_seen"),
    ...await gamesOf(data, "current", "valid_unseen"),
  ];
  assert.equal(paths.length, 274);
  for (const path of paths) {
    const game = await gameAt(path), frames = framesOf(game, game.walkthrough!);
    assert.equal(frames.findIndex(({ won }) => won), game.walkthrough!.length, path);
    assert.deepEqual(walkthrough(game)!.full, game.walkthrough, path);
  }
});

testWithData("all 134 recorded ALFWorld openings match", "alfworld", async (data) => {
  const openings = readJsonFile(join(data, "transcripts/valid_unseen_intros.json"));
  assert.equal(openings.length, 134);
  for (const { goal, gamefile } of openings) {
    const game = await gameAt(join(data, gamefile.replace("data/alfworld", "current")));
    const expected = `-= Welcome to TextWorld, ALFRED! =-\n\n${goal.replace(/___\d+$/, "")}`;
    assert.equal(game.start.text, expected);
  }
});

testWithData("all 766 recorded ALFWorld steps match", "alfworld", async (data) => {
  let count = 0;
  const lines = Deno.readTextFileSync(join(data, "transcripts/old_grammar.jsonl"));
  for (const { game, intro, steps, won } of lines.trim().split("\n").map((l) => JSON.parse(l))) {
    const recorded: { action: string; observation: string }[] = steps;
    const frames = framesOf(await gameAt(join(data, game)), recorded.map(({ action }) => action));
    assert.deepEqual(frames.map(({ text }) => text), [
      intro,
      ...recorded.map((s) => s.observation),
    ]);
    assert.equal(frames.at(-1)!.won, won);
    count += recorded.length;
  }
  assert.equal(count, 766);
});

testWithData("in ALFWorld only a held object can be examined", "alfworld", async (data) => {
  const game = await gameAt((await gamesOf(data, "current", "valid_seen"))[0]);
  const taking = game.walkthrough!.findIndex((command) => command.startsWith("take "));
  const examine = game.walkthrough![taking].replace(/^take (.*) from .*/, "examine $1");
  const [before, after] = framesOf(game, game.walkthrough!).slice(taking);
  assert.deepEqual([before, after].map(({ commands }) => commands.includes(examine)), [
    false,
    true,
  ]);
});

testWithData("ALFWorld's demonstrations win every game of every root", "alfworld", async (data) => {
  const env = await alfworld({ data, view: "summary" }), openings = new Set<string>();
  const vocabulary = new Set([...env.vocabulary!()].join(" ").split(" "));
  let unfinished = 0;
  const originals = (count: number, first: number) =>
    Array.from({ length: count }, (_, index) => first + index);
  for (const instance of [...originals(230, 0), ...originals(134, 2 ** 31)]) {
    for (const text of ["terse", "full"] as const) {
      const random = new RandomStream(instance);
      const shown = await env.demonstrate!({ instance, random, text });
      // Not every game can be searched in a few attempts of ten turns.
      if (!shown && text === "terse" && ++unfinished < 10) continue;
      const actions = text === "terse" ? shown.at(-1) : shown;
      const played = await attempt(env, { instance, text, agent: scripted(...actions) });
      assert.deepEqual([played.actions, played.outcome.won], [actions, true]);
      if (text === "full") {
        openings.add(played.turns[0].task!);
        continue;
      }
      const texts = played.turns.flatMap((turn) => [turn.task, turn.observation, ...turn.actions]);
      const unknown = texts.join(" ").split(" ").filter((word) => word && !vocabulary.has(word));
      assert.deepEqual(unknown, []);
    }
  }
  // Trials of one task in one room may open alike.
  assert.ok(openings.size > 250, `${openings.size} openings`);
});

testWithData("a new ALFWorld task is won by doing what it says", "alfworld", async (data) => {
  let changed = 0;
  const paths = await mixedGames(data);
  for (const [index, path] of paths.entries()) {
    const game = await gameAt(path), model = await gameAt(paths[(index + 1) % paths.length]);
    const random = new RandomStream(index);
    const made = withNewTask(game, model, random) ?? withNewTask(game, game, random)!;
    const other = shuffleNames(made, random);
    const { verb, object, target } = taskOf(other.start.text)!, commands = plan(other)!.full;
    assert.equal(framesOf(other, commands).findIndex(({ won }) => won), commands.length);
    assert.ok(commands.some((command) => command.startsWith(`take ${object} `)));
    assert.ok(commands.some((command) => kindOf(command.split(" ").slice(-2)[0]) === target));
    assert.ok([game, model].some(({ start }) => taskOf(start.text)!.verb === verb));
    if (!framesOf(game, commands).at(-1)!.won) changed++;
  }
  assert.ok(changed > 0.7 * paths.length);
});

const RANDOM_PLAY = "random ALFWorld play equals the alfworld package's in 30 games";
const DATA = Deno.env.get("REMATCH_DATA");
if (DATA) testWithOracle(RANDOM_PLAY, () => compareRandomPlay(resolve(DATA, "alfworld")));
else testWithData(RANDOM_PLAY, "alfworld", compareRandomPlay);

async function compareRandomPlay(data: string) {
  const paths = await mixedGames(data), games = await Promise.all(paths.map(gameAt));
  const plays = games.map((game, at) => ({
    path: paths[at],
    commands: randomCommands(game, at, 40),
  }));
  const judged = await runOracle("alfworld_engine.py", { games: plays, hurry: true }) as {
    frames: unknown[];
  }[];
  assert.equal(judged.length, 30);
  plays.forEach(({ path, commands }, index) =>
    framesOf(games[index], commands).forEach((frame, step) =>
      assert.deepEqual({ path, step, frame }, { path, step, frame: judged[index].frames[step] })
    )
  );
  const verbs = new Set(plays.flatMap(({ commands }) => commands.map(kindOf)));
  for (const verb of ["take", "move", "put", "clean", "heat", "cool", "use", "close", "help"]) {
    assert.ok(verbs.has(verb), `no command was ${verb}`);
  }
}
