/** Plays a batch of rollouts with one model, and as many model opponents as they name. */

import type { Environment, Opponent } from "../../envs/environment.ts";
import { RandomStream } from "../../kernels/random.ts";
import type { ActivationCache } from "../../models/decoder/activations.ts";
import type { Model } from "../../models/model.ts";
import { Sampler, type Sampling } from "../../models/sampler.ts";
import type { TokenTree } from "../../models/tree.ts";
import { InputError } from "../../util/errors.ts";
import type { WeightedOpponent } from "../algorithm/population.ts";
import {
  type Attempt,
  type OpponentFn,
  playRollout,
  type RolloutConfig,
  type RolloutSeed,
} from "./attempts.ts";
import { createPlayer, type PlayerOptions, textStyle } from "./create_player.ts";
import { inLockstep } from "./lockstep.ts";
import type { ModelPlayer, Player } from "./player.ts";

export interface RolloutSpec extends RolloutSeed {
  /** Absent in a single-agent task. */
  opponent?: WeightedOpponent;
}

export interface Rollout extends RolloutSpec {
  attempts: Attempt[];
  /** How many words the agent could not read, and how often its context outgrew its limit. */
  unknownWords: number;
  truncations: number;
}

/** Rollouts, and the tree on whose nodes their decisions sit. */
export interface RolloutBatch {
  tree: TokenTree;
  rollouts: Rollout[];
}

export interface RolloutOptions extends RolloutConfig, PlayerOptions {
  sampling: Sampling;
  /** Text to use in place of the agent's own `index`-th reflection in a rollout. */
  substitute?: (rollout: number, index: number) => string;
  /** For the agent's sampler to fill. */
  activations?: ActivationCache;
}

export async function playBatch(
  env: Environment,
  agent: Model,
  pairings: readonly RolloutSpec[],
  options: RolloutOptions,
): Promise<RolloutBatch> {
  using stack = new DisposableStack();
  const samplers = new Map<Model, Sampler>();
  const samplerOf = (model: Model): Sampler => {
    if (!samplers.has(model)) {
      const { decoder, limits } = model, kept = model === agent ? options.activations : undefined;
      samplers.set(model, stack.use(new Sampler(decoder, options.sampling, limits, kept)));
    }
    return samplers.get(model)!;
  };

  const protocol = { ...options, text: textStyle(agent) };
  // An opponent must move, so it always chooses.
  const asOpponent: PlayerOptions = { ...options, memory: "none", mode: "choose" };

  const rollouts = await inLockstep(pairings.length, async (index, askOf): Promise<Rollout> => {
    const { opponent, key } = pairings[index];
    const playerOf = (model: Model, manner: PlayerOptions): ModelPlayer => {
      const sampler = samplerOf(model);
      return createPlayer(env, model, { tree: sampler.tree, ask: askOf(sampler), key }, manner);
    };
    const seatOpponent = (): OpponentFn => {
      if (!opponent) return noOpponent;
      if ("script" in opponent) return scripted(opponent.script);
      const player = playerOf(opponent.model, asOpponent);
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

export function scripted(opponent: Opponent): OpponentFn {
  const respond: OpponentFn = (turn, key) => opponent(turn, new RandomStream(key));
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
export function describeRollout({ opponent, seat, instance, attempts }: Rollout): string {
  const lines = [
    `instance ${instance}${opponent ? `, moving ${seat} against ${opponent.name}` : ""}`,
  ];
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
