/** The folder in which Rematch keeps what it can download or compute again. */

import { homedir } from "node:os";
import { join, resolve } from "node:path";

/** Returns a path under `REMATCH_CACHE`, or else under `rematch` in the user's cache folder. */
export function cachePath(...names: string[]): string {
  const root = Deno.env.get("REMATCH_CACHE") ||
    join(Deno.env.get("XDG_CACHE_HOME") || join(homedir(), ".cache"), "rematch");
  return resolve(root, ...names);
}
