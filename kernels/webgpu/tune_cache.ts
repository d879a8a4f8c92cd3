/** Keeps each adapter's timings on disk. Without permission or a disk, it is timed anew. */

import { createHash } from "node:crypto";
import { dirname } from "node:path";
import { z } from "npm:zod@4.6.7";
import { cachePath } from "../../util/cache_dir.ts";
import { readJson, writeJson } from "../../util/fs.ts";
import { MATMUL_VARIANTS } from "./tilings.ts";

/** What is known of an adapter's tilings. */
export interface Tuning {
  /** The tilings that give the same bits. */
  candidates: string[];
  /** The fastest of them, for each shape that has been timed. */
  fastest: Record<string, string>;
}

export interface TuningCache {
  read(): Promise<Tuning | undefined>;
  write(tuning: Tuning): Promise<void>;
}

const TILING = z.enum(Object.keys(MATMUL_VARIANTS));
const TUNING = z.object({
  candidates: z.array(TILING).min(1),
  fastest: z.record(z.string(), TILING),
});

/** Whether the permissions for the cache are granted. Asking first keeps Deno from prompting. */
function mayUseCache(): boolean {
  return (["env", "sys", "read", "write"] as const)
    .every((name) => Deno.permissions.querySync({ name }).state === "granted");
}

/** The cache file. Its name hashes all that a timing depends on, so a new driver is timed again. */
function cacheFilePath({ vendor, device, description }: GPUAdapterInfo): string {
  const conditions = [vendor, device, description, Deno.version.deno, MATMUL_VARIANTS];
  const hash = createHash("sha256").update(JSON.stringify(conditions)).digest("hex");
  return cachePath("variants", `${hash.slice(0, 16)}.json`);
}

export function openTuningCache(adapter: GPUAdapterInfo): TuningCache {
  const file = mayUseCache() ? cacheFilePath(adapter) : undefined;
  return {
    read: async () => file ? await readJson(TUNING, file).catch(() => undefined) : undefined,
    async write(tuning) {
      if (!file) return;
      await Deno.mkdir(dirname(file), { recursive: true })
        .then(() => writeJson(file, { adapter: adapter.description, ...tuning }, { shared: true }))
        .catch(() => {});
    },
  };
}
