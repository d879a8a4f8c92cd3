/** A player that shows each turn on stdout and reads its action from a line of input. */

import type { Outcome, Turn } from "../envs/environment.ts";
import type { Player, Reply } from "../trainers/player.ts";
import { matchAction } from "./actions.ts";
import { inform, print, wrap } from "./terminal.ts";

/** One line of `play --json`. */
export interface Frame {
  observation: string;
  actions: readonly string[];
  /** For the last action. */
  reward: number;
  done: boolean;
  won: boolean;
  /** Why the last line changed nothing. */
  error?: string;
}

/** The input ended before the attempt did. */
export class EndOfInput extends Error {}

export class Person implements Player {
  #isOpening = true;

  constructor(
    private readonly lines: AsyncIterator<string>,
    private readonly show: (frame: Frame) => void,
  ) {}

  async act({ task, observation, actions, reward = 0 }: Turn): Promise<Reply> {
    const text = [this.#isOpening && task, observation].filter(Boolean).join("\n");
    const frame = { observation: text, actions, reward, done: false, won: false };
    this.#isOpening = false;
    this.show(frame);
    for (;;) {
      const { done, value: line } = await this.lines.next();
      if (done) throw new EndOfInput();
      if (line.trim() === "") continue;
      const match = matchAction(line, actions);
      if ("action" in match) return { text: match.action, decisions: [], valid: true, length: 0 };
      this.show({ ...frame, reward: 0, error: match.error });
    }
  }

  conclude({ observation, reward, won }: Outcome): void {
    this.show({ observation, actions: [], reward, done: true, won });
  }

  reflect(): undefined {}
}

export function showAsText({ observation, actions, reward, done, error }: Frame): void {
  if (error) inform(error);
  const lines = [
    observation,
    (done || reward !== 0) && `Reward: ${reward}`,
    !done && `Your move: ${actions.join(" | ")}`,
  ];
  print(wrap(`\n${lines.filter(Boolean).join("\n")}`, ""));
}
