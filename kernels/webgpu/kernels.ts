/** The kernel half of `Backend`: which shaders each kernel runs, and on how many jobs. */

import type { AdamW, DeviceArray, Kernels, Policies } from "../backend.ts";
import { attention, attentionBackward } from "./attention.ts";
import type { Launcher } from "./launcher.ts";
import { linear, linearBackward, matmul } from "./linear.ts";
import { splitIntoRanges } from "./matrix.ts";
import { createView } from "./memory.ts";
import * as rows from "./rows.ts";
import type { Shader } from "./shader.ts";
import * as shaders from "./shaders.ts";
import type { Plan } from "./variants.ts";

/** The multiply-adds that take as long as loading one logit, on a GPU with little bandwidth. */
const WORK_PER_LOGIT = 16;
/** The passes over a row: policyLoss's, sample's, and the most that top-k or top-p each add. */
const PASSES = { loss: 3, sample: 5, cutoff: 4 };

/** Launches one team for each row of logits. */
function launchOnPolicies<Args extends Policies>(
  launcher: Launcher,
  shader: Shader,
  args: Args,
  passes: number,
): void {
  const { rows, columns } = args, work = rows * columns * passes * WORK_PER_LOGIT;
  launcher.launch(shader, { ...args, jobs: rows, work }, { TEAM: columns <= 4096 ? 32 : 256 });
}

const MAX_NORM_PARTS = 2 ** 14;

/** An AdamW step in pieces. The gradient's norm is summed over all pieces before any is updated. */
function adamW(launcher: Launcher, args: AdamW): void {
  const { step, learningRate, beta1, beta2 } = args;
  const pieces = [...splitIntoRanges(args.length, launcher.maxBindingWords)];
  const parts = Math.min(Math.ceil(pieces[0][1] / 64), MAX_NORM_PARTS);
  using partials = launcher.scratch(2 * parts);
  for (const [first, length] of pieces) {
    const gradients = createView(args.gradients, first, length), accumulate = first > 0;
    launcher.launch(shaders.SQUARE_SUMS, { gradients, length, accumulate, partials, jobs: parts });
  }
  launcher.launch(shaders.NORM, { ...args, partials, parts, jobs: 1 }, { TEAM: 64 });

  for (const [first, length] of pieces) {
    const [weights, gradients, mean, variance] = [
      args.weights,
      args.gradients,
      args.mean,
      args.variance,
    ].map((array): DeviceArray => createView(array, first, length));
    launcher.launch(shaders.ADAMW, {
      ...args,
      ...{ weights, gradients, mean, variance },
      jobs: length / 4,
      meanRate: 1 - beta1,
      varianceRate: 1 - beta2,
      stepSize: learningRate / (1 - beta1 ** step),
      varianceCorrection: 1 / (1 - beta2 ** step),
      decay: learningRate * args.weightDecay,
    });
  }
}

export function kernelsOn(launcher: Launcher, plan: Plan): Kernels {
  const launch = launcher.launch.bind(launcher);
  return {
    gather: (args) => rows.gather(launcher, args),
    gatherBackward: (args) => rows.gatherBackward(launcher, args),
    matmul: (args) => matmul(launcher, plan, args),
    linear: (args) => linear(launcher, plan, args),
    linearBackward: (args) => linearBackward(launcher, plan, args),
    rmsNorm: (args) => rows.rmsNorm(launcher, args),
    rmsNormBackward: (args) => rows.rmsNormBackward(launcher, args),
    splitHeads: (args) => rows.splitHeads(launcher, args),
    splitHeadsBackward: (args) => rows.splitHeadsBackward(launcher, args),
    attention: (args) => attention(launcher, plan, args),
    attentionBackward: (args) => attentionBackward(launcher, plan, args),
    swiglu: (args) => launch(shaders.SWIGLU, { ...args, jobs: args.rows * args.width / 4 }),
    swigluBackward: (args) =>
      launch(shaders.SWIGLU_BACKWARD, { ...args, jobs: args.rows * args.width / 4 }),
    policyLoss: (args) => {
      const clipped = args.objective === "clipped";
      launchOnPolicies(launcher, shaders.POLICY_LOSS, { ...args, clipped }, PASSES.loss);
    },
    sample: (args) => {
      const cutoffs = Number(args.topK > 0) + Number(args.topP < 1);
      launchOnPolicies(launcher, shaders.SAMPLE, args, PASSES.sample + cutoffs * PASSES.cutoff);
    },
    // Only the device knows the number of rows, so there is a job for every row that could fit.
    advantages: (args) =>
      launch(shaders.ADVANTAGES, { ...args, jobs: Math.floor(args.out.length / 3) }),
    adamW: (args) => adamW(launcher, args),
  };
}
