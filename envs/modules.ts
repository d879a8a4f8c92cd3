/** Names and imports the user's own modules. */

import { basename, resolve } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { InputError, messageOf } from "../util/errors.ts";
import { exists } from "../util/fs.ts";
import { importPrivately } from "../util/private_import.ts";
import { concealSecrets, expandVariables, redactErrors } from "../util/secrets.ts";

export function isModule(name: string): boolean {
  return /^(https?|file):\/\//.test(name) || (/\.(m?[jt]s|py)$/.test(name) && !isServer(name));
}

export function isPython(name: string): boolean {
  return isModule(name) && name.endsWith(".py");
}

export function isServer(name: string): boolean {
  return /^wss?:\/\//.test(name);
}

/** Whom a name's secrets are meant for: the host of a URL, or else the name of a file. */
export function secretsOwner(name: string): string {
  return URL.parse(name.replace(/(?<=:\/\/)[^/]*@/, ""))?.host || basename(name.split(/[?#]/)[0]);
}

/** A name with variables in place of its login and tokens, if it is a URL. */
export function concealUrl(name: string): string {
  return name.includes("://") ? concealSecrets(name, secretsOwner(name)) : name;
}

/** A module's URL, which means the same from any working directory. */
export function moduleUrl(name: string, from = "."): string {
  return /^(https?|file):\/\//.test(name) ? name : pathToFileURL(resolve(from, name)).href;
}

function expandedUrl(name: string): string {
  return moduleUrl(expandVariables(concealUrl(name), `the module ${name}`));
}

/** Imports a module's default export. Its name may hold variables. */
export function importDefault(name: string): Promise<unknown> {
  return redactErrors(async () => {
    const url = expandedUrl(name), isPrivate = /^https?:/.test(url) && url !== concealUrl(name);
    try {
      if (isPython(url)) {
        throw new Error("Python may define an environment, opponent or reward only");
      }
      return (isPrivate ? await importPrivately(url) : await import(url)).default;
    } catch (error) {
      throw new InputError(`cannot import ${name}: ${messageOf(error)}`, { cause: error });
    }
  });
}

/** The path of a Python module, which must be a file on this machine. */
export async function pythonPath(name: string): Promise<string> {
  const url = expandedUrl(name);
  if (!url.startsWith("file:")) {
    throw new InputError(`cannot import ${concealUrl(name)}: download it, and name the file`);
  }
  const path = fileURLToPath(url);
  if (!await exists(path)) throw new InputError(`cannot import ${path}: no such file`);
  return path;
}
