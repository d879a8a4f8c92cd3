/** Times the realistic cases of the kernel table on both backends. Needs no permissions. */

import { callsOf, type Case } from "../kernels/cases/case.ts";
import { callKernel, uploadArgs } from "../kernels/cases/run.ts";
import { BUILT_IN_CASES, SMOLLM2_CASES } from "../kernels/cases/table.ts";
import { Scope } from "../kernels/scope.ts";
import { benchOnBackends, timeCalls } from "./support/backends.ts";

/**
 * Each sample is several calls and one read. On `webgpu` that read takes 12 ms by itself, which the
 * first group shows, so a sample of a single small call would time nothing else.
 */
const MODELS = [
  { model: "built-in", cases: BUILT_IN_CASES, calls: 16 },
  { model: "SmolLM2-135M", cases: SMOLLM2_CASES, calls: 1 },
];

/** Arguments are uploaded for every sample, since some kernels overwrite their inputs. */
function benchCase(group: string, { kernel, build }: Case, calls: number): void {
  benchOnBackends(group, async (backend, timer) => {
    using scope = new Scope(backend);
    const host = build();
    const copies = Array.from({ length: calls }, () => uploadArgs(scope, host));
    for (const forward of callsOf(kernel).slice(0, -1)) {
      for (const args of copies) callKernel(backend, forward, args);
    }
    await timeCalls(
      backend,
      timer,
      () => copies.forEach((args) => callKernel(backend, kernel, args)),
    );
  });
}

benchOnBackends("a read alone", (backend, timer) => timeCalls(backend, timer, () => {}));
for (const { model, cases, calls } of MODELS) {
  for (const testCase of cases) benchCase(`${model}: ${calls} × ${testCase.name}`, testCase, calls);
}
