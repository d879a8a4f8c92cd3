/** The check of a GPU's results that `auto` makes before it uses the GPU. */

import { createHash } from "node:crypto";
import { dirname } from "node:path";
import { cachePath } from "../util/cache_dir.ts";
import { exists, writeJson } from "../util/fs.ts";
import type { Backend } from "./backend.ts";
import type { Case } from "./cases/case.ts";
import { worstError } from "./cases/compare.ts";
import { listModelCases, type ModelShape } from "./cases/model.ts";
import { runCase } from "./cases/run.ts";
import { openCpu } from "./cpu/backend.ts";
import * as shaders from "./webgpu/shaders.ts";

/**
 * The largest relative difference from `cpu` that passes. Both sides round in f32, and over a real
 * vocabulary that alone can come near the 1e-4 of the small cases. A test holds each side within a
 * quarter of this from float64.
 */
export const CHECK_TOLERANCE = 2e-3;

/** The shape that is checked when the caller has no model. */
const ANY_MODEL: ModelShape = {
  vocabulary: 4096,
  width: 256,
  mlpWidth: 512,
  heads: 4,
  kvHeads: 2,
  headDim: 64,
  format: "f32",
};

export function listCheckCases(model: ModelShape): Case[] {
  const sizes = { rows: 70, depth: 45, decodingRows: 3, decisions: 9, maxOutputs: 136 };
  return listModelCases(model, sizes);
}

/** Throws if a kernel is wrong at the model's shapes. A pass is cached, and a failure is not. */
export async function checkGpu(
  gpu: Backend,
  { vendor, device, description }: GPUAdapterInfo,
  model = ANY_MODEL,
): Promise<void> {
  const cases = listCheckCases(model), names = cases.map(({ name }) => name);
  const conditions = [vendor, device, description, gpu.variants, Deno.version.deno, shaders, names];
  const record = findRecordPath(conditions);
  if (record && await exists(record).catch(() => false)) return;

  using cpu = await openCpu({ threads: 1 });
  for (const testCase of cases) {
    const { error } = worstError(await runCase(gpu, testCase), await runCase(cpu, testCase));
    if (error <= CHECK_TOLERANCE) continue;
    throw new Error(
      `its ${testCase.kernel} kernel gives wrong results (a relative error of ` +
        `${error.toExponential(1)}), which a newer graphics driver may fix`,
    );
  }
  if (!record) return;
  // A cache that cannot be written only means that the next run checks again.
  await Deno.mkdir(dirname(record), { recursive: true })
    .then(() => writeJson(record, { adapter: description, passed: names }))
    .catch(() => {});
}

/** Returns the file that records a pass, or undefined if Deno would have to ask for permission. */
function findRecordPath(conditions: unknown): string | undefined {
  const isAllowed = (["env", "sys", "read", "write"] as const)
    .every((name) => Deno.permissions.querySync({ name }).state === "granted");
  if (!isAllowed) return undefined;
  const hash = createHash("sha256").update(JSON.stringify(conditions)).digest("hex");
  return cachePath("gpu-checks", `${hash.slice(0, 16)}.json`);
}
