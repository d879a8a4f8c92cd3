import { InputError } from "../util/errors.ts";
import type { Backend } from "./backend.ts";
import { openCpu } from "./cpu/backend.ts";
import { openWebGpu } from "./webgpu/backend.ts";

export interface BackendChoice {
  /** `auto` takes a hardware adapter if there is one: `cpu` is faster than a software adapter. */
  backend: "auto" | "webgpu" | "cpu";
  /** For `cpu`. Default: one per core. */
  threads?: number;
}

/** The fastest WebGPU adapter, or null on a machine without a graphics driver. */
export async function findAdapter(): Promise<GPUAdapter | null> {
  return await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" }) ?? null;
}

/** Opens a backend. `variants` repeats an earlier choice of WGSL kernels instead of timing them. */
export async function openBackend(
  { backend, threads }: BackendChoice,
  variants?: Readonly<Record<string, string>>,
): Promise<Backend> {
  const adapter = backend === "cpu" ? null : await findAdapter();
  if (backend === "webgpu" && !adapter) {
    throw new InputError(
      "no WebGPU adapter was found: install a graphics driver, or use the cpu backend",
    );
  }
  if (adapter && (backend === "webgpu" || !adapter.info.isFallbackAdapter)) {
    return await openWebGpu(adapter, variants);
  }
  return await openCpu({ threads });
}
