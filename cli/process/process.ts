/** Puts the process in the state that the commands expect. */

import { watchForLoops } from "./loop_watch.ts";

/**
 * The variable that holds the user's folder. `deno task` leaves that folder, so the tasks copy
 * INIT_CWD here.
 * INIT_CWD itself will not do: a direct `deno run` may inherit one from an unrelated task.
 */
const TASK_ORIGIN = "REMATCH_TASK_ORIGIN";

let origin: string | undefined;

export function wasStartedByTask(): boolean {
  return origin !== undefined;
}

export function prepareProcess(): void {
  origin = Deno.env.get(TASK_ORIGIN);
  Deno.env.delete(TASK_ORIGIN);
  if (origin) Deno.chdir(origin);

  if (["train", "sweep", "eval"].includes(Deno.args[0])) watchForLoops();
}
