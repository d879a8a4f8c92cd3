/** Finds out whether a device's shaders can use subgroups, and how they must ask for them. */

const PROBE = `
  @compute @workgroup_size(32)
  fn main(@builtin(subgroup_id) index: u32, @builtin(num_subgroups) count: u32) {
    _ = subgroupAdd(index) + subgroupMin(count);
  }`;

/** WGSL requires this directive, and Deno's compiler refuses it. */
const DIRECTIVES = ["enable subgroups;", ""];

/** What a shader that uses subgroups must start with, or undefined if none compiles. */
export async function findSubgroupDirective(gpu: GPUDevice): Promise<string | undefined> {
  for (const directive of DIRECTIVES) {
    gpu.pushErrorScope("validation");
    gpu.createShaderModule({ code: directive + PROBE });
    if (!await gpu.popErrorScope()) return directive;
  }
}
