/** Where `deno task data` keeps the data sets, and where environments look for them. */

import { cachePath } from "../util/cache_dir.ts";
import { InputError } from "../util/errors.ts";
import { exists } from "../util/fs.ts";

export type DataSet = "alfworld" | "webshop" | "boxoban";

export function dataFolder(name: DataSet): string {
  return cachePath(name);
}

/** Returns the data set's folder, or throws an error that says how to get it. */
export async function requireData(name: DataSet): Promise<string> {
  const folder = dataFolder(name);
  if (await exists(folder)) return folder;
  throw new InputError(
    `the ${name} data is not in ${folder}: run "deno task data ${name}", or name a copy with --data`,
  );
}
