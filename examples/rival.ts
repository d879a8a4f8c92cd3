/**
 * Rock, paper, scissors against a rival with a favourite throw. The favourites cancel out, so a
 * first throw wins a third of the time. Only an agent that remembers its rival can do better.
 *
 *     deno task train --env examples/rival.ts
 */

import type { Environment, Opponent } from "../mod.ts";

/** Each beats the one before it. */
const THROWS = ["rock", "paper", "scissors"];

/** Throws its favourite four times in five, and each of the others once in ten. */
const favouring = (favourite: string): Opponent => ({ actions }, random) =>
  random.float() < 0.7 ? favourite : random.pick(actions);

const rival: Environment = {
  name: "rival",

  rules: "Throw rock, paper or scissors. Paper beats rock, scissors beat paper, and rock beats " +
    "scissors. You meet the same rival in every attempt.",

  // Each rollout draws one of these, and keeps it for all its attempts. The agent is not told which.
  opponents: Object.fromEntries(THROWS.map((name) => [name, () => favouring(name)])),

  async *play({ opponent }) {
    const turn = { observation: "Throw.", actions: THROWS };
    const own = yield turn;
    // Asked after the agent's throw, the rival draws anew in each attempt. It is not shown that throw.
    const theirs = await opponent(turn);
    const reward = [0, 1, -1][(THROWS.indexOf(own) - THROWS.indexOf(theirs) + 3) % 3];
    const verdict = ["You lose.", "It is a draw.", "You win."][reward + 1];
    const observation = `Your rival throws ${theirs}. ${verdict}`;
    return { observation, reward, won: reward > 0, drawn: reward === 0 };
  },

  // Both throw at once, so there is one seat; and every throw counts, so a win ends nothing.
  defaults: { seats: ["first"], stopOnWin: false },
};

export default rival;
