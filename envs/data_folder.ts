/** Where `deno task data` keeps the data sets, and where environments look for them. */

import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { InputError } from "../util/errors.ts";
import { exists } from "../util/fs.ts";

export type DataSet = "alfworld" | "webshop" | "boxoban";

/** `REMATCH_CACHE`, or else `rematch` in the user's cache folder. */
export function dataFolder(name: DataSet): string {
  const userCache = Deno.env.get("XDG_CACHE_HOME") || join(homedir(), ".cache");
  return resolve(Deno.env.get("REMATCH_CACHE") || join(userCache, "rematch"), name);
}

/** The data set's folder, or an error that says how to get it. */
export async function requireData(name: DataSet): Promise<string> {
  const folder = dataFolder(name);
  if (await exists(folder)) return folder;
  throw new InputError(
    `the ${name} data is not in ${folder}: run "deno task data ${name}", or name a copy with --data`,
  );
}
