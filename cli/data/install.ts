/** Puts a data set in its folder, which appears only once it is whole. */

import { rm } from "node:fs/promises";
import { join, posix } from "node:path";
import { download } from "../../util/download.ts";
import { createAtomically, exists, isSystemError, WriteError } from "../../util/fs.ts";
import { waitForLock } from "../../util/lock.ts";
import type { DataFile } from "./sources.ts";

const MAX_DOWNLOAD_BYTES = 2 ** 31;
const UNPACKED_LIMITS = { maxFiles: 100_000, maxBytes: 2 ** 32 };

export interface InstallOptions {
  /** An address that holds the same files under their own names. */
  mirror?: URL;
  onDownload?: (file: string, done: number, total: number) => void;
  onUnpack?: (done: number, total: number) => void;
  onWarning?: (message: string) => void;
  signal?: AbortSignal;
}

export async function install(
  files: readonly DataFile[],
  folder: string,
  options: InstallOptions = {},
): Promise<void> {
  if (await exists(folder)) return;
  try {
    using _lock = await waitForLock(`${folder}.lock`, options.signal);
    if (await exists(folder)) return;
    // Downloads are kept apart, so that they can resume after an interruption.
    const downloads = `${folder}.downloads`;
    await createAtomically(folder, async (temporary) => {
      await rm(temporary, { recursive: true, force: true });
      await Deno.mkdir(temporary);
      for (const file of files) await installFile(file, downloads, temporary, options);
    });
    await Deno.remove(downloads, { recursive: true });
  } catch (error) {
    throw isSystemError(error) ? new WriteError(folder, error) : error;
  }
}

async function installFile(
  { url, sha256, place }: DataFile,
  downloads: string,
  folder: string,
  { mirror, onDownload, onUnpack, onWarning, signal }: InstallOptions,
): Promise<void> {
  const name = posix.basename(url), path = join(downloads, name);
  await download(mirror ? new URL(name, mirror) : new URL(url), path, {
    checksum: sha256,
    maxBytes: MAX_DOWNLOAD_BYTES,
    onProgress: (done, total) => onDownload?.(name, done, total),
    onWarning,
    signal,
  });
  if (!place) return await Deno.copyFile(path, join(folder, name));
  const { unzip } = await import("./unzip.ts");
  try {
    await unzip(path, folder, { ...UNPACKED_LIMITS, place, onProgress: onUnpack, signal });
  } catch (error) {
    // A bad archive is removed, so that the next try downloads it again.
    if (!signal?.aborted) await Deno.remove(path);
    throw error;
  }
}
