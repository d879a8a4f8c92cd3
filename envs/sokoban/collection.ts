/** The levels of a file, or of a folder's files in the order of their paths. */

import { join } from "node:path";
import { InputError, messageOf } from "../../util/errors.ts";
import { readText, readUtf8 } from "../../util/fs.ts";
import { requireData } from "../data_folder.ts";
import type { Random } from "../environment.ts";
import type { Level } from "./level.ts";
import { isHeldOut } from "./split.ts";
import { type Drawing, findDrawings, parseLevel } from "./xsb.ts";

const LEVEL_FILE = /\.(txt|xsb|sok)$/i;
const MAX_DEPTH = 8;
const MAX_LEVELS = 2 ** 21;
/** Boxoban has 1.5 million levels, so past this many a level is checked when it is first played. */
const CHECKED_ON_LOAD = 10_000;
const RANDOM_TRIES = 64;

export class Collection {
  private constructor(private readonly path: string, readonly drawings: readonly Drawing[]) {}

  static async load(data: string): Promise<Collection> {
    const path = data === "boxoban" ? await requireData(data) : data;
    const isFolder = await Deno.stat(path).then(({ isDirectory }) => isDirectory, () => false);
    // Nobody has edited the downloaded files, and detecting their encoding would double the wait.
    const read = data === "boxoban" ? readUtf8 : readText;
    const drawings: Drawing[] = [];
    for (const file of isFolder ? await levelFiles(path) : [path]) {
      const found = findDrawings(await read(file), file);
      for (const drawing of found) {
        // The last one shows whether the file is cut short.
        if (drawings.push(drawing) <= CHECKED_ON_LOAD || drawing === found.at(-1)) {
          parseLevel(drawing);
        }
      }
      if (drawings.length > MAX_LEVELS) {
        throw new InputError(`${path} has more than ${MAX_LEVELS} levels`);
      }
    }
    if (drawings.length > 0) return new Collection(path, drawings);
    const where = isFolder ? " in a .txt, .xsb or .sok file" : "";
    throw new InputError(`${path} has no Sokoban level${where}`);
  }

  /** The first instances are the levels in order. Each later one draws from its side of the split. */
  level(instance: number, random: Random, heldOut: boolean): Level {
    const { drawings, path } = this;
    if (instance < drawings.length) return parseLevel(drawings[instance]);
    for (let tries = 0, index = 0; tries < RANDOM_TRIES + drawings.length; tries++) {
      index = tries < RANDOM_TRIES ? random.int(drawings.length) : (index + 1) % drawings.length;
      const level = parseLevel(drawings[index]);
      if (isHeldOut(level) === heldOut) return level;
    }
    throw new InputError(
      `none of the ${drawings.length} levels of ${path} is ${
        heldOut ? "held out" : "for training"
      }` +
        ": a level's layout decides, and about one in four is held out",
    );
  }
}

async function levelFiles(folder: string, depth = 0): Promise<string[]> {
  if (depth > MAX_DEPTH) throw new InputError(`${folder} is more than ${MAX_DEPTH} folders deep`);
  const entries = await Array.fromAsync(Deno.readDir(folder)).catch((error) => {
    throw new InputError(`cannot read ${folder}: ${messageOf(error)}`);
  });
  const files: string[] = [];
  for (const { name, isDirectory } of entries.sort((a, b) => a.name < b.name ? -1 : 1)) {
    if (name.startsWith(".")) continue;
    if (isDirectory) files.push(...await levelFiles(join(folder, name), depth + 1));
    else if (LEVEL_FILE.test(name)) files.push(join(folder, name));
  }
  return files;
}
