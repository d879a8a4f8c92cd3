/** Demonstrations, from the environment's own solver or from a JSON Lines file. */

import { z } from "npm:zod@4.6.7";
import {
  type DemonstratedActions,
  type Environment,
  FIRST_HELD_OUT,
} from "../../envs/environment.ts";
import { rulesText } from "../../envs/registry.ts";
import { isFreeText, listChoices } from "../../envs/turns.ts";
import { hash, RandomStream } from "../../kernels/random.ts";
import { InputError } from "../../util/errors.ts";
import { readText } from "../../util/fs.ts";
import { parseJson, validate } from "../../util/schema.ts";
import { instanceFor } from "../algorithm/keys.ts";
import type { Config } from "../config/schema.ts";
import {
  type Attempt,
  attemptSeed,
  playAttempt,
  type RolloutConfig,
  toLineWithOutcome,
} from "../rollout/attempts.ts";
import { noOpponent } from "../rollout/batch.ts";
import { textStyle } from "../rollout/create_player.ts";
import type { Player } from "../rollout/player.ts";
import { actionNamed } from "../rollout/prompts.ts";
import { scriptedPlayer } from "../rollout/random_play.ts";
import { isChat, parseChat } from "./chat_demonstrations.ts";
import type { Demonstration, Demonstrations } from "./imitation.ts";
import { reviewDemonstrations, type Student } from "./review.ts";

/** The value of `demonstrations.from` that asks the environment. */
export const FROM_ENVIRONMENT = "environment";
/** The most instances in a row for which the environment may have no demonstration. */
const MAX_MISSES = 1000;
/** How many of the environment's demonstrations are looked at for flaws. */
const REVIEWED = 16;

const playedSchema = z.object({
  instance: z.int().min(0).lt(FIRST_HELD_OUT, "instances from 2³¹ on are held out for evaluation"),
  actions: z.array(z.string()).min(1),
});
const writtenSchema = z.object({
  task: z.string().nullish().transform((task) => task ?? undefined),
  turns: z.array(
    z.object({ observation: z.string(), actions: z.array(z.string()), action: z.string() })
      .refine(
        (turn) => actionNamed(turn, turn.action) !== undefined,
        "action is not one of actions",
      ),
  ).min(1),
});
const recordSchema = z.looseObject({});

/** Parses JSON Lines, which may have comment lines, or one JSON array. Each record has its place. */
function* parseRecords(text: string, path: string): Generator<[record: object, source: string]> {
  if (text.trimStart().startsWith("[")) {
    for (const [index, record] of parseJson(z.array(recordSchema), text, path).entries()) {
      yield [record, `${path}, record ${index + 1}`];
    }
    return;
  }
  for (const [index, line] of text.split(/\r\n?|\n/).entries()) {
    const source = `${path}, line ${index + 1}`;
    if (!/^\s*($|#|\/\/)/.test(line)) yield [parseJson(recordSchema, line, source), source];
  }
}

/** Opens the demonstrations of a file or of the environment, and reports those that are flawed. */
export async function openDemonstrations(from: string, student: Student): Promise<Demonstrations> {
  const { env, base } = student, all = new Map<string, Demonstration>();
  const config = { ...student.config, text: base ? textStyle(base) : "terse" } as const;
  if (from === FROM_ENVIRONMENT) {
    const draw = fromEnvironment(env, config);
    for (let key = 0; key < REVIEWED; key++) {
      const shown = await draw(key);
      all.set(describeOwn(env, shown.instance!), shown);
    }
    await reviewDemonstrations(all, student);
    return draw;
  }
  for (const [record, source] of parseRecords(await readText(from), from)) {
    all.set(source, await readRecord(env, config, record, source));
  }
  if (all.size === 0) throw new InputError(`${from} holds no demonstration`);
  const useful = await reviewDemonstrations(all, student);
  return (key) => Promise.resolve(new RandomStream(key).pick(useful));
}

async function readRecord(
  env: Environment,
  config: RolloutConfig & Pick<Config, "mode">,
  record: object,
  source: string,
): Promise<Demonstration> {
  if (isChat(record)) {
    const chat = parseChat(record, { rules: rulesText(env, "full"), mode: config.mode }, source);
    return { turns: [], actions: [], chat };
  }
  if ("turns" in record) {
    const { task, turns } = validate(writtenSchema, record, source);
    return {
      turns: turns.map(({ observation, actions }) => ({ observation, actions, task })),
      actions: turns.map((turn) => actionNamed(turn, turn.action)!),
    };
  }
  if ("instance" in record || "actions" in record) {
    return await replayActions(env, config, validate(playedSchema, record, source), source);
  }
  throw new InputError(`${source} needs messages, conversations, turns, or instance and actions`);
}

function describeOwn(env: Environment, instance: number): string {
  return `${env.name}'s demonstration of instance ${instance}`;
}

function fromEnvironment(env: Environment, config: RolloutConfig): Demonstrations {
  if (!env.demonstrate) {
    throw new InputError(`${env.name} has no demonstrations: set demonstrations.from to a file`);
  }
  return async (key) => {
    for (let miss = 0; miss < MAX_MISSES; miss++) {
      const instance = instanceFor(hash(key, miss), false);
      const random = new RandomStream(hash(instance));
      const actions = await env.demonstrate!({ instance, random, text: config.text ?? "terse" });
      if (!actions?.length) continue;
      const source = describeOwn(env, instance);
      if (isOneAttempt(actions)) {
        return await replayActions(env, config, { instance, actions }, source);
      }
      const attempts = await replayAttempts(env, config, instance, actions, source);
      return { ...toLineWithOutcome(attempts.at(-1)!), instance, earlier: attempts.slice(0, -1) };
    }
    throw new InputError(`${env.name} gave no demonstration for ${MAX_MISSES} instances in a row`);
  };
}

function isOneAttempt(actions: DemonstratedActions): actions is readonly string[] {
  return typeof actions[0] === "string";
}

async function replayActions(
  env: Environment,
  config: RolloutConfig,
  { instance, actions }: { instance: number; actions: readonly string[] },
  source: string,
): Promise<Demonstration> {
  const [attempt] = await replayAttempts(env, config, instance, [actions], source);
  return { ...toLineWithOutcome(attempt), instance };
}

/** Plays each attempt's actions in the environment, to record the turns that they answer. */
async function replayAttempts(
  env: Environment,
  config: RolloutConfig,
  instance: number,
  actionsByAttempt: readonly (readonly string[])[],
  source: string,
): Promise<Attempt[]> {
  if (env.opponents) {
    throw new InputError(`${source}: ${env.name} has opponents, so give the turns themselves`);
  }
  const attempts: Attempt[] = [];
  for (const [index, actions] of actionsByAttempt.entries()) {
    const place = actionsByAttempt.length > 1 ? `${source}, attempt ${index + 1}` : source;
    const seed = attemptSeed({ instance, seat: "first", key: instance }, index, false);
    const limits = { ...config, maxTurns: actions.length };
    const attempt = await playAttempt(env, limits, seed, follow(actions, place), noOpponent);
    const { length } = attempt.moves;
    if (length < actions.length) {
      throw new InputError(
        `${place}: the attempt ends after action ${length} of ${actions.length}`,
      );
    }
    attempts.push(attempt);
  }
  return attempts;
}

/** A player that takes these actions in order, and refuses one that is not legal. */
function follow(actions: readonly string[], source: string): Player {
  let step = 0;
  return scriptedPlayer((turn) => {
    const written = actions[step++];
    // A lenient environment takes any text, but a demonstration may teach only legal actions.
    const text = actionNamed({ ...turn, lenient: isFreeText(turn) }, written);
    if (text !== undefined) return text;
    throw new InputError(
      `${source}: action ${step}, ${JSON.stringify(written)}, is not one of ${
        listChoices(turn).join(", ")
      }`,
    );
  });
}
