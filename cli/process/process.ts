/** Puts the process in the state that the commands expect. */

import { watchForLoops } from "./loop_watch.ts";

/**
 * `deno task` moves to the project's folder, so our tasks copy its INIT_CWD into this variable.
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

  if (["train", "eval"].includes(Deno.args[0])) watchForLoops();

  // Mesa looks there for a Wayland socket, which we do not need, and complains if it is unset.
  if (Deno.build.os === "linux" && !Deno.env.get("XDG_RUNTIME_DIR")) {
    Deno.env.set("XDG_RUNTIME_DIR", "/nonexistent");
  }
}
