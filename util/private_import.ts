/**
 * Imports a module whose URL holds a secret. Deno prints each URL that it downloads, and writes it
 * to the lock file, so such a module is fetched here and handed to Deno as a blob.
 */

import { RELATIVE_IMPORT } from "./hash.ts";

/** The blob of each URL, so that a module is evaluated once, as with any import. */
const blobs = new Map<string, string>();

async function fetchAsBlob(url: URL, importers: readonly string[]): Promise<string> {
  if (blobs.has(url.href)) return blobs.get(url.href)!;
  if (importers.includes(url.href)) {
    throw new Error("its files import each other: give Deno the login in DENO_AUTH_TOKENS instead");
  }
  const response = await fetch(url);
  const code = await response.text();
  if (!response.ok) throw new Error(`${url.pathname} answered with status ${response.status}`);
  const targets = new Map<string, string>();
  for (const [, path] of code.matchAll(RELATIVE_IMPORT)) {
    // A relative import keeps the login and the folders of its importer, but not the query.
    const target = new URL(path, url);
    const isPrivate = !!(target.username || target.password || target.search);
    targets.set(
      path,
      isPrivate ? await fetchAsBlob(target, [...importers, url.href]) : target.href,
    );
  }
  const linked = code.replace(RELATIVE_IMPORT, (_, path) => JSON.stringify(targets.get(path)));
  const type = url.pathname.endsWith(".json") ? "application/json" : "application/typescript";
  blobs.set(url.href, URL.createObjectURL(new Blob([linked], { type })));
  return blobs.get(url.href)!;
}

export async function importPrivately(url: string): Promise<{ default?: unknown }> {
  return await import(await fetchAsBlob(new URL(url), []));
}
