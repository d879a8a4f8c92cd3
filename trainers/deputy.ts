/** The part of a validation or an evaluation that another thread may take over. */

import type { Ceiling, Environment } from "../envs/environment.ts";
import type { Model } from "../models/model.ts";
import { type Pairing, playBatch, type RolloutOptions } from "./rollouts.ts";
import { ceilingOf, type Meeting } from "./solvers.ts";
import type { Scored } from "./statistics.ts";

/** Each call may start its work at once. It gives a way to wait for it, which comes before the next. */
export interface Deputy {
  score(pairings: readonly Pairing[], options: RolloutOptions): () => Promise<Scored[]>;
  ceiling(meeting: Meeting): () => Promise<Ceiling | null>;
}

/** The agent to judge, and the deputy that has the same weights. */
export interface Candidate {
  agent: Model;
  deputy?: Deputy;
}

/** Lets go of a rollout's text and tokens. */
export function scoresOnly({ rival, attempts }: Scored): Scored {
  return {
    rival: rival && { name: rival.name },
    attempts: attempts.map(({ reward, outcome: { won, drawn } }) => (
      { reward, outcome: { won, drawn } }
    )),
  };
}

/** It works in this thread, once it is waited for. */
export function deputyHere(env: Environment, agent: Model): Deputy {
  return {
    score: (pairings, options) => async () =>
      (await playBatch(env, agent, pairings, options)).rollouts.map(scoresOnly),
    ceiling: (meeting) => () => ceilingOf(env, meeting),
  };
}
