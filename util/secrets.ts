/**
 * Keeps passwords and tokens out of settings and messages. A setting names an environment variable
 * as `${NAME}`, and is expanded only where it is used. A secret that is given in clear is swapped
 * for such a name, and its value stays in this thread's memory.
 */

import { InputError } from "./errors.ts";
import { hashJson } from "./hash.ts";

/** The start of every variable name that Rematch makes up. */
export const SECRET_PREFIX = "REMATCH_SECRET_";

/** `${NAME}` or `${NAME:number}`. With a second `$` in front, it is plain text. */
const VARIABLE = /(\$?)\$\{([A-Z_][A-Z\d_]*)(:number)?\}/g;

/** A URL's user and password. The second form is a password with a space or a `/` in it. */
const LOGIN = /(?<=:\/\/)(?:[^\s/?#"]+|[^\s/?#:["]*:(?!\d+\W)[^\n"]{1,200}?)(?=@)/g;
const URL_TAIL = /:\/\/[^\s"]*/g;
const PARAMETER = /(?<=[?&#;])([\w.-]+)=([^&#]+)/g;

/** These match names in snake case. */
const SECRET_NAME =
  /(secret|password|passwd|passphrase|credential|authorization|cookie|signature)s?$|secret_?(access_?)?key|(^|_)(pass|pwd?|auth|bearer|jwt|sig)$|(api|access|auth|private|license|subscription)_?(key|token)s?(_|$)|(?<!(^|_)(eos|bos|pad|unk|sep|mask|stop|start|end)_)token$/;
/** A game may have options with these names too. They hold no secret if they hold a short word. */
const GAME_NAME = /^(secret|token|cookie|pass|signature)s?$|(player|agent|opponent|game)_token$/;
const SHORT_WORD = /^(\p{Lu}?\p{Ll}{1,7}|.{1,3})$/u;
const SECRET_VALUE = /^(Bearer |sk-|hf_|gh[pousr]_|github_pat_|xox[abp]-|eyJ)[\w.~+/=-]{16,}$/;

/** The values of the variables that Rematch made up, by name. */
const held = new Map<string, string>();
/** Each form in which a secret may turn up in a message, with the name of its variable. */
const spellings = new Map<string, string>();

/** The secrets that were given in clear, for `holdSecrets` in another thread. */
export function listHeldSecrets(): [name: string, value: string][] {
  return [...held];
}

export function holdSecrets(secrets: Iterable<readonly [name: string, value: string]>): void {
  for (const [name, value] of secrets) {
    held.set(name, value);
    addSpellings(name, value);
  }
}

function addSpellings(name: string, value: string): void {
  const path = value.includes("://") ? URL.parse(value)?.pathname ?? "" : "";
  const password = /^[^:/]*:(?!\/\/)(.*)/s.exec(value)?.[1] ?? "";
  for (const part of [value, password, path.length > 16 ? path : ""]) {
    const decoded = new URLSearchParams(`v=${part}`).get("v")!;
    const encoded = encodeURIComponent(part.toWellFormed());
    for (const form of [part, decoded, encoded, JSON.stringify(part).slice(1, -1)]) {
      spellings.set(form, name);
    }
  }
}

function snakeCase(name: string): string {
  return name.replace(/(?<=[a-z\d])(?=[A-Z])|[^A-Za-z\d]+/g, "_").toLowerCase();
}

function isSecret(keys: readonly string[], value: string): boolean {
  const names = keys.map(snakeCase), last = names.at(-1) ?? "";
  // Most options that end in "key" name a field, as `sortKey = "price"` does.
  const isKey = last.endsWith("key") && /^\S+$/.test(value) &&
    value.length >= (last === "key" ? 8 : 16);
  const isNamed = (name: string): boolean =>
    SECRET_NAME.test(name) &&
    !(names.length === 1 && GAME_NAME.test(name) && SHORT_WORD.test(value));
  return isKey || SECRET_VALUE.test(value) || names.some(isNamed);
}

/** Replaces the login and the secret parameters of each URL in a text. */
function replaceInUrls(text: string, hide: (secret: string, name: string) => string): string {
  const unlessNamed = (secret: string, name: string): string =>
    hasVariable(secret) ? secret : hide(secret, name);
  return text.replace(
    LOGIN,
    (login) =>
      hasVariable(login)
        ? login.replace(/(?<=:).+/, (password) => unlessNamed(password, "password"))
        : hide(login, "login"),
  ).replace(
    URL_TAIL,
    (url) =>
      url.replace(
        PARAMETER,
        (whole, name, value) =>
          /key$/i.test(name) || isSecret(["url", name], value)
            ? `${name}=${unlessNamed(value, name)}`
            : whole,
      ),
  );
}

/** Copies plain data, with `change` applied to each value that is neither a list nor a table. */
function mapLeaves<T>(
  value: T,
  change: (leaf: unknown, keys: readonly string[]) => unknown,
  keys: readonly string[] = [],
): T {
  if (Array.isArray(value)) return value.map((item) => mapLeaves(item, change, keys)) as T;
  const isTable = typeof value === "object" && value !== null &&
    [Object.prototype, null].includes(Object.getPrototypeOf(value));
  if (!isTable) return change(value instanceof URL ? value.href : value, keys) as T;
  return Object.fromEntries(
    Object.entries(value).map(([key, inner]) => [key, mapLeaves(inner, change, [...keys, key])]),
  ) as T;
}

/**
 * Copies `value`, with a variable in place of each secret. The names depend on `owner`, the server
 * or module that the secrets are for, so that one server's token is never sent to another.
 */
export function concealSecrets<T>(value: T, owner: string): T {
  const hide = (secret: string, key: string, suffix = ""): string => {
    const stem = `${SECRET_PREFIX}${snakeCase(key)}_${hashJson(owner).slice(0, 4)}`.toUpperCase();
    let name = stem;
    for (let count = 2; (peekVariable(name) ?? secret) !== secret; count++) {
      name = `${stem}_${count}`;
    }
    holdSecrets([[name, secret]]);
    return `\${${name}${suffix}}`;
  };
  return mapLeaves(value, (leaf, keys) => {
    const key = keys.at(-1) ?? "value";
    if (typeof leaf === "number" && leaf >= 10_000 && isSecret(keys, `${leaf}`)) {
      return hide(`${leaf}`, key, ":number");
    }
    if (typeof leaf !== "string" || leaf === "") return leaf;
    return !hasVariable(leaf) && isSecret(keys, leaf) ? hide(leaf, key) : replaceInUrls(leaf, hide);
  });
}

export function hasVariable(text: string): boolean {
  return text.matchAll(VARIABLE).some(([, escape]) => !escape);
}

/** Copies `value`, with each variable under the name that `rename` gives it. */
export function renameVariables<T>(
  value: T,
  rename: (name: string, keys: readonly string[]) => string,
): T {
  return mapLeaves(value, (leaf, keys) =>
    typeof leaf !== "string" ? leaf : leaf.replace(
      VARIABLE,
      (whole, escape, name, suffix = "") => escape ? whole : `\${${rename(name, keys)}${suffix}}`,
    ));
}

/** The variables that `value` names, each with the dotted key of its setting. */
export function listVariables(value: unknown, setting?: string): Map<string, string> {
  const found = new Map<string, string>();
  renameVariables(value, (name, keys) => {
    found.set(name, [setting ?? [], keys].flat().join("."));
    return name;
  });
  return found;
}

/** A variable's value, unless Deno would have to ask for it. */
function peekVariable(name: string): string | undefined {
  const { state } = Deno.permissions.querySync({ name: "env", variable: name });
  return state === "granted" ? readVariable(name) : held.get(name);
}

/** An empty variable counts as unset. */
function readVariable(name: string): string | undefined {
  try {
    return held.get(name) ?? (Deno.env.get(name) || undefined);
  } catch (cause) {
    throw new InputError(`cannot read the variable ${name}: run with --allow-env=${name}`, {
      cause,
    });
  }
}

/** Copies `value`, with the variables' values filled in. The refusal lists all that are unset. */
export function expandVariables<T>(value: T, setting: string, { areSecret = true } = {}): T {
  const unset = [...listVariables(value, setting)].filter(([name]) => !readVariable(name));
  if (unset.length > 0) {
    const list = unset.map(([name, key]) => `${name} (for ${key})`).join(", ");
    throw new InputError(`set the environment variable${unset.length > 1 ? "s" : ""} ${list}`);
  }
  return mapLeaves(value, (leaf) => {
    if (typeof leaf !== "string") return leaf;
    const text = leaf.replace(VARIABLE, (whole, escape, name) => {
      if (escape) return whole.slice(1);
      if (areSecret) addSpellings(name, readVariable(name)!);
      return readVariable(name)!;
    });
    return /^\$\{[A-Z\d_]+:number\}$/.test(leaf) ? Number(text) : text;
  });
}

/** Replaces each known secret of at least `minLength` characters with `mask`, or else its variable. */
export function redactKnown(text: string, minLength: number, mask?: string): string {
  const found = [...spellings.keys()]
    .filter((form) => form.length >= minLength && text.includes(form))
    .sort((a, b) => b.length - a.length);
  if (found.length === 0) return text;
  // Variables are matched too, so that no secret is looked for inside a name.
  const pattern = new RegExp([...found.map(RegExp.escape), "\\$\\{\\w+\\}"].join("|"), "g");
  return text.replace(
    pattern,
    (form) => spellings.has(form) ? mask ?? `\${${spellings.get(form)}}` : form,
  );
}

/** A text without the known secrets, and without those of any URL in it. */
export function redact(text: string): string {
  return replaceInUrls(redactKnown(text, 4), () => "***");
}

/** Runs `act`, and takes the secrets out of any error that it throws, and out of its causes. */
export async function redactErrors<T>(act: () => Promise<T>): Promise<T> {
  try {
    return await act();
  } catch (thrown) {
    const errors = new Set([thrown]);
    for (const error of errors) {
      if (!(error instanceof Error)) continue;
      for (const key of ["stack", "message", "cause"] as const) {
        const text = error[key], value = typeof text === "string" ? redact(text) : text;
        if (value !== text) Object.defineProperty(error, key, { value, configurable: true });
      }
      errors.add(error.cause);
    }
    throw thrown;
  }
}
