/** The base models that a worker has fetched, each in a folder named by the hashes of its files. */

import { createHash } from "node:crypto";
import { join } from "node:path";
import { cachePath } from "../../../util/cache_dir.ts";
import { InputError, messageOf } from "../../../util/errors.ts";
import { exists, rename } from "../../../util/fs.ts";
import { waitForLock } from "../../../util/lock.ts";
import type { BlobStore } from "./blob_store.ts";
import { type Content, encode, hashContent, type RunManifest } from "./messages.ts";

/** Returns the folder, after fetching the files that it lacks. */
export async function cacheModel(
  { files }: RunManifest,
  store: BlobStore,
  signal?: AbortSignal,
): Promise<string> {
  const folder = cachePath("workers", hashContent(encode(files)).hash);
  // Workers on one machine share one download.
  using _lock = await waitForLock(join(folder, "lock"), signal).catch((error) =>
    refuse(folder, error)
  );
  for (const { name, content } of files) {
    if (!await exists(join(folder, name))) await fetchFile(store, content, join(folder, name));
  }
  return folder;
}

/** Resumes any earlier download of the file, which gets its name only once its hash is checked. */
async function fetchFile(store: BlobStore, { hash, size }: Content, path: string): Promise<void> {
  const partial = `${path}.partial`, failed = (error: unknown): never => refuse(path, error);
  const digest = createHash("sha256");
  let start = 0;
  {
    using file = await Deno.open(partial, { create: true, read: true, append: true }).catch(failed);
    for await (const bytes of (await Deno.open(partial).catch(failed)).readable) {
      digest.update(bytes);
      start += bytes.length;
    }
    for await (let chunk of store.readUnchecked(hash, start, size)) {
      digest.update(chunk);
      while (chunk.length > 0) chunk = chunk.subarray(await file.write(chunk).catch(failed));
    }
    await file.syncData().catch(failed);
  }
  if (digest.digest("hex") === hash) return await rename(partial, path).catch(failed);
  await Deno.remove(partial).catch(failed);
  // After a resumed download, the damage may be in the part that was on this disk.
  await (start > 0 ? fetchFile(store, { hash, size }, path) : store.rejectDamaged(hash));
}

function refuse(path: string, error: unknown): never {
  throw new InputError(`cannot write ${path}: ${messageOf(error)}`, { cause: error });
}
