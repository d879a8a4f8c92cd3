/**
 * Five rounds of the prisoner's dilemma. The agent is not told which of four partners it has, and
 * each calls for other play.
 *
 *     deno task train --env examples/dilemma.ts
 */

import type { Environment } from "../mod.ts";

const MOVES = ["cooperate", "defect"];
/** A player's points, by their own move and then the other's. */
const POINTS = [[3, 0], [5, 1]];

const dilemma: Environment = {
  name: "dilemma",
  rules: "You play 5 rounds of the prisoner's dilemma with the same partner in every attempt. If " +
    "both cooperate, each gets 3 points. If both defect, each gets 1. A lone defector gets 5, and " +
    "the other gets 0.",
  defaults: { stopOnWin: false, seats: ["first"] },

  // The agent has moved already, so its moves of earlier rounds are the first `own.length`.
  opponents: {
    titForTat: () => (_turn, _random, { agent, own }) => agent[own.length - 1] ?? "cooperate",
    grudger: () => (_turn, _random, { agent, own }) =>
      agent.slice(0, own.length).includes("defect") ? "defect" : "cooperate",
    pushover: () => () => "cooperate",
    bully: () => () => "defect",
  },

  async *play({ opponent }) {
    let news = "", reward = 0, score = 0, theirScore = 0;
    for (let round = 1; round <= 5; round++) {
      const question = `Round ${round}: cooperate or defect?`;
      const own = MOVES.indexOf(yield { observation: news + question, actions: MOVES, reward });
      const theirs = MOVES.indexOf(await opponent({ observation: question, actions: MOVES }));
      reward = POINTS[own][theirs];
      score += reward;
      theirScore += POINTS[theirs][own];
      news = `Your partner chose to ${MOVES[theirs]}, and you got ${reward} points. `;
    }
    const observation = `${news}Final score: ${score} to ${theirScore}.`;
    return { observation, reward, won: score > theirScore, drawn: score === theirScore };
  },
};

export default dilemma;
