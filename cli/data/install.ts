/** Puts a data set in its folder, which appears only once it is whole. */

import { rm } from "node:fs/promises";
import { join, posix } from "node:path";
import { download } from "../../util/download.ts";
import { InputError, messageOf } from "../../util/errors.ts";
import { exists } from "../../util/fs.ts";
import { waitForLock } from "../../util/lock.ts";
import type { DataFile } from "./sources.ts";

const MAX_DOWNLOAD_BYTES = 2 ** 31;
const UNPACKED_LIMITS = { maxFiles: 100_000, maxBytes: 2 ** 32 };

export interface InstallOptions {
  /** Holds the same files, under their own names. */
  mirror?: URL;
  onDownload?: (file: string, done: number, total: number) => void;
  onUnpack?: (done: number, total: number) => void;
  signal?: AbortSignal;
}

export async function install(
  files: readonly DataFile[],
  folder: string,
  { mirror, onDownload, onUnpack, signal }: InstallOptions = {},
): Promise<void> {
  using _lock = await waitForLock(`${folder}.lock`, signal).catch((error: unknown) => {
    signal?.throwIfAborted();
    throw new InputError(`cannot write to ${folder}: ${messageOf(error)}`);
  });
  if (await exists(folder)) return;
  // Downloads outlive an interruption, and a half-unpacked folder does not.
  const downloads = `${folder}.downloads`, draft = `${folder}.partial`;
  await rm(draft, { recursive: true, force: true });
  await Deno.mkdir(draft);
  try {
    for (const { url, sha256, place } of files) {
      const name = posix.basename(url), path = join(downloads, name);
      await download(mirror ? new URL(name, mirror) : new URL(url), path, {
        checksum: sha256,
        maxBytes: MAX_DOWNLOAD_BYTES,
        onProgress: (done, total) => onDownload?.(name, done, total),
        signal,
      });
      if (!place) {
        await Deno.copyFile(path, join(draft, name));
        continue;
      }
      const { unzip } = await import("./unzip.ts");
      await unzip(path, draft, { ...UNPACKED_LIMITS, place, onProgress: onUnpack, signal })
        .catch(async (error: unknown) => {
          // A bad archive must not stand in for the next try's.
          if (!signal?.aborted) await Deno.remove(path);
          throw error;
        });
    }
    await Deno.rename(draft, folder);
    await Deno.remove(downloads, { recursive: true });
  } finally {
    await rm(draft, { recursive: true, force: true });
  }
}
