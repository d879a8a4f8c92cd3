/** Runs llama.cpp's server on loopback. */

import { setTimeout as sleep } from "node:timers/promises";

export interface LlamaServer extends AsyncDisposable {
  /** The base of its OpenAI-compatible API. */
  url: string;
}

/** Serves a GGUF file with the program that REMATCH_LLAMA_SERVER names, or else `llama-server`. */
export async function serveGguf(file: string, flags: readonly string[] = []): Promise<LlamaServer> {
  const hostname = "127.0.0.1",
    listener = Deno.listen({ hostname, port: 0 }),
    { port } = listener.addr;
  listener.close();
  const child = new Deno.Command(Deno.env.get("REMATCH_LLAMA_SERVER") || "llama-server", {
    args: ["--model", file, "--host", hostname, "--port", `${port}`, "--offline", ...flags],
    stdin: "null",
    stdout: "null",
    stderr: "piped",
  }).spawn();
  let log: string | undefined;
  const ended = child.stderr.text().then((text) => log = text);
  const url = `http://${hostname}:${port}/v1`;
  while (!await isReady(url)) {
    if (log !== undefined) throw new Error(`llama-server stopped:\n${log}`);
    await sleep(50);
  }
  return {
    url,
    async [Symbol.asyncDispose](): Promise<void> {
      if (log === undefined) child.kill("SIGKILL");
      await Promise.all([child.status, ended]);
    },
  };
}

async function isReady(url: string): Promise<boolean> {
  const response = await fetch(`${url}/health`).catch(() => undefined);
  await response?.body?.cancel();
  return response?.ok ?? false;
}
