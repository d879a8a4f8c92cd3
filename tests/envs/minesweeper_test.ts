import assert from "node:assert/strict";
import { FIRST_HELD_OUT, type Turn } from "../../envs/environment.ts";
import { Board, drawBoard } from "../../envs/minesweeper/board.ts";
import { listActions, playBoard } from "../../envs/minesweeper/game.ts";
import { minesweeper } from "../../envs/minesweeper/mod.ts";
import { RandomStream } from "../../kernels/random.ts";
import { checkEnvironment, InputError } from "../../mod.ts";
import { actionNamed } from "../../trainers/rollout/prompts.ts";
import { workspace } from "../support/training.ts";
import { assertNear, attempt, ceilingOf, scripted } from "./support.ts";

const symbolsOf = (text: string) => text.match(/(?<=^Row \d+: .*)\S/gm)!;
const cellsOf = (size: number) => [...new Array(size * size).keys()];

/** The rules again, in the plainest way: a board's symbols after some clicks. */
function viewAfter(size: number, mines: readonly number[], clicks: readonly number[]) {
  const cells = cellsOf(size), row = (cell: number) => Math.floor(cell / size);
  const touches = (a: number, b: number) =>
    Math.abs(row(a) - row(b)) <= 1 && Math.abs(a % size - b % size) <= 1;
  const view = cells.map(() => "?");
  const open = (cell: number) => {
    if (view[cell] !== "?") return;
    view[cell] = mines.includes(cell)
      ? "*"
      : `${mines.filter((mine) => touches(mine, cell)).length || "."}`;
    if (view[cell] === ".") cells.filter((next) => touches(next, cell)).forEach(open);
  };
  clicks.forEach(open);
  return view;
}

const closedIn = (view: string[]) => view.filter((symbol) => symbol === "?").length;

function listLayouts(size: number, count: number, from = 0): number[][] {
  if (count === 0) return [[]];
  return cellsOf(size).slice(from)
    .flatMap((first) => listLayouts(size, count - 1, first + 1).map((rest) => [first, ...rest]));
}

Deno.test("a game has LaMer's text and rewards", () => {
  const board = new Board(6, [2, 12, 14]), actions = listActions(6);
  const play = (...clicks: string[]) => {
    const game = playBoard(board, 7, 7, actions);
    return [game.next(), ...clicks.map((click) => game.next(click))].map(({ value }) => value);
  };
  const won = play("(6, 6)", "(6, 6)", "(2, 1)", "(1, 1)", "(2, 3)", "(3, 2)");
  assert.deepEqual(won.map(({ reward }) => reward), [0, 2, -1, 0.5, 2, 0.5, 10]);
  assert.equal(actionNamed(won[0] as Turn, "(2,3)"), "(2, 3)");
  const lost = play("(6, 6)", "(3, 1)").at(-1);
  assert.deepEqual(lost, {
    observation: [
      "Row 1: ? ? ? 1 . .",
      "Row 2: ? 3 ? 2 . .",
      "Row 3: * ? ? 1 . .",
      "Row 4: 1 2 1 1 . .",
      "Row 5: . . . . . .",
      "Row 6: . . . . . .",
      "You hit a mine.",
    ].join("\n"),
    reward: -0.1,
    won: false,
  });
  const late = play(...new Array(7).fill("(2, 2)")).at(-1)!;
  assert.deepEqual([late.reward, late.observation.split("\n")[6]], [
    -1,
    "You have no clicks left.",
  ]);
});

Deno.test("random games follow the rules, and every attempt has the same opening", async () => {
  const endings = new Set();
  for (let instance = 0; instance < 600; instance++) {
    const random = new RandomStream(~instance);
    const size = 4 + random.int(4), count = 2 + random.int(3), limit = 1 + random.int(12);
    const env = minesweeper({ size, mines: count, clicks: limit });
    const draws = new RandomStream(instance), board = drawBoard(size, count, draws, false);
    const { mines } = board, clicks = [draws.pick(board.firstClicks())];
    const { turns, actions, observations, outcome } = await attempt(env, {
      instance,
      seed: instance,
    });
    assert.equal((await attempt(env, { instance, text: "full" })).observations[0], observations[0]);

    let view = viewAfter(size, mines, clicks);
    assert.deepEqual(symbolsOf(observations[0]), view);
    assert.ok(!view.includes("*") && closedIn(view) > count && new Set(mines).size === count);
    actions.forEach((action, step) => {
      const [row, column] = action.match(/\d+/g)!.map(Number), before = closedIn(view);
      clicks.push((row - 1) * size + column - 1);
      view = viewAfter(size, mines, clicks);
      assert.deepEqual(symbolsOf(observations[step + 1]), view);
      const opened = before - closedIn(view), isLost = view.includes("*");
      const isWon = !isLost && closedIn(view) === count;
      const reward = isLost ? -0.1 : isWon ? 10 : opened > 1 ? 2 : opened ? 0.5 : -1;
      assert.equal((turns[step + 1] ?? outcome).reward, reward);
      assert.equal(step === actions.length - 1, isLost || isWon || step === limit - 1);
      assert.equal(step === actions.length - 1 && outcome.won, isWon);
    });
    endings.add(outcome.observation.split("\n").at(-1));
  }
  assert.equal(endings.size, 3);
});

Deno.test("training never meets an evaluation's layout, even turned or mirrored", async () => {
  const turn = (cell: number) => 6 * (cell % 6) + 5 - Math.floor(cell / 6);
  const mirror = (cell: number) => cell + 5 - 2 * (cell % 6);
  const layouts = listLayouts(6, 3),
    isHeldOut = (mines: number[]) => new Board(6, mines).isHeldOut();
  for (const mines of layouts) {
    for (const move of [turn, mirror]) assert.equal(isHeldOut(mines.map(move)), isHeldOut(mines));
  }
  assertNear(layouts.filter(isHeldOut).length / layouts.length, 0.25, 0.03);

  // Attempts that click each cell first find the mines through the game's own text.
  for (const first of [0, FIRST_HELD_OUT]) {
    for (let instance = first; instance < first + 20; instance++) {
      const mines = [], env = minesweeper({ clicks: 1 });
      for (const cell of cellsOf(6)) {
        const { outcome } = await attempt(env, {
          instance,
          agent: ({ actions }: Turn) => actions[cell],
        });
        if (outcome.observation.includes("*")) mines.push(cell);
      }
      assert.deepEqual([mines.length, isHeldOut(mines)], [3, first > 0]);
    }
  }
  // Drawing a board would never end if a side were empty. These have the fewest layouts.
  for (const [size, count] of [[4, 2], [4, 3], [5, 2]]) {
    const sides = listLayouts(size, count).map((mines) => new Board(size, mines).isHeldOut());
    assert.equal(new Set(sides).size, 2);
  }
});

Deno.test("on a small board, the ceilings agree with a search of every strategy", async () => {
  const size = 5, count = 2, cells = cellsOf(size);
  const starts = listLayouts(size, count).filter((mines) => new Board(size, mines).isHeldOut())
    .flatMap((mines) => {
      const firsts = cells.filter((cell) =>
        !mines.includes(cell) && closedIn(viewAfter(size, mines, [cell])) > count
      );
      return firsts.map((cell) => ({ mines, clicks: [cell], weight: 1 / firsts.length }));
    });
  type Start = typeof starts[number];
  const total = (all: Start[]) => all.reduce((sum, { weight }) => sum + weight, 0);
  /** The weight that the best strategy wins, if it knows that the board is one of `all`. */
  const best = (all: Start[], left: number): number => {
    let won = 0;
    for (
      const [view, alike] of Map.groupBy(
        all,
        (own) => viewAfter(size, own.mines, own.clicks).join(""),
      )
    ) {
      if (view.includes("*")) continue;
      if (closedIn([...view]) === count) won += total(alike);
      else if (left > 0) {
        won += Math.max(
          ...cells.filter((cell) => view[cell] === "?").map((cell) =>
            best(alike.map((own) => ({ ...own, clicks: [...own.clicks, cell] })), left - 1)
          ),
        );
      }
    }
    return won;
  };
  for (const clicks of [1, 2]) {
    const env = minesweeper({ size, mines: count, clicks });
    const { success, winnable } = await ceilingOf(env, {}, { attempts: 12 });
    const seeing = starts.reduce((sum, start) => sum + best([start], clicks), 0);
    assertNear(winnable, seeing / total(starts));
    assert.ok(success![0] > 0 && success![0] <= best(starts, clicks) / total(starts) + 1e-9);
    assert.ok(success![0] < success![1]);
    assertNear(success!.at(-1), winnable!);
    const fresh = await ceilingOf(env, {}, { attempts: 2, freshInstances: true });
    assertNear(fresh.success, [success![0], 1 - (1 - success![0]) ** 2]);
  }
});

Deno.test("by attempt 3 the solver wins every board that can be won, as the docs say", async () => {
  const { success, winnable } = await ceilingOf(minesweeper(), {});
  assertNear(success, [0.891, 0.923, 0.925], 5e-4);
  assertNear(success![2], winnable!);
  assert.equal(await ceilingOf(minesweeper({ mines: 5 }), {}), undefined);
});

Deno.test("bad options are refused, and the game passes the check and trains", async () => {
  for (const options of [{ size: 3 }, { mines: 1 }, { mines: 19 }, { clicks: 0 }, { flags: 1 }]) {
    assert.throws(() => minesweeper(options), InputError);
  }
  assert.deepEqual((await checkEnvironment(minesweeper())).warnings, []);
  using space = await workspace();
  const env = { name: "minesweeper", size: 4, mines: 2 };
  const { evaluation } = await space.train("run", {
    env,
    model: undefined,
    preset: "lamer",
    iterations: 1,
    demonstrations: { steps: 2, batch: 2 },
  });
  assert.equal(evaluation.unknownWords, 0);
  assert.equal(evaluation.ceiling!.success!.length, 3);
});

Deno.test("a demonstration loses on a new mine each time, and then wins with no click wasted", async () => {
  const env = minesweeper(), lengths = new Set();
  for (let instance = 0; instance < 100; instance++) {
    const attempts = await env.demonstrate!({
      instance,
      random: new RandomStream(instance),
      text: "terse",
    });
    lengths.add(attempts?.length);
    for (const actions of attempts ?? []) {
      const { outcome, observations } = await attempt(env, {
        instance,
        agent: scripted(...actions),
      });
      assert.match(outcome.observation, actions === attempts.at(-1) ? /You win/ : /hit a mine/);
      assert.equal(new Set(observations).size, actions.length + 1);
    }
    assert.equal(new Set(attempts?.map((actions) => actions.at(-1))).size, attempts?.length ?? 0);
  }
  assert.deepEqual(lengths, new Set([undefined, 1, 2, 3]));
});
