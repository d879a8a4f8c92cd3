import assert from "node:assert/strict";
import {
  standardError,
  summarize,
  summarizeByOpponent,
  wilsonInterval,
} from "../../trainers/metrics/statistics.ts";
import { assertWithin } from "../support/close.ts";

/** A rollout with these rewards, where 0 is a draw. */
function against(name: string, ...rewards: number[]) {
  const attempts = rewards.map((reward) => ({
    reward,
    outcome: { observation: "", reward, won: reward > 0, drawn: reward === 0 },
  }));
  return { opponent: name, attempts };
}

const ROLLOUTS = [
  against("x", 2),
  against("y", 0, 1, -1),
  against("x", -1, -2),
  against("y", -1, 0),
];

Deno.test("Wilson intervals match the examples of Newcombe (1998)", () => {
  assertWithin(wilsonInterval(81 / 263, 263), [0.2553, 0.3662], 5e-5);
  assertWithin(wilsonInterval(15 / 148, 148), [0.0624, 0.1605], 5e-5);
  assertWithin(wilsonInterval(0, 20), [0, 0.1611], 5e-5);
  assertWithin(wilsonInterval(1, 20), [0.8389, 1], 5e-5);
});

Deno.test("the standard error rests on the sample variance", () => {
  assertWithin([standardError([2, 4, 4, 4, 5, 5, 7, 9])], [Math.sqrt(32 / 7 / 8)], 1e-12);
});

Deno.test("success and the latest reward are over all rollouts, and the rest is over those that played", () => {
  const { intervals: _, ...results } = summarize(ROLLOUTS, 4);
  assert.deepEqual(results, {
    instances: 4,
    success: [0.25, 0.5, 0.5, 0.5],
    undefeated: [0.5, 0.75, 0.75, 0.75],
    played: [4, 3, 1, 0],
    reward: [0, -1 / 3, -1, null],
    latestReward: [0, 0.25, -0.25, -0.25],
    draws: [0.25, 1 / 3, 0, null],
    losses: [0.5, 1 / 3, 1, null],
  });
});

Deno.test("each attempt has its intervals, and a reward needs two games for one", () => {
  const { success, undefeated, reward } = summarize(ROLLOUTS, 4).intervals;
  assert.deepEqual([success[1], undefeated[1]], [wilsonInterval(0.5, 4), wilsonInterval(0.75, 4)]);
  assertWithin(reward[0]!, [-1.3859, 1.3859], 5e-5);
  assert.deepEqual(reward.slice(2), [null, null]);
});

Deno.test("the latest reward equals the reward while no rollout has ended", () => {
  const { reward, latestReward, intervals } = summarize(ROLLOUTS.slice(1), 2);
  assert.deepEqual([latestReward, intervals.latestReward], [reward, intervals.reward]);
  // 2, -1, -2 and 0: the interval counts all four rollouts, though one plays this attempt.
  assertWithin(summarize(ROLLOUTS, 3).intervals.latestReward[2]!, [-1.9236, 1.4236], 5e-5);
});

Deno.test("results are kept per opponent", () => {
  const { x, y } = summarizeByOpponent(ROLLOUTS, 2);
  assert.deepEqual([x.reward, y.reward], [[0.5, -2], [-0.5, 0.5]]);
  assert.deepEqual(summarizeByOpponent([{ attempts: ROLLOUTS[0].attempts }], 1), {});
});
