/** The choices that depend on the adapter: each must be right, on any adapter. */

import assert from "node:assert/strict";
import { join } from "node:path";
import { matmulCase } from "../../kernels/cases/layers.ts";
import { callKernel, uploadArgs } from "../../kernels/cases/run.ts";
import { Scope } from "../../kernels/scope.ts";
import { openWebGpu } from "../../kernels/webgpu/backend.ts";
import type { Batch } from "../../kernels/webgpu/batch.ts";
import { Device } from "../../kernels/webgpu/device.ts";
import type { Memory } from "../../kernels/webgpu/memory.ts";
import { findSubgroupDirective } from "../../kernels/webgpu/subgroups.ts";
import { MATMUL_VARIANTS } from "../../kernels/webgpu/tilings.ts";
import { TRIAL_BYTES, TRIALS, Tuner } from "../../kernels/webgpu/tune.ts";
import { openTuningCache, type Tuning } from "../../kernels/webgpu/tune_cache.ts";
import { openWithDevice, requestAdapter, testOnWebGpu } from "../support/backends.ts";
import { SLICED_LAYERS } from "../webgpu/cases.ts";
import { collectSources } from "../webgpu/variants.ts";
import { checkCase } from "./check.ts";

const UNTIMED = { matmul: "register-4x4" };

testOnWebGpu("every matmul variant gives the same bits", async () => {
  const cases = (["nt", "nn", "tn"] as const).flatMap((layout) => {
    const format = layout === "nn" ? "bf16" : "f32";
    return [
      matmulCase({ layout, format, m: 67, n: 72, k: 541, accumulate: false }),
      matmulCase({ layout, format, m: 132, n: 136, k: 36, accumulate: true }),
    ];
  });
  let first;
  for (const matmul of Object.keys(MATMUL_VARIANTS)) {
    using backend = await openWebGpu(await requestAdapter(), { matmul });
    assert.equal(backend.variants.matmul, matmul);
    const results = [];
    for (const testCase of cases) results.push(await checkCase(backend, testCase));
    assert.deepEqual(results, first ??= results, `${matmul} differs`);
  }
});

testOnWebGpu("Deno's compiler accepts every variant", async (adapter) => {
  using device = await Device.open(adapter);
  const directive = await findSubgroupDirective(device.gpu);
  for (const [label, source] of await collectSources()) {
    if (directive === undefined && label.includes("subgroups")) continue;
    const code = source.replace("enable subgroups;", directive ?? "");
    device.gpu.createShaderModule({ label, code });
  }
  await device.confirm(Promise.resolve());
});

testOnWebGpu("decoding by a tree matches float64, as it does by subgroups", async (adapter) => {
  using backend = await openWebGpu(adapter, { ...UNTIMED, sums: "tree" });
  assert.equal(backend.variants.sums, "tree");
  for (const testCase of SLICED_LAYERS) await checkCase(backend, testCase);
});

testOnWebGpu("a device that refuses subgroups sums by a tree", async (adapter) => {
  const requestDevice = adapter.requestDevice.bind(adapter);
  adapter.requestDevice = (descriptor) =>
    [...descriptor!.requiredFeatures!].includes("subgroups" as GPUFeatureName)
      ? Promise.reject(new TypeError("unsupported feature"))
      : requestDevice(descriptor);
  using backend = await openWebGpu(adapter, { ...UNTIMED, sums: "subgroups" });
  assert.equal(backend.variants.sums, "tree");
  await checkCase(backend, SLICED_LAYERS[0]);
});

testOnWebGpu("another release's variants are kept if known, and else dropped", async (adapter) => {
  using backend = await openWebGpu(adapter, { ...UNTIMED, reads: "textures", sums: "retired" });
  assert.deepEqual(Object.keys(backend.variants), ["matmul", "sums"]);
  assert.equal(backend.variants.matmul, UNTIMED.matmul);
  assert.match(backend.variants.sums, /^(subgroups|tree)$/);
});

/** Points REMATCH_CACHE at a new folder until disposal. */
function useEmptyCache(): Disposable & { folder: string } {
  const folder = Deno.makeTempDirSync(), saved = Deno.env.get("REMATCH_CACHE");
  Deno.env.set("REMATCH_CACHE", folder);
  return {
    folder,
    [Symbol.dispose]() {
      if (saved) Deno.env.set("REMATCH_CACHE", saved);
      else Deno.env.delete("REMATCH_CACHE");
      Deno.removeSync(folder, { recursive: true });
    },
  };
}

Deno.test("timings are kept for each adapter, unless spoilt or not writable", async () => {
  using cache = useEmptyCache();
  const open = (description: string) => openTuningCache({ description } as GPUAdapterInfo);
  const tuning = { candidates: ["register-4x4"], fastest: { shape: "register-4x4" } };
  await open("one").write(tuning);
  assert.deepEqual(await open("one").read(), tuning);
  assert.equal(await open("other").read(), undefined);

  const [{ name }] = Deno.readDirSync(join(cache.folder, "variants"));
  const record = join(cache.folder, "variants", name);
  await Deno.writeTextFile(record, '{"candidates": ["retired"], "fastest": {}}');
  assert.equal(await open("one").read(), undefined);
  Deno.env.set("REMATCH_CACHE", record);
  await open("one").write(tuning);
  assert.equal(await open("one").read(), undefined);
});

Deno.test("each shape gets the tiling that its own timestamps show to be fastest", async () => {
  const candidates = Object.keys(MATMUL_VARIANTS),
    stamps = new BigUint64Array(32 * TRIAL_BYTES / 8),
    written: Tuning[] = [];
  const ignore = () => ({});
  const gpu = {
    features: new Set(["timestamp-query"]),
    createQuerySet: ignore,
    createBuffer: ignore,
  };
  const tuner = new Tuner(
    { gpu } as unknown as Device,
    { copy: ignore } as unknown as Batch,
    {
      allocate: ignore,
      release: ignore,
      read: () => Promise.resolve([stamps.buffer]),
    } as unknown as Memory,
    { candidates, fastest: {} },
    { write: (tuning) => Promise.resolve(void written.push(tuning)) },
  );
  const square = { layout: "nt", format: "bf16", m: 1024, n: 1024, k: 1024 };
  const winners = [[square, "shared-64x64"], [{ ...square, n: 48 }, "register-8x8"]] as const;
  for (const [shape, winner] of winners) {
    for (let trial = 0; trial < TRIALS * candidates.length; trial++) {
      const { tiling, timer } = tuner.chooseTiling(shape),
        wins = tiling === MATMUL_VARIANTS[winner];
      // The winner takes longer, on twice the work. The first trial's clock does not move.
      const first = timer!(wins ? 2e9 : 1e9)!.offset / 8;
      stamps[first] = 100n;
      stamps[first + 1] = trial === 0 ? 100n : wins ? 250n : 200n;
    }
    assert.equal(tuner.chooseTiling(shape).timer, undefined);
  }
  await tuner.read([]);
  assert.equal(written.length, 1);
  for (const [shape, winner] of winners) {
    assert.deepEqual(tuner.chooseTiling({ ...shape, m: 1100 }), {
      tiling: MATMUL_VARIANTS[winner],
    });
  }
  assert.equal(tuner.chooseTiling({ ...square, m: 16 }).timer, undefined);
});

testOnWebGpu("a model's products are timed as they run, once, and give the same bits", async () => {
  using _cache = useEmptyCache();
  const { build } = matmulCase({ layout: "nt", m: 512, n: 256, k: 256, accumulate: false });
  const adapter = await requestAdapter(), opened = await openWithDevice(adapter, {});
  using backend = opened.backend;
  using scope = new Scope(backend);
  const args = uploadArgs(scope, build()), cache = openTuningCache(adapter.info);
  let first: ArrayBuffer | undefined;
  for (let trial = 0; trial < TRIALS * (await cache.read())!.candidates.length; trial++) {
    assert.deepEqual((await cache.read())!.fastest, {});
    callKernel(backend, "matmul", args);
    const [product] = await backend.read([args.c]);
    assert.deepEqual(product, first ??= product);
  }
  const timed = opened.device.features.has("timestamp-query") ? ["nt f32 512x256x256"] : [];
  assert.deepEqual(Object.keys((await cache.read())!.fastest), timed);
});
