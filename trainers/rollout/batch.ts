/** Plays a batch of rollouts with one model, and as many model opponents as they name. */

import type { Environment, Opponent } from "../../envs/environment.ts";
import { rulesText } from "../../envs/registry.ts";
import { RandomStream } from "../../kernels/random.ts";
import type { Model } from "../../models/model.ts";
import { Sampler, type Sampling } from "../../models/sampler.ts";
import { TokenTree } from "../../models/tree.ts";
import { InputError } from "../../util/errors.ts";
import type { LoadedOpponent } from "../algorithm/population.ts";
import type { Config } from "../config/schema.ts";
import {
  type Attempt,
  type Move,
  type OpponentFn,
  playRollout,
  type RolloutConfig,
  type RolloutSeed,
} from "./attempts.ts";
import { createPlayer, type PlayerOptions, textStyle } from "./create_player.ts";
import { inLockstep } from "./lockstep.ts";
import type { ModelPlayer, Player, Reply } from "./player.ts";
import { randomPlayer } from "./random_play.ts";
import { type RemoteModel, RemotePlayer } from "./remote_player.ts";

/** What one rollout plays. */
export interface RolloutSpec extends RolloutSeed {
  /** The opponent's name. Absent in a single-agent task. */
  opponent?: string;
  /** Texts that replace the agent's own reflections, in an evaluation that tests them. */
  reflections?: readonly string[];
}

/** What happened in a rollout. */
export interface RolloutResult {
  /** In order. There are fewer than the `attempts` setting if a win ended the rollout. */
  attempts: Attempt[];
  /** How many words the built-in model had no token for, and spelled. */
  unknownWords: number;
  /** How often the context outgrew `contextTokens` and dropped its oldest history. */
  truncations: number;
}

/** Some attempts at one instance against one opponent, with the reflections between them. */
export interface Rollout extends RolloutSpec, RolloutResult {}

export interface RolloutOptions extends RolloutConfig, PlayerOptions {
  sampling: Sampling;
  /** Plays uniformly random legal moves in place of the agent's. */
  isRandom?: boolean;
  /** Gives each reply its `prompt`. */
  keepsPrompts?: boolean;
}

/** Who plays a batch. */
export interface Players {
  env: Environment;
  agent: Model | RemoteModel;
  opponents: readonly LoadedOpponent[];
  /** Is told after each attempt what share of a rollout that was. */
  onPlayed?: (rollouts: number) => void;
}

/** The settings that rollouts depend on. The others may hold secrets, and these are sent to workers. */
export function rolloutOptions(
  config: Config,
  { temperature, topK, topP }: Sampling,
): RolloutOptions {
  const { attempts, maxTurns, timeoutReward, stepTimeout, stopOnWin, freshInstances } = config;
  const { memory, mode, contextTokens, replyTokens, maxInvalid, reflection } = config;
  return {
    ...{ attempts, maxTurns, timeoutReward, stepTimeout, stopOnWin, freshInstances },
    ...{ memory, mode, contextTokens, replyTokens, maxInvalid, reflection },
    sampling: { temperature, topK, topP },
  };
}

/** Returns the rollouts as plain data, and the tree on whose nodes the agent's decisions sit. */
export async function playBatch(
  { env, agent, opponents, onPlayed }: Players,
  specs: readonly RolloutSpec[],
  options: RolloutOptions,
): Promise<{ tree: TokenTree; rollouts: RolloutResult[] }> {
  using stack = new DisposableStack();
  const local = "decoder" in agent ? [agent] : [];
  const models = [...local, ...opponents.flatMap((own) => "model" in own ? own.model : [])];
  const samplers = new Map(
    models.map((
      model,
    ) => [model, stack.use(new Sampler(model.decoder, options.sampling, model.limits))]),
  );
  const config = { ...options, text: "decoder" in agent ? textStyle(agent) : "full" } as const;
  const atOnce = Math.min(
    env.concurrency ?? Infinity,
    "decoder" in agent ? Infinity : agent.concurrency,
  );
  // An opponent must make a legal move, so its decoding is always constrained.
  const asOpponent: PlayerOptions = { ...options, memory: "none", mode: "choose" };

  const rollouts = await inLockstep(specs.length, async (index, askFor): Promise<RolloutResult> => {
    const spec = specs[index], opponent = opponents.find(({ name }) => name === spec.opponent);
    const newPlayer = (model: Model, settings: PlayerOptions): ModelPlayer => {
      const sampler = samplers.get(model)!, { tree } = sampler;
      return createPlayer(env, model, { tree, ask: askFor(sampler), key: spec.key }, settings);
    };
    const newOpponent = (): OpponentFn => {
      if (!opponent) return noOpponent;
      if ("script" in opponent) return scripted(opponent.script);
      const player = newPlayer(opponent.model, asOpponent);
      return async (turn, key) => (await player.act(turn, key)).text;
    };
    const own = "decoder" in agent
      ? newPlayer(agent, options)
      : new RemotePlayer(agent, spec.key, { ...options, rules: rulesText(env, "full") });
    const given = spec.reflections?.values();
    const mover = options.isRandom ? randomPlayer(new RandomStream(spec.key)) : own;
    const player: Player = {
      act: (turn) => mover.act(turn),
      conclude: (outcome) => (onPlayed?.(1 / options.attempts), mover.conclude(outcome)),
      reflect: () => given ? own.adopt(given.next().value!) : mover.reflect(),
    };
    const recorded = options.keepsPrompts ? withPrompts(player, own) : player;
    const attempts = (await playRollout(env, config, spec, recorded, newOpponent)).map(toPlainData);
    onPlayed?.(1 - attempts.length / options.attempts);
    const { unknownWords, truncations } = own.transcript;
    return { attempts, unknownWords, truncations };
  }, atOnce);
  return { tree: samplers.get(local[0])?.tree ?? new TokenTree(), rollouts };
}

/** The same player, whose replies hold what `model` saw. */
function withPrompts(player: Player, model: Pick<Reply, "prompt">): Player {
  return {
    ...player,
    act: async (turn) => ({ ...await player.act(turn), prompt: model.prompt }),
    async reflect(): Promise<Reply | undefined> {
      const reply = await player.reflect();
      return reply && { ...reply, prompt: model.prompt };
    },
  };
}

/** Drops whatever else an environment put in its turns and its outcome, which may not be sendable. */
function toPlainData(attempt: Attempt): Attempt {
  const { observation, reward, won, drawn } = attempt.outcome;
  attempt.outcome = { observation, reward, won, drawn: !!drawn };
  for (const move of attempt.moves) {
    const { observation, actions, open, numbers, lenient, reward, state, task } = move.turn;
    move.turn = { observation, actions, open, numbers, lenient, reward, state, task };
  }
  return attempt;
}

export function scripted(opponent: Opponent): OpponentFn {
  const respond: OpponentFn = (turn, key, history) =>
    opponent(turn, new RandomStream(key), history);
  respond.isScript = true;
  return respond;
}

export function noOpponent(): never {
  throw new InputError("it called setup.opponent, but declares no opponents");
}

/** A rollout's reflections and moves, in order of time. */
export function listReplies({ attempts }: { attempts: readonly Attempt[] }): (Reply | Move)[] {
  const replies: (Reply | Move)[] = [];
  for (const { reflection, moves } of attempts) {
    if (reflection) replies.push(reflection);
    replies.push(...moves);
  }
  return replies;
}

/** A rollout as text for people: a line for each attempt and each reflection. */
export function describeRollout({ opponent, seat, instance, attempts }: Rollout): string {
  const lines = [`instance ${instance}${opponent ? `, moving ${seat} against ${opponent}` : ""}`];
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
