/** The backends that `deno bench` times. It needs no permissions, but native code needs `--allow-ffi`. */

import type { Backend } from "../../kernels/backend.ts";
import { findAdapter, openBackend } from "../../kernels/open.ts";
import { Scope } from "../../kernels/scope.ts";

const backends = [await openBackend({ backend: "cpu" })];
if (await findAdapter()) backends.push(await openBackend({ backend: "webgpu" }));
else console.log("No WebGPU adapter was found, so only the cpu backend is timed.");
for (const { name, device, variants } of backends) {
  console.log(`${name}: ${device}`, ...Object.values(variants));
}
addEventListener("unload", () => backends.forEach((backend) => backend[Symbol.dispose]()));

export function benchOnBackends(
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

/** Times `call` until the device has done what it asked for. */
export async function timeCalls(
  backend: Backend,
  timer: Deno.BenchContext,
  call: () => unknown,
): Promise<void> {
  using scope = new Scope(backend);
  const word = scope.zeros(1);
  await backend.read([word]);
  timer.start();
  await call();
  await backend.read([word]);
  timer.end();
}
