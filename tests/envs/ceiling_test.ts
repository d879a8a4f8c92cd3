import assert from "node:assert/strict";
import * as fc from "npm:fast-check@5.0.1";
import type { Opponent, Seat } from "../../envs/environment.ts";
import { kuhn } from "../../envs/kuhn/mod.ts";
import { following } from "../../envs/opponents.ts";
import { tictactoe } from "../../envs/tictactoe/mod.ts";
import { anyAction, assertNear, attempt, ceilingOf, disguised, opponentNamed } from "./support.ts";

const PAPER_MIX = { conservative: 0.3, aggressive: 0.3, intermediate: 0.4 };
const FIRST = { seats: ["first"] as Seat[] };
const SECOND = { seats: ["second"] as Seat[] };

Deno.test("Kuhn ceilings against the paper's mix have their known values", async () => {
  const known = [[FIRST, 1 / 12, 0.45, 0.2426], [SECOND, 1 / 6, 0.3167, 0.2333]] as const;
  for (const [seats, memoryless, replayed, fresh] of known) {
    const same = await ceilingOf(kuhn, PAPER_MIX, seats);
    assertNear(same.memorylessReward, memoryless);
    assertNear(same.reward, [memoryless, replayed, replayed], 1e-4);
    assert.equal(same.estimated, false);
    const dealt = await ceilingOf(kuhn, PAPER_MIX, { ...seats, freshInstances: true });
    assertNear(dealt.reward![2], fresh, 1e-4);
  }
  assertNear((await ceilingOf(kuhn, PAPER_MIX)).reward, [0.125, 0.3833, 0.3833], 1e-4);
});

Deno.test("the winnable Kuhn deals are the known ones, and one attempt wins them all", async () => {
  const sixths = { conservative: [4, 4], aggressive: [3, 3], intermediate: [4, 3], cfr: [4, 3] };
  for (const [name, bySeat] of Object.entries(sixths)) {
    for (const [index, seats] of [FIRST, SECOND].entries()) {
      const share = bySeat[index] / 6;
      const { winnable, success } = await ceilingOf(kuhn, { [name]: 1 }, seats);
      assertNear(winnable, share);
      assertNear(success, [share, share, share]);
    }
  }
});

Deno.test("a replayed Kuhn deal keeps the opponent's opening action", async () => {
  // A bet (1/2) can only be beaten by the higher card (1/2). After a pass, a bluff can work too.
  const { winnable, success } = await ceilingOf(kuhn, { random: 1 }, SECOND);
  assertNear(winnable, 3 / 4);
  assertNear(success, [1, 2, 3].map((tries) => 1 / 2 + (1 - 2 ** -tries) / 4));
});

Deno.test("fresh Kuhn deals against one known opponent are independent tries", async () => {
  const ceiling = await ceilingOf(kuhn, { conservative: 1 }, { freshInstances: true });
  assertNear(ceiling.success, [2 / 3, 8 / 9, 26 / 27]);
  assertNear(ceiling.reward, Array(3).fill(ceiling.memorylessReward));
});

Deno.test("Kuhn ceilings rise with attempts, and stay under an agent told its opponent", async () => {
  const habits = fc.array(fc.constantFrom(0, 0.25, 1), { minLength: 12, maxLength: 12 });
  const states = [..."JQK"].flatMap((card) => ["", "p", "b", "pb"].map((past) => card + past));
  await fc.assert(
    fc.asyncProperty(habits, habits, fc.boolean(), async (one, other, freshInstances) => {
      const opponents = [one, other].map((chances) =>
        following(({ state }) => {
          const chance = chances[states.indexOf(state!)];
          return [1 - chance, chance];
        })
      );
      const against = (...members: Opponent[]) =>
        ceilingOf(kuhn, {}, {
          population: members.map((opponent) => (
            { name: "", weight: 1 / members.length, opponent }
          )),
          freshInstances,
        });
      const mixed = await against(...opponents);
      const told = [await against(opponents[0]), await against(opponents[1])];
      for (const key of ["reward", "success"] as const) {
        mixed[key]!.forEach((value, index, values) => {
          assert(value <= (told[0][key]![index] + told[1][key]![index]) / 2 + 1e-8);
          assert(index === 0 || value >= values[index - 1] - 1e-8);
        });
      }
    }),
    { seed: 1, numRuns: 30 },
  );
});

Deno.test("Kuhn ceilings cover ten attempts, and leave out only what is too large", async () => {
  const long = { attempts: 10, freshInstances: true };
  const paper = await ceilingOf(kuhn, PAPER_MIX, long);
  assert.deepEqual([paper.success!.length, paper.reward!.length], [10, 10]);
  const large = await ceilingOf(kuhn, { equilibrium: 0.4, random: 0.3, aggressive: 0.3 }, long);
  assert.deepEqual(Object.keys(large), ["memorylessReward", "winnable", "estimated"]);
});

Deno.test("stopping at a win removes the reward ceilings and nothing else", async () => {
  for (const environment of [kuhn, tictactoe]) {
    const { reward, ...rest } = await ceilingOf(environment, { random: 1 }, FIRST);
    assert.equal(reward!.length, 3);
    const stopped = await ceilingOf(environment, { random: 1 }, { ...FIRST, stopOnWin: true });
    assert.deepEqual(stopped, rest);
  }
});

Deno.test("a user's opponent is sampled, and its ceilings are marked as estimates", async () => {
  for (const environment of [kuhn, tictactoe]) {
    const exact = await ceilingOf(environment, { random: 1 });
    const sampled = await ceilingOf(environment, {}, { population: disguised(anyAction) });
    assert.deepEqual([exact.estimated, sampled.estimated], [false, true]);
    assertNear(sampled.success, exact.success!, 0.02);
    assertNear(sampled.reward, exact.reward!, 0.02);
  }
});

Deno.test("the best tic-tac-toe play beats a random opponent 191 times in 192", async () => {
  const { success, memorylessReward } = await ceilingOf(tictactoe, { random: 1 }, FIRST);
  assertNear(success, [1, 2, 3].map((tries) => 1 - 192 ** -tries));
  assertNear(memorylessReward, 191 / 192);
});

Deno.test("a tic-tac-toe opening that is replayed gives fewer wins than fresh ones", async () => {
  const same = await ceilingOf(tictactoe, { random: 1 }, SECOND);
  const fresh = await ceilingOf(tictactoe, { random: 1 }, { ...SECOND, freshInstances: true });
  assertNear(fresh.success, [1, 2, 3].map((tries) => 1 - (1 - same.success![0]) ** tries));
  assert(same.success![1] < fresh.success![1]);
});

Deno.test("tic-tac-toe ceilings weigh a beatable and an unbeatable opponent", async () => {
  const ceiling = await ceilingOf(tictactoe, { "preferred:0": 0.25, "mcts:2000": 0.75 }, FIRST);
  assertNear(ceiling.success, [0.25, 0.25, 0.25], 0.01);
  assertNear(ceiling.reward, [0.25, 0.25, 0.25], 0.01);
});

Deno.test("the ceiling against MCTS-100 is what a corner opening and sound play achieve", async () => {
  const { success, estimated } = await ceilingOf(tictactoe, { "mcts:100": 1 }, FIRST);
  assert.equal(estimated, true);
  assertNear(success![2], 0.93, 0.015);

  const strong = opponentNamed(tictactoe, "mcts:3000");
  const agent: Opponent = (turn, random) => turn.observation === "" ? "X11" : strong(turn, random);
  const opponent = opponentNamed(tictactoe, "mcts:100");
  const games = 2000;
  let wins = 0;
  for (let seed = 0; seed < games; seed++) {
    wins += Number((await attempt(tictactoe, { agent, opponent, seed })).outcome.won);
  }
  assertNear(success![0], wins / games, 0.04);
});
