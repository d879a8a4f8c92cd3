/** One WebSocket to an OpenEnv server, which is one session there: a request, then its reply. */

import { z } from "npm:zod@4.6.7";
import { InputError } from "../../util/errors.ts";
import { parseJson } from "../../util/schema.ts";
import { redact } from "../../util/secrets.ts";

export const MAX_MESSAGE_LENGTH = 2 ** 20;

const resultSchema = z.object({
  observation: z.record(z.string(), z.unknown()),
  reward: z.union([z.number(), z.boolean()]).nullish().transform((reward) => Number(reward ?? 0)),
  done: z.boolean().default(false),
});
const faultSchema = z.object({
  message: z.string(),
  code: z.string().default("ERROR"),
  errors: z.array(z.object({ loc: z.array(z.unknown()), msg: z.string() })).catch([]),
});
const replySchema = z.discriminatedUnion("type", [
  z.object({ type: z.literal("observation"), data: resultSchema }),
  z.object({ type: z.literal("state") }),
  z.object({ type: z.literal("error"), data: faultSchema }),
]);

/** What a server answers to `reset` and `step`. */
export type Result = z.output<typeof resultSchema>;
type Reply = z.output<typeof replySchema>;

/** The server is gone or silent. A new connection may do better. */
export class Unreachable extends Error {}

/** The server has no session to spare. */
export class AtCapacity extends Unreachable {}

export class Connection {
  readonly #socket: WebSocket;
  readonly #closed = Promise.withResolvers<void>();
  #waiter?: PromiseWithResolvers<Reply | undefined>;
  /** Why the connection can no longer be used. */
  #end?: Error;

  private constructor(url: URL, private readonly timeout: number) {
    this.#socket = new WebSocket(url);
    this.#socket.onopen = (): void => this.#waiter?.resolve(undefined);
    this.#socket.onmessage = ({ data }): void => this.#receive(data);
    this.#socket.onerror = (event): void =>
      this.#fail(new Unreachable((event as ErrorEvent).message || "the connection failed"));
    this.#socket.onclose = (): void => {
      this.#fail(new Unreachable("it closed the connection"));
      this.#closed.resolve();
    };
  }

  /** `timeout` is the seconds that connecting, and each reply, may take. */
  static async open(url: URL, timeout: number): Promise<Connection> {
    const connection = new Connection(url, timeout);
    await connection.#next();
    // A full server accepts the socket too, so only an answer shows that there is a session.
    await connection.#exchange({ type: "state" });
    return connection;
  }

  get isOpen(): boolean {
    return !this.#end;
  }

  async request(type: "reset" | "step", data: Readonly<Record<string, unknown>>): Promise<Result> {
    const reply = await this.#exchange({ type, data });
    if (reply?.type === "observation") return reply.data;
    const answer = reply?.type === "error" ? describeFault(reply.data) : "no observation";
    const sent = clipped(JSON.stringify(data));
    throw new InputError(`the server answered ${type} ${sent} with ${answer}`);
  }

  /** Resolves once the server has let go of the socket, or has had a second to. */
  async close(): Promise<void> {
    if (this.isOpen) this.#socket.send(JSON.stringify({ type: "close" }));
    this.#fail(new Unreachable("the connection was closed"));
    const timer = setTimeout(this.#closed.resolve, 1000);
    await this.#closed.promise;
    clearTimeout(timer);
  }

  #exchange(message: object): Promise<Reply | undefined> {
    if (this.#end) return Promise.reject(this.#end);
    this.#socket.send(JSON.stringify(message));
    return this.#next();
  }

  async #next(): Promise<Reply | undefined> {
    this.#waiter = Promise.withResolvers();
    const giveUp = (): void => this.#fail(new Unreachable(`no answer within ${this.timeout} s`));
    const timer = setTimeout(giveUp, 1000 * this.timeout);
    try {
      return await this.#waiter.promise;
    } finally {
      clearTimeout(timer);
    }
  }

  #receive(message: unknown): void {
    try {
      const reply = parseReply(message);
      if (reply.type === "error") {
        const { code } = reply.data, fault = describeFault(reply.data);
        if (code === "CAPACITY_REACHED") throw new AtCapacity(fault);
        if (code === "SESSION_ERROR") throw new Unreachable(fault);
        if (code === "FACTORY_ERROR") throw new InputError(`the server sent ${fault}`);
      }
      // An extra message would be read as the next reply, and shift every reply after it.
      if (!this.#waiter) throw new InputError("the server sent a message that nothing asked for");
      this.#waiter.resolve(reply);
      this.#waiter = undefined;
    } catch (error) {
      this.#fail(error as Error);
    }
  }

  #fail(reason: Error): void {
    this.#end ??= reason;
    this.#waiter?.reject(this.#end);
    this.#waiter = undefined;
    this.#socket.close();
  }
}

function parseReply(message: unknown): Reply {
  if (typeof message !== "string") throw new InputError("the server sent bytes, not JSON text");
  if (message.length > MAX_MESSAGE_LENGTH) {
    throw new InputError(
      `the server sent ${message.length} characters, and the limit is ${MAX_MESSAGE_LENGTH}`,
    );
  }
  return parseJson(replySchema, message, "the server's message");
}

function describeFault({ code, message, errors }: z.output<typeof faultSchema>): string {
  const details = errors.map(({ loc, msg }) => `; ${loc.join(".")}: ${msg}`);
  return clipped(`${code}: ${message}${details.join("")}`);
}

/** A text that is fit for a message. Secrets go first, as half of one would not be recognized. */
export function clipped(text: string): string {
  const safe = redact(text);
  return safe.length > 300 ? `${safe.slice(0, 300)}…` : safe;
}
