/** Finds the demonstrations that are cut short or teach nothing, before a run writes anything. */

import type { Environment, Turn } from "../../envs/environment.ts";
import { TokenTree } from "../../models/tree.ts";
import { InputError } from "../../util/errors.ts";
import { pauseForEvents } from "../../util/pause.ts";
import type { Config } from "../config/schema.ts";
import { warningsTo, type Watchers } from "../progress.ts";
import { isTimeout } from "../rollout/attempts.ts";
import { createTranscript } from "../rollout/create_player.ts";
import type { BaseModel, PretrainedModel } from "../run/base_model.ts";
import { type Demonstration, teach } from "./imitation.ts";

const FLAWS = {
  empty: "teach nothing, as they have no reply or no choice of action",
  unfinished: "stop before their attempt is over",
  long: "outgrow contextTokens, so their later turns are taught without their start",
};
type Flaw = keyof typeof FLAWS;

/** The run that is to learn from demonstrations. It has no `base` before the built-in model is made. */
export interface Student extends Watchers {
  env: Environment;
  config: Config;
  base?: BaseModel;
}

/** Warns of each kind of flaw, and returns the demonstrations that teach something. Keys are their places. */
export async function reviewDemonstrations(
  all: ReadonlyMap<string, Demonstration>,
  student: Student,
): Promise<Demonstration[]> {
  const places: Record<Flaw, string[]> = { empty: [], unfinished: [], long: [] };
  const useful: Demonstration[] = [];
  for (const [source, shown] of all) {
    await pauseForEvents(student.signal);
    const flaw = findFlaw(shown, student, source);
    if (flaw) places[flaw].push(source);
    if (flaw !== "empty") useful.push(shown);
  }
  const describe = (flaw: Flaw): string =>
    `${places[flaw].length} of ${all.size} demonstrations ${FLAWS[flaw]}. The first is ${
      places[flaw][0]
    }`;
  if (useful.length === 0) throw new InputError(describe("empty"));
  for (const flaw of Object.keys(FLAWS) as Flaw[]) {
    if (places[flaw].length > 0) warningsTo(student)(describe(flaw));
  }
  return useful;
}

function findFlaw(shown: Demonstration, student: Student, source: string): Flaw | undefined {
  const { base } = student;
  if (base?.kind === "pretrained") {
    const { taughtTokens, truncations } = dryRun(shown, student, base, source);
    if (taughtTokens === 0) return "empty";
    if (truncations > 0) return "long";
  } else if (shown.chat) {
    throw new InputError(
      `${source}: messages and conversations list no legal actions, which the built-in model needs. ` +
        "Give them as turns, or use a pretrained model",
    );
  } else if (!shown.turns.some(hasChoice)) return "empty";
  return shown.outcome && isTimeout(shown.outcome) ? "unfinished" : undefined;
}

function hasChoice({ actions, open, numbers }: Turn): boolean {
  return actions.length > 1 || !!open || !!numbers;
}

function dryRun(
  shown: Demonstration,
  { env, config }: Student,
  base: PretrainedModel,
  source: string,
): { taughtTokens: number; truncations: number } {
  const transcript = createTranscript(env, { ...base, decoder: base }, new TokenTree(), config);
  try {
    const taughtTokens = teach(transcript, env, shown, config).length;
    return { taughtTokens, truncations: transcript.truncations };
  } catch (error) {
    throw error instanceof InputError ? new InputError(`${source}: ${error.message}`) : error;
  }
}
