/** The real adapter, with faults of a test's choosing. */

import { temporaryFolder } from "./folders.ts";

export interface FakeGpuOptions {
  /** Makes `auto` take it for a hardware GPU that it has never checked. */
  isNewHardware?: boolean;
  /** Buffers that would take the total past this many bytes are refused. A test may change it. */
  capacity?: number;
  /** Is asked at each submission, which fails for lack of memory if it returns true. */
  failsSubmit?: () => boolean;
  /** Changes the source of every shader. */
  editShader?: (code: string) => string;
  limits?: Record<string, number>;
}

export interface FakeGpu extends FakeGpuOptions, Disposable {
  counts: { adapters: number; shaders: number; refusals: number; bytes: number; peakBytes: number };
}

function overridden<T extends object>(target: T, changes: Record<string, unknown>): T {
  return new Proxy(target, { get: (_, key) => changes[key as string] ?? target[key as keyof T] });
}

function asHardware(info: GPUAdapterInfo): GPUAdapterInfo {
  return overridden(info, { description: "Fake GPU", isFallbackAdapter: false });
}

/** Replaces the adapter that `navigator.gpu` gives, and the cache folder, until disposal. */
export function installFakeGpu(options: FakeGpuOptions = {}): FakeGpu {
  const { gpu } = navigator, requestAdapter = gpu.requestAdapter;
  const cache = temporaryFolder(), usualCache = Deno.env.get("REMATCH_CACHE");
  if (options.isNewHardware) Deno.env.set("REMATCH_CACHE", cache.path);
  const fake: FakeGpu = {
    ...options,
    counts: { adapters: 0, shaders: 0, refusals: 0, bytes: 0, peakBytes: 0 },
    [Symbol.dispose]() {
      gpu.requestAdapter = requestAdapter;
      if (usualCache === undefined) Deno.env.delete("REMATCH_CACHE");
      else Deno.env.set("REMATCH_CACHE", usualCache);
      cache[Symbol.dispose]();
    },
  };
  gpu.requestAdapter = async (request) => {
    const adapter = (await requestAdapter.call(gpu, request))!;
    fake.counts.adapters++;
    return overridden(adapter, {
      info: options.isNewHardware ? asHardware(adapter.info) : adapter.info,
      limits: overridden(adapter.limits, fake.limits ?? {}),
      requestDevice: async (descriptor: GPUDeviceDescriptor) =>
        addFaults(await adapter.requestDevice(descriptor), fake),
    });
  };
  return fake;
}

/** A refusal is as WebGPU specifies: an invalid buffer, and an error in the innermost matching scope. */
function addFaults(device: GPUDevice, fake: FakeGpu): GPUDevice {
  const push = device.pushErrorScope.bind(device), pop = device.popErrorScope.bind(device);
  const createBuffer = device.createBuffer.bind(device);
  const createShaderModule = device.createShaderModule.bind(device);
  const submit = device.queue.submit.bind(device.queue);
  const scopes: { filter: GPUErrorFilter; error?: GPUError }[] = [], { counts } = fake;
  const refuse = () => {
    counts.refusals++;
    scopes.findLast(({ filter }) => filter === "out-of-memory")!.error ??= new GPUOutOfMemoryError(
      "not enough memory left",
    );
  };
  counts.bytes = 0;

  device.pushErrorScope = (filter) => (scopes.push({ filter }), push(filter));
  device.popErrorScope = () => {
    const { error } = scopes.pop()!;
    return pop().then((real) => error ?? real);
  };
  device.createBuffer = (descriptor) => {
    const { size } = descriptor;
    if (counts.bytes + size > (fake.capacity ?? Infinity)) {
      refuse();
      push("validation");
      const invalid = createBuffer({ size, usage: 0 });
      pop();
      return invalid;
    }
    const buffer = createBuffer(descriptor), destroy = buffer.destroy.bind(buffer);
    counts.bytes += size;
    buffer.destroy = () => (counts.bytes -= size, destroy());
    return buffer;
  };
  device.queue.submit = (commands) => {
    // A probe submits nothing while it holds memory, so it does not count.
    counts.peakBytes = Math.max(counts.peakBytes, counts.bytes);
    return fake.failsSubmit?.() ? void refuse() : submit(commands);
  };
  device.createShaderModule = ({ code, ...rest }) => {
    // The probe for subgroups, which every open makes, has no label.
    if (rest.label) counts.shaders++;
    return createShaderModule({ ...rest, code: fake.editShader?.(code) ?? code });
  };
  return device;
}
