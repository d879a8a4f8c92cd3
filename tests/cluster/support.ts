/** A real nats-server on loopback, with workers and learners as processes of their own. */

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Progress, TrainOptions } from "../../mod.ts";
import { readTensors } from "../../models/hf/safetensors.ts";
import { start } from "../cli/support.ts";
import { assertWithin, largest } from "../support/close.ts";
import { workspace } from "../support/training.ts";
import { ThrottlingProxy } from "./proxy.ts";

const PATIENCE_MILLISECONDS = 120_000;

const READY = /client connections on [\d.]+:(\d+)[^]*Server is ready/;

const executable = [...(Deno.env.get("PATH") ?? "").split(delimiter), "/usr/sbin"]
  .map((folder) => join(folder, "nats-server")).find((path) => existsSync(path));

/** A process whose output can be waited for. */
class Process implements AsyncDisposable {
  log = "";
  #isOver = false;
  readonly ended;

  constructor(private readonly child: Deno.ChildProcess) {
    const copies = [child.stdout, child.stderr].map(async (stream) => {
      for await (const text of stream.pipeThrough(new TextDecoderStream())) this.log += text;
    });
    this.ended = Promise.all(copies).then(() => child.status).finally(() => this.#isOver = true);
  }

  async says(pattern: RegExp) {
    await until(() => this.#isOver || pattern.test(this.log), () => `${pattern} in:\n${this.log}`);
    assert.match(this.log, pattern);
    return pattern.exec(this.log)!;
  }

  get jobs() {
    return this.log.match(/ took [\d.]+ s$/gm)?.length ?? 0;
  }

  stop(signal: Deno.Signal = "SIGKILL") {
    try {
      this.child.kill(signal);
    } catch { /* It has ended already. */ }
    return this.ended;
  }

  async [Symbol.asyncDispose]() {
    await this.stop();
  }
}

export async function until(isDone: () => unknown, what = () => `${isDone}`) {
  for (const started = performance.now(); !await isDone(); await sleep(10)) {
    assert.ok(performance.now() - started < PATIENCE_MILLISECONDS, `waited in vain for ${what()}`);
  }
}

async function openSite() {
  const space = await workspace(), owned = new AsyncDisposableStack();
  const stop = new AbortController();
  const signal = AbortSignal.any([stop.signal, AbortSignal.timeout(PATIENCE_MILLISECONDS)]);
  const runs: Promise<unknown>[] = [];
  owned.use(space);
  let port = "-1";
  const spawnServer = (flags: string[]) =>
    owned.use(
      new Process(new Deno.Command(executable!, {
        args: ["--jetstream", "--addr=127.0.0.1", ...flags],
        cwd: space.path,
        stdout: "piped",
        stderr: "piped",
      }).spawn()),
    );

  const site = {
    ...space,
    url: "",
    /** Those of every run. */
    warnings: [] as string[],

    /** A later server takes the port of the first, and its store unless `flags` name another. */
    async serve(...flags: string[]) {
      const server = spawnServer([`--port=${port}`, "--store_dir=store", ...flags]);
      [, port] = await server.says(READY);
      site.url = `nats://127.0.0.1:${port}`;
      return server;
    },

    /** Starts a JetStream cluster of three nodes, named 0, 1 and 2, and waits until it has formed. */
    async serveCluster() {
      // A node must be told its routes before any node has picked a port.
      const listeners = [0, 1, 2].map(() => Deno.listen({ hostname: "127.0.0.1", port: 0 }));
      const routes = listeners.map(({ addr }) => `nats://127.0.0.1:${addr.port}`);
      for (const listener of listeners) listener.close();
      const nodes = routes.map((route, name) =>
        spawnServer([
          ...["--port=-1", `--name=${name}`, `--store_dir=store-${name}`, "--cluster_name=test"],
          ...[`--cluster=${route}`, `--routes=${routes}`, "--no_advertise"],
        ])
      );
      const ports = await Promise.all(nodes.map(async (node) => (await node.says(READY))[1]));
      site.url = ports.map((port) => `nats://127.0.0.1:${port}`).join();
      await until(() => nodes.every(({ log }) => /metadata leader/.test(log)));
      return nodes;
    },

    /** Starts a proxy in front of the server. */
    proxy: () => owned.use(new ThrottlingProxy(Number(port))),

    command(args: string[], env: Record<string, string> = {}) {
      const options = { cwd: space.path, env: { REMATCH_CACHE: space.file("cache"), ...env } };
      return owned.use(new Process(start(args, options)));
    },

    /** Returns once it is connected. */
    async worker(flags: string[] = [], env?: Record<string, string>) {
      const common = [`--server=${site.url}`, "--backend=cpu", "--threads=1"];
      const worker = site.command(["worker", ...common, ...flags], env);
      await worker.says(/waiting for jobs/);
      return worker;
    },

    /** Trains as the learner of a cluster. A run that is left behind is stopped. */
    learn(name: string, options: TrainOptions) {
      const onProgress = (progress: Progress) => {
        if (progress.phase === "warning") site.warnings.push(progress.message);
        options.onProgress?.(progress);
      };
      const run = space.train(name, {
        cluster: site.url,
        ...options,
        onProgress,
        signal: AbortSignal.any([signal, options.signal ?? signal]),
      });
      runs.push(run.catch(() => {}));
      return run;
    },

    warns(pattern: RegExp) {
      return until(
        () => site.warnings.some((warning) => pattern.test(warning)),
        () => `${pattern} in:\n${site.warnings.join("\n")}`,
      );
    },

    /** The same rollouts in every iteration, and the same weights but for rounding. */
    async assertAlike(name: string, expected: string, folder = "adapter/adapter_model") {
      const [ours, theirs] = [name, expected].map(space.metricsOf);
      for (const key of ["iteration", "success", "reward", "opponents", "decisions", "signal"]) {
        assert.deepEqual(ours.map((line) => line[key]), theirs.map((line) => line[key]), key);
      }
      for (const key of ["loss", "gradNorm", "entropy", "kl", "approxKl"]) {
        assertWithin(ours.map((line) => line[key]), theirs.map((line) => line[key]), 1e-4, key);
      }
      const [got, wanted] = await Promise.all(
        [name, expected].map((run) => readTensors(space.file(run, `${folder}.safetensors`))),
      );
      for (const [key, { data }] of wanted.tensors) {
        assert.ok(largest(data) > 0, `${key} is all zeros`);
        assertWithin(got.tensors.get(key)!.data, data, 1e-3 * largest(data), key);
      }
    },

    assertSame(name: string, expected: string) {
      assert.equal(space.adapterOf(name), space.adapterOf(expected));
      assert.deepEqual(space.metricsOf(name), space.metricsOf(expected));
    },

    async [Symbol.asyncDispose]() {
      stop.abort();
      await Promise.all(runs);
      await owned.disposeAsync();
    },
  };
  return site;
}

export type Site = Awaited<ReturnType<typeof openSite>>;

/** Without nats-server the test is skipped, except in CI, where a skip would pass unnoticed. */
export function testWithNats(name: string, body: (site: Site) => Promise<void>, skip = false) {
  const ignore = (!executable || skip) && Deno.env.get("CI") !== "true";
  // A request that a stopped run leaves behind keeps its timer.
  const options = { ignore, sanitizeOps: false, sanitizeResources: false };
  Deno.test(executable ? name : `${name} (needs nats-server on the PATH)`, options, async () => {
    if (!executable) throw new Error("nats-server is not on the PATH.");
    await using site = await openSite();
    await body(site);
  });
}

/** Two steps an iteration, a KL term and a league, so that every kind of weights travels. */
export const LEAGUE = {
  env: "kuhn",
  iterations: 4,
  groups: 8,
  checkpointEvery: 1,
  league: { every: 1 },
  update: { minibatches: 2, learningRate: 0.005, entropy: 0.1, kl: 0.1 },
  evaluation: { solve: false },
} satisfies TrainOptions;

/**
 * Writes Kuhn poker as a module. While both the file `stall` and a worker's own `cue` exist, the
 * worker's job stands still, with its thread blocked as a backend blocks it.
 */
export function writeStallingKuhn(site: Site) {
  Deno.writeTextFileSync(
    site.file("stalling.ts"),
    `import { existsSync } from "node:fs";
    import { kuhn } from "${new URL("../../envs/kuhn/mod.ts", import.meta.url)}";
    export default { ...kuhn, name: "stalling", play(setup) {
      if (existsSync(Deno.env.get("CUE") ?? "") && existsSync("stall")) {
        console.error("stalled");
        while (existsSync("stall")) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20);
      }
      return kuhn.play(setup);
    } };`,
  );
  const stall = () => Deno.writeTextFileSync(site.file("stall"), "");
  return {
    settings: { ...LEAGUE, env: site.file("stalling.ts") },
    worker: (cue = ".") => site.worker(["--env=stalling.ts"], { CUE: cue }),
    stall,
    /** As `onProgress`, stalls the second iteration. */
    stallLater: (progress: Progress) =>
      progress.phase === "train" && progress.done === 1 && stall(),
    release: () => Deno.removeSync(site.file("stall")),
  };
}
