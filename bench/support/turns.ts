/** Times whole commands against each other on a machine whose speed drifts. It needs Unix signals. */

import { setTimeout } from "node:timers/promises";
import { failureOf } from "./ending.ts";

export interface Runner {
  /** Deno's arguments, for each of the commands that run at once. */
  commands: string[][];
  /** The length of its turn, in milliseconds. A faster runner gets a shorter one. */
  turn: number;
}

function signal(children: readonly Deno.ChildProcess[] = [], name: Deno.Signal): void {
  for (const child of children) {
    try {
      child.kill(name);
    } catch {
      // It has ended, which its output shows.
    }
  }
}

function spawn(args: string[]): Deno.ChildProcess {
  return new Deno.Command(Deno.execPath(), { args, stdout: "null", stderr: "piped" }).spawn();
}

/** Gives the runners short turns, each paused while another runs. Returns each one's own seconds. */
export async function timeInTurns(runners: readonly Runner[]): Promise<number[]> {
  const seconds = runners.map(() => 0), children: Deno.ChildProcess[][] = [];
  const endings: Promise<Deno.CommandOutput[]>[] = [], running = new Set(runners.keys());
  try {
    while (running.size > 0) {
      for (const index of running) {
        const { commands, turn } = runners[index], started = performance.now();
        signal(children[index], "SIGCONT");
        children[index] ??= commands.map(spawn);
        endings[index] ??= Promise.all(children[index].map((child) => child.output()));
        const outputs = await Promise.race([endings[index], setTimeout(turn)]);
        seconds[index] += (performance.now() - started) / 1000;
        if (!outputs) signal(children[index], "SIGSTOP");
        else running.delete(index);
        const failed = outputs?.find(({ success }) => !success);
        if (failed) throw failureOf(failed);
      }
    }
    return seconds;
  } finally {
    for (const index of running) signal(children[index], "SIGKILL");
  }
}
