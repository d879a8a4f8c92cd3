/** Where a NATS server is, and how to prove who we are to it. It imports nothing of NATS. */

import { InputError } from "../../../util/errors.ts";

export interface Server {
  /** Its URL without credentials, which is the only form that may be shown. */
  address: string;
  credentials: { user?: string; pass?: string; token?: string };
}

/** Credentials in the URL come before those in the environment. No error repeats the URL. */
export function parseServer(text: string): Server {
  const url = URL.parse(text);
  const isPlain = url && /^\/?$/.test(url.pathname + url.search + url.hash);
  if (!isPlain || !/^(nats|tls):$/.test(url.protocol) || !url.hostname) {
    throw new InputError(
      "the server's URL must be nats://HOST[:PORT] or tls://HOST[:PORT]. Give credentials as " +
        "NATS_USER and NATS_PASSWORD, or NATS_TOKEN, or percent-encode them in the URL",
    );
  }
  const [user, pass] = [url.username, url.password].map(decoded);
  const credentials = pass ? { user, pass } : user ? { token: user } : {
    user: variable("NATS_USER"),
    pass: variable("NATS_PASSWORD"),
    token: variable("NATS_TOKEN"),
  };
  return { address: `${url.protocol}//${url.host}`, credentials };
}

function decoded(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** An empty variable counts as unset. */
export function variable(name: string): string | undefined {
  return Deno.env.get(name) || undefined;
}
