import { existsSync } from "node:fs";
import { posix } from "node:path";
import { serveFiles } from "./file_server.ts";
import { REPOSITORY } from "./scripts.ts";

const CONTENT_TYPES: Record<string, string> = {
  ".ts": "application/typescript",
  ".js": "text/javascript",
  ".wasm": "application/wasm",
  ".css": "text/css",
};

/** Serves the repository on a loopback port, as a static host would. */
export function serveRepository() {
  return serveFiles((path) => {
    const file = new URL(`.${path}`, REPOSITORY);
    if (!existsSync(file)) return undefined;
    const headers = { "content-type": CONTENT_TYPES[posix.extname(path)] ?? "text/plain" };
    return new Response(Deno.readFileSync(file), { headers });
  });
}
