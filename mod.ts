/**
 * Rematch trains language agents that get better from one attempt to the next: they play, reflect,
 * and play again. It also exports the kernels beneath them: see {@link openDevice}. Importing it
 * does nothing until a function is called.
 *
 * @example Train on your own task
 * ```ts
 * import { type Environment, train } from "./mod.ts";
 *
 * const coin: Environment = {
 *   name: "coin",
 *   rules: "call the coin",
 *   *play({ random }) {
 *     const side = random.pick(["heads", "tails"]);
 *     const won = side === (yield { observation: "call", actions: ["heads", "tails"] });
 *     return { observation: side, reward: Number(won), won };
 *   },
 * };
 *
 * const out = await Deno.makeTempDir();
 * const { evaluation } = await train({ env: coin, out, iterations: 20, builtin: { tokens: 20_000 } });
 * console.log(evaluation.success, evaluation.control.success);
 * await Deno.remove(out, { recursive: true });
 * ```
 *
 * @module
 */

// First, so that an old Deno is told which version is needed before any other module runs.
import "./util/require_deno.ts";

export { train } from "./trainers/train.ts";
export type { Progress, TrainOptions, TrainResult } from "./trainers/train.ts";
export type { RunOptions } from "./trainers/config/resolve.ts";
export type { Watchers } from "./trainers/progress.ts";
export { evaluate } from "./trainers/evaluate.ts";
export type { EvaluateOptions, Evaluation } from "./trainers/evaluate.ts";
export type {
  EvaluationSettings,
  EvaluationWatchers,
} from "./trainers/evaluation/evaluate_model.ts";
export type { ModelSettings, RunChoice } from "./trainers/evaluation/subject.ts";
export type { RecordedReply, RecordedRollout } from "./trainers/evaluation/recorded_rollout.ts";
export { writeComparison, writeReport } from "./report/write.ts";
export { exportRun } from "./trainers/run/export.ts";
export type { ExportOptions, ExportProgress, ExportResult } from "./trainers/run/export.ts";
export { loadAgent } from "./trainers/agent.ts";
export type { Agent, LoadAgentOptions } from "./trainers/agent.ts";
export { checkEnvironment } from "./trainers/check/check.ts";
export type { CheckOptions, CheckResult } from "./trainers/check/check.ts";
export { InputError } from "./util/errors.ts";
export type { Config } from "./trainers/config/schema.ts";
export type { Metrics, UpdateMetrics } from "./trainers/metrics/iteration.ts";
export type { Gain, Interval, Results } from "./trainers/metrics/statistics.ts";
export type {
  Ceiling,
  Contest,
  DemonstratedActions,
  Environment,
  History,
  Line,
  NumberRange,
  OpenAction,
  Opponent,
  Outcome,
  Play,
  Policy,
  Random,
  Seat,
  Setup,
  TextStyle,
  Turn,
  TurnOpponent,
} from "./envs/environment.ts";

export type { Grade, Reward } from "./envs/dataset/reward.ts";

export type {
  CreditRule,
  Loss,
  LossResult,
  RolloutListener,
  ScoredReply,
} from "./trainers/algorithm/hooks.ts";
export type { Advantages } from "./trainers/algorithm/credit.ts";
export type { Rollout, RolloutResult, RolloutSpec } from "./trainers/rollout/batch.ts";
export type { Attempt, Move, RolloutSeed } from "./trainers/rollout/attempts.ts";
export type { Reply } from "./trainers/rollout/player.ts";
export type { Fault } from "./trainers/rollout/prompts.ts";
export type { Message } from "./models/tokenizers/chat_template.ts";
export type { Decision } from "./models/loss.ts";
export type { Choice } from "./models/decoder/head.ts";

export { openDevice } from "./kernels/toolkit/device.ts";
export type {
  ComputeDevice,
  DeviceOptions,
  DeviceTensor,
  TensorInput,
} from "./kernels/toolkit/device.ts";
export {
  causalAttention,
  causalAttentionBackward,
  treeAttention,
  treeAttentionBackward,
} from "./kernels/toolkit/attention.ts";
export type {
  AttentionGradients,
  AttentionInputs,
  AttentionShape,
  CausalShape,
  TreeShape,
} from "./kernels/toolkit/attention.ts";
export { loraBackward, loraForward } from "./kernels/toolkit/lora.ts";
export type { LoraGradients, LoraInputs, LoraShape } from "./kernels/toolkit/lora.ts";
export { normalizeAgentAdvantages } from "./kernels/toolkit/advantages.ts";
export type { AdvantageInputs, NormalizedAdvantages } from "./kernels/toolkit/advantages.ts";
