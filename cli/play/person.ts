/** A player that shows each turn on stdout and reads its action from a line of input. */

import type { Outcome, Turn } from "../../envs/environment.ts";
import { listChoices } from "../../envs/turns.ts";
import { inform, print, wrap } from "../output/terminal.ts";
import { readAction } from "./actions.ts";
import { PlayerLeft } from "./retell.ts";

/** One line of `play --json`. */
export interface Frame {
  observation: string;
  actions: readonly string[];
  /** The reward for the last action. */
  reward: number;
  done: boolean;
  won: boolean;
  /** The reason that the last line of input was refused. */
  error?: string;
}

export class Person {
  constructor(
    private readonly lines: AsyncIterator<string>,
    private readonly show: (frame: Frame) => void,
  ) {}

  /** Asks until a line names an action. Throws `PlayerLeft` when the input ends. */
  async ask(turn: Turn, isOpening: boolean): Promise<string> {
    const { task, reward = 0 } = turn;
    const observation = [isOpening && task, turn.observation].filter(Boolean).join("\n");
    const frame = { observation, actions: listChoices(turn), reward, done: false, won: false };
    this.show(frame);
    for (;;) {
      const { done, value: line } = await this.lines.next();
      if (done) throw new PlayerLeft();
      if (line.trim() === "") continue;
      const match = readAction(line, turn);
      if ("action" in match) return match.action;
      this.show({ ...frame, reward: 0, error: match.error });
    }
  }

  conclude({ observation, reward, won }: Outcome): void {
    this.show({ observation, actions: [], reward, done: true, won });
  }
}

/** A reward for a reader, without the digits that are only rounding. */
export function describeReward(reward: number): string {
  return `Reward: ${Number.isInteger(reward) ? reward : Number(reward.toPrecision(6))}`;
}

export function showAsText({ observation, actions, reward, done, error }: Frame): void {
  if (error) inform(error);
  const lines = [
    observation,
    (done || reward !== 0) && describeReward(reward),
    !done && `Your move: ${actions.join(" | ")}`,
  ];
  print(wrap(`\n${lines.filter(Boolean).join("\n")}`, ""));
}
