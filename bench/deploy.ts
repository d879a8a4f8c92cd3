/**
 * Checks that an agent plays in llama.cpp as it does here. It trains
 * examples/smollm2_reflection.toml unless `--run` holds a run already, exports that as GGUF, and
 * evaluates the served file beside the adapter.
 * It exits with 1 if a served reward is outside the adapter's 95% interval.
 */

import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { Command } from "npm:commander@15.1.0";
import { readConfigFile } from "../cli/config/config_file.ts";
import { numberOption, shared } from "../cli/config/options.ts";
import { evaluate, type Evaluation, type ExportOptions, exportRun, train } from "../mod.ts";
import { RunFolder } from "../trainers/run/folder.ts";
import { exists } from "../util/fs.ts";
import { serveGguf } from "./support/llama_server.ts";

const EXAMPLE = fileURLToPath(new URL("../examples/smollm2_reflection.toml", import.meta.url));

const { run, iterations, instances, dtypes, threads } = new Command()
  .option("--run <dir>", "the run to deploy, which is trained first if it is new", "runs/deploy")
  .addOption(numberOption("--iterations <n>", "of that training (default: the example's)"))
  .addOption(numberOption("--instances <n>", "of each evaluation").default(512))
  .option("--dtypes <types...>", "of the GGUF files", ["f16", "q8_0"])
  .addOption(shared.threads())
  .parse(Deno.args, { from: "user" })
  .opts<{
    run: string;
    iterations?: number;
    instances: number;
    dtypes: NonNullable<ExportOptions["dtype"]>[];
    threads?: number;
  }>();

if (!await exists(run)) {
  const evaluation = { instances: 1, checkpointInstances: 0, solve: false };
  const settings = { ...await readConfigFile(EXAMPLE), ...iterations && { iterations } };
  await train({ ...settings, evaluation, threads, out: run });
}

function show(name: string, { latestReward, intervals }: Evaluation): void {
  const cells = latestReward.map((reward, attempt) => {
    const [low, high] = intervals.latestReward[attempt]!;
    return `${reward.toFixed(3)} ± ${((high - low) / 2).toFixed(3)}`.padStart(16);
  });
  console.log(name.padEnd(32) + cells.join(""));
}

const options = { instances, threads, solve: false, seed: 1 };
const { config } = await new RunFolder(run).readConfig();
console.log(`Reward in each attempt, on ${instances} held-out instances, ± 95%`);
show("the base model", await evaluate({ ...config, model: config.model! }, options));
const adapter = await evaluate(run, options);
show("the adapter", adapter);

for (const dtype of dtypes) {
  await using cleanup = new AsyncDisposableStack();
  const out = cleanup.adopt(
    await Deno.makeTempDir(),
    (path) => Deno.remove(path, { recursive: true }),
  );
  const { errors } = await exportRun(run, out, { gguf: true, dtype });
  const flags = threads ? ["--threads", `${threads}`] : [];
  const server = cleanup.use(await serveGguf(join(out, "model.gguf"), flags));
  const served = await evaluate(run, { ...options, model: server.url });
  const error = dtype === "f32" ? 0 : errors[dtype]!;
  show(`${dtype}, rounding error ${(100 * error).toFixed(1)}%`, served);
  const isOutside = adapter.intervals.latestReward.some((ends, attempt) =>
    served.latestReward[attempt] < ends![0] || served.latestReward[attempt] > ends![1]
  );
  if (isOutside) Deno.exitCode = 1;
}
