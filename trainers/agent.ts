/** A trained agent in a user's own program. */

import { z } from "npm:zod@4.6.7";
import type { Environment, Outcome, TextStyle, Turn } from "../envs/environment.ts";
import { closing } from "../envs/registry.ts";
import { checkOutcome, checkTurn } from "../envs/validate.ts";
import { Sampler } from "../models/sampler.ts";
import { InputError, messageOf } from "../util/errors.ts";
import { validate } from "../util/schema.ts";
import { keyFor } from "./algorithm/keys.ts";
import { openBackendFor, playingPrecision } from "./backend.ts";
import { fields } from "./config/schema.ts";
import { EVALUATION_SAMPLING } from "./evaluate.ts";
import { createPlayer, textStyle } from "./rollout/create_player.ts";
import type { Ask, ModelPlayer } from "./rollout/player.ts";
import { loadRunEnvironment, withEnvironment } from "./run/environment.ts";
import { RunFolder } from "./run/folder.ts";
import { agentToDevice, readAgent } from "./run/saved_agent.ts";

/** A trained agent that remembers its attempts. Await each call before the next. */
export interface Agent extends Disposable {
  /** The wording that it reads: `terse` for the built-in model, `full` for a pretrained one. */
  readonly text: TextStyle;
  /** How many iterations its weights were trained for. Null if no checkpoint of the run has them. */
  readonly iteration: number | null;
  /** What its user should know, such as that its run has not finished. */
  readonly warnings: readonly string[];
  /** Chooses one of the turn's actions. An agent in `free` mode may name another, or none. */
  act(turn: Turn): Promise<string>;
  /** Ends the attempt. Returns the agent's reflection, or null if its memory mode has none. */
  reflect(outcome: Outcome): Promise<string | null>;
  /** Wipes the memory, for a new instance or opponent. */
  forget(): void;
}

/** How to load an agent. */
export interface LoadAgentOptions {
  /** The environment as an object, if the run was given one, or the new place of its module or server. */
  env?: Environment | string;
  /** The new place of the run's base model. Other weights are refused. */
  model?: string;
  /** Takes the checkpoint that did best in validation, not the last. */
  best?: boolean;
  /** Keys the agent's draws. Default 0. */
  seed?: number;
  /** Default `auto`. */
  backend?: "auto" | "webgpu" | "cpu";
}

const optionsSchema = z.strictObject({
  model: z.string().min(1).optional(),
  best: z.boolean().default(false),
  seed: fields.seed.default(0),
  backend: fields.backend.default("auto"),
});

/**
 * Loads a run's agent. It samples as in an evaluation. A run that stopped before it saved any
 * training is refused.
 *
 * @example
 * ```ts
 * import { loadAgent, train } from "../mod.ts";
 *
 * const out = await Deno.makeTempDir();
 * const quick = { iterations: 2, groups: 2, builtin: { tokens: 0 }, evaluation: { instances: 8 } };
 * const { run } = await train({ env: "kuhn", out, ...quick });
 * using agent = await loadAgent(run);
 * const action = await agent.act({ observation: "K bets", actions: ["pass", "bet"] });
 * const won = action === "bet";
 * const ending = won ? { observation: "shows-J +2", reward: 2 } : { observation: "-1", reward: -1 };
 * console.log(action, await agent.reflect({ ...ending, won }));
 * await Deno.remove(out, { recursive: true });
 * ```
 */
export async function loadAgent(
  run: string,
  { env, ...options }: LoadAgentOptions = {},
): Promise<Agent> {
  const { seed, best, backend: choice, ...place } = validate(optionsSchema, options, "bad option");
  const saved = await readAgent(new RunFolder(run), best, place);
  const { iteration, warnings, config } = saved;
  if (iteration === 0 && config.iterations > 0 && !config.adapter && !config.demonstrations.from) {
    throw new InputError(
      `${run} holds only the untrained agent of iteration 0: resume its training first`,
    );
  }
  const [name, given] = typeof env === "string" ? [env] : [undefined, env];
  const environment = await loadRunEnvironment(withEnvironment(saved, { name }), given);
  // The agent needs only the environment's rules, so it can be closed on return.
  await using _owner = closing(given ? undefined : environment);
  // One row at a time gains nothing from threads, and without them no Worker keeps a program alive.
  const backend = await openBackendFor(
    saved.base,
    { backend: choice, threads: 1, precision: playingPrecision(config) },
    (reason) => warnings.push(reason),
  );
  const model = await agentToDevice(backend, saved);

  let rollouts = 0, busy = false;
  const begin = (): { sampler: Sampler; player: ModelPlayer } => {
    const sampler = new Sampler(model.decoder, EVALUATION_SAMPLING);
    const ask: Ask = (requests) => sampler.sample(requests);
    const key = keyFor(seed, "agent", rollouts++);
    const player = createPlayer(environment, model, { tree: sampler.tree, ask, key }, config);
    return { sampler, player };
  };
  let rollout = begin();

  const checkIdle = (check?: () => void): void => {
    if (busy) throw new InputError("the agent is still answering: await each call before the next");
    try {
      check?.();
    } catch (error) {
      throw new InputError(messageOf(error));
    }
  };
  const answer = async <T>(reply: Promise<T>): Promise<T> => {
    busy = true;
    return await reply.finally(() => busy = false);
  };

  return {
    text: textStyle(model),
    iteration,
    warnings,
    async act(turn: Turn): Promise<string> {
      checkIdle(() => checkTurn(turn));
      return (await answer(rollout.player.act(turn))).text;
    },
    async reflect(outcome: Outcome): Promise<string | null> {
      checkIdle(() => checkOutcome(outcome));
      rollout.player.conclude(outcome);
      return (await answer(rollout.player.reflect()))?.text ?? null;
    },
    forget(): void {
      checkIdle();
      rollout.sampler[Symbol.dispose]();
      rollout = begin();
    },
    [Symbol.dispose]: (): void => backend[Symbol.dispose](),
  };
}
