/**
 * Loads and checks every game of the Python libraries, offline, and counts those that pass.
 *
 *     deno run -A bench/bridges/census.ts [openspiel|textarena|gym|LIBRARY:GAME]…
 */

import { closing, type EnvironmentSpec, loadEnvironment } from "../../envs/registry.ts";
import { checkEnvironment } from "../../trainers/check/check.ts";
import { InputError } from "../../util/errors.ts";
import { goOffline, runPython } from "./python.ts";

const VERDICTS = [
  "passes",
  "passes in free mode",
  "refused at the start",
  "fails the check",
] as const;

export interface Finding {
  verdict: typeof VERDICTS[number];
  /** The cause of a refusal, or the warnings of a pass. */
  notes: string[];
}

export async function examine(spec: EnvironmentSpec): Promise<Finding> {
  let verdict: Finding["verdict"] = "refused at the start";
  try {
    const env = await loadEnvironment(spec), isFree = env.freeText !== undefined;
    await using _owner = closing(env);
    verdict = "fails the check";
    const { warnings } = await checkEnvironment(env, {
      text: isFree ? "full" : "terse",
      stepTimeout: 10,
    });
    return { verdict: isFree ? "passes in free mode" : "passes", notes: warnings };
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    return { verdict, notes: [error.message] };
  }
}

if (import.meta.main) {
  goOffline();
  for (const wanted of Deno.args.length > 0 ? Deno.args : ["openspiel", "textarena", "gym"]) {
    const specs: EnvironmentSpec[] = wanted.includes(":")
      ? [{ name: wanted }]
      : JSON.parse(await runPython("list_games.py", wanted));
    const verdicts: string[] = [];
    for (const spec of specs) {
      const { verdict, notes } = await examine(spec);
      console.log([spec.name, verdict, ...notes].join(" | "));
      verdicts.push(verdict);
    }
    const counts = VERDICTS.map((kind) => `${kind}: ${verdicts.filter((v) => v === kind).length}`);
    console.log(`\n${wanted}, ${specs.length} games. ${counts.join("; ")}\n`);
  }
}
