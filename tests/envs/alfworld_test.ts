import assert from "node:assert/strict";
import { plan, planAttempts, walkthrough } from "../../envs/alfworld/expert.ts";
import { compileGame } from "../../envs/alfworld/game.ts";
import { alfworld } from "../../envs/alfworld/mod.ts";
import { recap, TerseView } from "../../envs/alfworld/terse.ts";
import type { Environment } from "../../envs/environment.ts";
import { RandomStream } from "../../kernels/random.ts";
import { evaluate, train } from "../../mod.ts";
import { rematch } from "../cli/support.ts";
import { assertRefused, temporaryFolder } from "../support/folders.ts";
import { framesOf, kitchen, saveGame } from "./alfworld_support.ts";
import { attempt, scripted } from "./support.ts";

const HELD_OUT = 2 ** 31;
const SOLUTION = [
  "go to fridge 1",
  "open fridge 1",
  "take egg 1 from fridge 1",
  "go to shelf 1",
  "set egg 1 on shelf 1",
];
const OPENING = "Around you: a fridge 1, a shelf 2, a shelf 1, and a sinkbasin 1.\n\n" +
  "Your task is to: put some egg on shelf.";

const game = compileGame(kitchen(), "kitchen");
const replies = (...commands: string[]) => framesOf(game, commands).slice(1).map((f) => f.text);

/** Saves kitchens whose openings start with their own paths. */
function saveGames(root: string, paths: string[], changes = {}) {
  for (const path of paths) {
    const grammar = kitchen().grammar.replace("Around you", path);
    saveGame(`${root}/${path}/game.tw-pddl`, { ...kitchen(), grammar, ...changes });
  }
}

async function firstTurn(env: Environment, instance: number) {
  const random = new RandomStream(instance), opponent = () => Promise.reject();
  const step = await env.play({ instance, random, text: "full", seat: "first", opponent }).next();
  assert.ok(!step.done);
  return step.value;
}

async function gamesFrom(env: Environment, first: number, count = 12) {
  const turns = await Promise.all(
    Array.from({ length: count }, (_, n) => firstTurn(env, first + n)),
  );
  return [...new Set(turns.map(({ task }) => task!.split(":")[0]))];
}

Deno.test("an ALFWorld game is played by its own domain and grammar", () => {
  const frames = framesOf(game, SOLUTION);
  assert.deepEqual(frames.map(({ text }) => text), [
    OPENING,
    "The fridge 1 is closed.",
    "Inside, you see a egg 1.",
    "Taken.",
    "There you see a desklamp 1.",
    "Done.",
  ]);
  assert.deepEqual(frames.map(({ won }) => won), [false, false, false, false, false, true]);
  // The shelves share a location, and full hands take nothing.
  assert.deepEqual(frames[4].commands, [
    "examine shelf 1",
    "examine shelf 2",
    "go to fridge 1",
    "go to sinkbasin 1",
    "look",
    "set egg 1 on shelf 1",
    "set egg 1 on shelf 2",
    "use desklamp 1",
  ]);
});

Deno.test("an ALFWorld command is trimmed, and otherwise must match exactly", () => {
  assert.deepEqual(replies("Look", "open fridge 1", " look\t", "go to shelf 2", "go to shelf 1"), [
    "Nothing happens.",
    "Nothing happens.",
    "A kitchen.",
    "There you see a mug 2, and a mug 1.",
    "Nothing happens.",
  ]);
});

Deno.test("conditional effects are tested on the state before the action", () => {
  const use = "use desklamp 1";
  assert.deepEqual(replies("go to shelf 1", use, use, use).slice(1), ["On.", "Off.", "On."]);
});

Deno.test("a state is the same however it was reached", () => {
  const state = (...commands: string[]) =>
    commands.reduce((position, command) => game.step(position, command), game.start).state;
  assert.equal(state("go to shelf 1", "look", "go to fridge 1"), state("go to fridge 1"));
  assert.notEqual(state("go to fridge 1", "open fridge 1"), state("go to fridge 1"));
});

Deno.test("terse ALFWorld text names only the task's objects, once they are seen", async () => {
  using folder = temporaryFolder();
  const env = await alfworld({
    data: saveGame(folder.file("game.tw-pddl"), kitchen()),
    view: "summary",
  });
  const agent = scripted("shelf 2", "shelf 1", "fridge 1", "open", "take egg", "shelf 2", "put");
  const { turns, actions, observations, outcome } = await attempt(env, { agent });
  assert.equal(turns[0].task, "put egg shelf");
  assert.deepEqual(observations, [
    "",
    "nothing",
    "nothing",
    "closed",
    "egg here",
    "",
    "nothing",
    "won",
  ]);
  assert.deepEqual(turns[1].actions, ["shelf 1", "shelf 2", "fridge 1", "sinkbasin 1", "take mug"]);
  assert.deepEqual([outcome.reward, outcome.won], [1, true]);
  assert.equal(recap({ turns, actions }, outcome), "fridge 1");
});

Deno.test("terse ALFWorld text is the same wherever an unseen object is", () => {
  const seen = (eggIn: string) => {
    const view = new TerseView(compileGame(kitchen(eggIn), eggIn));
    return ["shelf 2", "fridge 1", "open"].map((action) => {
      view.act(action);
      return [view.observation, view.position.state, ...view.commands.keys()];
    });
  };
  // Shelf 1 is within reach of shelf 2, but has not been looked at.
  const [inFridge, onShelf] = [seen("Fridge_bar_a"), seen("Shelf_bar_b")];
  assert.deepEqual(inFridge.slice(0, 2), onShelf.slice(0, 2));
  assert.notDeepEqual(inFridge[2], onShelf[2]);
});

Deno.test("a walkthrough is translated from ids, and a plan replaces one that fails", () => {
  const shown = (commands: string[]) =>
    walkthrough(compileGame({ ...kitchen(), walkthrough: commands }, "kitchen"));
  assert.deepEqual(shown(SOLUTION.map((line) => line.replace("egg 1", "egg_bar_a"))), {
    full: SOLUTION,
    terse: ["fridge 1", "open", "take egg", "shelf 1", "put"],
  });
  assert.deepEqual(shown(["dance"]), plan(game));
  assert.deepEqual(shown(SOLUTION.slice(0, 2)), plan(game));
});

Deno.test("a searching demonstration sometimes looks in the wrong place first", () => {
  const lines = Array.from({ length: 40 }, (_, seed) => plan(game, new RandomStream(seed))!.terse);
  assert.deepEqual([...new Set(lines.map((line) => line.join(", ")))].sort(), [
    "fridge 1, open, take egg, shelf 1, put",
    "shelf 1, fridge 1, open, take egg, shelf 1, put",
    "shelf 1, shelf 2, fridge 1, open, take egg, shelf 1, put",
    "shelf 2, fridge 1, open, take egg, shelf 1, put",
    "shelf 2, shelf 1, fridge 1, open, take egg, shelf 1, put",
  ]);
});

Deno.test("a demonstration's later attempt never searches a place again", () => {
  const lengths = new Set();
  for (let seed = 0; seed < 40; seed++) {
    const attempts = planAttempts(game, new RandomStream(seed), 5)!.map(({ full }) => full);
    lengths.add(attempts.length);
    assert.deepEqual(attempts.at(-1), SOLUTION);
    assert.ok(attempts.every(({ length }) => length === 5));
  }
  assert.deepEqual(lengths, new Set([1, 2]));
});

Deno.test("the built-in model reads ALFWorld's own text by default", async () => {
  using folder = temporaryFolder();
  const env = await alfworld({ data: saveGame(folder.file("game.tw-pddl"), kitchen()) });
  const [terse, full] = await Promise.all(
    (["terse", "full"] as const).map((text) =>
      attempt(env, { text, agent: scripted(...SOLUTION) })
    ),
  );
  assert.deepEqual(terse, full);
  assert.equal(terse.turns[0].task, OPENING);
});

Deno.test("no ALFWorld game is on both sides of the split, or counted twice", async () => {
  using folder = temporaryFolder();
  const [put, look] = ["pick_and_place_simple-Egg", "look_at_obj_in_light-Egg"];
  saveGames(folder.path, [
    `a/json/train/${put}/1`,
    `a/json/train/${put}/misfiled`,
    `a/json/train/${put}Sliced/2`,
    `a/json/train/pick_and_place_with_movable_recep-Egg/3`,
    `a/json/valid_seen/${look}/4`,
    `a/json/valid_unseen/${put}/5`,
    `b/json/train/${put}/1`,
    `b/json/valid_unseen/${put}/5`,
    `b/json/valid_unseen/${put}/misfiled`,
  ]);
  saveGames(folder.path, [`a/json/train/${put}/6`], { solvable: false });
  saveGames(folder.path, [`a/json/train/${put}/7`], { solvable: undefined });

  const data = folder.path, env = await alfworld({ data });
  const training = [`a/json/train/${put}/1`, `a/json/valid_seen/${look}/4`];
  assert.deepEqual(await gamesFrom(env, 0), training);
  assert.deepEqual((await gamesFrom(env, HELD_OUT - 12)).sort(), training);
  assert.deepEqual(await gamesFrom(env, HELD_OUT), [
    `a/json/valid_unseen/${put}/5`,
    `b/json/valid_unseen/${put}/misfiled`,
  ]);
  const fewer = await alfworld({ data, taskTypes: ["look_at_obj_in_light"] });
  assert.deepEqual(await gamesFrom(fewer, 0), [training[1]]);
  await assertRefused(firstTurn(fewer, HELD_OUT), /has no games in valid_unseen: set env.split/);
  await assertRefused(alfworld({ data, split: "valid_seen" }), /trained on cannot be evaluated/);
  await assertRefused(
    alfworld({ data: folder.file("b/json/train"), trainSplits: ["valid_seen"] }),
    /no playable/,
  );
  await assertRefused(alfworld({ data: folder.file("c") }), /cannot read .*c: no such file/);
});

Deno.test("new ALFWorld tasks replace no original, and never reach evaluation", async () => {
  using folder = temporaryFolder();
  const task = "pick_and_place_simple-Egg";
  saveGames(folder.path, [`train/${task}/1`, `train/${task}/2`, `valid_unseen/${task}/3`]);
  const tasks = async (first: number, count: number, newTasks?: boolean) => {
    const env = await alfworld({ data: folder.path, newTasks }), sentences = new Set();
    for (let n = 0; n < count; n++) {
      sentences.add((await firstTurn(env, first + n)).task!.split("to: ")[1]);
    }
    return [...sentences].sort();
  };
  // A mug fits only the fridge, and the egg is moved out of the receptacle that it must reach.
  assert.deepEqual(
    await tasks(0, 60),
    ["egg on fridge", "egg on shelf", "mug on fridge"].map((end) => `put some ${end}.`),
  );
  for (const only of [await tasks(0, 2), await tasks(HELD_OUT, 20), await tasks(0, 20, false)]) {
    assert.deepEqual(only, ["put some egg on shelf."]);
  }
});

Deno.test("play --json shows ALFWorld's own text, and passes any command on", async () => {
  using folder = temporaryFolder();
  const data = saveGame(folder.file("game.tw-pddl"), kitchen());
  const { stdout } = await rematch(["play", "--env=alfworld", `--data=${data}`, "--json"], {
    input: ["dance", ...SOLUTION].join("\n"),
  });
  const frames = stdout.trim().split("\n").map((line) => JSON.parse(line));
  assert.deepEqual(frames.slice(0, 3).map(({ observation }) => observation), [
    OPENING,
    "Nothing happens.",
    "The fridge 1 is closed.",
  ]);
  assert.deepEqual(frames[0].actions, game.start.commands);
  assert.deepEqual(frames.at(-1), {
    observation: "Done.",
    actions: [],
    reward: 1,
    done: true,
    won: true,
  });
});

Deno.test("the built-in model learns an ALFWorld game from demonstrations", async () => {
  using folder = temporaryFolder();
  const { run } = await train({
    env: { name: "alfworld", data: saveGame(folder.file("game.tw-pddl"), kitchen()) },
    out: folder.file("run"),
    backend: "cpu",
    threads: 1,
    iterations: 1,
    groups: 2,
    builtin: { tokens: 0, layers: 1 },
    demonstrations: { steps: 60, batch: 4 },
  });
  const { success, unknownWords } = await evaluate(run, {
    instances: 64,
    backend: "cpu",
    threads: 1,
  });
  assert.ok(success[0] > 0.9, `success ${success}`);
  assert.equal(unknownWords, 0);
});
