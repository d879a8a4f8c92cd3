/** Plays a batch of rollouts with one model, and as many model opponents as they name. */

import type { Environment, Opponent } from "../envs/environment.ts";
import { InputError } from "../errors.ts";
import { RandomStream } from "../kernels/random.ts";
import type { Activations } from "../models/activations.ts";
import type { Model } from "../models/model.ts";
import { Sampler, type Sampling } from "../models/sampler.ts";
import type { TokenTree } from "../models/tree.ts";
import { type Attempt, type Match, playRollout, type Protocol, type Respond } from "./attempts.ts";
import { inLockstep } from "./lockstep.ts";
import type { ModelPlayer, Player } from "./player.ts";
import type { Rival } from "./population.ts";
import { type Manner, playerFor, styleOf } from "./seating.ts";

export interface Pairing extends Match {
  /** Absent in a single-agent task. */
  rival?: Rival;
}

export interface Rollout extends Pairing {
  attempts: Attempt[];
  /** How many words the agent could not read, and how often its context outgrew its limit. */
  unknownWords: number;
  truncations: number;
}

/** Rollouts, and the tree on whose nodes their decisions sit. */
export interface Batch {
  tree: TokenTree;
  rollouts: Rollout[];
}

export interface RolloutOptions extends Protocol, Manner {
  sampling: Sampling;
  /** Text to use in place of the agent's own `index`-th reflection in a rollout. */
  substitute?: (rollout: number, index: number) => string;
  /** For the agent's sampler to fill. */
  activations?: Activations;
}

export async function playBatch(
  env: Environment,
  agent: Model,
  pairings: readonly Pairing[],
  options: RolloutOptions,
): Promise<Batch> {
  using stack = new DisposableStack();
  const samplers = new Map<Model, Sampler>();
  const samplerOf = (model: Model): Sampler => {
    if (!samplers.has(model)) {
      const { decoder, limits } = model, kept = model === agent ? options.activations : undefined;
      samplers.set(model, stack.use(new Sampler(decoder, options.sampling, limits, kept)));
    }
    return samplers.get(model)!;
  };

  const protocol = { ...options, text: styleOf(agent) };
  // An opponent must move, so it always chooses.
  const asOpponent: Manner = { ...options, memory: "none", mode: "choose" };

  const rollouts = await inLockstep(pairings.length, async (index, askOf): Promise<Rollout> => {
    const { rival, key } = pairings[index];
    const playerOf = (model: Model, manner: Manner): ModelPlayer => {
      const sampler = samplerOf(model);
      return playerFor(env, model, { tree: sampler.tree, ask: askOf(sampler), key }, manner);
    };
    const seatOpponent = (): Respond => {
      if (!rival) return noOpponent;
      if ("script" in rival) return scripted(rival.script);
      const player = playerOf(rival.model, asOpponent);
      return async (turn, key) => (await player.act(turn, key)).text;
    };
    const { substitute } = options;
    const own = playerOf(agent, options);
    const player = substitute ? withReflections(own, (nth) => substitute(index, nth)) : own;
    const attempts = await playRollout(env, protocol, pairings[index], player, seatOpponent);
    const { unknownWords, truncations } = own.transcript;
    return { ...pairings[index], attempts, unknownWords, truncations };
  }, env.concurrency);
  return { tree: samplerOf(agent).tree, rollouts };
}

export function scripted(opponent: Opponent): Respond {
  const respond: Respond = (turn, key) => opponent(turn, new RandomStream(key));
  respond.isScript = true;
  return respond;
}

export function noOpponent(): never {
  throw new InputError("it called setup.opponent, but declares no opponents");
}

function withReflections(player: ModelPlayer, textOf: (nth: number) => string): Player {
  let count = 0;
  return {
    act: (turn) => player.act(turn),
    conclude: (outcome) => player.conclude(outcome),
    reflect: () => player.adopt(textOf(count++)),
  };
}

/** A rollout as text for people: a line for each attempt and each reflection. */
export function describeRollout({ rival, seat, instance, attempts }: Rollout): string {
  const lines = [`instance ${instance}${rival ? `, moving ${seat} against ${rival.name}` : ""}`];
  const add = (line: string): number =>
    lines.push(line.replace(/\r\n?|\n/g, `\n${" ".repeat(12)}`));
  attempts.forEach(({ reflection, moves, outcome, reward }, index) => {
    if (reflection) add(`  reflects  "${reflection.written ?? reflection.text}"`);
    const task = index === 0 ? moves[0]?.turn.task : undefined;
    const parts = [
      task,
      ...moves.flatMap(({ turn, text, written }) => [turn.observation, `[${written ?? text}]`]),
      outcome.observation,
    ];
    add(
      `attempt ${index + 1}   ${parts.filter(Boolean).join(" ")}   (reward ${+reward.toFixed(4)})`,
    );
  });
  return lines.join("\n");
}
