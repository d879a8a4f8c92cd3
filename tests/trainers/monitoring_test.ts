import assert from "node:assert/strict";
import type { Metrics } from "../../trainers/metrics/iteration.ts";
import { TensorBoardLog } from "../../trainers/metrics/tensorboard.ts";
import { Warnings } from "../../trainers/metrics/warnings.ts";
import { RunFolder } from "../../trainers/run/folder.ts";
import { temporaryFolder } from "../support/folders.ts";
import { runOracle, testWithOracle } from "../support/oracle.ts";

const HEALTHY = {
  success: [0.25, 0.5],
  entropy: 0.5,
  moveEntropy: 0.5,
  decisions: 100,
  signal: 0.75,
  invalid: 0,
  faults: { cutOff: 2, untagged: 1, illegal: 0 },
  unknownWords: 0,
  truncations: 0,
  skippedSteps: 0,
};

function warningsOf(at: (iteration: number) => Partial<Metrics>, mode: "choose" | "free" = "free") {
  const warnings = new Warnings({ iterations: 100, mode });
  return Array.from({ length: 100 }, (_, index) => index + 1).flatMap((iteration) =>
    warnings.after({ ...HEALTHY, iteration, ...at(iteration) } as Metrics)
      .map((message) => `${iteration}: ${message}`)
  );
}

Deno.test("each fault of a run is told once, with a remedy", () => {
  const cases: [Partial<Metrics>, RegExp][] = [
    [{ signal: 0 }, /^30: no group has carried a signal.*demonstrations/],
    [{ moveEntropy: 0.001 }, /^30: entropy has collapsed.*update\.entropy/],
    [{ invalid: 0.9 }, /^26: most replies.*replyTokens/],
    [{ truncations: 1 }, /^21: contexts.*contextTokens/],
    [{ skippedSteps: 1 }, /^21: steps skipped.*learningRate/],
  ];
  for (const [fault, message] of cases) {
    const told = warningsOf((iteration) => iteration > 20 ? fault : {});
    assert.equal(told.length, 1, told.join("\n"));
    assert.match(told[0], message);
  }
  const stuck = warningsOf((iteration) => iteration > 60 ? { signal: 0, success: [0, 0] } : {});
  assert.match(stuck[0], /^70: no group/);
});

Deno.test("a run that has converged, or has a bad moment, draws no warning", () => {
  const settled = { signal: 0, moveEntropy: 0 };
  assert.deepEqual(warningsOf((at) => at > 20 ? { ...settled, success: [1, 1] } : {}), []);
  assert.deepEqual(warningsOf((at) => at > 60 ? settled : {}), []);
  assert.deepEqual(warningsOf((at) => at % 10 < 3 ? { ...settled, invalid: 1 } : {}), []);
  assert.deepEqual(warningsOf(() => ({ moveEntropy: null })), []);
  assert.deepEqual(warningsOf(() => ({ invalid: 0.9 }), "choose"), []);
});

testWithOracle("TensorBoard reads each iteration once, also after a resume", async () => {
  using folder = temporaryFolder();
  const run = new RunFolder(folder.path);
  const train = async (from: number, losses: number[]) => {
    await run.rewindMetrics(from);
    const log = await TensorBoardLog.open(run.path);
    for (const [index, loss] of losses.entries()) {
      const opponents = { "rivál": { reward: [null, -loss] } };
      const metrics = { iteration: from + index + 1, loss, kl: NaN, opponents, seconds: 2 };
      run.appendMetrics(metrics);
      log.append(metrics as unknown as Metrics);
    }
  };
  await train(0, [0.5, 1, 9, 9]);
  await train(2, [1.5]);
  assert.deepEqual(await runOracle("tensorboard_reader.py", run.file("tensorboard")), {
    "loss": [[1, 0.5], [2, 1], [3, 1.5]],
    "opponents/rivál/reward/attempt_2": [[1, -0.5], [2, -1], [3, -1.5]],
    "seconds": [[1, 2], [2, 2], [3, 2]],
  });
});

testWithOracle("TensorBoard's reward is never the mean of the losers alone", async () => {
  using folder = temporaryFolder();
  const run = new RunFolder(folder.path), older = { reward: [13.5, 5], played: [8, 4] };
  const results = { ...older, latestReward: [13.5, 13.5] };
  await run.rewindMetrics(0);
  run.appendMetrics({ iteration: 1, seconds: 1, ...older, opponents: { x: older } });
  const log = await TensorBoardLog.open(run.path);
  log.append({ iteration: 2, ...results, opponents: { x: results } } as unknown as Metrics);
  const tags = await runOracle("tensorboard_reader.py", run.file("tensorboard")) as object;
  assert.deepEqual(
    Object.fromEntries(Object.entries(tags).filter(([tag]) => /reward/i.test(tag))),
    {
      "reward/attempt_1": [[1, 13.5], [2, 13.5]],
      "reward/attempt_2": [[2, 13.5]],
      "opponents/x/reward/attempt_1": [[1, 13.5], [2, 13.5]],
      "opponents/x/reward/attempt_2": [[2, 13.5]],
    },
  );
});
