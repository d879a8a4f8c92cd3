/** Times whole commands against each other on a machine whose speed drifts. It needs Unix signals. */

import { setTimeout } from "node:timers/promises";

export interface Runner {
  /** Deno's arguments. */
  args: string[];
  /** The length of its turn, in milliseconds. A faster command gets a shorter one. */
  turn: number;
}

function signal(child: Deno.ChildProcess | undefined, name: Deno.Signal): void {
  try {
    child?.kill(name);
  } catch {
    // It has just ended, which its next turn will show.
  }
}

/** Runs the commands in short turns, each paused while another runs. Gives each one's own seconds. */
export async function timeInTurns(runners: readonly Runner[]): Promise<number[]> {
  const seconds = runners.map(() => 0), children: Deno.ChildProcess[] = [];
  const endings: Promise<Deno.CommandOutput>[] = [], running = new Set(runners.keys());
  try {
    while (running.size > 0) {
      for (const index of running) {
        const { args, turn } = runners[index], started = performance.now();
        if (children[index]) signal(children[index], "SIGCONT");
        else {
          const command = new Deno.Command(Deno.execPath(), {
            args,
            stdout: "null",
            stderr: "piped",
          });
          children[index] = command.spawn();
          endings[index] = children[index].output();
        }
        const ending = await Promise.race([endings[index], setTimeout(turn)]);
        seconds[index] += (performance.now() - started) / 1000;
        if (!ending) signal(children[index], "SIGSTOP");
        else running.delete(index);
        if (ending?.success === false) throw new Error(new TextDecoder().decode(ending.stderr));
      }
    }
    return seconds;
  } finally {
    for (const index of running) signal(children[index], "SIGKILL");
  }
}
