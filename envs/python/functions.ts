/** An opponent or a reward that a Python file defines. */

import { InputError, messageOf } from "../../util/errors.ts";
import type { Opponent } from "../environment.ts";
import { drawSeed } from "./mod.ts";
import { PythonProcess } from "./process.ts";

/** An opponent is never closed. So, like a module, a file is loaded once and kept. */
const opponents = new Map<string, PythonProcess>();

export async function loadFunction(
  path: string,
  defining: "opponent" | "reward",
): Promise<PythonProcess> {
  try {
    return await PythonProcess.load(path, { defining });
  } catch (error) {
    throw new InputError(`cannot import ${path}: ${messageOf(error)}`, { cause: error });
  }
}

export async function fileOpponent(path: string): Promise<Opponent> {
  if (!opponents.get(path)?.isRunning) opponents.set(path, await loadFunction(path, "opponent"));
  const python = opponents.get(path)!;
  return async (turn, random, history) =>
    (await python.call("opponent", turn, drawSeed(random), history))[1] as string;
}
