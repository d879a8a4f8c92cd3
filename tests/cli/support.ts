/** Runs the real commands as subprocesses. */

import assert from "node:assert/strict";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));

/** Settings under which a run takes about a second. */
export const TINY = [
  "--backend=cpu",
  "--threads=1",
  ...[
    "groups=2",
    "weights=lora",
    "memory=both",
    "builtin.tokens=0",
    "builtin.layers=1",
    "evaluation.instances=32",
  ]
    .map((setting) => `--set=${setting}`),
];

interface Options {
  cwd?: string;
  input?: string;
  env?: Record<string, string>;
  /** Goes through `deno task`, not `deno run`. */
  asTask?: boolean;
}

export function start(args: string[], { cwd, input, env, asTask }: Options = {}) {
  const launcher = asTask
    ? ["task", "--quiet", "--config", join(ROOT, "deno.json")]
    : ["run", "--quiet", "--allow-all", join(ROOT, "cli/main.ts")];
  // `deno task` keeps an INIT_CWD that it inherits, such as that of `deno task test`.
  const { INIT_CWD: _, ...inherited } = Deno.env.toObject();
  return new Deno.Command(Deno.execPath(), {
    args: [...launcher, ...args],
    cwd,
    clearEnv: true,
    env: { ...inherited, ...env },
    stdin: input === undefined ? "null" : "piped",
    stdout: "piped",
    stderr: "piped",
  }).spawn();
}

export async function rematch(args: string[], options: Options = {}) {
  const child = start(args, options);
  if (options.input !== undefined) await new Blob([options.input]).stream().pipeTo(child.stdin);
  const { code, stdout, stderr } = await child.output();
  const decoder = new TextDecoder();
  return { code, stdout: decoder.decode(stdout), stderr: decoder.decode(stderr) };
}

export async function succeeds(args: string[], options?: Options) {
  const result = await rematch(args, options);
  assert.equal(result.code, 0, result.stderr);
  return result;
}

/** Exit code 2, the cause without a stack trace, and no result. */
export async function refuses(args: string[], cause: RegExp, options?: Options) {
  const { code, stdout, stderr } = await rematch(args, options);
  assert.match(stderr, cause);
  assert.doesNotMatch(stderr, /^\s+at /m);
  assert.deepEqual({ code, stdout }, { code: 2, stdout: "" });
}

/** A temporary folder that holds `files`. */
export async function workspace(files: Record<string, string | Uint8Array> = {}) {
  const cwd = await Deno.realPath(await Deno.makeTempDir());
  for (const [name, content] of Object.entries(files)) {
    await Deno.mkdir(dirname(join(cwd, name)), { recursive: true });
    await Deno.writeFile(join(cwd, name), await new Blob([content as BlobPart]).bytes());
  }
  const read = (name: string) => Deno.readTextFileSync(join(cwd, name));
  return {
    cwd,
    path: (name: string) => join(cwd, name),
    read,
    json: (name: string) => JSON.parse(read(name)),
    [Symbol.dispose]: () => Deno.removeSync(cwd, { recursive: true }),
  };
}

/** The cells of the first table row that starts with `name`. */
export function row(text: string, name: string) {
  return text.split("\n").map((line) => line.split(/ {2,}/)).find(([first]) => first === name);
}

/** A one-move task whose text tries to be markup and to steer the terminal. */
export const NOISY_ENV = `export default {
  name: "<b>noisy</b>\\x1b[2J",
  rules: "say yes",
  *play() {
    const observation = "<script>alert(1)</script>\\x1b]0;title\\x07\\x9b";
    const won = "yes" === (yield { task: "Agree.", observation, actions: ["yes", "no"] });
    return { observation: "over", reward: Number(won), won };
  },
};`;
