/** The Python peers: their virtual environment, and a process for each. */

import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { cachePath } from "../../util/cache_dir.ts";
import { InputError } from "../../util/errors.ts";
import { endingOf } from "../support/ending.ts";
import type { Peer, Run } from "./race.ts";

const pathOf = (name: string): string => fileURLToPath(import.meta.resolve(`./${name}`));

const ENVIRONMENT = {
  // By default glibc returns each large tensor to the system, and PyTorch pays to fault it in again.
  MALLOC_MMAP_MAX_: "0",
  MALLOC_TRIM_THRESHOLD_: `${2 ** 34}`,
  HF_HUB_DISABLE_PROGRESS_BARS: "1",
  TRANSFORMERS_VERBOSITY: "error",
  PYTHONWARNINGS: "ignore::FutureWarning",
};

/** What a peer is told first. */
export interface Setup {
  /** Folders in the Hugging Face and the PEFT layout. */
  model?: string;
  adapter?: string;
  threads: number;
  /** As PyTorch names it. */
  device: string;
}

async function outputOf(program: string, ...args: string[]): Promise<string> {
  try {
    const { success, stdout } = await new Deno.Command(program, { args, stderr: "inherit" })
      .output();
    if (success) return new TextDecoder().decode(stdout).trim();
  } catch (error) {
    if (!(error instanceof Deno.errors.NotFound)) throw error;
  }
  throw new InputError(
    `\`${program} ${args.slice(0, 2).join(" ")}\` failed. The peers need python3 with venv, or ` +
      `REMATCH_PYTHON naming an interpreter that has ${pathOf("requirements.txt")} installed`,
  );
}

/** REMATCH_PYTHON, or else an environment in the cache, made on first use. */
export async function findPython(): Promise<string> {
  const given = Deno.env.get("REMATCH_PYTHON");
  if (given) return given;
  const folder = cachePath("peers");
  const isWindows = Deno.build.os === "windows";
  const python = join(folder, isWindows ? "Scripts/python.exe" : "bin/python");
  const wanted = await Deno.readTextFile(pathOf("requirements.txt"));
  const receipt = join(folder, "requirements.txt");
  if (wanted === await Deno.readTextFile(receipt).catch(() => "")) return python;

  console.error(`Installing the peers in ${folder}`);
  await outputOf(isWindows ? "python" : "python3", "-m", "venv", "--clear", folder);
  await outputOf(python, "-m", "pip", "install", "--requirement", pathOf("requirements.txt"));
  // Written last, so an interrupted install is never reused.
  await Deno.writeTextFile(receipt, wanted);
  return python;
}

/** PyTorch's name for its GPU, if it has one. */
export async function findAccelerator(python: string): Promise<string | undefined> {
  const script = "import torch; print(torch.accelerator.current_accelerator(True) or '')";
  return await outputOf(python, "-c", script) || undefined;
}

export async function* linesOf(stream: ReadableStream<BufferSource>): AsyncGenerator<string> {
  let rest = "";
  for await (const text of stream.pipeThrough(new TextDecoderStream())) {
    const lines = (rest + text).split("\n");
    rest = lines.pop()!;
    yield* lines;
  }
}

/** Starts the peer in this folder's `MODULE.py`. */
export async function startPeer(
  python: string,
  module: string,
  setup: Setup,
): Promise<Peer & AsyncDisposable> {
  const child = new Deno.Command(python, {
    args: ["-B", pathOf("serve.py"), module],
    env: { ...ENVIRONMENT, OMP_NUM_THREADS: `${setup.threads}` },
    stdin: "piped",
    stdout: "piped",
  }).spawn();
  const requests = child.stdin.getWriter(), answers = linesOf(child.stdout);
  const ask = async <T>(request: unknown): Promise<T> => {
    // A peer that has died breaks the pipe, but its own error says more.
    await requests.write(new TextEncoder().encode(`${JSON.stringify(request)}\n`)).catch(() => {});
    const { done, value } = await answers.next();
    if (done) throw new Error(`${module}.py ${endingOf(await child.status)}`);
    return JSON.parse(value);
  };
  return {
    settings: await ask<string[]>(setup),
    run: (setting, work) => ask<Run>({ setting, work }),
    async [Symbol.asyncDispose](): Promise<void> {
      await requests.close().catch(() => {});
      await answers.next();
      await child.status;
    },
  };
}
