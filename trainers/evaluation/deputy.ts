/** The part of a validation or an evaluation that another thread may take over. */

import type { Ceiling, Environment } from "../../envs/environment.ts";
import type { Model } from "../../models/model.ts";
import type { Scored } from "../metrics/statistics.ts";
import { playBatch, type RolloutOptions, type RolloutSpec } from "../rollout/batch.ts";
import { type EvalSpec, solveCeiling } from "./solvers.ts";

/** Each call may start its work at once. It gives a way to wait for it, which comes before the next. */
export interface Deputy {
  score(pairings: readonly RolloutSpec[], options: RolloutOptions): () => Promise<Scored[]>;
  ceiling(meeting: EvalSpec): () => Promise<Ceiling | null>;
}

/** The agent to judge, and the deputy that has the same weights. */
export interface Candidate {
  agent: Model;
  deputy?: Deputy;
}

/** Lets go of a rollout's text and tokens. */
export function scoresOnly({ opponent, attempts }: Scored): Scored {
  return {
    opponent: opponent && { name: opponent.name },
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
    ceiling: (meeting) => () => solveCeiling(env, meeting),
  };
}
