import type { Command } from "npm:commander@15.1.0";
import { compareBackends, type Comparison, TOLERANCE } from "../../kernels/cases/compare.ts";
import { findAdapter, openBackend } from "../../kernels/open.ts";
import { EXIT, inform, print } from "../output/terminal.ts";

export function addDoctor(program: Command): void {
  program.command("doctor")
    .description("name the CPU's code and the WebGPU adapter, and check the adapter's kernels")
    .action(runDoctor);
}

async function runDoctor(): Promise<void> {
  using cpu = await openBackend({ backend: "cpu" });
  print(`cpu:      ${cpu.device}`);
  print(`bf16:     ${await describeBf16()}`);
  const adapter = await findAdapter();
  if (!adapter) return print("adapter:  none, which is fine: training needs no GPU\nauto:     cpu");

  const { description, vendor, isFallbackAdapter } = adapter.info;
  print(`adapter:  ${description || vendor}, ${isFallbackAdapter ? "software" : "hardware"}`);
  const onHardware =
    "cpu for a small model; else webgpu, if it passes a check at the model's shapes";
  print(
    `auto:     ${isFallbackAdapter ? "cpu, which is faster than software WebGPU" : onHardware}`,
  );

  inform("checking the adapter's kernels against the CPU");
  using webgpu = await openBackend({ backend: "webgpu" });
  const { text, exitCode } = verdict(await compareBackends(webgpu, cpu));
  Deno.exitCode = exitCode;
  print(`kernels:  ${text}`);
}

/** How `cpu` multiplies by a bf16 model's weights under the default precision. */
async function describeBf16(): Promise<string> {
  using cpu = await openBackend({ backend: "cpu", threads: 1, precision: "auto" });
  return cpu.variants.instructions === "avx512bf16"
    ? "a bf16 model's products use AVX-512 BF16"
    : "a bf16 model's products are f32, as bf16 needs native code on an AMD with AVX-512 BF16";
}

/** The result of comparing the adapter's kernels with the CPU's, and the exit code for it. */
export function verdict(comparisons: readonly Comparison[]): { text: string; exitCode: number } {
  const mismatches = comparisons.filter(({ ok }) => !ok), total = comparisons.length;
  if (mismatches.length === 0) {
    const worst = Math.max(...comparisons.map(({ error }) => error)).toExponential(1);
    return { text: `all ${total} cases agree with the CPU (largest error ${worst})`, exitCode: 0 };
  }
  const lines = [
    `${mismatches.length} of ${total} cases differ from the CPU by more than ${TOLERANCE}:`,
    ...mismatches.map(({ name, error }) => `  ${name}: ${error.toExponential(1)}`),
    "Train with --backend cpu on this machine, or update its graphics driver.",
  ];
  return { text: lines.join("\n"), exitCode: EXIT.failure };
}
