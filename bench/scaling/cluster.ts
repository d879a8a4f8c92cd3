/**
 * Two single-threaded workers against one, and against one process with no cluster, on the same
 * iterations of the same run. It starts nats-server on loopback, and reads the bytes from it.
 *
 *     deno task bench:cluster [--model ID|DIR] [--groups N] [--group-size N] [--attempts N]
 *
 * A run's first iteration is not timed, as it carries the base model to the workers.
 */

import { basename, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { type Metrics, train } from "../../mod.ts";
import { mean } from "../../trainers/metrics/statistics.ts";
import { endingOf } from "../support/ending.ts";

const TIMED = 3;

const { values: flags } = parseArgs({
  options: {
    model: { type: "string", default: "HuggingFaceTB/SmolLM2-135M-Instruct" },
    groups: { type: "string", default: "8" },
    "group-size": { type: "string", default: "4" },
    attempts: { type: "string", default: "2" },
  },
});

/** A process that lasts until it is disposed of, with all that it has printed. */
class Child implements AsyncDisposable {
  log = "";
  #isOver = false;
  readonly #process: Deno.ChildProcess;
  readonly #copied: Promise<void>;

  constructor(command: string, args: string[], env?: Record<string, string>) {
    this.#process = new Deno.Command(command, { args, env, stderr: "piped" }).spawn();
    this.#copied = this.#copy();
  }

  async #copy(): Promise<void> {
    for await (const text of this.#process.stderr.pipeThrough(new TextDecoderStream())) {
      this.log += text;
    }
    this.#isOver = true;
  }

  async says(pattern: RegExp): Promise<string[]> {
    while (!pattern.test(this.log)) {
      if (this.#isOver) {
        throw new Error(`a process ${endingOf(await this.#process.status)}:\n${this.log}`);
      }
      await sleep(20);
    }
    return pattern.exec(this.log)!;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (!this.#isOver) this.#process.kill("SIGKILL");
    await this.#copied;
  }
}

/** The metrics of the timed iterations. `between` runs just before them. */
async function timedIterations(
  out: string,
  cluster?: string,
  between?: () => void,
): Promise<Metrics[]> {
  const timed: Metrics[] = [];
  const stop = new AbortController();
  await train({
    env: "kuhn",
    model: flags.model,
    backend: "cpu",
    threads: 1,
    groups: Number(flags.groups),
    groupSize: Number(flags["group-size"]),
    attempts: Number(flags.attempts),
    reflection: { maxTokens: 8 },
    out,
    cluster,
    signal: stop.signal,
    onProgress(progress): void {
      if (progress.phase === "warning") console.error(progress.message);
      if (progress.phase !== "train") return;
      console.error(
        `${basename(out)}, iteration ${progress.done}: ${progress.metrics.seconds.toFixed(1)} s`,
      );
      if (progress.done === 1) between?.();
      else if (timed.push(progress.metrics) === TIMED) stop.abort();
    },
  }).catch((error) => {
    if (error !== stop.signal.reason) throw error;
  });
  return timed;
}

/** Means per iteration, and each iteration's time. */
function rowOf(timed: readonly Metrics[]): Record<string, number> {
  const meanOf = (key: "seconds" | "tokens" | "loss"): number => mean(timed.map((one) => one[key]));
  return {
    seconds: meanOf("seconds"),
    ...Object.fromEntries(timed.map(({ iteration, seconds }) => [`#${iteration}`, seconds])),
    tokens: meanOf("tokens"),
    loss: meanOf("loss"),
  };
}

interface Traffic {
  in_bytes: number;
  out_bytes: number;
}

async function onCluster(folder: string, count: 1 | 2): Promise<Record<string, number>> {
  await using owned = new AsyncDisposableStack();
  const store = `--store_dir=${join(folder, "store")}`;
  const server = owned.use(
    new Child("nats-server", ["-js", "--addr=127.0.0.1", "--port=-1", "--http_port=-1", store]),
  );
  const [, monitor, address] = await server.says(
    /http monitor on (\S+)[^]*client connections on (\S+)[^]*Server is ready/,
  );
  const traffic = async (): Promise<Traffic> =>
    await (await fetch(`http://${monitor}/varz`)).json();
  const main = import.meta.resolve("../../cli/main.ts"), url = `nats://${address}`;
  const args = ["run", "-A", main, "worker", `--server=${url}`, "--backend=cpu", "--threads=1"];
  const env = { REMATCH_CACHE: join(folder, "cache") };
  const workers = Array.from(
    { length: count },
    () => owned.use(new Child(Deno.execPath(), args, env)),
  );
  for (const worker of workers) await worker.says(/waiting for jobs/);

  let started: Promise<Traffic> | undefined;
  const timed = await timedIterations(join(folder, `${count}-worker`), url, () => {
    started = traffic();
  });
  const before = await started!, after = await traffic();
  const jobs = workers.flatMap(({ log }) => [...log.matchAll(/iteration (?!1,).* took (\S+) s/g)]);
  return {
    ...rowOf(timed),
    jobs: jobs.length / TIMED,
    "seconds in jobs": jobs.reduce((sum, [, seconds]) => sum + Number(seconds), 0) / TIMED,
    "MB to the server": (after.in_bytes - before.in_bytes) / 1e6 / TIMED,
    "MB from it": (after.out_bytes - before.out_bytes) / 1e6 / TIMED,
  };
}

const folder = await Deno.makeTempDir();
try {
  const two = await onCluster(folder, 2), one = await onCluster(folder, 1);
  const alone = rowOf(await timedIterations(join(folder, "alone")));
  const rounded = (row: Record<string, number>): Record<string, number> =>
    Object.fromEntries(Object.entries(row).map(([key, value]) => [key, +value.toPrecision(5)]));
  console.table({
    "no cluster": rounded(alone),
    "1 worker": rounded(one),
    "2 workers": rounded(two),
  });
  if (one.loss !== two.loss) throw new Error("the two clusters did not do the same work");
  console.log(`two workers give ${(one.seconds / two.seconds).toFixed(2)}× one`);
} finally {
  await Deno.remove(folder, { recursive: true });
}
