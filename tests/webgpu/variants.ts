/** The source of every shader variant that a GPU can get, collected by calling kernels at real sizes. */

import type { Backend } from "../../kernels/backend.ts";
import { callsOf } from "../../kernels/cases/case.ts";
import { callKernel, uploadArgs } from "../../kernels/cases/run.ts";
import { AWKWARD_CASES } from "../../kernels/cases/table.ts";
import { Scope } from "../../kernels/scope.ts";
import { MATMUL_VARIANTS } from "../../kernels/webgpu/tilings.ts";
import { openRecorder } from "./recorder.ts";

const FORMATS = ["f32", "bf16", "f16"] as const;
/** The usual sizes of a head, and one on each side of every size at which the tile changes. */
const HEAD_DIMS = [16, 24, 32, 40, 64, 80, 96, 128, 136, 192, 256];

/** Calls a kernel with these settings, and an array of 2²⁸ words for each name in `arrays`. */
function callLarge(
  backend: Backend,
  kernel: keyof Backend,
  arrays: string,
  settings: object,
): void {
  using scope = new Scope(backend);
  const args = Object.fromEntries(arrays.split(" ").map((name) => [name, scope.allocate(2 ** 28)]));
  (backend[kernel] as (args: object) => void)({ ...args, ...settings });
}

function callProducts(backend: Backend): void {
  for (const layout of ["nt", "nn", "tn"]) {
    for (const format of layout === "tn" ? ["f32"] : FORMATS) {
      callLarge(backend, "matmul", "a b c", {
        layout,
        format,
        m: 2048,
        n: 3072,
        k: 1024,
        accumulate: false,
      });
    }
  }
}

function callDecoding(backend: Backend): void {
  for (const norm of [undefined, { gain: backend.allocate(1024), epsilon: 1e-6 }]) {
    for (const format of FORMATS) {
      for (const rows of [1, 4, 8, 256]) {
        for (const [inputs, outputs] of [[64, 64], [1024, 1024], [1024, 151_936]]) {
          callLarge(backend, "linear", "x weight y", {
            rows,
            inputs,
            sections: [outputs],
            format,
            norm,
          });
        }
      }
    }
  }
}

function callRowKernels(backend: Backend): void {
  const attention = "q k v positions pathStarts paths out logSums";
  for (const headDim of HEAD_DIMS) {
    const heads = { rows: 64, heads: 16, kvHeads: 8, headDim };
    callLarge(backend, "attention", attention, heads);
    callLarge(backend, "attention", attention, { ...heads, paths: backend.allocate(64) });
    callLarge(backend, "attentionBackward", `${attention} ends dOut dq dk dv`, heads);
  }
  for (const width of [64, 576, 896, 1024, 2048, 2560, 4096, 8192]) {
    const norm = { rows: 64, width, epsilon: 1e-6, accumulate: true };
    callLarge(backend, "rmsNorm", "x gain y", norm);
    callLarge(backend, "rmsNormBackward", "x gain dy dx dGain", norm);
  }
  const policies = { rows: 64, columns: 151_936, temperature: 1 };
  const lists = "logits allowedStarts allowed chosen";
  callLarge(backend, "sample", `${lists} draws logProbs`, { ...policies, topK: 20, topP: 0.8 });
  const loss = { clip: 0.2, clipHigh: 0.2, dualClip: 3, scale: 1 };
  callLarge(backend, "policyLoss", `${lists} targets stats`, { ...policies, ...loss });
}

function callTable(backend: Backend): void {
  for (const { kernel, build } of AWKWARD_CASES) {
    using scope = new Scope(backend);
    const args = uploadArgs(scope, build());
    for (const name of callsOf(kernel)) callKernel(backend, name, args);
  }
}

/** The sources by label, which is the shader's name and then its constants. */
export async function collectSources(): Promise<Map<string, string>> {
  const sources = new Map<string, string>();
  async function collect(variants: Backend["variants"], call: (backend: Backend) => void) {
    using recorder = await openRecorder(variants);
    call(recorder.backend);
    for (const [label, code] of recorder.sources) sources.set(label, code);
  }
  for (const matmul of Object.keys(MATMUL_VARIANTS)) await collect({ matmul }, callProducts);
  for (const sums of ["subgroups", "tree"]) await collect({ sums }, callDecoding);
  await collect({}, callRowKernels);
  await collect({}, callTable);
  return sources;
}
