/**
 * One Python process that runs rematch_bridge.py. The calls that are made in one turn of the event
 * loop go to it in one exchange, so a step of all rollouts costs one round trip.
 */

import { Buffer } from "node:buffer";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { InputError, messageOf } from "../../util/errors.ts";
import { busyQueues, type StepQueue } from "../../util/watchdog.ts";
import bridge from "./rematch_bridge.py" with { type: "text" };

/** The script travels in a variable, as Rematch may have been loaded from a URL. */
const BOOTSTRAP = "import os; exec(compile(os.environ.pop('REMATCH_BRIDGE'), '<rematch>', 'exec'))";
const EXIT_MILLISECONDS = 5000;
const NEWLINE = 10;

export type Reply = readonly [kind: "turn" | "opponent" | "outcome" | "value", value: unknown];

interface Call extends Omit<PromiseWithResolvers<Reply>, "promise"> {
  request: readonly unknown[];
}

/** The interpreter that REMATCH_PYTHON names, else that of the active environment. */
export function findPython(): string {
  const isWindows = Deno.build.os === "windows", venv = Deno.env.get("VIRTUAL_ENV");
  return Deno.env.get("REMATCH_PYTHON") ||
    (venv && join(venv, isWindows ? "Scripts" : "bin", "python")) ||
    (isWindows ? "python" : "python3");
}

function spawnPython(progressPath: string): Deno.ChildProcess {
  const python = findPython();
  // With a fixed hash seed, a set has the same order in every process. A safe path keeps a file in
  // the working folder from standing in for a library.
  const env = { REMATCH_BRIDGE: bridge, PYTHONHASHSEED: "0", PYTHONSAFEPATH: "1" };
  try {
    const args = ["-c", BOOTSTRAP, progressPath];
    return new Deno.Command(python, { args, env, stdin: "piped", stdout: "piped" }).spawn();
  } catch (error) {
    const cause = error instanceof Deno.errors.NotFound ? "no such program" : messageOf(error);
    throw new InputError(
      `cannot start ${python}: ${cause}. Activate an environment with Python 3.10 or later, ` +
        "or name its interpreter in REMATCH_PYTHON",
    );
  }
}

export class PythonProcess implements StepQueue {
  readonly #child: Deno.ChildProcess;
  readonly #input: WritableStreamDefaultWriter<Uint8Array>;
  readonly #output: ReadableStreamBYOBReader;
  /** Reading into one buffer halves the cost of a small exchange. */
  #buffer = new ArrayBuffer(2 ** 16);
  /** A file that Python has mapped. It holds the number of the call that is running. */
  readonly #progress: Deno.FsFile;
  /** The calls that have not been answered. */
  #calls: Call[] = [];
  #answered = 0;
  /** Why it takes no more calls. */
  #end?: Error;

  private constructor(progressPath: string) {
    Deno.writeFileSync(progressPath, new Uint8Array(8));
    this.#child = spawnPython(progressPath);
    this.#progress = Deno.openSync(progressPath);
    this.#input = this.#child.stdin.getWriter();
    this.#output = this.#child.stdout.getReader({ mode: "byob" });
  }

  /** Starts Python and imports a file, or the `source` that stands for it. */
  static async load(
    path: string,
    { source, defining }: { source?: string; defining?: "opponent" | "reward" },
  ): Promise<PythonProcess> {
    const progressPath = await Deno.makeTempFile({ prefix: "rematch-python-" });
    let python: PythonProcess | undefined;
    try {
      python = new PythonProcess(progressPath);
      await python.call("load", path, source, defining);
      return python;
    } catch (error) {
      await python?.close();
      throw error;
    } finally {
      // Both ends have it open by now. Windows may then refuse, and keep eight bytes.
      await Deno.remove(progressPath).catch(() => {});
    }
  }

  get isRunning(): boolean {
    return !this.#end;
  }

  /** Calls a method of `Bridge`. What it raises becomes an `InputError`. */
  call(...request: [method: string, ...args: unknown[]]): Promise<Reply> {
    return new Promise((resolve, reject) => {
      if (this.#end) reject(this.#end);
      else if (this.#calls.push({ request, resolve, reject }) === 1) this.#serve();
    });
  }

  position(): number {
    const number = new BigUint64Array(1);
    this.#progress.seekSync(0, Deno.SeekMode.Start);
    this.#progress.readSync(new Uint8Array(number.buffer));
    return Number(number[0]);
  }

  /** Kills Python. The running call fails with `error`, before any other does. */
  abort(error: Error): void {
    if (this.#end) return;
    const calls = this.#calls.splice(0), running = Math.max(0, this.position() - this.#answered);
    calls[running]?.reject(error);
    const end = this.#end = new InputError(`Python has stopped: ${error.message}`);
    setImmediate().then(() => calls.forEach(({ reject }) => reject(end)));
    this.#kill();
  }

  /** Lets Python end by itself, which calls the environment's `close`. */
  async close(): Promise<void> {
    if (this.#calls.length > 0) this.abort(new InputError("the environment was closed"));
    this.#end ??= new InputError("the environment was closed");
    this.#child.ref();
    const timer = setTimeout(() => this.#kill(), EXIT_MILLISECONDS);
    await Promise.allSettled([this.#input.close(), this.#output.cancel(), this.#child.status]);
    clearTimeout(timer);
    this.#progress[Symbol.dispose]();
  }

  async #serve(): Promise<void> {
    // Every rollout that is not waiting for something else makes its call before this resolves.
    await setImmediate();
    busyQueues.add(this);
    this.#child.ref();
    const requests = this.#calls.map(({ request }) => request);
    const replies = await this.#exchange(requests).catch(async () => {
      const { signal, code } = await this.#child.status;
      const how = signal ? `was ended by ${signal}` : `exited with code ${code}`;
      this.abort(new InputError(`Python ${how}`));
    });
    busyQueues.delete(this);
    if (!replies || this.#end) return;
    // An idle process does not keep the program alive, and ends when its input closes.
    this.#child.unref();
    this.#answered += replies.length;
    this.#calls.splice(0, replies.length).forEach(({ resolve, reject }, index) => {
      const reply = replies[index];
      if (reply[0] === "error") reject(new InputError(reply[1]));
      else resolve(reply);
    });
    if (this.#calls.length > 0) this.#serve();
  }

  async #exchange(requests: readonly unknown[]): Promise<(Reply | ["error", string])[]> {
    await this.#input.write(Buffer.from(`${JSON.stringify(requests)}\n`));
    const chunks: Uint8Array[] = [];
    while (chunks.at(-1)?.at(-1) !== NEWLINE) {
      const { done, value } = await this.#output.read(new Uint8Array(this.#buffer));
      if (done) throw new Error("Python closed its output");
      chunks.push(value.slice());
      this.#buffer = value.buffer;
    }
    return JSON.parse(Buffer.concat(chunks).toString());
  }

  #kill(): void {
    try {
      this.#child.kill("SIGKILL");
    } catch {
      // It has ended already.
    }
  }
}
