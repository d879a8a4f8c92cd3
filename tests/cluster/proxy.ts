/** A TCP proxy on loopback that acts as a slow, unreliable network. */

import { setTimeout as sleep } from "node:timers/promises";

export class ThrottlingProxy implements Disposable {
  /** The limit in each direction. */
  bytesPerSecond = Infinity;
  /** A connection is cut once it has carried this many bytes in one direction. */
  cutAfterBytes = Infinity;
  /** The bytes carried in both directions, and the connections accepted. */
  bytes = 0;
  connections = 0;
  readonly #listener = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  readonly url = `nats://127.0.0.1:${this.#listener.addr.port}`;

  constructor(serverPort: number) {
    (async () => {
      for await (const client of this.#listener) this.#forward(client, serverPort).catch(() => {});
    })();
  }

  async #forward(accepted: Deno.Conn, port: number) {
    this.connections++;
    using client = accepted, server = await Deno.connect({ hostname: "127.0.0.1", port });
    await Promise.race([this.#copy(client, server), this.#copy(server, client)]);
  }

  async #copy(from: Deno.Conn, to: Deno.Conn) {
    const buffer = new Uint8Array(2 ** 16);
    for (let carried = 0, count; carried < this.cutAfterBytes; carried += count) {
      if (!(count = await from.read(buffer))) return;
      this.bytes += count;
      const milliseconds = 1000 * count / this.bytesPerSecond;
      if (milliseconds >= 1) await sleep(milliseconds);
      for (let at = 0; at < count;) at += await to.write(buffer.subarray(at, count));
    }
  }

  [Symbol.dispose]() {
    this.#listener.close();
  }
}
