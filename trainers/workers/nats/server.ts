/** The addresses of a cluster's NATS servers, and the credentials for them. No NATS code is imported. */

import { InputError } from "../../../util/errors.ts";

export interface Server {
  /** The URLs without credentials, joined by commas. This is the only form that may be shown. */
  address: string;
  credentials: { user?: string; pass?: string; token?: string };
}

/**
 * Parses one URL, or several with commas between them. Credentials in any URL serve for all, and
 * come before those in the environment. No error repeats the text.
 */
export function parseServer(text: string): Server {
  // A comma that no scheme follows may be part of a password.
  const urls = text.split(/,(?=\s*\w+:\/\/)/).map(parseUrl);
  const logins = urls.filter(({ username, password }) => username || password)
    .map(({ username, password }) => [username, password].map(percentDecode));
  if (new Set(urls.map(({ protocol }) => protocol)).size > 1) {
    throw new InputError("the servers' URLs must all be nats://, or all be tls://");
  }
  if (new Set(logins.map((login) => JSON.stringify(login))).size > 1) {
    throw new InputError("the servers' URLs hold different credentials. Give them once");
  }
  const [user, pass] = logins[0] ?? [];
  const credentials = pass ? { user, pass } : user ? { token: user } : {
    user: variable("NATS_USER"),
    pass: variable("NATS_PASSWORD"),
    token: variable("NATS_TOKEN"),
  };
  return { address: urls.map(({ protocol, host }) => `${protocol}//${host}`).join(), credentials };
}

function parseUrl(text: string): URL {
  const url = URL.parse(text);
  const isPlain = url && /^\/?$/.test(url.pathname + url.search + url.hash);
  if (isPlain && /^(nats|tls):$/.test(url.protocol) && /^[^,]+$/.test(url.hostname)) return url;
  throw new InputError(
    "a server's URL must be nats://HOST[:PORT] or tls://HOST[:PORT], with commas between several. " +
      "Give credentials as NATS_USER and NATS_PASSWORD, or NATS_TOKEN, or percent-encode them in the URL",
  );
}

function percentDecode(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** Reads an environment variable. An empty one counts as unset. */
export function variable(name: string): string | undefined {
  return Deno.env.get(name) || undefined;
}
