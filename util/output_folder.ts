/** Fills a folder that a user named, with all of its files or with none. */

import { mkdir, rm, rmdir } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { InputError } from "./errors.ts";
import { isSystemError, rename, WriteError } from "./fs.ts";

/** The subfolder in which files are written. One that a killed process left is removed. */
const PARTIAL = /^\.rematch-[0-9a-f]{8}\.partial$/;
/** Entries that the system puts in an otherwise empty folder or disk. */
const SYSTEM_ENTRIES = ["lost+found", ".DS_Store"];

/** Refuses a path that holds a file, or a folder with anything in it. */
export async function checkEmptyFolder(path: string): Promise<void> {
  const found = await Deno.stat(path).catch(() => undefined);
  if (!found) return;
  const isEmpty = found.isDirectory &&
    (await listNames(path)).every((name) => PARTIAL.test(name) || SYSTEM_ENTRIES.includes(name));
  if (!isEmpty) throw new InputError(`${resolve(path)} is not an empty folder: choose another`);
}

/**
 * Has `write` put files in a subfolder of `path`, and then moves them up. `path` must be absent or
 * empty. It is never replaced, so it may be the working directory, a mount point or a symbolic link.
 */
export async function fillFolder<T>(
  path: string,
  write: (folder: string) => Promise<T>,
): Promise<T> {
  await checkEmptyFolder(path);
  try {
    await using undo = new AsyncDisposableStack();
    const folder = await followLink(resolve(path));
    const created = await mkdir(folder, { recursive: true });
    undo.defer(async () => {
      for (let made = folder; created && made.length >= created.length; made = dirname(made)) {
        await rmdir(made).catch(() => {});
      }
    });
    for (const name of await listNames(folder)) {
      if (PARTIAL.test(name)) await rm(join(folder, name), { recursive: true });
    }
    const partial = join(folder, `.rematch-${crypto.randomUUID().slice(0, 8)}.partial`);
    await Deno.mkdir(partial);
    undo.defer(() => rm(partial, { recursive: true, force: true }));

    const result = await write(partial);
    // Readers take a folder with a config for a whole one, so the config is moved last.
    const isConfig = (name: string): number => Number(/^(adapter_)?config\.json$/.test(name));
    for (const name of (await listNames(partial)).sort((a, b) => isConfig(a) - isConfig(b))) {
      await rename(join(partial, name), join(folder, name));
      undo.defer(() => rm(join(folder, name), { recursive: true }));
    }
    await Deno.remove(partial);
    undo.move();
    return result;
  } catch (error) {
    throw isSystemError(error) ? new WriteError(resolve(path), error) : error;
  }
}

async function listNames(folder: string): Promise<string[]> {
  try {
    return await Array.fromAsync(Deno.readDir(folder), ({ name }) => name);
  } catch (error) {
    throw new WriteError(resolve(folder), error);
  }
}

/** Returns the path to which a symbolic link leads, even if nothing is there yet. */
async function followLink(path: string): Promise<string> {
  try {
    return await Deno.realPath(path);
  } catch (error) {
    if (!(error instanceof Deno.errors.NotFound)) throw error;
  }
  const target = await Deno.readLink(path).catch(() => undefined);
  return target ? await followLink(resolve(await Deno.realPath(dirname(path)), target)) : path;
}
