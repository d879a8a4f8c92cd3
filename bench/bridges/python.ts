import { fileURLToPath } from "node:url";
import { findPython } from "../../envs/python/process.ts";
import { failureOf } from "../support/ending.ts";

export function pythonCommand(script: string, args: string[], stdin?: "piped"): Deno.Command {
  const path = fileURLToPath(new URL(script, import.meta.url));
  return new Deno.Command(findPython(), { args: ["-B", path, ...args], stdin, stdout: "piped" });
}

/** Runs a script of this folder, and returns what it prints. */
export async function runPython(script: string, ...args: string[]): Promise<string> {
  const output = await pythonCommand(script, args).output();
  if (!output.success) throw failureOf(output);
  return new TextDecoder().decode(output.stdout);
}

/** Keeps every Python that starts from now on off the network. */
export function goOffline(): void {
  Deno.env.set("PYTHONPATH", fileURLToPath(new URL("offline", import.meta.url)));
}
