/** One game on the server. It remembers its requests, so that any session can take it up. */

import { Cache } from "../../util/cache.ts";
import { InputError } from "../../util/errors.ts";
import { hashJson } from "../../util/hash.ts";
import { clipped, Unreachable } from "./connection.ts";
import { type Action, parseStep, type Step, stepData } from "./fields.ts";
import type { Options } from "./options.ts";
import { type Pool, retry, type Session } from "./pool.ts";

const MAX_REMEMBERED_CHARACTERS = 2 ** 24;
const WITHOUT_SERVER =
  "A library's game needs no server: use --env textarena:GAME or openspiel:GAME";

type Request = readonly ["reset" | "step", Readonly<Record<string, unknown>>];

/** The first replies that a server gave, by a hash of the requests that led to each. */
export type FirstReplies = Cache<string, Step>;

export function createFirstReplies(): FirstReplies {
  return new Cache(MAX_REMEMBERED_CHARACTERS, ({ text }) => text.length + 256);
}

/** How two replies to the same requests differ, if they do. */
function describeDifference(first: Step, second: Step): string | undefined {
  for (const key of ["text", "listed", "reward", "done"] as const) {
    const [before, after] = [first, second].map((one) => JSON.stringify(one[key]) ?? "absent");
    if (before === after) continue;
    // A text that holds the whole game so far differs only at its end.
    const from = Math.max(0, before.split("").findIndex((char, at) => char !== after[at]) - 100);
    return `${key} was ${clipped(before.slice(from))}, then ${clipped(after.slice(from))}`;
  }
}

export class Episode implements Disposable {
  readonly #history: { request: Request; reply: Step }[] = [];
  /** A hash of the requests so far. */
  #key = "";

  constructor(
    private readonly pool: Pool,
    private readonly options: Options,
    private readonly firstReplies: FirstReplies,
  ) {}

  reset(instance: number): Promise<Step> {
    return this.#send(["reset", { [this.options.seedField]: instance, ...this.options.reset }]);
  }

  step(action: Action): Promise<Step> {
    return this.#send(["step", stepData(action, this.options)]);
  }

  [Symbol.dispose](): void {
    this.pool.release(this);
  }

  async #send(request: Request): Promise<Step> {
    const { reconnect } = this.options;
    try {
      const reply = await retry(
        Unreachable,
        reconnect,
        () =>
          this.pool.lend(this, async (session) => {
            if (session.holder !== this) await this.#replay(session);
            return await this.#ask(session, request);
          }),
      );
      this.#history.push({ request, reply });
      if (this.options.seeded) this.#checkSeed(request, reply);
      this.#checkSeat(reply);
      return reply;
    } catch (error) {
      if (!(error instanceof Unreachable)) throw error;
      throw new InputError(
        `lost the server, and gave up after env.reconnect (${reconnect} s): ${error.message}`,
      );
    }
  }

  /** A secret may show only after moves that the check never tries, so every reply is compared. */
  #checkSeed(request: Request, reply: Step): void {
    this.#key = hashJson([this.#key, request]);
    const difference = describeDifference(this.firstReplies.get(this.#key, () => reply), reply);
    if (!difference) return;
    throw new InputError(
      `the server ignores the seed: after the same seed and actions, ${difference}. ` +
        `Have its reset pass "${this.options.seedField}" on to the game, and draw all chance from it. ` +
        `${WITHOUT_SERVER}. If every attempt may be a new game, set env.seeded=false`,
    );
  }

  #checkSeat({ mover }: Step): void {
    const seat = this.#history[0].reply.mover;
    if (mover === undefined || mover === seat) return;
    throw new InputError(
      `the server has the agent play both seats: current_player_id went from ${seat} to ${mover}. ` +
        `Have its step make the opponent's moves too, and give the agent's reward. ${WITHOUT_SERVER}`,
    );
  }

  async #ask({ connection }: Session, request: Request): Promise<Step> {
    return parseStep(await connection.request(...request), this.options);
  }

  async #replay(session: Session): Promise<void> {
    session.holder = undefined;
    for (const [step, { request, reply }] of this.#history.entries()) {
      const difference = describeDifference(reply, await this.#ask(session, request));
      if (!difference) continue;
      throw new InputError(
        `the attempt lost its session, and its replay in another differs at step ${step}: ` +
          `${difference}. To be replayed, a game must draw all its chance from the seed of its reset`,
      );
    }
    session.holder = this;
  }
}
