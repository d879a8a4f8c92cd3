import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import * as fc from "npm:fast-check@5.0.1";
import type { Environment, Opponent } from "../../envs/environment.ts";
import { kuhn } from "../../envs/kuhn/mod.ts";
import { tictactoe } from "../../envs/tictactoe/mod.ts";
import { PacedSolver } from "../../trainers/halves/paced_solver.ts";
import { ceilingOf, type Meeting } from "../../trainers/solvers.ts";

const TURN = { observation: "", actions: ["a"] };

function meetingWith(script: Opponent): Meeting {
  const rivals = [{ name: "rival", weight: 1, script }];
  return { rivals, seats: ["first"], attempts: 2, stopOnWin: true, freshInstances: false, seed: 7 };
}

Deno.test("a ceiling is the same however much of it was solved in steps", async () => {
  const fickle: Opponent = (turn, random) => random.pick(turn.actions);
  const cases = [
    [kuhn, fickle],
    [kuhn, kuhn.opponents!.aggressive()],
    [tictactoe, tictactoe.opponents!.mcts("2000")],
  ] as const;
  for (const [env, opponent] of cases) {
    const meeting = meetingWith(opponent), whole = await ceilingOf(env, meeting);
    const property = fc.asyncProperty(fc.nat(5000), async (steps) => {
      const solver = new PacedSolver(env, meeting);
      while (steps-- > 0 && await solver.step());
      assert.deepEqual(await solver.finish(), whole);
    });
    await fc.assert(property, { seed: 1, numRuns: env === kuhn ? 10 : 2, examples: [[1]] });
  }
});

Deno.test("a step answers one question, even of a solver that sleeps between them", async () => {
  let asked = 0;
  const ceiling: Environment["ceiling"] = async ({ population: [{ opponent }], random }) => {
    await Promise.all([opponent(TURN, random), opponent(TURN, random)]);
    await setTimeout(5);
    await opponent(TURN, random);
    return { winnable: 1 };
  };
  const solver = new PacedSolver({ ...kuhn, ceiling }, meetingWith(() => (asked++, "a")));
  const counts = [asked];
  while (await solver.step()) counts.push(asked);
  assert.deepEqual(counts, [0, 1, 2, 3]);
  assert.deepEqual(await solver.finish(), { winnable: 1 });
});

Deno.test("a solver that fails in a step is heard of only when it is finished", async () => {
  const solver = new PacedSolver(kuhn, meetingWith(() => assert.fail("no move")));
  while (await solver.step());
  await setTimeout(0);
  await assert.rejects(solver.finish(), /no move/);
});
