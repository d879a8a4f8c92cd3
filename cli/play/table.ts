/** A trained agent's attempts in the terminal: against a person, or with the person watching. */

import type { Environment, TextStyle, Turn } from "../../envs/environment.ts";
import { rulesText } from "../../envs/registry.ts";
import type { Agent } from "../../trainers/agent.ts";
import type { Config } from "../../trainers/config/schema.ts";
import { isLegal } from "../../trainers/rollout/action_trie.ts";
import {
  type AttemptSeed,
  attemptSeed,
  type OpponentFn,
  type RolloutSeed,
} from "../../trainers/rollout/attempts.ts";
import { InputError } from "../../util/errors.ts";
import { inform, print, wrap } from "../output/terminal.ts";
import { describeReward, type Person } from "./person.ts";
import {
  type AttemptLog,
  type AttemptOptions,
  canRetell,
  emptyLog,
  outcomeForOpponent,
  type Players,
  playStory,
  retell,
} from "./retell.ts";

/** What playing or watching an agent needs. */
export interface Session {
  env: Environment;
  config: Config;
  agent: Agent;
  /** The instance and the agent's seat. */
  match: RolloutSeed;
  /** The wording that the person reads. */
  text: TextStyle;
}

const say = (text: string): void => print(wrap(text, ""));

function attemptOptions({ config }: Session, text: TextStyle): AttemptOptions {
  return { ...config, text };
}

/** Plays the attempts, with the agent's reflections between them. */
async function playAttempts(
  { config, agent, match }: Session,
  play: (match: AttemptSeed) => Promise<AttemptLog>,
): Promise<void> {
  for (let index = 0; index < config.attempts; index++) {
    say(`\nAttempt ${index + 1} of ${config.attempts}`);
    const { outcome } = await play(attemptSeed(match, index, config.freshInstances));
    if (!outcome || (outcome.won && config.stopOnWin) || index + 1 === config.attempts) return;
    const reflection = await agent.reflect(outcome);
    if (reflection !== null) say(`\nThe agent reflects: ${JSON.stringify(reflection)}`);
  }
}

/** Whether the environment gets a reply. In `free` mode one may name no action. */
function isValid(turn: Turn, reply: string): boolean {
  return isLegal(turn, reply) || (!!turn.lenient && reply !== "");
}

export async function playAgainst(session: Session, person: Person): Promise<void> {
  const { env, agent, text } = session, options = attemptOptions(session, text);
  const cannotReword = new InputError(
    `${env.name} cannot be shown in ${text} text while the agent reads ${agent.text}: the same ` +
      "moves must make the same game in both, with the actions in the same order, and two " +
      `attempts must be open at once. Pass --text ${agent.text} to read what the agent reads`,
  );
  const isReworded = text !== agent.text;
  if (
    isReworded &&
    (env.concurrency === 1 || !await canRetell(env, options, session.match, agent.text))
  ) {
    throw cannotReword;
  }
  const reword = async (match: AttemptSeed, log: AttemptLog): Promise<AttemptLog> => {
    const reworded = isReworded ? await retell(env, options, match, log) : log;
    if (!reworded) throw cannotReword;
    return reworded;
  };

  say(rulesText(env, text));
  say(`You move ${session.match.seat === "first" ? "second" : "first"} against the agent.`);
  const score = { you: 0, agent: 0, drawn: 0 };
  // A person plays every attempt, even after the agent has won one.
  await playAttempts(
    { ...session, config: { ...session.config, stopOnWin: false } },
    async (match) => {
      const log = emptyLog();
      const other: OpponentFn = async (turn) => {
        const shown = (await reword(match, log)).other.turns.at(-1)!;
        const action = await person.ask(shown, log.other.turns.length === 1);
        return turn.actions[shown.actions.indexOf(action)] ?? action;
      };
      const players: Players = { own: (turn) => agent.act(turn), other, isValid };
      await playStory(env, attemptOptions(session, agent.text), match, players, log);
      if (!log.outcome) return log;

      const reworded = await reword(match, log),
        { observation, reward, won, drawn } = reworded.outcome!;
      const own = await outcomeForOpponent(env, options, match, reworded);
      if (own) person.conclude(own);
      else say(`\nThe agent is told: ${observation}\nIts reward: ${reward}`);
      score[won ? "agent" : drawn ? "drawn" : "you"]++;
      say(`Score: you ${score.you}, the agent ${score.agent}, drawn ${score.drawn}`);
      return log;
    },
  );
}

/** Shows the agent at work, alone or against a scripted opponent. */
export async function watch(session: Session, other: OpponentFn): Promise<void> {
  const { env, agent } = session;
  const isReworded = session.text !== agent.text &&
    await canRetell(env, attemptOptions(session, session.text), session.match, agent.text);
  const text = isReworded ? session.text : agent.text;
  if (text !== session.text) {
    inform(`${env.name}'s moves differ between its wordings, so this is the agent's ${text} text`);
  }
  const showTurn = ({ task, observation, reward }: Turn, isOpening: boolean): void => {
    const lines = [reward && describeReward(reward), isOpening && task, observation].filter(
      Boolean,
    );
    if (lines.length > 0) say(lines.join("\n"));
  };

  say(rulesText(env, text));
  await playAttempts(session, async (match) => {
    let step = 0;
    const own = async (turn: Turn): Promise<string> => {
      // A pretrained model is slow, so each of its moves is shown as it is made.
      if (!isReworded) showTurn(turn, step++ === 0);
      const action = await agent.act(turn);
      if (!isReworded) say(`> ${action}`);
      return action;
    };
    const log = await playStory(env, attemptOptions(session, agent.text), match, {
      own,
      other,
      isValid,
    });
    const reworded = isReworded && await retell(env, attemptOptions(session, text), match, log) ||
      log;
    for (const [index, turn] of isReworded ? reworded.own.turns.entries() : []) {
      showTurn(turn, index === 0);
      say(`> ${reworded.own.actions[index]}`);
    }
    const { observation, reward, won, drawn } = reworded.outcome!;
    say(`${observation}\n${describeReward(reward)} (${won ? "won" : drawn ? "drawn" : "not won"})`);
    return log;
  });
}
