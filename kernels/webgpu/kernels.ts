/** The kernel half of `Backend`: which shaders each kernel runs, and on how many jobs. */

import type { AdamW, Kernels, Policies, RmsNormBackward } from "../backend.ts";
import { attention, attentionBackward } from "./attention.ts";
import type { Launcher } from "./launcher.ts";
import { lora, loraBackward } from "./lora.ts";
import { matmul, type Tiling } from "./matmul.ts";
import type { Constants } from "./shader.ts";
import * as shaders from "./shaders.ts";
import { splitRows, sumInParts } from "./split.ts";

/** A narrow row is one thread's work, with no barriers. A wide one is shared within a team. */
function normTeam(width: number): Constants {
  const TEAM = width <= 64 ? 1 : width <= 1024 ? 32 : 128;
  return { TEAM, SHARE: Math.ceil(width / 4 / TEAM) };
}

function policyTeam({ columns }: Policies): Constants {
  return { TEAM: columns <= 256 ? 1 : columns <= 4096 ? 32 : 256 };
}

function rmsNormBackward(launcher: Launcher, args: RmsNormBackward): void {
  const { rows, width, dGain } = args;
  using factors = launcher.scratch(rows);
  launcher.launch(shaders.RMS_NORM_BACKWARD, { ...args, factors, jobs: rows }, normTeam(width));
  if (!dGain) return;
  const { parts, span } = splitRows(rows);
  sumInParts(launcher, { out: dGain, rows: 1, width, parts, accumulate: true }, (partials) => {
    launcher.launch(shaders.RMS_NORM_GAIN, {
      ...args,
      factors,
      partials,
      span,
      jobs: parts * width / 4,
    });
  });
}

const MAX_NORM_PARTS = 2 ** 14;

function adamW(launcher: Launcher, args: AdamW): void {
  const { length, step, learningRate, beta1, beta2 } = args;
  const parts = Math.min(Math.ceil(length / 64), MAX_NORM_PARTS);
  using partials = launcher.scratch(2 * parts);
  launcher.launch(shaders.SQUARE_SUMS, { ...args, partials, jobs: parts });
  launcher.launch(shaders.NORM, { ...args, partials, parts, jobs: 1 }, { TEAM: 64 });
  launcher.launch(shaders.ADAMW, {
    ...args,
    jobs: length / 4,
    meanRate: 1 - beta1,
    varianceRate: 1 - beta2,
    stepSize: learningRate / (1 - beta1 ** step),
    varianceCorrection: 1 / (1 - beta2 ** step),
    decay: learningRate * args.weightDecay,
  });
}

export function kernelsOn(launcher: Launcher, tiling: Tiling): Kernels {
  const launch = launcher.launch.bind(launcher);
  return {
    gather: (args) => launch(shaders.GATHER, { ...args, jobs: args.rows * args.width / 4 }),
    gatherBackward: (args) =>
      launch(shaders.GATHER_BACKWARD, { ...args, jobs: args.count * args.width / 4 }),
    matmul: (args) => matmul(launcher, tiling, args),
    lora: (args) => lora(launcher, tiling, args),
    loraBackward: (args) => loraBackward(launcher, tiling, args),
    rmsNorm: (args) => launch(shaders.RMS_NORM, { ...args, jobs: args.rows }, normTeam(args.width)),
    rmsNormBackward: (args) => rmsNormBackward(launcher, args),
    rope: (args) => launch(shaders.ROPE, { ...args, jobs: args.rows * args.headDim / 8 }),
    attention: (args) => attention(launcher, args),
    attentionBackward: (args) => attentionBackward(launcher, args),
    swiglu: (args) => launch(shaders.SWIGLU, { ...args, jobs: args.length / 4 }),
    swigluBackward: (args) => launch(shaders.SWIGLU_BACKWARD, { ...args, jobs: args.length / 4 }),
    policyLoss: (args) => {
      const clipped = args.objective === "clipped";
      launch(shaders.POLICY_LOSS, { ...args, clipped, jobs: args.rows }, policyTeam(args));
    },
    sample: (args) => launch(shaders.SAMPLE, { ...args, jobs: args.rows }, policyTeam(args)),
    // Only the device knows the number of rows, so there is a job for every row that could fit.
    advantages: (args) =>
      launch(shaders.ADVANTAGES, { ...args, jobs: Math.floor(args.out.length / 3) }),
    adamW: (args) => adamW(launcher, args),
  };
}
