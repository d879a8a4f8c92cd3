/** A connection to a NATS server with JetStream, which outlasts the server's restarts. */

import {
  jetstream,
  type JetStreamClient,
  type JetStreamManager,
  jetstreamManager,
} from "npm:@nats-io/jetstream@3.4.0";
import { setSha256Backend } from "npm:@nats-io/obj@3.4.0";
import {
  connect,
  type ConnectionOptions,
  credsAuthenticator,
  type NatsConnection,
} from "npm:@nats-io/transport-node@3.4.0";
import { InputError, messageOf } from "../../../util/errors.ts";
import { readText } from "../../../util/fs.ts";
import { parseServer, type Server, variable } from "./server.ts";

const PATIENCE: ConnectionOptions = {
  timeout: 10_000,
  maxReconnectAttempts: -1,
  reconnectTimeWait: 500,
  // After a laptop's sleep, only unanswered pings show that the socket is dead.
  pingInterval: 10_000,
};

async function fileIn(name: string): Promise<string | undefined> {
  const path = variable(name);
  // The variable may hold the secret itself by mistake, so the error must not repeat it.
  return path && await readText(path).catch(() => {
    throw new InputError(`${name} must be the path of a text file that can be read`);
  });
}

async function optionsFor({ address, credentials }: Server): Promise<ConnectionOptions> {
  const [creds, ca, cert, key] = await Promise.all(
    ["NATS_CREDS", "NATS_CA", "NATS_CERT", "NATS_KEY"].map(fileIn),
  );
  if (!cert !== !key) throw new InputError("set both NATS_CERT and NATS_KEY, or neither");
  const { host, hostname } = new URL(address);
  // Without `host`, the certificate of a server that is named by its IP address is checked as localhost's.
  const tls = { ca, cert, key, host: hostname.replace(/^\[|\]$/g, "") };
  return {
    ...PATIENCE,
    ...credentials,
    servers: host,
    ...creds && { authenticator: credsAuthenticator(new TextEncoder().encode(creds)) },
    // With this, a server that offers no TLS is refused before any credential is sent.
    ...(address.startsWith("tls:") || ca || cert) && { tls },
  };
}

/**
 * TLS 1.3 refuses a client's certificate just after the handshake, when the NATS client has no
 * listener on its socket. The error is then either lost, or uncaught and the end of the process.
 */
function connectOrHearAlert(options: ConnectionOptions): Promise<NatsConnection> {
  const alert = Promise.withResolvers<never>();
  const hear = (event: ErrorEvent): void => {
    if (!event.message.includes("fatal alert")) return;
    event.preventDefault();
    alert.reject(event.error);
  };
  addEventListener("error", hear);
  return Promise.race([connect(options), alert.promise])
    .finally(() => removeEventListener("error", hear));
}

/**
 * The client also leaves its socket without a listener while it connects and once it gives one up,
 * so a reset at such a moment would end the process. It notices the lost connection by itself.
 */
function ignoreReset(event: ErrorEvent): void {
  if (["ECONNRESET", "EPIPE"].includes(event.error?.code)) event.preventDefault();
}

export class Connection implements AsyncDisposable {
  /** How often the connection has been lost. */
  breaks = 0;
  readonly client: JetStreamClient;

  private constructor(
    /** Without credentials. */
    readonly address: string,
    readonly connection: NatsConnection,
    readonly manager: JetStreamManager,
  ) {
    this.client = jetstream(connection);
  }

  static async open(url: string, warn: (message: string) => void): Promise<Connection> {
    const server = parseServer(url), { address } = server, options = await optionsFor(server);
    setSha256Backend("native");
    // Never removed, as a reset can arrive after the link is closed. Adding it again does nothing.
    addEventListener("error", ignoreReset);
    const connection = await connectOrHearAlert(options).catch((error) => {
      const cause = error ? messageOf(error) : "it closed the connection";
      const hint = /authoriz/i.test(cause)
        ? ". Check NATS_USER and NATS_PASSWORD, NATS_TOKEN or NATS_CREDS"
        : options.tls && /^timeout$|fatal alert/.test(cause)
        ? ". If it asks for a client's certificate, check NATS_CERT and NATS_KEY"
        : "";
      throw new InputError(`cannot connect to ${address}: ${cause}${hint}`);
    });
    const manager = await jetstreamManager(connection).catch(async (error) => {
      await connection.close();
      throw new InputError(
        `cannot use JetStream on ${address}: ${messageOf(error)}. Start it with --jetstream`,
      );
    });
    const link = new Connection(address, connection, manager);
    link.#watch(warn);
    return link;
  }

  async #watch(warn: (message: string) => void): Promise<void> {
    for await (const { type } of this.connection.status()) {
      if (type !== "disconnect") continue;
      this.breaks++;
      warn(`lost the connection to ${this.address}, and will go on when it is back`);
    }
  }

  /** Throws once the client has given up, as it does when its credentials stop working. */
  async checkOpen(): Promise<void> {
    if (!this.connection.isClosed()) return;
    const cause = await this.connection.closed() ?? "no cause was given";
    throw new InputError(`${this.address} closed the connection: ${messageOf(cause)}`);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.connection.close();
  }
}

/** Settles as `work` does, or throws the signal's reason at once and leaves the work behind. */
export function unlessAborted<T>(work: Promise<T>, signal?: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal!.reason);
    if (signal?.aborted) abort();
    signal?.addEventListener("abort", abort);
    work.then(resolve, reject).finally(() => signal?.removeEventListener("abort", abort));
  });
}
