/**
 * Runs every kernel that shares workgroup memory under the race detector of Vulkan's validation
 * layer, which comes with Chromium. It then deletes a barrier, to show that a race would be reported.
 *
 * It needs a Vulkan adapter such as llvmpipe: SwiftShader lacks the addresses that the layer uses.
 * The layer reports on the process's own output and aborts it at exit, so the kernels run in a child.
 */

import { join } from "node:path";
import { attentionBackwardCase, decodingCase } from "../../kernels/cases/attention.ts";
import type { Case } from "../../kernels/cases/case.ts";
import { matmulCase, rmsNormBackwardCase, rmsNormCase } from "../../kernels/cases/layers.ts";
import { adamWCase, policyLossCase, sampleCase } from "../../kernels/cases/learning.ts";
import { linearCase } from "../../kernels/cases/linear.ts";
import { runCase } from "../../kernels/cases/run.ts";
import { openWithDevice, requestAdapter } from "../support/backends.ts";
import { CHROMIUM_FOLDER } from "./dawn.ts";
import { collectSources } from "./variants.ts";

const LAYER = "VK_LAYER_KHRONOS_validation";
const FINISHED = "All cases ran.";

const PRODUCT = matmulCase({ layout: "nt", m: 12, n: 12, k: 68, accumulate: false });
const LAYER_SHAPE = { rows: 3, sections: [8], format: "f32", sampling: "normed" } as const;
const POLICIES = { rows: 3, columns: 301, temperature: 1, allow: "mixed" } as const;
const NORM = { rows: 2, width: 132 };
const HEADS = { heads: 2, kvHeads: 1 };

/** Small cases that take several rounds through each kernel's loops, with the variants to use. */
const CASES: [Record<string, string>, Case[]][] = [
  [{ matmul: "shared-32x32", sums: "subgroups" }, [
    PRODUCT,
    linearCase({ ...LAYER_SHAPE, inputs: 132 }),
    rmsNormCase(NORM),
    rmsNormBackwardCase({ ...NORM, accumulate: false, frozen: true }),
    policyLossCase({ ...POLICIES, objective: "clipped" }),
    sampleCase({ ...POLICIES, topK: 5, topP: 0.8 }),
    adamWCase({ length: 4096, step: 1, maxNorm: 1 }),
    attentionBackwardCase({ ...HEADS, headDim: 128, rows: 70, depth: 67, roots: 1 }),
    decodingCase({ ...HEADS, headDim: 16, rows: 5, prompt: 40, depth: 9 }),
  ]],
  [{ matmul: "shared-64x64", sums: "tree" }, [
    PRODUCT,
    linearCase({ ...LAYER_SHAPE, inputs: 132 }),
    linearCase({ ...LAYER_SHAPE, inputs: 36 }),
  ]],
];

/** Runs the cases, and prints each shader that is compiled. `broken` drops one barrier. */
async function runCases(broken: boolean): Promise<void> {
  const decoding: typeof CASES = [[CASES[0][0], CASES[0][1].slice(-1)]];
  for (const [variants, cases] of broken ? decoding : CASES) {
    const { backend, device } = await openWithDevice(await requestAdapter(), variants);
    const compile = device.createShaderModule.bind(device);
    device.createShaderModule = ({ label, code }) => {
      console.log(`Checking ${label}`);
      const afterStaging = /workgroupBarrier\(\);(?=\s+for \(var entry = 0u)/;
      return compile({ label, code: broken ? code.replace(afterStaging, "") : code });
    };
    for (const testCase of cases) await runCase(backend, testCase);
  }
  console.log(FINISHED);
}

/** Runs the cases in a child process under the layer, and returns what it printed. */
async function runUnderLayer(mode: "intact" | "broken"): Promise<string> {
  const folder = await Deno.makeTempDir();
  await using cleanUp = new AsyncDisposableStack();
  cleanUp.defer(() => Deno.remove(folder, { recursive: true }));
  const layer = {
    name: LAYER,
    type: "GLOBAL",
    library_path: join(CHROMIUM_FOLDER, "libVkLayer_khronos_validation.so"),
    api_version: "1.3.0",
    implementation_version: "1",
    description: "Khronos validation",
  };
  await Deno.writeTextFile(
    join(folder, "layer.json"),
    JSON.stringify({ file_format_version: "1.2.0", layer }),
  );
  const { stdout, stderr } = await new Deno.Command(Deno.execPath(), {
    args: ["run", "-A", import.meta.url, mode],
    env: {
      VK_LAYER_PATH: folder,
      VK_INSTANCE_LAYERS: LAYER,
      VK_LAYER_GPUAV_ENABLE: "1",
      VK_LAYER_GPUAV_SHARED_MEMORY_DATA_RACE: "1",
      VK_LAYER_GPUAV_DESCRIPTOR_CHECKS: "0",
      VK_LAYER_VALIDATE_CORE: "0",
    },
  }).output();
  return [stdout, stderr].map((bytes) => new TextDecoder().decode(bytes)).join("\n");
}

async function checkForRaces(): Promise<void> {
  const log = await runUnderLayer("intact");
  if (!log.includes(FINISHED) || log.includes("Validation Error")) throw new Error(log);
  const sharing = new Set(
    [...await collectSources()].filter(([, code]) => code.includes("var<workgroup>"))
      .map(([label]) => label.split(" ")[0]),
  );
  const missed = [...sharing].filter((name) => !log.includes(`Checking ${name} `));
  if (missed.length > 0) throw new Error(`No case runs ${missed.join(", ")}`);
  console.log(`No race in ${[...sharing].join(", ")}.`);

  const control = await runUnderLayer("broken");
  if (!/Validation Error.*race/is.test(control)) {
    throw new Error(`A deleted barrier was missed:\n${control}`);
  }
  console.log("A deleted barrier was reported as a race.");
}

const [mode] = Deno.args;
await (mode ? runCases(mode === "broken") : checkForRaces());
