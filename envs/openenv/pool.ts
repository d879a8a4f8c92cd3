/**
 * The sessions that a server grants, lent out one step at a time. An attempt normally gets back the
 * session that holds its game. If there are too few, it takes one from an attempt that is between
 * steps, which later replays its game. So nothing ever waits for an attempt to end.
 */

import { Connection, Unreachable } from "./connection.ts";
import type { Options } from "./options.ts";

/** After a refusal, the server is not asked for another session for this long. */
const REFUSAL_MILLISECONDS = 1000;

export interface Session {
  readonly connection: Connection;
  /** The attempt whose game the server has in this session. */
  holder?: object;
}

export class Pool {
  /** The sessions that are not lent out. */
  #idle: Session[] = [];
  /** How many sessions are lent out, or still connecting. */
  #busy = 0;
  #limit: number;
  #refusedAt = -Infinity;
  #isClosed = false;
  #waiting: (() => void)[] = [];

  constructor(private readonly url: URL, private readonly options: Options) {
    this.#limit = options.connections;
  }

  /** Takes as many sessions as the server grants, up to `connections`, and returns how many. */
  async fill(): Promise<number> {
    try {
      while (this.#idle.length < this.#limit) this.#idle.push(await this.#connect());
    } catch (error) {
      // A proxy may refuse the socket itself, where the server would say that it is full.
      if (this.#idle.length === 0) throw error;
    }
    return this.#limit = this.#idle.length;
  }

  async lend<T>(attempt: object, use: (session: Session) => Promise<T>): Promise<T> {
    const session = await this.#take(attempt);
    try {
      return await use(session);
    } finally {
      if (this.#isClosed) await session.connection.close();
      else this.#idle.push(session);
      this.#free();
    }
  }

  /** Frees the session of an attempt that is over. */
  release(attempt: object): void {
    for (const session of this.#idle) if (session.holder === attempt) session.holder = undefined;
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await Promise.all(this.#idle.splice(0).map(({ connection }) => connection.close()));
  }

  async #take(attempt: object): Promise<Session> {
    for (;;) {
      if (this.#isClosed) throw new Error("the environment has been closed");
      const idle = this.#idle = this.#idle.filter(({ connection }) => connection.isOpen);
      const mayGrow = idle.length + this.#busy < this.#limit &&
        performance.now() > this.#refusedAt + REFUSAL_MILLISECONDS;
      const session = idle.find(({ holder }) => holder === attempt) ??
        idle.find(({ holder }) => !holder) ?? (mayGrow ? undefined : idle[0]);
      if (session) {
        this.#busy++;
        return idle.splice(idle.indexOf(session), 1)[0];
      }
      if (!mayGrow && this.#busy > 0) {
        await new Promise<void>((resolve) => this.#waiting.push(resolve));
        continue;
      }
      this.#busy++;
      try {
        return await this.#connect();
      } catch (error) {
        this.#free();
        if (!(error instanceof Unreachable)) throw error;
        this.#refusedAt = performance.now();
        if (this.#idle.length + this.#busy === 0) throw error;
      }
    }
  }

  #free(): void {
    this.#busy--;
    for (const wake of this.#waiting.splice(0)) wake();
  }

  async #connect(): Promise<Session> {
    return { connection: await Connection.open(this.url, this.options.timeout) };
  }
}

/** Calls `act` again after each error of a kind, with growing pauses, for `seconds` from the first. */
export async function retry<T>(
  kind: new () => Error,
  seconds: number,
  act: () => Promise<T>,
): Promise<T> {
  let deadline: number | undefined;
  for (let pause = 10;; pause = Math.min(2 * pause, 1000)) {
    try {
      return await act();
    } catch (error) {
      deadline ??= performance.now() + 1000 * seconds;
      if (!(error instanceof kind) || performance.now() >= deadline) throw error;
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
  }
}
