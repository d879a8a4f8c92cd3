/** Keeps each adapter's fastest matmul on disk. Without permission or a disk, it is timed anew. */

import { createHash } from "node:crypto";
import { dirname } from "node:path";
import { z } from "npm:zod@4.6.7";
import { cachePath } from "../../util/cache_dir.ts";
import { readJson, writeJson } from "../../util/fs.ts";
import { MATMUL_VARIANTS } from "./tilings.ts";

const ENTRY = z.object({ matmul: z.enum(Object.keys(MATMUL_VARIANTS)) });

/** Whether the permissions for the cache are granted. Asking first keeps Deno from prompting. */
function mayUseCache(): boolean {
  return (["env", "sys", "read", "write"] as const)
    .every((name) => Deno.permissions.querySync({ name }).state === "granted");
}

/** The cache file. Its name hashes all that a timing depends on, so a new driver is timed again. */
function cacheFilePath({ vendor, device, description }: GPUAdapterInfo, reads: string): string {
  const conditions = [vendor, device, description, reads, Deno.version.deno, MATMUL_VARIANTS];
  const hash = createHash("sha256").update(JSON.stringify(conditions)).digest("hex");
  return cachePath("variants", `${hash.slice(0, 16)}.json`);
}

export async function remembered(
  adapter: GPUAdapterInfo,
  reads: string,
  time: () => Promise<string>,
): Promise<string> {
  if (!mayUseCache()) return await time();
  const file = cacheFilePath(adapter, reads);
  const entry = await readJson(ENTRY, file).catch(() => undefined);
  if (entry) return entry.matmul;

  const matmul = await time();
  await Deno.mkdir(dirname(file), { recursive: true })
    .then(() => writeJson(file, { adapter: adapter.description, matmul }, { shared: true }))
    .catch(() => {});
  return matmul;
}
