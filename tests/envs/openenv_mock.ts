/** A stand-in for an OpenEnv server on loopback, which can be filled, stopped and made to misbehave. */

import type { Environment, Play, Turn } from "../../envs/environment.ts";
import { RandomStream } from "../../kernels/random.ts";

// deno-lint-ignore no-explicit-any
type Data = Record<string, any>;

/** A session's game: it answers a reset or a step with a result, raw text or bytes, or silence. */
export type Game = () => (type: string, data: Data) => Data | string | Uint8Array | undefined;

/** Three moves, of which the last must be the seed's remainder by 3. It shows the moves so far. */
export const counting: Game = () => {
  let seed = 0, moves: number[] = [];
  return (type, data) => {
    if (type === "reset") [seed, moves] = [data.seed, []];
    else moves.push(data.action_id);
    const done = moves.length === 3;
    const text = `goal ${seed % 3} after ${moves.join("")}`;
    const observation = { text, legal_actions: [0, 1, 2], id: crypto.randomUUID() };
    return { observation, reward: done ? Number(moves[2] === seed % 3) : null, done };
  };
};

export function mockServer(game: Game, { sessions = 64, port = 0 } = {}) {
  const sockets = new Set<WebSocket>(), requests: Data[] = [], paths = new Set<string>();
  const server = Deno.serve({ hostname: "127.0.0.1", port, onListen() {} }, (request) => {
    paths.add(new URL(request.url).pathname);
    const { socket, response } = Deno.upgradeWebSocket(request), answer = game();
    const send = (type: string, data: Data) => socket.send(JSON.stringify({ type, data }));
    socket.onopen = () => {
      if (sockets.size < sessions) return sockets.add(socket);
      send("error", { code: "CAPACITY_REACHED", message: "Server at capacity" });
      socket.close();
    };
    socket.onclose = () => sockets.delete(socket);
    socket.onmessage = (event) => {
      const { type, data } = JSON.parse(event.data);
      if (!sockets.has(socket) || socket.readyState !== WebSocket.OPEN) return;
      if (type === "close") return sockets.delete(socket);
      if (type === "state") return send("state", {});
      requests.push({ type, data });
      const reply = answer(type, data);
      if (typeof reply === "string" || reply instanceof Uint8Array) socket.send(reply as string);
      else if (reply) send("observation", reply);
    };
    return response;
  });
  const stop = async () => {
    for (const socket of sockets) socket.close();
    await server.shutdown();
  };
  return {
    url: `ws://127.0.0.1:${server.addr.port}`,
    port: server.addr.port,
    sockets,
    requests,
    paths,
    stop,
    [Symbol.asyncDispose]: stop,
  };
}

export function begin(env: Environment, instance: number, text: "terse" | "full" = "full"): Play {
  const opponent = (_: Turn) => Promise.reject(new Error("no opponent"));
  const random = new RandomStream(0);
  return env.play({ instance, attempt: 1, text, seat: "first", random, dice: random, opponent });
}

/** The opening, then what follows each action. */
export async function playOut(play: Play, actions: string[]) {
  const reports: Data[] = [(await play.next()).value];
  for (const action of actions) reports.push((await play.next(action)).value);
  await play.return({ observation: "", reward: 0, won: false });
  return reports;
}
