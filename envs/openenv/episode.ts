/** One game on the server. It remembers its requests, so that any session can take it up. */

import { InputError } from "../../util/errors.ts";
import { clipped, Unreachable } from "./connection.ts";
import { type Action, parseStep, type Step, stepData } from "./fields.ts";
import type { Options } from "./options.ts";
import { type Pool, retry, type Session } from "./pool.ts";

type Request = readonly ["reset" | "step", Readonly<Record<string, unknown>>];

export class Episode implements Disposable {
  readonly #history: { request: Request; reply: Step }[] = [];

  constructor(private readonly pool: Pool, private readonly options: Options) {}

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
      return reply;
    } catch (error) {
      if (!(error instanceof Unreachable)) throw error;
      throw new InputError(
        `lost the server, and gave up after env.reconnect (${reconnect} s): ${error.message}`,
      );
    }
  }

  async #ask({ connection }: Session, request: Request): Promise<Step> {
    return parseStep(await connection.request(...request), this.options);
  }

  async #replay(session: Session): Promise<void> {
    session.holder = undefined;
    for (const [step, { request, reply }] of this.#history.entries()) {
      const again = await this.#ask(session, request);
      for (const key of ["text", "listed", "reward", "done"] as const) {
        const [before, after] = [reply, again].map((one) => JSON.stringify(one[key]) ?? "absent");
        if (before === after) continue;
        throw new InputError(
          `the attempt lost its session, and its replay in another differs at step ${step}: ` +
            `${key} was ${clipped(before)}, then ${clipped(after)}. ` +
            "To be replayed, a game must draw all its chance from the seed of its reset",
        );
      }
    }
    session.holder = this;
  }
}
