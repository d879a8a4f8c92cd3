/** How the user starts Rematch, so that a message can give a command that works for them. */

import { wasStartedByTask } from "./process.ts";

/** The words before `train`. The second form also works for a command from `deno install`. */
export function invocation(): string {
  return wasStartedByTask() ? "deno task" : `deno run -A ${Deno.mainModule}`;
}

/** Rewrites the commands in a message of the library, which names each as `deno task NAME`. */
export function asInvoked(message: string): string {
  return message.replace(
    /deno task(?= (train|sweep|eval|play|export|data|worker|report|doctor)\b)/g,
    invocation,
  );
}
