/**
 * Mastermind with 3 pegs and 4 colours. An attempt has two guesses at the 64 codes, so an agent must
 * carry what it learned into the next.
 *
 *     deno task train --env examples/mastermind.ts
 */

import type { Environment } from "../mod.ts";

const COLOURS = ["red", "green", "blue", "yellow"];
const CODES = COLOURS.flatMap((a) => COLOURS.flatMap((b) => COLOURS.map((c) => `${a} ${b} ${c}`)));

function describeGuess(code: string[], guess: string[]): string {
  const count = (pegs: string[], colour: string): number => pegs.filter((p) => p === colour).length;
  const placed = code.filter((colour, at) => colour === guess[at]).length;
  const shared = COLOURS.reduce((sum, c) => sum + Math.min(count(code, c), count(guess, c)), 0);
  return `You have ${placed} in the right place, and ${
    shared - placed
  } of the right colour in the wrong place.`;
}

const mastermind: Environment = {
  name: "mastermind",
  rules: "I have chosen a secret code of 3 pegs. Each is red, green, blue or yellow, and colours " +
    "may repeat. You have 2 guesses per attempt, and the code stays the same between attempts.",

  *play({ random }) {
    const code = random.pick(CODES);
    let feedback = "";
    for (const turn of [1, 2]) {
      const guess = yield { observation: `${feedback}What is guess ${turn} of 2?`, actions: CODES };
      if (guess === code) {
        return { observation: "Correct! You cracked the code.", reward: 1, won: true };
      }
      feedback = `${describeGuess(code.split(" "), guess.split(" "))} `;
    }
    return { observation: `${feedback}You are out of guesses.`, reward: 0, won: false };
  },
};

export default mastermind;
