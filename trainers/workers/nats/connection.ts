/** A connection to NATS with JetStream, which outlasts a server's restart and a node's loss. */

import { setTimeout as sleep } from "node:timers/promises";
import { checkServerIdentity, type PeerCertificate } from "node:tls";
import {
  jetstream,
  JetStreamApiCodes,
  JetStreamApiError,
  type JetStreamClient,
  type JetStreamManager,
  jetstreamManager,
  type StreamConfig,
  type StreamInfo,
} from "npm:@nats-io/jetstream@3.4.0";
import {
  connect,
  type ConnectionOptions,
  credsAuthenticator,
  nanos,
  type NatsConnection,
  RequestError,
  TimeoutError,
} from "npm:@nats-io/transport-node@3.4.0";
import { unlessAborted } from "../../../util/abort.ts";
import { InputError, messageOf } from "../../../util/errors.ts";
import { readText } from "../../../util/fs.ts";
import { parseServer, type Server, variable } from "./server.ts";

export const MAX_MESSAGE_BYTES = 2 ** 18;
/** How long a wait may last before the user is told why. */
export const WARN_AFTER_MILLISECONDS = 10_000;
export const RETRY_MILLISECONDS = 250;
/** The age at which a killed learner's messages expire. A live learner sends them again. */
const MAX_AGE = nanos(24 * 3600_000);
/** Three replicas keep a majority when one node is lost. */
const REPLICAS = 3;
/** JetStream's error codes for a cluster that is electing a leader, and for one with too few nodes. */
const NO_LEADER = 10008, NO_PEERS = [10005, 10023, 10074];

const RECONNECT_OPTIONS: ConnectionOptions = {
  timeout: 10_000,
  maxReconnectAttempts: -1,
  reconnectTimeWait: 500,
  // After a laptop's sleep or a node's loss of power, only unanswered pings show a dead socket.
  pingInterval: 10_000,
};

async function readFileInVariable(name: string): Promise<string | undefined> {
  const path = variable(name);
  // The variable may hold the secret itself by mistake, so the error must not repeat it.
  return path && await readText(path).catch(() => {
    throw new InputError(`${name} must be the path of a text file that can be read`);
  });
}

async function readOptions({ address, credentials }: Server): Promise<ConnectionOptions> {
  const [creds, ca, cert, key] = await Promise.all(
    ["NATS_CREDS", "NATS_CA", "NATS_CERT", "NATS_KEY"].map(readFileInVariable),
  );
  if (!cert !== !key) throw new InputError("set both NATS_CERT and NATS_KEY, or neither");
  const urls = address.split(",").map((url) => new URL(url));
  const tls = { ca, cert, key, checkServerIdentity: acceptAnyHost(urls) };
  return {
    ...RECONNECT_OPTIONS,
    ...credentials,
    servers: urls.map(({ host }) => host),
    ...creds && { authenticator: credsAuthenticator(new TextEncoder().encode(creds)) },
    // With this, a server that offers no TLS is refused before any credential is sent.
    ...(address.startsWith("tls:") || ca || cert) && { tls },
  };
}

/**
 * Returns a check that a certificate names one of these servers. The NATS client's own would check
 * a server that is named by its IP address as localhost.
 */
function acceptAnyHost(urls: URL[]): typeof checkServerIdentity {
  return (_host: string, certificate: PeerCertificate): Error | undefined => {
    const errors = urls.map(({ hostname }) =>
      checkServerIdentity(hostname.replace(/^\[|\]$/g, ""), certificate)
    );
    return errors.includes(undefined) ? undefined : errors[0];
  };
}

/**
 * Connects, and catches a refusal of the client's certificate.
 * TLS 1.3 sends it just after the handshake, when the NATS client has no listener on its socket,
 * so the error would be lost, or uncaught and the end of the process.
 */
function connectCatchingAlert(options: ConnectionOptions): Promise<NatsConnection> {
  const alert = Promise.withResolvers<never>();
  const onError = (event: ErrorEvent): void => {
    if (!event.message.includes("fatal alert")) return;
    event.preventDefault();
    alert.reject(event.error);
  };
  addEventListener("error", onError);
  return Promise.race([connect(options), alert.promise])
    .finally(() => removeEventListener("error", onError));
}

/**
 * Keeps a socket's reset from ending the process. The client has no listener on a socket while it
 * connects and after it gives one up, and notices a lost connection by itself.
 */
function ignoreReset(event: ErrorEvent): void {
  if (["ECONNRESET", "EPIPE"].includes(event.error?.code)) event.preventDefault();
}

export function isStreamMissing(error: unknown): boolean {
  return error instanceof JetStreamApiError && error.code === JetStreamApiCodes.StreamNotFound;
}

/** Whether a request failed only for now: it got no answer, or JetStream has no leader. */
function isTransient(error: unknown): boolean {
  if (error instanceof JetStreamApiError) return error.code === NO_LEADER;
  return error instanceof TimeoutError || error instanceof RequestError ||
    (error instanceof Error && error.cause instanceof RequestError);
}

export class Connection implements AsyncDisposable {
  /** Aborts when the socket is lost or replaced, since no answer will come to earlier requests. */
  #socket = new AbortController();
  /** When a request of `retry` last got no answer, by `performance.now()`. */
  lastTimeoutAt = -Infinity;
  readonly client: JetStreamClient;

  private constructor(
    /** The servers' URLs, without credentials. */
    readonly address: string,
    readonly connection: NatsConnection,
    readonly manager: JetStreamManager,
    private readonly warn: (message: string) => void,
  ) {
    this.client = jetstream(connection);
  }

  static async open(url: string, warn: (message: string) => void): Promise<Connection> {
    const server = parseServer(url), { address } = server, options = await readOptions(server);
    // The listener stays, as a reset can arrive after closing. Adding it again does nothing.
    addEventListener("error", ignoreReset);
    const connection = await connectCatchingAlert(options).catch((error) => {
      const cause = error ? messageOf(error) : "it closed the connection";
      const hint = /authoriz/i.test(cause)
        ? ". Check NATS_USER and NATS_PASSWORD, NATS_TOKEN or NATS_CREDS"
        : options.tls && /^timeout$|fatal alert/.test(cause)
        ? ". If it asks for a client's certificate, check NATS_CERT and NATS_KEY"
        : "";
      throw new InputError(`cannot connect to ${address}: ${cause}${hint}`);
    });
    const manager = await jetstreamManager(connection, { checkAPI: false });
    const opened = new Connection(address, connection, manager, warn);
    await opened.#checkServer().catch(async (error) => {
      await connection.close();
      throw error;
    });
    opened.#watchStatus();
    return opened;
  }

  async #checkServer(): Promise<void> {
    const { jetstream, max_payload } = this.connection.info!;
    if (max_payload < MAX_MESSAGE_BYTES) {
      throw new InputError(`${this.address} needs a max_payload of ${MAX_MESSAGE_BYTES} or more`);
    }
    await this.manager.getAccountInfo().catch((error) => {
      const isElecting = error instanceof TimeoutError || error?.code === NO_LEADER;
      if (jetstream && isElecting) return;
      throw new InputError(
        `cannot use JetStream on ${this.address}: ${messageOf(error)}. Start it with --jetstream`,
      );
    });
  }

  async #watchStatus(): Promise<void> {
    for await (const { type } of this.connection.status()) {
      if (type !== "disconnect" && type !== "reconnect") continue;
      this.#socket.abort(new RequestError("the connection broke"));
      this.#socket = new AbortController();
      if (type === "reconnect") continue;
      this.warn(`lost the connection to ${this.address}, and will go on when a server answers`);
    }
  }

  /** Repeats a request to a stream through broken connections and elections, while the stream exists. */
  async retry<T>(stream: string, request: (isRetry: boolean) => Promise<T>): Promise<T> {
    let warnAt = performance.now() + WARN_AFTER_MILLISECONDS;
    for (let isRetry = false;; isRetry = true) {
      try {
        // To a publisher, a deleted stream looks like one with no leader. This throws if it is deleted.
        if (isRetry) await unlessAborted(this.manager.streams.info(stream), this.#socket.signal);
        return await unlessAborted(request(isRetry), this.#socket.signal);
      } catch (error) {
        if (!isTransient(error) || this.connection.isClosed()) throw error;
        if (error instanceof TimeoutError) this.lastTimeoutAt = performance.now();
        if (performance.now() > warnAt) {
          warnAt = Infinity;
          this.warn(`still trying ${this.address}, which fails with: ${messageOf(error)}`);
        }
        await sleep(RETRY_MILLISECONDS);
      }
    }
  }

  /** Creates a stream unless it exists. On a cluster it is replicated, and so are its consumers. */
  async ensureStream(config: Partial<StreamConfig> & { name: string }): Promise<StreamInfo> {
    const { streams } = this.manager;
    const add = (num_replicas: number): Promise<StreamInfo> =>
      streams.add({ ...config, num_replicas, max_age: MAX_AGE, max_msg_size: MAX_MESSAGE_BYTES });
    try {
      return await streams.info(config.name);
    } catch (error) {
      if (!isStreamMissing(error)) throw error;
    }
    if (!this.connection.info!.cluster) return await add(1);
    return await add(REPLICAS).catch(async (error) => {
      if (!NO_PEERS.includes(error?.code)) throw error;
      const info = await add(1);
      this.warn(
        `fewer than ${REPLICAS} nodes can hold the stream ${config.name}, so it is not replicated. ` +
          "If its node is lost, the run waits for that node",
      );
      return info;
    });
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
