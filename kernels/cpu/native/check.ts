/** The quick comparison with WebAssembly that native code must pass before it is used. */

import type { Backend } from "../../backend.ts";
import { attentionBackwardCase, decodingCase } from "../../cases/attention.ts";
import { TOLERANCE, worstError } from "../../cases/compare.ts";
import {
  rmsNormBackwardCase,
  rmsNormCase,
  splitHeadsBackwardCase,
  splitHeadsCase,
  swigluBackwardCase,
  swigluCase,
} from "../../cases/layers.ts";
import { linearBackwardCase, linearCase, withBf16Activations } from "../../cases/linear.ts";
import { runCase } from "../../cases/run.ts";

/** Small cases that reach every native kernel, layout and weight format, in either precision. */
const CASES = [
  linearBackwardCase({ rows: 13, inputs: 24, sections: [68, 4], format: "bf16", rank: 3 }),
  linearCase({ rows: 2, inputs: 32, sections: [12], format: "f16", rank: 1 }),
  linearCase({ rows: 2, inputs: 48, sections: [12], format: "bf16" }),
  attentionBackwardCase({ rows: 19, heads: 2, kvHeads: 1, headDim: 8, depth: 9, roots: 1 }),
  decodingCase({ rows: 2, heads: 1, kvHeads: 1, headDim: 16, prompt: 3, depth: 17 }),
  rmsNormCase({ rows: 2, width: 20 }),
  rmsNormBackwardCase({ rows: 2, width: 20, accumulate: true, frozen: false }),
  splitHeadsCase({ rows: 2, heads: 1, kvHeads: 1, headDim: 8, normed: true }),
  splitHeadsBackwardCase({
    rows: 2,
    heads: 1,
    kvHeads: 1,
    headDim: 8,
    normed: true,
    frozen: false,
  }),
  swigluCase({ rows: 2, width: 20 }),
  swigluBackwardCase({ rows: 2, width: 20 }),
].map(withBf16Activations);

/** Throws if `native` differs from `wasm` by more than rounding, or writes outside its outputs. */
export async function checkAgainstWasm(native: Backend, wasm: Backend): Promise<void> {
  for (const testCase of CASES) {
    const { error } = worstError(await runCase(native, testCase), await runCase(wasm, testCase));
    if (error > TOLERANCE) throw new Error(`its ${testCase.kernel} differs from WebAssembly's`);
  }
}
