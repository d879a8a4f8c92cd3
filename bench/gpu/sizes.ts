/** The models and amounts of work that `bench:gpu` times, at full size and for a rehearsal. */

import type { CaseSizes } from "../../kernels/cases/model.ts";
import type { Architecture } from "../../models/decoder/architecture.ts";
import type { PartialConfig } from "../../trainers/config/overlay.ts";
import { QWEN3_4B } from "../support/random_model.ts";

export interface NamedModel {
  name: string;
  architecture: Architecture;
}

export interface Sizes {
  /** The model of the kernel timings and of the race. */
  small: NamedModel;
  large: NamedModel;
  /** Only every so many of the table's cases are run. */
  caseStride: number;
  kernels: CaseSizes;
  /** The least time for which a kernel is repeated. */
  seconds: number;
  /** The size of each buffer in the measurement of bandwidth. */
  copyBytes: number;
  decoding: { batches: number[]; prompt: number; reply: number };
  /** Changes to the default iteration of tic-tac-toe. */
  iteration: PartialConfig;
  rounds: number;
}

export const FULL: Sizes = {
  small: {
    name: "Qwen3-0.6B",
    architecture: { ...QWEN3_4B, width: 1024, mlpWidth: 3072, layers: 28, heads: 16 },
  },
  large: {
    name: "Qwen3-4B",
    architecture: QWEN3_4B,
  },
  caseStride: 1,
  kernels: { rows: 2048, depth: 1000, decodingRows: 8, decisions: 64, maxOutputs: 16_384 },
  seconds: 0.25,
  copyBytes: 2 ** 27,
  decoding: { batches: [1, 8, 64], prompt: 256, reply: 64 },
  iteration: {},
  rounds: 3,
};

const TINY: NamedModel = {
  name: "a tiny Qwen3",
  architecture: {
    ...QWEN3_4B,
    ...{ vocabulary: 512, width: 16, mlpWidth: 32, layers: 1, maxPositions: 2048 },
    ...{ heads: 2, kvHeads: 1, headDim: 16 },
  },
};

export const REHEARSAL: Sizes = {
  small: TINY,
  large: TINY,
  caseStride: 80,
  kernels: { rows: 70, depth: 45, decodingRows: 2, decisions: 9, maxOutputs: 512 },
  seconds: 0.01,
  copyBytes: 2 ** 20,
  decoding: { batches: [2], prompt: 4, reply: 3 },
  iteration: { groupSize: 2, attempts: 2, maxTurns: 1, reflection: { maxTokens: 2 } },
  rounds: 1,
};
