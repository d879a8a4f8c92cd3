import assert from "node:assert/strict";
import rival from "../../examples/rival.ts";
import { checkEnvironment } from "../../trainers/check/check.ts";
import { assertNear, attempt, opponentNamed } from "./support.ts";

const BEATEN_BY: Record<string, string> = { rock: "paper", paper: "scissors", scissors: "rock" };

Deno.test("no first throw gains on the rivals, but an answer to their last throw does", async () => {
  const games = 3000, names = Object.keys(rival.opponents!);
  for (const first of names) {
    const wins = [0, 0];
    for (let game = 0; game < games; game++) {
      const opponent = opponentNamed(rival, names[game % 3]);
      let own = first;
      for (const index of [0, 1]) {
        const seed = 2 * game + index;
        const { outcome } = await attempt(rival, { opponent, seed, agent: () => own });
        wins[index] += Number(outcome.won) / games;
        own = BEATEN_BY[outcome.observation.match(/throws (\w+)/)![1]];
      }
    }
    // Two throws of one rival agree with chance 0.8² + 0.1² + 0.1².
    assertNear(wins, [1 / 3, 0.66], 0.025);
  }
  assert.deepEqual(await checkEnvironment(rival), { warnings: [] });
});
