/** An environment on an OpenEnv server, reached by its WebSocket protocol. See docs/openenv.md. */

import { InputError, messageOf } from "../../util/errors.ts";
import { checkNesting, validate } from "../../util/schema.ts";
import type { Environment, Play, Setup } from "../environment.ts";
import { AtCapacity } from "./connection.ts";
import { createFirstReplies, Episode, type FirstReplies } from "./episode.ts";
import { type Action, actionsAfter, addedText, findMatches } from "./fields.ts";
import { type Options, optionsSchema } from "./options.ts";
import { Pool, retry } from "./pool.ts";

/** A server frees the sessions of a client that has just left a moment later. */
const GRACE_SECONDS = 1;

/** Connects to a server. The result holds its sessions until it is closed. */
export async function openEnv(
  url: string,
  settings: Readonly<Record<string, unknown>> = {},
): Promise<Environment> {
  checkNesting(settings, "env");
  const options = validate(optionsSchema, settings, "bad setting: env");
  const address = parseAddress(url), pool = new Pool(address, options);
  const concurrency = await retry(AtCapacity, GRACE_SECONDS, () => pool.fill()).catch((error) => {
    const server = address.origin + address.pathname;
    throw new InputError(`cannot use the OpenEnv server at ${server}: ${messageOf(error)}`);
  });
  const firstReplies = createFirstReplies();
  return {
    name: "openenv",
    rules: options.rules,
    play: (setup) => play(pool, options, firstReplies, setup),
    concurrency,
    slow: true,
    close: () => pool.close(),
    defaults: {
      freshInstances: !options.seeded,
      // Room for a lost answer, the wait for the server and the replay.
      stepTimeout: 3 * options.timeout + options.reconnect + 10,
      // Every move of the warm start is a round trip.
      builtin: { tokens: 100_000 },
    },
  };
}

function parseAddress(url: string): URL {
  const address = URL.parse(url);
  if (!address || !/^wss?:$/.test(address.protocol) || address.hash) {
    throw new InputError(
      "env.name is not a server's address, such as ws://localhost:8000. " +
        "Percent-encode any password in it",
    );
  }
  if (address.pathname === "/") address.pathname = "/ws";
  return address;
}

async function* play(
  pool: Pool,
  options: Options,
  firstReplies: FirstReplies,
  { instance, text: style }: Setup,
): Play {
  using episode = new Episode(pool, options, firstReplies);
  let current = await episode.reset(instance), before = "", actions: readonly Action[] = [];
  for (let isOpening = true;; isOpening = false) {
    const { text, isDialogue, listed, reward, done, won } = current;
    const added = addedText(text, before);
    const observation = style === "terse" && options.terse
      ? findMatches(added, options.terse).join(" ")
      : added;
    if (done) return { observation, reward, won };

    actions = listed ?? actionsAfter(added, actions, options);
    if (actions.length === 0 && (listed || options.actionsPattern)) {
      const source = listed ? "the server lists" : "env.actionsPattern finds";
      throw new InputError(`the game is not over, but ${source} no action`);
    }
    if (actions.length === 0 && style === "terse") {
      throw new InputError(
        "the server lists no actions for the built-in model to choose from. Set env.actions, " +
          'env.actionsField or env.actionsPattern, or use a pretrained model with mode = "free"',
      );
    }
    const answer = yield {
      // Opening instructions become the task, which is read once for all attempts.
      ...isOpening && isDialogue ? { task: observation, observation: "" } : { observation },
      actions: actions.map(String),
      // A server that takes text and lists no actions is taken to answer any text.
      lenient: !listed && actions.every((action) => typeof action === "string"),
      reward,
    };
    before = text;
    current = await episode.step(actions.find((action) => String(action) === answer) ?? answer);
  }
}
