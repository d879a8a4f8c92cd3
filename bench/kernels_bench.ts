/** Times the realistic cases of the kernel table on both backends. Needs no permissions. */

import type { Backend } from "../kernels/backend.ts";
import { callsOf, type Case } from "../kernels/cases/case.ts";
import { callKernel, uploadArgs } from "../kernels/cases/run.ts";
import { BUILT_IN_CASES, SMOLLM2_CASES } from "../kernels/cases/table.ts";
import { findAdapter, openBackend } from "../kernels/open.ts";
import { Scope } from "../kernels/scope.ts";

/**
 * Each sample is several calls and one read. On `webgpu` that read takes 12 ms by itself, which the
 * first group shows, so a sample of a single small call would time nothing else.
 */
const MODELS = [
  { model: "built-in", cases: BUILT_IN_CASES, calls: 16 },
  { model: "SmolLM2-135M", cases: SMOLLM2_CASES, calls: 1 },
];

const backends = [await openBackend({ backend: "cpu" })];
if (await findAdapter()) backends.push(await openBackend({ backend: "webgpu" }));
else console.log("No WebGPU adapter was found, so only the cpu backend is timed.");
for (const { name, device, variants } of backends) {
  console.log(`${name}: ${device}`, ...Object.values(variants));
}
addEventListener("unload", () => backends.forEach((backend) => backend[Symbol.dispose]()));

function benchOnBackends(
  group: string,
  sample: (backend: Backend, timer: Deno.BenchContext) => Promise<void>,
): void {
  for (const backend of backends) {
    const { name } = backend;
    // Deno waits only for a function that is itself declared async.
    const options = { name, group, baseline: name === "cpu", n: 3, warmup: 1 };
    Deno.bench(options, async (timer) => await sample(backend, timer));
  }
}

async function timeCalls(
  backend: Backend,
  timer: Deno.BenchContext,
  call: () => void,
): Promise<void> {
  using scope = new Scope(backend);
  const word = scope.zeros(1);
  await backend.read([word]);
  timer.start();
  call();
  await backend.read([word]);
  timer.end();
}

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
