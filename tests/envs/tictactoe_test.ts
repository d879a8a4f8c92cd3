import assert from "node:assert/strict";
import * as fc from "npm:fast-check@5.0.1";
import { boardKey, canonical, formatBoard } from "../../envs/tictactoe/board.ts";
import { game, type Position } from "../../envs/tictactoe/game.ts";
import { tictactoe } from "../../envs/tictactoe/mod.ts";
import { RandomStream } from "../../kernels/random.ts";
import { attempt, opponentNamed, scripted } from "./support.ts";

Deno.test("tic-tac-toe has the known numbers of positions and games", () => {
  const positions = new Set();
  const shapes = new Set();
  const games = { win: 0, draw: 0, loss: 0 };
  const visit = (position: Position) => {
    if (!positions.has(boardKey(position))) shapes.add(boardKey(canonical(position)));
    positions.add(boardKey(position));
    if (game.mover(position)) {
      game.turn(position, "terse").actions.forEach((_, move) => visit(game.after(position, move)));
    } else {
      const { won, drawn } = game.outcome(position, "first", "terse");
      games[won ? "win" : drawn ? "draw" : "loss"]++;
    }
  };
  visit(game.starts[0]);
  assert.equal(positions.size, 5478);
  assert.equal(shapes.size, 765);
  // 255,168 in all.
  assert.deepEqual(games, { win: 131_184, draw: 46_080, loss: 77_904 });
});

Deno.test("terse tic-tac-toe is one word per move, with each player as X", async () => {
  const lost = await attempt(tictactoe, {
    agent: scripted("X11", "X12", "X33"),
    opponent: scripted("X22", "X13", "X31"),
  });
  assert.deepEqual(lost.observations, ["", "O22", "O13", "O31 loss"]);
  assert.deepEqual(lost.turns.map(({ state }) => state), [".........", "X...O....", "XXO.O...."]);
  assert.deepEqual(lost.theirTurns[1], {
    observation: "O12",
    actions: ["X13", "X21", "X23", "X31", "X32", "X33"],
    state: "OO..X....",
  });
  assert.equal(lost.outcome.reward, -1);
  assert.equal(tictactoe.recap!(lost, lost.outcome), "loss X11 O22");

  const won = await attempt(tictactoe, {
    seat: "second",
    agent: scripted("X22", "X13", "X31"),
    opponent: scripted("X11", "X12", "X33"),
  });
  assert.deepEqual(won.observations, ["O11", "O12", "O33", "win"]);
  assert.equal(won.outcome.reward, 1);
  assert.equal(tictactoe.recap!(won, won.outcome), "win X22 O12");
});

Deno.test("full tic-tac-toe shows the opponent's move and the board", async () => {
  const { observations } = await attempt(tictactoe, {
    text: "full",
    agent: scripted("2,3", "1,3", "3,3"),
    opponent: scripted("1,2", "2,1"),
  });
  assert.equal(observations[1], "O played 1,2. The board is:\n. O .\n. . X\n. . .");
  assert.equal(observations[3], "The board is:\n. O X\nO . X\n. . X\nYou win.");
});

Deno.test("tic-tac-toe plays the same game in either wording, against any opponent", async () => {
  const names = fc.constantFrom("random", "mcts:2", "mcts:30", "preferred:3");
  const seats = fc.constantFrom(...["first", "second"] as const);
  await fc.assert(
    fc.asyncProperty(names, seats, fc.nat(), async (name, seat, seed) => {
      const setup = { opponent: opponentNamed(tictactoe, name), seat, seed };
      const terse = await attempt(tictactoe, setup);
      const full = await attempt(tictactoe, { ...setup, text: "full" });
      assert.deepEqual(full.actions, terse.actions.map(([, row, column]) => `${row},${column}`));
      assert.deepEqual(full.turns.map(({ state }) => state), terse.turns.map(({ state }) => state));
      assert.equal(full.outcome.reward, terse.outcome.reward);
    }),
    { seed: 1 },
  );
});

Deno.test("an illegal move names its player and the legal actions", async () => {
  await assert.rejects(attempt(tictactoe, { agent: scripted("X44") }), {
    name: "InputError",
    message: /agent played "X44".*"X11", "X12"/,
  });
  await assert.rejects(attempt(tictactoe, { agent: scripted("X11"), opponent: scripted("X11") }), {
    name: "InputError",
    message: /opponent played "X11".* are "X12"/,
  });
});

Deno.test("a bad tic-tac-toe opponent argument names the valid ones", () => {
  const advice = {
    '"mcts:2" to "mcts:100000"': ["mcts:1", "mcts:", "mcts:2.5", "mcts:many", "mcts:100001"],
    '"preferred:0" to "preferred:5"': ["preferred", "preferred:6", "preferred:-1"],
    'just "random"': ["random:3"],
  };
  for (const [valid, names] of Object.entries(advice)) {
    for (const name of names) {
      const message = new RegExp(`"${name}".*${valid}`);
      assert.throws(() => opponentNamed(tictactoe, name), { name: "InputError", message });
    }
  }
});

Deno.test("preferred players follow their lists", () => {
  const lists = ["402681357", "026841357", "135740268", "048261357", "246081357", "862047531"];
  lists.forEach((list, index) => {
    const opponent = opponentNamed(tictactoe, `preferred:${index}`);
    let position = game.starts[0];
    for (const cell of list) {
      const turn = game.turn(position, "terse");
      const action = opponent(turn, new RandomStream(0)) as string;
      position = game.after(position, turn.actions.indexOf(action));
      assert.equal(position.lastMove, Number(cell));
    }
  });
});

Deno.test("MCTS with enough simulations to solve a position plays a minimax move", async () => {
  const opponent = opponentNamed(tictactoe, "mcts:20000");
  const moves = (position: Position) =>
    game.turn(position, "terse").actions.map((_, move) => game.after(position, move));
  const minimax = (position: Position): number =>
    game.mover(position)
      ? Math.max(...moves(position).map((next) => -minimax(next)))
      : game.outcome(position, position.seat, "terse").reward;
  await fc.assert(
    fc.property(fc.integer({ min: 3, max: 7 }), fc.nat(), (depth, seed) => {
      const random = new RandomStream(seed);
      let position = game.starts[0];
      while (depth-- > 0 && game.mover(position)) position = random.pick(moves(position));
      fc.pre(game.mover(position) !== undefined);
      const turn = game.turn(position, "terse");
      const chosen = moves(position)[turn.actions.indexOf(opponent(turn, random) as string)];
      assert(-minimax(chosen) === minimax(position), `It errs on ${formatBoard(position)}`);
    }),
    { seed: 1, numRuns: 200 },
  );
});
