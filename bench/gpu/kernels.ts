/** The sections of `bench:gpu` that run single kernels. */

import type { Backend } from "../../kernels/backend.ts";
import {
  type ArgsOf,
  callsOf,
  type Case,
  type KernelName,
  mapArrays,
} from "../../kernels/cases/case.ts";
import { TOLERANCE, worstError } from "../../kernels/cases/compare.ts";
import { listModelCases } from "../../kernels/cases/model.ts";
import { callKernel, runCase, uploadArgs } from "../../kernels/cases/run.ts";
import { AWKWARD_CASES } from "../../kernels/cases/table.ts";
import { CHECK_TOLERANCE, listCheckCases } from "../../kernels/check_gpu.ts";
import { openBackend } from "../../kernels/open.ts";
import { Scope } from "../../kernels/scope.ts";
import { measurePeak } from "./peak.ts";
import type { Sizes } from "./sizes.ts";
import { figure, timeCall } from "./timing.ts";

/** The input that a kernel replaces with numbers that would take it another time. */
const REPLACED_INPUTS: Partial<Record<KernelName, string>> = {
  policyLoss: "logits",
  sample: "logits",
  swigluBackward: "gateUp",
};

/** Compares the GPU with `cpu` on the table's cases, and on those of `auto`'s check. */
export async function* compareCases({ small, caseStride }: Sizes): AsyncGenerator<string> {
  using gpu = await openBackend({ backend: "webgpu" }), cpu = await openBackend({ backend: "cpu" });
  yield `variants: ${JSON.stringify(gpu.variants)}`;
  const atShapes = listCheckCases({ ...small.architecture, format: "bf16" });
  const suites = [
    { name: "at awkward sizes", all: AWKWARD_CASES, tolerance: TOLERANCE },
    { name: `at the shapes of ${small.name}`, all: atShapes, tolerance: CHECK_TOLERANCE },
  ];
  let wrong = 0;
  for (const { name, all, tolerance } of suites) {
    const errors: number[] = [];
    for (const testCase of all.filter((_, index) => index % caseStride === 0)) {
      const { error } = worstError(await runCase(gpu, testCase), await runCase(cpu, testCase));
      errors.push(error);
      if (error > tolerance) yield `WRONG by ${error.toExponential(1)}: ${testCase.name}`;
    }
    const agreeing = errors.filter((error) => error <= tolerance).length;
    wrong += errors.length - agreeing;
    yield `${agreeing} of ${errors.length} cases ${name} agree with cpu; ` +
      `the largest error is ${Math.max(...errors).toExponential(1)}`;
  }
  if (wrong > 0) throw new Error(`${wrong} cases are wrong`);
}

/** Counts the operations in a kernel's matrix products, without LoRA's or any that it repeats. */
export function countFlops(kernel: KernelName, args: object): number {
  const sum = (values: Iterable<number>): number => [...values].reduce((a, b) => a + b);
  if (kernel === "matmul") {
    const { m, n, k } = args as ArgsOf<"matmul">;
    return 2 * m * n * k;
  }
  if (kernel === "linear" || kernel === "linearBackward") {
    const { rows, inputs, sections } = args as ArgsOf<"linear">;
    return 2 * rows * inputs * sum(sections);
  }
  if (kernel !== "attention" && kernel !== "attentionBackward") return 0;
  const { positions, heads, headDim } = args as ArgsOf<"attention">;
  const products = kernel === "attention" ? 2 : 4;
  return 2 * products * heads * headDim * (sum(positions) + positions.length);
}

/** Counts the bytes of a case's arrays, each once. */
function countBytes(args: object): number {
  let bytes = 0;
  mapArrays(args, (array) => bytes += array.byteLength);
  return bytes;
}

async function timeCase(
  backend: Backend,
  { kernel }: Case,
  args: object,
  least: number,
): Promise<number> {
  using scope = new Scope(backend);
  const onDevice = uploadArgs(scope, args), wait = (): Promise<unknown> => backend.read([]);
  for (const forward of callsOf(kernel).slice(0, -1)) callKernel(backend, forward, onDevice);
  const call = (): void => callKernel(backend, kernel, onDevice);
  const replaced = onDevice[REPLACED_INPUTS[kernel] ?? ""];
  if (!replaced) return await timeCall(call, wait, least);

  const original = scope.allocate(replaced.length);
  backend.copy(replaced, original);
  // The copy is timed with the kernel, so these kernels are a little faster than they show.
  return await timeCall(() => (backend.copy(original, replaced), call()), wait, least);
}

/** Times each kernel, beside the card's peak and bandwidth. */
export async function* timeKernels(sizes: Sizes): AsyncGenerator<string> {
  const peak = await measurePeak(sizes), { name, architecture } = sizes.small;
  yield `peak: ${figure(peak.flops / 1e9)} GFLOP/s in f32, ${figure(peak.bytes / 1e9)} GB/s`;
  yield `At the shapes of ${name}. Arrays that fit the card's cache can pass 100% of bandwidth.`;
  const row = (...cells: string[]): string =>
    cells.map((cell, column) => column < 3 ? cell.padStart(10) : cell).join("  ");
  yield row("ms", "of peak", "of bandw.", "case");

  using backend = await openBackend({ backend: "webgpu" });
  for (const testCase of listModelCases({ ...architecture, format: "bf16" }, sizes.kernels)) {
    const args = testCase.build(), seconds = await timeCase(backend, testCase, args, sizes.seconds);
    const share = (amount: number, rate: number): string =>
      amount > 0 ? `${(100 * amount / seconds / rate).toFixed(1)}%` : "-";
    yield row(
      figure(1000 * seconds),
      share(countFlops(testCase.kernel, args), peak.flops),
      share(countBytes(args), peak.bytes),
      testCase.name,
    );
  }
}
