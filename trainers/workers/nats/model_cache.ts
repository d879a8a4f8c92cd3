/** The base models that a worker has fetched, each in a folder named by the hashes of its files. */

import { dirname, join } from "node:path";
import { dataFolder } from "../../../envs/data_folder.ts";
import { InputError, messageOf } from "../../../util/errors.ts";
import { exists } from "../../../util/fs.ts";
import { waitForLock } from "../../../util/lock.ts";
import type { BlobStore } from "./blob_store.ts";
import { type Content, encode, hashContent, type RunManifest } from "./messages.ts";

/** Returns the folder, after fetching the files that it lacks. */
export async function cacheModel(
  { files }: RunManifest,
  shelf: BlobStore,
  signal?: AbortSignal,
): Promise<string> {
  const folder = join(dirname(dataFolder("boxoban")), "workers", hashContent(encode(files)).hash);
  // Workers on one machine share one download.
  using _lock = await waitForLock(join(folder, "lock"), signal).catch((error) =>
    refuse(folder, error)
  );
  for (const { name, content } of files) {
    if (!await exists(join(folder, name))) await fetchFile(shelf, content, join(folder, name));
  }
  return folder;
}

/** The file gets its name only once its hash is checked. */
async function fetchFile(shelf: BlobStore, content: Content, path: string): Promise<void> {
  const draft = `${path}.partial`, failed = (error: unknown): never => refuse(path, error);
  {
    using file = await Deno.create(draft).catch(failed);
    // The client reads ahead without limit, so only a write that blocks holds it back.
    await shelf.stream(content, (chunk) => {
      try {
        while (chunk.length > 0) chunk = chunk.subarray(file.writeSync(chunk));
      } catch (error) {
        failed(error);
      }
    });
    await file.syncData().catch(failed);
  }
  await Deno.rename(draft, path).catch(failed);
}

function refuse(path: string, error: unknown): never {
  throw new InputError(`cannot write ${path}: ${messageOf(error)}`, { cause: error });
}
