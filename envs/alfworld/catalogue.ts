/** Finds the playable games under a folder laid out as `…/SPLIT/TASK/TRIAL/game.tw-pddl`. */

import { join, resolve, sep } from "node:path";
import { InputError, messageOf } from "../../util/errors.ts";
import { readGameFile } from "./game_file.ts";

export const SPLITS = ["train", "valid_train", "valid_seen", "valid_unseen"] as const;

/** The task types, in the order in which ALFWorld numbers them. */
export const TASK_TYPES = [
  "pick_and_place_simple",
  "look_at_obj_in_light",
  "pick_clean_then_place_in_recep",
  "pick_heat_then_place_in_recep",
  "pick_cool_then_place_in_recep",
  "pick_two_obj_and_place",
] as const;

const GAME_FILE = "game.tw-pddl";
/** The deepest folder that is searched. Games lie five levels below a folder of data roots. */
const MAX_DEPTH = 7;
const MAX_ENTRIES = 200_000;

export interface Selection {
  trainSplits: readonly string[];
  split: string;
  taskTypes: readonly string[];
}

/** Paths, in the order of their splits, tasks and trials. */
export interface Catalogue {
  training: string[];
  evaluation: string[];
}

export async function findGames(data: string, selection: Selection): Promise<Catalogue> {
  const found = (await gameFilesIn(resolve(data))).sort().map((path) => {
    const [split, task = "", trial] = path.split(sep).slice(-4);
    return { path, split, task, game: `${task}/${trial}` };
  });
  // A game that two roots file under different splits is evaluation's alone.
  const heldOut = new Set(
    found.filter(({ split }) => split === selection.split).map(({ game }) => game),
  );
  const taken = new Set<string>();
  const playable = async (split: string): Promise<string[]> => {
    const paths: string[] = [];
    const candidates = found.filter((one) => one.split === split)
      .sort((a, b) => a.game < b.game ? -1 : Number(a.game > b.game));
    for (const { path, task, game } of candidates) {
      if (taken.has(game) || (split !== selection.split && heldOut.has(game))) continue;
      if (!selection.taskTypes.includes(task.split("-")[0]) || task.includes("Sliced")) continue;
      if (!(await readGameFile(path)).solvable) continue;
      taken.add(game);
      paths.push(path);
    }
    return paths;
  };

  const catalogue: Catalogue = { training: [], evaluation: await playable(selection.split) };
  for (const split of selection.trainSplits) catalogue.training.push(...await playable(split));
  if (taken.size === 0) {
    throw new InputError(
      `${data} has no playable ALFWorld game: expected …/SPLIT/TASK/TRIAL/${GAME_FILE}, in ${
        [...selection.trainSplits, selection.split].join(", ")
      }`,
    );
  }
  return catalogue;
}

/** Follows links, since data sets often live on another disk. */
async function gameFilesIn(root: string): Promise<string[]> {
  const files: string[] = [];
  let entries = 0;
  const visit = async (folder: string, depth: number): Promise<void> => {
    for await (const { name, isDirectory, isSymlink } of Deno.readDir(folder)) {
      if (++entries > MAX_ENTRIES) throw new Error(`it holds more than ${MAX_ENTRIES} files`);
      const path = join(folder, name);
      if (name === GAME_FILE) files.push(path);
      else if (depth < MAX_DEPTH && !name.startsWith(".")) {
        if (isDirectory || (isSymlink && await isFolder(path))) await visit(path, depth + 1);
      }
    }
  };
  try {
    await visit(root, 0);
  } catch (error) {
    throw new InputError(`cannot read ${root}: ${messageOf(error)}`, { cause: error });
  }
  return files;
}

export function isFolder(path: string): Promise<boolean> {
  return Deno.stat(path).then(({ isDirectory }) => isDirectory, () => false);
}
