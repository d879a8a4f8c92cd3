/** Cases for the WGSL variants that only some adapters, or only real sizes, get. */

import type { Case } from "../../kernels/cases/case.ts";
import { policyLossCase, sampleCase } from "../../kernels/cases/learning.ts";
import { linearCase } from "../../kernels/cases/linear.ts";

const LAYER = { sections: [20, 8, 8], bias: true, sampling: "normed" } as const;

/** Decoding layers in which a whole team shares each sum, with 128 lanes and with 32. */
export const SLICED_LAYERS: readonly Case[] = [
  linearCase({ ...LAYER, rows: 1, inputs: 1096, format: "bf16", rank: 5 }),
  linearCase({ ...LAYER, rows: 7, inputs: 328, format: "f32", rank: 70, residual: "apart" }),
];

const POLICIES = { rows: 3, columns: 151_936, temperature: 0.7, allow: "mixed" } as const;

/** Policies over Qwen3's vocabulary. */
export const LARGE_POLICIES: readonly Case[] = [
  policyLossCase({ ...POLICIES, objective: "clipped" }),
  sampleCase({ ...POLICIES, topK: 20, topP: 0.8 }),
];
