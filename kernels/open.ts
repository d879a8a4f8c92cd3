import { InputError } from "../util/errors.ts";
import type { Backend } from "./backend.ts";
import { openCpu } from "./cpu/backend.ts";

export interface BackendChoice {
  /** `auto` takes a hardware adapter if there is one: `cpu` is faster than a software adapter. */
  backend: "auto" | "webgpu" | "cpu";
  /** For `cpu`. Default: one per core. */
  threads?: number;
}

const RUNTIME_DIR = "XDG_RUNTIME_DIR";

/**
 * Sets XDG_RUNTIME_DIR until disposal, if it is unset and Deno allows that without a prompt. Mesa
 * looks there for a Wayland socket, which computing does not need, and prints errors if it is
 * unset.
 */
function silenceMesa(): Disposable | undefined {
  if (Deno.build.os !== "linux") return undefined;
  const { state } = Deno.permissions.querySync({ name: "env", variable: RUNTIME_DIR });
  if (state !== "granted" || Deno.env.get(RUNTIME_DIR)) return undefined;
  Deno.env.set(RUNTIME_DIR, "/nonexistent");
  return { [Symbol.dispose]: () => Deno.env.delete(RUNTIME_DIR) };
}

/** The fastest WebGPU adapter, or null on a machine without a graphics driver. */
export async function findAdapter(): Promise<GPUAdapter | null> {
  using _silence = silenceMesa();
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
    const { openWebGpu } = await import("./webgpu/backend.ts");
    return await openWebGpu(adapter, variants);
  }
  return await openCpu({ threads });
}
