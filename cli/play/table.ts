/** A trained agent's attempts in the terminal: against a person, or with the person watching. */

import type { Environment, TextStyle, Turn } from "../../envs/environment.ts";
import { rulesText } from "../../envs/registry.ts";
import { hash } from "../../kernels/random.ts";
import type { Agent } from "../../trainers/agent.ts";
import { freshInstance } from "../../trainers/algorithm/keys.ts";
import type { Config } from "../../trainers/config/schema.ts";
import { isLegal } from "../../trainers/rollout/action_trie.ts";
import type { OpponentFn, RolloutSeed } from "../../trainers/rollout/attempts.ts";
import { InputError } from "../../util/errors.ts";
import { inform, print, wrap } from "../output/terminal.ts";
import type { Person } from "./person.ts";
import {
  canRetell,
  newStory,
  outcomeForOpponent,
  type Players,
  playStory,
  retell,
  type Story,
  type Terms,
} from "./retell.ts";

export interface Table {
  env: Environment;
  config: Config;
  agent: Agent;
  /** The seat is the agent's. */
  match: RolloutSeed;
  /** The wording that the person reads. */
  text: TextStyle;
}

const say = (text: string): void => print(wrap(text, ""));

function termsOf({ config }: Table, text: TextStyle): Terms {
  return { ...config, text };
}

/** Plays the attempts, with the agent's reflections between them. */
async function eachAttempt(
  { config, agent, match }: Table,
  play: (match: RolloutSeed) => Promise<Story>,
): Promise<void> {
  for (let index = 0; index < config.attempts; index++) {
    const isFresh = index > 0 && config.freshInstances;
    const instance = isFresh ? freshInstance(match.instance, index) : match.instance;
    say(`\nAttempt ${index + 1} of ${config.attempts}`);
    const { outcome } = await play({ ...match, instance, key: hash(match.key, index) });
    if (!outcome || (outcome.won && config.stopOnWin) || index + 1 === config.attempts) return;
    const reflection = await agent.reflect(outcome);
    if (reflection !== null) say(`\nThe agent reflects: ${JSON.stringify(reflection)}`);
  }
}

/** In `free` mode a reply may name no action, and then the environment does not get it. */
function isValid(turn: Turn, reply: string): boolean {
  return isLegal(turn, reply) || (!!turn.lenient && reply !== "");
}

export async function playAgainst(table: Table, person: Person): Promise<void> {
  const { env, agent, text } = table, terms = termsOf(table, text);
  const cannotReword = new InputError(
    `${env.name} cannot be shown in ${text} text while the agent reads ${agent.text}: the same ` +
      "moves must make the same game in both, with the actions in the same order, and two " +
      `attempts must be open at once. Pass --text ${agent.text} to read what the agent reads`,
  );
  const isReworded = text !== agent.text;
  if (
    isReworded && (env.concurrency === 1 || !await canRetell(env, terms, table.match, agent.text))
  ) {
    throw cannotReword;
  }
  const reworded = async (match: RolloutSeed, story: Story): Promise<Story> => {
    const told = isReworded ? await retell(env, terms, match, story) : story;
    if (!told) throw cannotReword;
    return told;
  };

  say(rulesText(env, text));
  say(`You move ${table.match.seat === "first" ? "second" : "first"} against the agent.`);
  const score = { you: 0, agent: 0, drawn: 0 };
  // The person came for a series, so the agent's first win does not end it.
  await eachAttempt({ ...table, config: { ...table.config, stopOnWin: false } }, async (match) => {
    const story = newStory();
    const other: OpponentFn = async (turn) => {
      const shown = (await reworded(match, story)).other.turns.at(-1)!;
      const action = await person.ask(shown, story.other.turns.length === 1);
      return turn.actions[shown.actions.indexOf(action)] ?? action;
    };
    const players: Players = { own: (turn) => agent.act(turn), other, isValid };
    await playStory(env, termsOf(table, agent.text), match, players, story);
    if (!story.outcome) return story;

    const told = await reworded(match, story), { observation, reward, won, drawn } = told.outcome!;
    const own = await outcomeForOpponent(env, terms, match, told);
    if (own) person.conclude(own);
    else say(`\nThe agent is told: ${observation}\nIts reward: ${reward}`);
    score[won ? "agent" : drawn ? "drawn" : "you"]++;
    say(`Score: you ${score.you}, the agent ${score.agent}, drawn ${score.drawn}`);
    return story;
  });
}

/** Shows the agent at work, alone or against a scripted opponent. */
export async function watch(table: Table, other: OpponentFn): Promise<void> {
  const { env, agent } = table;
  const isReworded = table.text !== agent.text &&
    await canRetell(env, termsOf(table, table.text), table.match, agent.text);
  const text = isReworded ? table.text : agent.text;
  if (text !== table.text) {
    inform(`${env.name}'s moves differ between its wordings, so this is the agent's ${text} text`);
  }
  const showTurn = ({ task, observation, reward }: Turn, isOpening: boolean): void => {
    const lines = [reward && `Reward: ${reward}`, isOpening && task, observation].filter(Boolean);
    if (lines.length > 0) say(lines.join("\n"));
  };

  say(rulesText(env, text));
  await eachAttempt(table, async (match) => {
    let step = 0;
    const own = async (turn: Turn): Promise<string> => {
      // A pretrained model is slow, so each of its moves is shown as it is made.
      if (!isReworded) showTurn(turn, step++ === 0);
      const action = await agent.act(turn);
      if (!isReworded) say(`> ${action}`);
      return action;
    };
    const story = await playStory(env, termsOf(table, agent.text), match, { own, other, isValid });
    const told = isReworded && await retell(env, termsOf(table, text), match, story) || story;
    for (const [index, turn] of isReworded ? told.own.turns.entries() : []) {
      showTurn(turn, index === 0);
      say(`> ${told.own.actions[index]}`);
    }
    const { observation, reward, won, drawn } = told.outcome!;
    say(`${observation}\nReward: ${reward} (${won ? "won" : drawn ? "drawn" : "not won"})`);
    return story;
  });
}
