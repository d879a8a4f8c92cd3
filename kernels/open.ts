/** Chooses and opens a backend. */

import { InputError, messageOf } from "../util/errors.ts";
import type { Backend, Precision } from "./backend.ts";
import type { ModelShape } from "./cases/model.ts";
import { openCpu } from "./cpu/backend.ts";

export interface BackendChoice {
  /** `auto` takes a hardware GPU that passes a check, unless the model is small. Else `cpu`. */
  backend: "auto" | "webgpu" | "cpu";
  /** For `cpu`. Default: one per core. */
  threads?: number;
  /** For `cpu`. Default `f32`. */
  precision?: Precision;
}

/** A model's shape, and the size of its weights. */
export interface ModelDescription extends ModelShape {
  /** The number of weights. */
  weights: number;
  bytes: number;
  /** The size of the largest array of weights. */
  largestBytes: number;
}

export interface AutoOptions {
  /** The model that will run. Without it, the work is taken to be large enough for a GPU. */
  model?: ModelDescription;
  /** Is told why a hardware GPU is not used. */
  onFallback?: (message: string) => void;
}

/**
 * The most weights that `auto` keeps on `cpu`. Deno waits 12 ms for every read from a GPU, and for
 * a model this small those waits outlast the arithmetic.
 */
const MAX_CPU_WEIGHTS = 2 ** 21;

/** The limits that the shaders rely on. They are WebGPU's defaults. */
const REQUIRED_LIMITS = {
  maxBindGroups: 4,
  maxBufferSize: 2 ** 28,
  maxStorageBufferBindingSize: 2 ** 27,
  maxStorageBuffersPerShaderStage: 8,
  maxComputeWorkgroupStorageSize: 2 ** 14,
  maxComputeInvocationsPerWorkgroup: 256,
  maxComputeWorkgroupSizeX: 256,
  maxComputeWorkgroupsPerDimension: 65_535,
} as const;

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

/** Opens a backend. `variants` repeats an earlier choice of kernels. */
export async function openBackend(
  { backend, threads, precision }: BackendChoice,
  variants?: Backend["variants"],
  { model, onFallback }: AutoOptions = {},
): Promise<Backend> {
  if (backend === "webgpu") {
    const adapter = await findAdapter();
    if (adapter) return await openAdapter(adapter, variants);
    throw new InputError(
      "no WebGPU adapter was found: install a graphics driver, or use the cpu backend",
    );
  }
  const wantsGpu = backend === "auto" && (!model || model.weights > MAX_CPU_WEIGHTS);
  const adapter = wantsGpu ? await findAdapter() : null;
  // `cpu` is faster than a software adapter.
  if (adapter && !adapter.info.isFallbackAdapter) {
    try {
      return await openChecked(adapter, variants, model);
    } catch (error) {
      const name = adapter.info.description || adapter.info.vendor;
      onFallback?.(`using the cpu backend, not the GPU (${name}): ${messageOf(error)}`);
    }
  }
  return await openCpu({ threads, precision, variants });
}

async function openAdapter(adapter: GPUAdapter, variants?: Backend["variants"]): Promise<Backend> {
  for (const [name, needed] of Object.entries(REQUIRED_LIMITS)) {
    const offered = adapter.limits[name as keyof typeof REQUIRED_LIMITS]!;
    if (offered >= needed) continue;
    throw new InputError(`the adapter's ${name} is ${offered}, and the kernels need ${needed}`);
  }
  const { openWebGpu } = await import("./webgpu/backend.ts");
  return await openWebGpu(adapter, variants);
}

/** Opens a GPU, and throws the reason if it cannot hold the model or computes it wrongly. */
async function openChecked(
  adapter: GPUAdapter,
  variants?: Backend["variants"],
  model?: ModelDescription,
): Promise<Backend> {
  using onFailure = new DisposableStack();
  const gpu = onFailure.use(await openAdapter(adapter, variants));
  if (model) await checkRoom(gpu, model);
  const { checkGpu } = await import("./check_gpu.ts");
  await checkGpu(gpu, adapter.info, model);
  onFailure.move();
  return gpu;
}

async function checkRoom(gpu: Backend, { bytes, largestBytes }: ModelDescription): Promise<void> {
  const size = (bytes: number): string => `${Math.ceil(bytes / 1e6)} MB`;
  const allowed = 4 * gpu.maxArrayWords;
  if (largestBytes > allowed) {
    throw new Error(`it allows arrays of ${size(allowed)}, and one takes ${size(largestBytes)}`);
  }
  const free = await gpu.deviceMemory!.probe(bytes);
  if (free < bytes) {
    throw new Error(`it has ${size(free)} free, and the weights take ${size(bytes)}`);
  }
}
