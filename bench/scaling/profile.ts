/**
 * Where an iteration's time goes, kernel by kernel.
 *
 *     deno task bench:profile [built-in|pretrained]… [--webgpu] [--model ID|DIR]
 */

import { parseArgs } from "node:util";
import type { Backend, Kernels, LinearBackward } from "../../kernels/backend.ts";
import { openCpu } from "../../kernels/cpu/backend.ts";
import { findAdapter } from "../../kernels/open.ts";
import { openWebGpu } from "../../kernels/webgpu/backend.ts";
import { messageOf } from "../../util/errors.ts";
import { mageIteration } from "../peers/mage.ts";
import { openModel, placeSubject, SMOLLM2, stopwatch } from "../peers/subject.ts";
import { defaultTrainer } from "../support/default_trainer.ts";
import { GpuClock } from "../support/gpu_clock.ts";
import { refuse } from "../support/refuse.ts";

const PARTS: Record<string, (keyof Kernels)[]> = {
  "linear layers": ["linear", "linearBackward"],
  "attention": ["attention", "attentionBackward"],
  "head and loss": ["matmul", "policyLoss", "sample"],
  "other kernels": [
    ...["gather", "gatherBackward", "rmsNorm", "rmsNormBackward", "splitHeads"] as const,
    ...["splitHeadsBackward", "swiglu", "swigluBackward", "advantages", "adamW"] as const,
  ],
};

/** Against the frozen weights alone. */
function flopsOf(kernel: keyof Kernels, args: unknown): number {
  const { rows, inputs, sections, dx } = args as LinearBackward;
  const multiplies = kernel === "linear" || (kernel === "linearBackward" && dx);
  return multiplies ? 2 * rows * inputs * sections.reduce((a, b) => a + b) : 0;
}

/** Returns its own seconds. */
type Work = () => Promise<number>;
type Workload = (backend: Backend) => Promise<{ name: string; work: Work }>;

async function profileCpu(workload: Workload): Promise<void> {
  using backend = await openCpu({ precision: "auto" });
  const { name, work } = await workload(backend);
  const spent = new Map<string, number>();
  let flops = 0, isInside = false;
  for (const [part, kernels] of Object.entries(PARTS)) {
    for (const kernel of kernels) {
      const run = backend[kernel].bind(backend) as (args: unknown) => void;
      backend[kernel] = (args: unknown): void => {
        if (isInside) return run(args);
        const elapsed = stopwatch();
        isInside = true;
        run(args);
        isInside = false;
        spent.set(part, (spent.get(part) ?? 0) + elapsed());
        flops += flopsOf(kernel, args);
      };
    }
  }
  const whole = await work(), rate = flops / spent.get("linear layers")! / 1e9;
  spent.set("JavaScript", spent.values().reduce((rest, seconds) => rest - seconds, whole));
  console.log(`${name}, ${backend.device}: ${whole.toPrecision(3)} s`);
  for (const [part, seconds] of spent) {
    console.log(`  ${part}: ${(100 * seconds / whole).toFixed(1)}%`);
  }
  console.log(`  The linear layers ran at ${Math.round(rate)} GFLOP/s.`);
}

async function profileWebGpu(workload: Workload): Promise<void> {
  const adapter = await findAdapter();
  if (!adapter?.features.has("timestamp-query")) refuse("no WebGPU adapter here has a clock");
  const clock = new GpuClock(adapter);
  using backend = await openWebGpu(adapter);
  const { name, work } = await workload(backend);
  await work(); // Compiles the shaders.
  const before = { ...backend.usage }, whole = await work(), { dispatches, reads } = backend.usage;
  console.log(`${name}, ${backend.device}: ${whole.toPrecision(3)} s`);
  console.log(`  ${dispatches - before.dispatches} dispatches, ${reads - before.reads} reads`);

  // Timing slows the host down, so it has a run of its own.
  const shaders = Map.groupBy(await clock.time(work), ({ label }) => label.split(" ")[0]);
  const spent = [...shaders].map(([shader, timings]) => (
    { shader, count: timings.length, seconds: timings.reduce((sum, t) => sum + t.seconds, 0) }
  ));
  for (const { shader, count, seconds } of spent.sort((a, b) => b.seconds - a.seconds)) {
    console.log(`  ${shader}: ${(100 * seconds / whole).toFixed(1)}% in ${count} dispatches`);
  }
  const rest = spent.reduce((left, { seconds }) => left - seconds, whole);
  console.log(`  The host, copies and reads: ${(100 * rest / whole).toFixed(1)}%`);
}

const builtIn: Workload = async (backend) => {
  const trainer = await defaultTrainer(backend);
  const work = async (): Promise<number> => {
    const elapsed = stopwatch();
    for (let i = 0; i < 50; i++) await trainer.iterate();
    return elapsed();
  };
  await work();
  return { name: "50 default iterations", work };
};

const pretrained = (model: string): Workload => async (backend) => {
  const base = await openModel(model).catch((error) => refuse(messageOf(error)));
  const subject = await placeSubject(backend, base);
  const work = async (): Promise<number> => (await mageIteration(subject, false)).seconds.whole;
  return { name: "the iteration of mage-merged", work };
};

function parse(): { workloads: Workload[]; webgpu?: boolean } {
  try {
    const { values: { webgpu, model }, positionals } = parseArgs({
      allowPositionals: true,
      options: { webgpu: { type: "boolean" }, model: { type: "string", default: SMOLLM2 } },
    });
    const known = new Map([
      ["built-in", builtIn],
      ["pretrained", pretrained(model)],
    ]);
    const all = [...known.keys()];
    const workloads = (positionals.length > 0 ? positionals : all)
      .map((name) => known.get(name) ?? refuse(`the profiles are ${all.join(", ")}`));
    return { workloads, webgpu };
  } catch (error) {
    refuse(messageOf(error));
  }
}

const { workloads, webgpu } = parse();
for (const workload of workloads) await (webgpu ? profileWebGpu : profileCpu)(workload);
