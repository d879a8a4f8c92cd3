/** What only the cpu backend has: its allocator, its threads and its ways of being compiled. */

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import * as fc from "npm:fast-check@5.0.1";
import { runCase } from "../../kernels/cases/run.ts";
import { AWKWARD_CASES, BUILT_IN_CASES } from "../../kernels/cases/table.ts";
import { openCpu } from "../../kernels/cpu/backend.ts";
import { Heap } from "../../kernels/cpu/heap.ts";
import { InputError } from "../../util/errors.ts";
import { fingerprints } from "./cpu_fingerprints.ts";

Deno.test("heap blocks are aligned, apart and in memory, and freed ones merge again", async () => {
  const step = fc.oneof(fc.record({ bytes: fc.nat(200_000) }), fc.record({ release: fc.nat() }));
  const property = fc.property(fc.array(step, { maxLength: 60, size: "max" }), (steps) => {
    const heap = new Heap(), first = heap.allocate(1);
    const blocks: { start: number; end: number }[] = [];
    heap.release(first, 1);
    for (const step of steps) {
      if ("bytes" in step) {
        const start = heap.allocate(step.bytes), end = start + Math.max(1, step.bytes);
        assert.ok(start % 64 === 0 && end <= heap.words.byteLength);
        assert.ok(blocks.every((other) => end <= other.start || other.end <= start));
        blocks.push({ start, end });
      } else if (blocks.length > 0) {
        const [{ start, end }] = blocks.splice(step.release % blocks.length, 1);
        heap.release(start, end - start);
      }
    }
    for (const { start, end } of blocks) heap.release(start, end - start);
    assert.equal(heap.allocate(heap.words.byteLength), first);
  });
  await fc.assert(property, { seed: 1, numRuns: 50 });
});

const hasHugePages = existsSync("/sys/kernel/mm/transparent_hugepage") && Deno.build.env === "gnu";

Deno.test(`the heap ${hasHugePages ? "asks for" : "does without"} huge pages`, async () => {
  const heap = new Heap(), offset = heap.allocate(2 ** 23) + 2 ** 22;
  assert.equal(heap.words[offset / 4], 0);
  if (!hasHugePages) return;
  const address = Deno.UnsafePointer.value(Deno.UnsafePointer.of(heap.words)) + BigInt(offset);
  const mappings = await Deno.readTextFile("/proc/self/smaps");
  const flags = [...mappings.matchAll(/^(\w+)-(\w+) [^]*?^VmFlags:(.*)$/gm)]
    .find(([, start, end]) => BigInt(`0x${start}`) <= address && address < BigInt(`0x${end}`))?.[3];
  assert.match(flags ?? "", /\bhg\b/);
});

Deno.test("releasing twice or a view is refused, as is more than WebAssembly can address", async () => {
  using backend = await openCpu({ threads: 1 });
  const array = backend.allocate(100), { peakBytes } = backend.usage;
  assert.throws(() => backend.release(backend.view(array, 0, 100)), /not allocated/);
  backend.release(array);
  assert.throws(() => backend.release(array), /not allocated/);
  assert.throws(() => backend.allocate(2 ** 30), InputError);
  backend.allocate(100);
  assert.equal(backend.usage.peakBytes, peakBytes);
});

Deno.test("every kernel gives the same bits on 1, 2 and 5 threads", async () => {
  using one = await openCpu({ threads: 1 });
  using two = await openCpu({ threads: 2 });
  using five = await openCpu({ threads: 5 });
  for (const testCase of [...AWKWARD_CASES, ...BUILT_IN_CASES]) {
    const expected = await runCase(one, testCase);
    for (const backend of [two, five]) {
      const isSame = isDeepStrictEqual(await runCase(backend, testCase), expected);
      assert.ok(isSame, `${testCase.name} differs on ${backend.device}`);
    }
  }
});

Deno.test("every kernel gives the same bits above 2 GiB", async () => {
  using low = await openCpu({ threads: 1 });
  using high = await openCpu({ threads: 2 });
  high.allocate(2 ** 29); // Never touched, so it takes no real memory.
  assert.deepEqual(await fingerprints(high), await fingerprints(low));
});

Deno.test("every kernel gives the same bits when V8 pairs its vectors", async () => {
  const flags = "--no-liftoff,--no-wasm-bounds-checks,--experimental-wasm-revectorize";
  const { stdout, success } = await new Deno.Command(Deno.execPath(), {
    args: ["run", "--no-lock", `--v8-flags=${flags}`, import.meta.resolve("./cpu_fingerprints.ts")],
    stderr: "inherit",
  }).output();
  assert.ok(success);
  using backend = await openCpu({ threads: 1 });
  assert.deepEqual(JSON.parse(new TextDecoder().decode(stdout)), await fingerprints(backend));
});
