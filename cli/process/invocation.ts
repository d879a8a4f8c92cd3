/** How the user starts us, so that a message can give a command that works for them. */

import { homedir } from "node:os";
import { delimiter, join } from "node:path";
import { wasStartedByTask } from "./process.ts";

const TASK = "deno task";
const MAX_LAUNCHER_BYTES = 4096;

/** `deno install` writes a short script that names this module, and tells the module nothing. */
function isOurLauncher(path: string): boolean {
  try {
    const { isFile, size } = Deno.statSync(path);
    return isFile && size < MAX_LAUNCHER_BYTES &&
      Deno.readTextFileSync(path).includes(Deno.mainModule);
  } catch {
    return false;
  }
}

function namesIn(folder: string): string[] {
  try {
    return Array.from(Deno.readDirSync(folder), ({ name }) => name);
  } catch {
    return [];
  }
}

function installedName(): string | undefined {
  const root = Deno.env.get("DENO_INSTALL_ROOT") || join(homedir(), ".deno");
  const bin = join(root, "bin"), path = Deno.env.get("PATH")?.split(delimiter) ?? [];
  if (path.some((folder) => isOurLauncher(join(folder, "rematch")))) return "rematch";
  return namesIn(bin).find((name) => isOurLauncher(join(bin, name)))?.replace(/\.cmd$/, "");
}

/** What goes before `train`: `deno task`, the installed command, or `deno run -A URL`. */
export function invocation(): string {
  if (wasStartedByTask()) return TASK;
  return installedName() ??
    (Deno.mainModule.startsWith("file:") ? TASK : `deno run -A ${Deno.mainModule}`);
}

/** The library's messages name commands as tasks. */
export function asInvoked(message: string): string {
  return message.replace(
    /deno task(?= (train|eval|play|export|data|worker|report|doctor)\b)/g,
    invocation,
  );
}
