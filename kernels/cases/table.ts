/** The one table of cases behind the tests, the gradient checks, `deno bench` and `doctor`. */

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
import { linearBackwardCase, linearCase, type LinearShape } from "./linear.ts";

const LAYOUTS = ["nt", "nn", "tn"] as const;
const HALF_FORMATS = ["bf16", "f16"] as const;

const TRAINING_LAYERS: readonly Parameters<typeof linearBackwardCase>[0][] = [
  { rows: 1, inputs: 4, sections: [4], format: "f32", rank: 1 },
  { rows: 67, inputs: 36, sections: [28, 12, 4], format: "f32", rank: 3, bias: true },
  { rows: 1031, inputs: 20, sections: [36], format: "f32", trained: true, bias: true },
  { rows: 13, inputs: 44, sections: [8, 20], format: "f32", rank: 5, trained: true },
  { rows: 1031, inputs: 24, sections: [20, 20], format: "bf16", rank: 8, withoutDx: true },
  { rows: 3, inputs: 576, sections: [196], format: "bf16", rank: 40, residual: "y" },
  { rows: 131, inputs: 328, sections: [72, 24, 24], format: "bf16", rank: 16, residual: "apart" },
  { rows: 70, inputs: 72, sections: [300, 268], format: "f16", rank: 7, residual: "y" },
  { rows: 6, inputs: 272, sections: [20, 12], format: "f32", rank: 16 },
  { rows: 37, inputs: 136, sections: [52], format: "f16", extreme: true },
  { rows: 21, inputs: 40, sections: [12, 16], format: "bf16", rank: 2, extreme: true },
];

const SAMPLING_LAYERS: readonly LinearShape[] = [1, 3, 8, 64].flatMap((rows): LinearShape[] => [
  {
    ...{ rows, inputs: 576, sections: [68, 20, 20], format: "bf16", rank: 16 },
    ...{ bias: true, sampling: "normed" },
  },
  { rows, inputs: 1096, sections: [76], format: "f16", rank: 5, residual: "y", sampling: "plain" },
  { rows, inputs: 68, sections: [132, 132], format: "f32", rank: 3, sampling: "normed" },
  { rows, inputs: 264, sections: [44], format: "f16", residual: "apart", extreme: true },
  { rows, inputs: 72, sections: [1028], format: "bf16", sampling: "normed", extreme: true },
]);

/** Sizes that fit no tile, on each side of every size at which a backend changes strategy. */
export const AWKWARD_CASES: readonly Case[] = [
  ...[
    { rows: 1, width: 4, tableRows: 1 },
    { rows: 131, width: 68, tableRows: 37 },
    { rows: 5, width: 576, tableRows: 11 },
  ].flatMap((shape) => [gatherCase(shape), gatherBackwardCase(shape)]),
  ...HALF_FORMATS.map((format) => gatherCase({ rows: 67, width: 72, tableRows: 37, format })),

  ...LAYOUTS.flatMap((layout) =>
    [[1, 1, 1], [7, 13, 5], [67, 131, 301], [3, 70, 580], [132, 76, 36], [20, 12, 1031], [
      65,
      9,
      64,
    ]]
      .map(([m, n, k], i) => matmulCase({ layout, m, n, k, accumulate: i % 3 === 1 || i === 5 }))
  ),

  ...[9, 10, 11, 12, 13, 14].map((m) =>
    matmulCase({ layout: m % 2 ? "nt" : "nn", m, n: 35, k: 570 + m, accumulate: m % 3 === 0 })
  ),
  matmulCase({ layout: "nn", m: 19, n: 1061, k: 18, accumulate: false }),
  matmulCase({ layout: "tn", m: 531, n: 17, k: 35, accumulate: false }),

  ...[7, 16, 17].map((m) =>
    matmulCase({ layout: "nt", format: "bf16", m, n: 71, k: 272, accumulate: m === 7 })
  ),
  ...HALF_FORMATS.flatMap((format) =>
    [[1, 1, 8], [3, 70, 584], [8, 13, 1032], [67, 131, 296]].flatMap(([m, lines, length], i) => [
      matmulCase({ layout: "nt", format, m, n: lines, k: length, accumulate: i === 1 }),
      matmulCase({ layout: "nn", format, m, n: length, k: lines, accumulate: i === 2 }),
    ])
  ),

  ...TRAINING_LAYERS.flatMap((shape) => [linearCase(shape), linearBackwardCase(shape)]),
  ...SAMPLING_LAYERS.map(linearCase),
  linearBackwardCase({
    rows: 37,
    inputs: 40,
    sections: [24, 8],
    format: "bf16",
    rank: 5,
    sampling: "plain",
  }),
  linearCase({
    rows: 301,
    inputs: 72,
    sections: [40, 8],
    format: "bf16",
    rank: 4,
    sampling: "normed",
  }),

  ...[[1, 4], [1031, 16], [67, 64], [13, 132], [3, 2560]].flatMap(([rows, width], i) => [
    rmsNormCase({ rows, width }),
    rmsNormBackwardCase({ rows, width, accumulate: i % 2 === 0, frozen: i === 2 }),
  ]),

  ...[
    { rows: 1, heads: 1, kvHeads: 1, headDim: 8, normed: false },
    { rows: 67, heads: 9, kvHeads: 3, headDim: 24, normed: false },
    { rows: 331, heads: 4, kvHeads: 2, headDim: 16, normed: true },
    { rows: 13, heads: 5, kvHeads: 1, headDim: 128, normed: true },
    { rows: 3, heads: 2, kvHeads: 2, headDim: 256, normed: true },
  ].flatMap((
    shape,
    i,
  ) => [splitHeadsCase(shape), splitHeadsBackwardCase({ ...shape, frozen: i === 3 })]),

  ...[
    { rows: 1, heads: 1, kvHeads: 1, headDim: 8, depth: 1, roots: 1 },
    { rows: 331, heads: 4, kvHeads: 2, headDim: 16, depth: 83, roots: 3 },
    { rows: 67, heads: 9, kvHeads: 3, headDim: 24, depth: 7, roots: 5 },
    { rows: 101, heads: 2, kvHeads: 1, headDim: 128, depth: 71, roots: 1 },
    { rows: 11, heads: 2, kvHeads: 2, headDim: 256, depth: 5, roots: 2 },
  ].flatMap((shape) => [attentionCase(shape), attentionBackwardCase(shape)]),
  attentionCase({ rows: 13, slots: 499, heads: 4, kvHeads: 2, headDim: 16, depth: 131, roots: 2 }),
  attentionCase({ rows: 67, slots: 331, heads: 5, kvHeads: 1, headDim: 24, depth: 131, roots: 1 }),
  decodingCase({ rows: 37, heads: 6, kvHeads: 2, headDim: 24, prompt: 71, depth: 45 }),
  decodingCase({ rows: 7, heads: 9, kvHeads: 3, headDim: 40, prompt: 107, depth: 45 }),
  decodingCase({ rows: 23, heads: 5, kvHeads: 1, headDim: 64, prompt: 9, depth: 83 }),
  decodingCase({ rows: 9, heads: 3, kvHeads: 1, headDim: 136, prompt: 131, depth: 5 }),
  attentionCase({ rows: 3, slots: 401, heads: 2, kvHeads: 1, headDim: 128, depth: 307, roots: 1 }),

  ...[{ rows: 1, width: 4 }, { rows: 67, width: 132 }].flatMap((
    shape,
  ) => [swigluCase(shape), swigluBackwardCase(shape)]),

  ...([
    { rows: 1, columns: 1, temperature: 1, allow: "all" },
    { rows: 131, columns: 13, temperature: 0.7, allow: "mixed" },
    { rows: 7, columns: 3001, temperature: 1.3, allow: "mixed" },
  ] as const).flatMap((shape) => [
    policyLossCase({ ...shape, objective: "likelihood" }),
    policyLossCase({ ...shape, objective: "clipped" }),
    ...[[0, 1], [5, 1], [0, 0.6], [20, 0.8]].map(([topK, topP]) =>
      sampleCase({ ...shape, topK, topP })
    ),
  ]),

  advantagesCase({ groups: 1, groupSize: 1, standardize: true }),
  advantagesCase({ groups: 67, groupSize: 23, standardize: true }),
  advantagesCase({ groups: 3, groupSize: 301, standardize: false }),

  adamWCase({ length: 4, step: 1, maxNorm: 100 }),
  adamWCase({ length: 70_004, step: 7, maxNorm: 50 }),
];

interface ModelShape {
  width: number;
  hidden: number;
  heads: number;
  kvHeads: number;
  headDim: number;
  vocabulary: number;
  format: WeightFormat;
  adapterLength: number;
  /** Rows in one step of sampling, and in one step of training. */
  samplingRows: number;
  trainingRows: number;
  decisions: number;
  depth: number;
}

/** The calls that a model of this shape spends its time in. */
function modelCases(model: ModelShape): Case[] {
  const { width, hidden, heads, kvHeads, headDim, depth, samplingRows, trainingRows: rows } = model;
  const gateUp = {
    rows,
    inputs: width,
    sections: [hidden, hidden],
    format: model.format,
    rank: 16,
  };
  const split = { rows, heads, kvHeads, headDim, normed: false };
  const tree = { rows, heads, kvHeads, headDim, depth, roots: 1 };
  const policy = { columns: model.vocabulary, temperature: 0.7, allow: "all" } as const;
  return [
    gatherCase({ rows, width, tableRows: 64 }),
    gatherBackwardCase({ rows, width, tableRows: 64 }),
    matmulCase({ layout: "nt", m: samplingRows, n: hidden, k: width, accumulate: false }),
    matmulCase({ layout: "nt", m: rows, n: hidden, k: width, accumulate: false }),
    matmulCase({ layout: "nn", m: rows, n: width, k: hidden, accumulate: false }),
    matmulCase({ layout: "tn", m: hidden, n: width, k: rows, accumulate: true }),
    linearCase({ ...gateUp, rows: samplingRows, sampling: "normed" }),
    linearCase(gateUp),
    linearBackwardCase(gateUp),
    rmsNormCase({ rows, width }),
    rmsNormBackwardCase({ rows, width, accumulate: true, frozen: true }),
    rmsNormBackwardCase({ rows, width, accumulate: true, frozen: false }),
    splitHeadsCase(split),
    splitHeadsBackwardCase({ ...split, frozen: true }),
    attentionCase({ ...tree, rows: samplingRows, slots: rows }),
    attentionCase(tree),
    attentionBackwardCase(tree),
    swigluCase({ rows, width: hidden }),
    swigluBackwardCase({ rows, width: hidden }),
    policyLossCase({ ...policy, rows: model.decisions, objective: "clipped" }),
    sampleCase({ ...policy, rows: samplingRows, topK: 20, topP: 0.8 }),
    adamWCase({ length: model.adapterLength, step: 10, maxNorm: 1 }),
  ];
}

export const BUILT_IN_CASES: readonly Case[] = [
  ...modelCases({
    width: 64,
    hidden: 128,
    heads: 4,
    kvHeads: 2,
    headDim: 16,
    vocabulary: 32,
    format: "f32",
    adapterLength: 49_152,
    samplingRows: 128,
    trainingRows: 2048,
    decisions: 1024,
    depth: 48,
  }),
  advantagesCase({ groups: 16, groupSize: 96, standardize: true }),
];

export const SMOLLM2_CASES: readonly Case[] = modelCases({
  width: 576,
  hidden: 1536,
  heads: 9,
  kvHeads: 3,
  headDim: 64,
  vocabulary: 49_152,
  format: "bf16",
  adapterLength: 4_884_480,
  samplingRows: 4,
  trainingRows: 256,
  decisions: 16,
  depth: 192,
});
