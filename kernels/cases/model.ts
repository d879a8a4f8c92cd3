/** Cases at the shapes of one model, for the check of a GPU and for `bench:gpu`. */

import type { WeightFormat } from "../backend.ts";
import { attentionBackwardCase, attentionCase, decodingCase } from "./attention.ts";
import type { Case } from "./case.ts";
import {
  gatherBackwardCase,
  gatherCase,
  matmulCase,
  rmsNormBackwardCase,
  rmsNormCase,
  splitHeadsBackwardCase,
  splitHeadsCase,
  swigluBackwardCase,
  swigluCase,
} from "./layers.ts";
import { adamWCase, advantagesCase, policyLossCase, sampleCase } from "./learning.ts";
import { linearBackwardCase, linearCase } from "./linear.ts";

/** The sizes of a model that decide which variants of the kernels run. */
export interface ModelShape {
  vocabulary: number;
  width: number;
  mlpWidth: number;
  heads: number;
  kvHeads: number;
  headDim: number;
  /** Whether each query and key head has an RMSNorm. Default true. */
  headNorms?: boolean;
  format: WeightFormat;
}

/** How much work the cases do. */
export interface CaseSizes {
  /** The rows of a training pass. */
  rows: number;
  /** The longest path of attention. */
  depth: number;
  /** The rows of a decoding step. */
  decodingRows: number;
  /** The rows of the loss. */
  decisions: number;
  /** The most outputs that one matrix of weights keeps. */
  maxOutputs: number;
}

/**
 * Lists cases that cover every kernel. None uses top-p or the clipped objective, where a rounding
 * error at a threshold changes the result by a whole step.
 */
export function listModelCases(model: ModelShape, sizes: CaseSizes): Case[] {
  const { vocabulary, width, mlpWidth, heads, kvHeads, headDim, headNorms = true, format } = model;
  const { rows, depth, decodingRows, decisions, maxOutputs } = sizes;
  const capped = (outputs: number): number => Math.min(outputs, maxOutputs);
  const sections = [heads, kvHeads, kvHeads].map((count) => capped(count * headDim));
  const qkv = { rows, inputs: width, sections, format, rank: 16 };
  const down = { ...qkv, inputs: mlpWidth, sections: [capped(width)], residual: "y" } as const;
  const head = { layout: "nt", format, n: capped(vocabulary), k: width } as const;
  const split = { rows, heads, kvHeads, headDim, normed: headNorms };
  const tree = { rows, heads, kvHeads, headDim, depth, roots: 1 };
  const policy = { columns: vocabulary, temperature: 1, allow: "all" } as const;
  return [
    gatherCase({ rows, width, tableRows: 64, format }),
    gatherBackwardCase({ rows, width, tableRows: 64 }),
    matmulCase({ ...head, m: decodingRows, accumulate: false }),
    matmulCase({ ...head, m: decisions, accumulate: false }),
    linearCase({ ...qkv, rows: decodingRows, sampling: "normed" }),
    linearCase({ ...down, rows: decodingRows, sampling: "plain" }),
    linearCase(down),
    linearBackwardCase(qkv),
    rmsNormCase({ rows, width }),
    rmsNormBackwardCase({ rows, width, accumulate: true, frozen: false }),
    splitHeadsCase(split),
    splitHeadsBackwardCase({ ...split, frozen: false }),
    decodingCase({ rows: decodingRows, heads, kvHeads, headDim, prompt: depth, depth: 32 }),
    attentionCase(tree),
    attentionBackwardCase(tree),
    swigluCase({ rows, width: mlpWidth }),
    swigluBackwardCase({ rows, width: mlpWidth }),
    policyLossCase({ ...policy, rows: decisions, objective: "likelihood" }),
    sampleCase({ ...policy, rows: decodingRows, topK: 20, topP: 1 }),
    advantagesCase({ groups: 16, groupSize: 24, standardize: true }),
    adamWCase({ length: rows * width, step: 10, maxNorm: 1 }),
  ];
}
