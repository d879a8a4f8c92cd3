import assert from "node:assert/strict";
import type { Opponent } from "../../envs/environment.ts";
import { SEATS } from "../../envs/game.ts";
import { averageStrategy } from "../../envs/kuhn/cfr.ts";
import { game as kuhnGame, type Hand } from "../../envs/kuhn/game.ts";
import { kuhn } from "../../envs/kuhn/mod.ts";
import { actionChances, type Strategy } from "../../envs/opponents.ts";
import { CELLS_IN, emptyCells, parseBoard } from "../../envs/tictactoe/board.ts";
import { game } from "../../envs/tictactoe/game.ts";
import { TreeSearch } from "../../envs/tictactoe/mcts.ts";
import { tictactoe } from "../../envs/tictactoe/mod.ts";
import { RandomStream } from "../../kernels/random.ts";
import { runOracle, testWithOracle } from "../support/oracle.ts";
import { assertNear, attempt, opponentNamed, policyOf, strategyOf } from "./support.ts";

const cellOf = ([, row, column]: string) => 3 * (Number(row) - 1) + Number(column) - 1;

testWithOracle("tic-tac-toe's legal moves and results agree with OpenSpiel", async () => {
  const games = [];
  const expected = [];
  for (let seed = 0; seed < 2000; seed++) {
    const cells: number[] = [];
    const legal: number[][] = [];
    const player: Opponent = ({ actions }, random) => {
      const action = random.pick(actions);
      legal.push(actions.map(cellOf));
      cells.push(cellOf(action));
      return action;
    };
    const seat = SEATS[seed % 2];
    const { outcome } = await attempt(tictactoe, { agent: player, opponent: player, seat, seed });
    games.push(cells);
    expected.push({
      legal,
      returns: SEATS.map((s) => (s === seat ? 1 : -1) * outcome.reward || 0),
    });
  }
  assert.deepEqual(await runOracle("tictactoe_rules.py", games), expected);
});

testWithOracle("MCTS-100 moves as OpenSpiel's does, and other searches do not", async () => {
  // The openings that decide most games, then positions in which the solver matters.
  const positions = [[], [0], [1], [4], [0, 8], [0, 4, 8], [4, 0, 8], [1, 4, 3], [0, 4, 8, 1, 7]];
  const exploring = (constant: number): Opponent => {
    const search = new TreeSearch(100, constant);
    return ({ state, actions }, random) => {
      const cell = search.chooseCell(parseBoard(state!), random);
      return actions.find((action) => cellOf(action) === cell)!;
    };
  };
  const searches = {
    ours: opponentNamed(tictactoe, "mcts"),
    "30 simulations": opponentNamed(tictactoe, "mcts:30"),
    "200 simulations": opponentNamed(tictactoe, "mcts:200"),
    "exploration 0.5": exploring(0.5),
  };
  const samples = 4000;
  const random = new RandomStream(1);
  const players: Record<string, number[][]> = {};
  for (const [name, search] of Object.entries(searches)) {
    players[name] = [];
    for (const cells of positions) {
      const position = cells.reduce(
        (position, cell) => game.after(position, CELLS_IN[emptyCells(position)].indexOf(cell)),
        game.starts[0],
      );
      const shares = await actionChances(search, game.turn(position, "terse"), samples, random);
      players[name].push(shares.map((share) => Math.round(share * samples)));
    }
  }
  const request = { positions, players, samples: 200, seed: 1 };
  const { ours, ...others } = await runOracle("tictactoe_mcts.py", request) as Record<
    string,
    number
  >;
  assert(ours > 0.01, `p = ${ours}`);
  for (const [name, p] of Object.entries(others)) assert(p < 1e-4, `${name}: p = ${p}`);
});

interface KuhnVerdict {
  hands: Record<string, number[]>;
  gameValue: number;
  policies: { exploitability: number; selfPlayValue: number }[];
  cfrStrategy: Record<string, number>;
}

function finishedHands(hand: Hand): Hand[] {
  if (!kuhnGame.mover(hand)) return [hand];
  return [0, 1].flatMap((action) => finishedHands(kuhnGame.after(hand, action)));
}

testWithOracle("Kuhn poker agrees with OpenSpiel", async (test) => {
  const cfrIterations = 1000;
  const cfr = averageStrategy(cfrIterations);
  const states = [...cfr.keys()];
  const arbitrary = (seed: number): Strategy => ({ state }) => {
    const chance = new RandomStream(100 * seed + states.indexOf(state!)).float();
    return [1 - chance, chance];
  };
  const names = Object.keys(kuhn.opponents!);
  const strategies = [...names.map((name) => strategyOf(kuhn, name)), ...[1, 2, 3].map(arbitrary)];
  const policies = strategies.map((strategy) =>
    Object.fromEntries(states.map((state) => {
      return [state, strategy({ observation: "", actions: ["pass", "bet"], state })[1]];
    }))
  );
  const verdict = await runOracle("kuhn.py", { policies, cfrIterations }) as KuhnVerdict;

  await test.step("on every hand", () => {
    const hands = kuhnGame.starts.flatMap(finishedHands).map((hand) => [
      hand.cards.first + hand.cards.second + hand.betting,
      SEATS.map((seat) => kuhnGame.outcome(hand, seat, "terse").reward),
    ]);
    assert.deepEqual(Object.fromEntries(hands), verdict.hands);
  });
  await test.step("on the game's value", () => {
    assertNear(
      verdict.policies[names.indexOf("equilibrium")].selfPlayValue,
      verdict.gameValue,
      1e-4,
    );
  });
  await test.step("on exploitability", async () => {
    for (const [index, strategy] of strategies.entries()) {
      const ours = await kuhn.exploitability!(policyOf(strategy));
      assertNear(ours, verdict.policies[index].exploitability);
    }
  });
  await test.step("on CFR's average strategy", () => {
    assertNear([...cfr.values()], states.map((state) => verdict.cfrStrategy[state]), 1e-6);
  });
});
