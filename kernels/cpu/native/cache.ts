/** The copy on disk that a library from a URL needs, as the system loads code only from files. */

import { createHash, randomUUID } from "node:crypto";
import { homedir } from "node:os";
import { dirname, extname, join } from "node:path";
import { cachePath } from "../../../util/cache_dir.ts";

const DOWNLOAD_TIMEOUT_MS = 20_000;
const GROUP_WRITE = 0o020, OTHERS_WRITE = 0o002, STICKY = 0o1000;

function requirePermission(permission: Deno.PermissionDescriptor): void {
  if (Deno.permissions.querySync(permission).state === "granted") return;
  throw new Error(`caching it needs --allow-${permission.name}`);
}

function hasChecksum(bytes: Uint8Array, sha256: string): boolean {
  return createHash("sha256").update(bytes).digest("hex") === sha256;
}

/**
 * Throws if another user could replace a file in `folder`, or swap a folder above it. Above it, a
 * sticky folder such as /tmp is safe, and so is write access for the user's personal group.
 */
async function requirePrivate(folder: string): Promise<void> {
  const user = Deno.uid();
  for (let path = folder;; path = dirname(path)) {
    const { uid, gid, mode } = await Deno.stat(path), isAbove = path !== folder;
    const othersWrite = mode! &
      (isAbove && gid === user ? OTHERS_WRITE : OTHERS_WRITE | GROUP_WRITE);
    if ((uid !== user && uid !== 0) || (othersWrite && !(isAbove && mode! & STICKY))) {
      throw new Error(`other users can write to ${path}: set REMATCH_CACHE to a private folder`);
    }
    if (dirname(path) === path) return;
  }
}

async function openCacheFolder(): Promise<string> {
  for (const name of ["env", "sys", "read", "write"] as const) requirePermission({ name });
  // Deno cannot read who may write to a folder on Windows, so only the user's own profile is used.
  const isWindows = Deno.build.os === "windows";
  const root = isWindows ? join(homedir(), ".cache", "rematch") : cachePath();
  await Deno.mkdir(join(root, "native"), { recursive: true, mode: 0o700 });
  const folder = await Deno.realPath(join(root, "native"));
  if (!isWindows) await requirePrivate(folder);
  return folder;
}

async function download(url: URL, sha256: string): Promise<Uint8Array> {
  requirePermission({ name: "net", host: url.host });
  const response = await fetch(url, { signal: AbortSignal.timeout(DOWNLOAD_TIMEOUT_MS) });
  const bytes = await response.bytes();
  if (!response.ok) throw new Error(`its download failed with HTTP ${response.status}`);
  if (!hasChecksum(bytes, sha256)) throw new Error("its download has the wrong checksum");
  return bytes;
}

/** Returns the path of a file with this checksum, which is downloaded if it is missing or damaged. */
export async function cacheLibrary(url: URL, sha256: string): Promise<string> {
  const path = join(await openCacheFolder(), `${sha256}${extname(url.pathname)}`);
  const isCached = (): Promise<boolean> =>
    Deno.readFile(path).then((bytes) => hasChecksum(bytes, sha256), () => false);
  if (await isCached()) return path;
  // Several threads or processes may download at once, so each writes a file of its own.
  const partial = `${path}.${randomUUID()}.partial`;
  await Deno.writeFile(partial, await download(url, sha256), { mode: 0o700 });
  try {
    await Deno.rename(partial, path);
  } catch (error) {
    await Deno.remove(partial);
    // Windows does not replace a library that another process has just cached and loaded.
    if (!await isCached()) throw error;
  }
  return path;
}
