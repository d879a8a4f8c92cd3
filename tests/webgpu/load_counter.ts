/** Counts the bytes that shaders load from storage, by rewriting each load as it is compiled. */

const BINDING = 14;
/** The size of each type of element. A load of one field of a struct counts as all of it. */
const ELEMENT_BYTES: Record<string, number> = { u32: 4, f32: 4, vec2u: 8, vec4f: 16, Summary: 16 };

const COUNTER = `
  @group(0) @binding(${BINDING}) var<storage, read_write> loadedBytes: atomic<u32>;
  var<private> ownBytes: u32;
  fn counted(bytes: u32, index: u32) -> u32 { ownBytes += bytes; return index; }`;

/** Makes every index into a storage array, except on the left of an assignment, count its bytes. */
function instrument(code: string): string {
  let result = code;
  for (const [, name, type] of code.matchAll(/var<storage, \w+> (\w+): array<(\w+)>/g)) {
    const load = new RegExp(String.raw`(?<![\w.])${name}\[([^[\]]*)\](?! = )`, "g");
    result = result.replace(load, `${name}[counted(${ELEMENT_BYTES[type]}u, $1)]`);
  }
  return result.replace("run(job, lane);", "$& atomicAdd(&loadedBytes, ownBytes);")
    .replace("run(job, 0u);", "$& atomicAdd(&loadedBytes, ownBytes);") + COUNTER;
}

/**
 * Instruments every shader that a device compiles from now on. The function returned reads the bytes
 * loaded since its last call. The counter is a ninth storage buffer for some kernels.
 */
export function countLoads(device: GPUDevice): () => Promise<number> {
  const { STORAGE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
  const buffer = device.createBuffer({ size: 4, usage: STORAGE | COPY_SRC | COPY_DST });
  const { createShaderModule, createBindGroupLayout, createBindGroup } = device;
  /** Adds the counter's entry to the entries of group 0, which are those with the uniform. */
  const extend = <T extends { binding: number }>(entries: Iterable<T>, entry: T): T[] =>
    [...entries][0].binding === 0 ? [...entries, entry] : [...entries];
  const layoutEntry: GPUBindGroupLayoutEntry = {
    binding: BINDING,
    visibility: GPUShaderStage.COMPUTE,
    buffer: { type: "storage" },
  };
  device.createShaderModule = ({ code }) =>
    createShaderModule.call(device, { code: instrument(code) });
  device.createBindGroupLayout = ({ entries }) =>
    createBindGroupLayout.call(device, { entries: extend(entries, layoutEntry) });
  device.createBindGroup = ({ layout, entries }) =>
    createBindGroup.call(device, {
      layout,
      entries: extend(entries, { binding: BINDING, resource: { buffer } }),
    });

  return async () => {
    const copy = device.createBuffer({ size: 4, usage: MAP_READ | COPY_DST });
    const encoder = device.createCommandEncoder();
    encoder.copyBufferToBuffer(buffer, 0, copy, 0, 4);
    encoder.clearBuffer(buffer);
    device.queue.submit([encoder.finish()]);
    await copy.mapAsync(GPUMapMode.READ);
    return new Uint32Array(copy.getMappedRange())[0];
  };
}
