/** Demonstrations, from the environment's own solver or from a JSON Lines file. */

import { z } from "npm:zod@4.6.7";
import { type Environment, FIRST_HELD_OUT, type Turn } from "../../envs/environment.ts";
import { rulesText } from "../../envs/registry.ts";
import { isFreeText, listChoices } from "../../envs/turns.ts";
import { hash, RandomStream } from "../../kernels/random.ts";
import { InputError } from "../../util/errors.ts";
import { readText } from "../../util/fs.ts";
import { parseJson, validate } from "../../util/schema.ts";
import { instanceFor } from "../algorithm/keys.ts";
import type { Config } from "../config/schema.ts";
import { playRollout, type RolloutConfig, toLine } from "../rollout/attempts.ts";
import { noOpponent } from "../rollout/batch.ts";
import { textStyle } from "../rollout/create_player.ts";
import type { Player } from "../rollout/player.ts";
import { actionNamed } from "../rollout/prompts.ts";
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
      return await replayActions(env, config, { instance, actions }, describeOwn(env, instance));
    }
    throw new InputError(`${env.name} gave no demonstration for ${MAX_MISSES} instances in a row`);
  };
}

/** Plays a demonstration's actions in the environment, to record the turns that they answer. */
async function replayActions(
  env: Environment,
  config: RolloutConfig,
  { instance, actions }: { instance: number; actions: readonly string[] },
  source: string,
): Promise<Demonstration> {
  if (env.opponents) {
    throw new InputError(`${source}: ${env.name} has opponents, so give the turns themselves`);
  }
  let step = 0;
  const player: Player = {
    act(turn: Turn) {
      const written = actions[step++];
      // A lenient environment takes any text, but a demonstration may teach only legal actions.
      const text = actionNamed({ ...turn, lenient: isFreeText(turn) }, written);
      if (text !== undefined) return { text, decisions: [], valid: true, freeTokens: 0 };
      throw new InputError(
        `${source}: action ${step}, ${JSON.stringify(written)}, is not one of ${
          listChoices(turn).join(", ")
        }`,
      );
    },
    conclude: () => {},
    reflect: () => undefined,
  };
  const once = { ...config, attempts: 1, maxTurns: actions.length };
  const seed = { instance, seat: "first", key: instance } as const;
  const [attempt] = await playRollout(env, once, seed, player, () => noOpponent);
  if (step < actions.length) {
    throw new InputError(`${source}: the attempt ends after action ${step} of ${actions.length}`);
  }
  return { ...toLine(attempt), instance, outcome: attempt.outcome };
}
