/** What only the cpu backend has: its allocator, its threads and its instruction sets. */

import assert from "node:assert/strict";
import { isDeepStrictEqual } from "node:util";
import * as fc from "npm:fast-check@5.0.1";
import type { Backend } from "../../kernels/backend.ts";
import type { Case } from "../../kernels/cases/case.ts";
import { runCase } from "../../kernels/cases/run.ts";
import { AWKWARD_CASES, BUILT_IN_CASES } from "../../kernels/cases/table.ts";
import { openCpu } from "../../kernels/cpu/backend.ts";
import { Heap, SPARE_BYTES } from "../../kernels/cpu/heap.ts";
import type { WasmRuntime } from "../../kernels/cpu/runtime.ts";
import { InputError } from "../../util/errors.ts";
import { ALL_INSTRUCTIONS, INSTRUCTIONS, openInstructions } from "../support/backends.ts";

Deno.test("heap blocks are aligned, apart and in memory, and freed ones merge again", async () => {
  const step = fc.oneof(fc.record({ bytes: fc.nat(200_000) }), fc.record({ release: fc.nat() }));
  const property = fc.property(fc.array(step, { maxLength: 60, size: "max" }), (steps) => {
    const heap = new Heap(), first = heap.allocate(1);
    const blocks: { start: number; end: number }[] = [];
    heap.release(first, 1);
    for (const step of steps) {
      if ("bytes" in step) {
        const start = heap.allocate(step.bytes), end = start + Math.max(1, step.bytes);
        assert.ok(start % 64 === 0 && end + SPARE_BYTES <= heap.words.byteLength);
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

async function assertSameBits(cases: readonly Case[], first: Backend, ...others: Backend[]) {
  for (const testCase of cases) {
    const expected = await runCase(first, testCase);
    for (const backend of others) {
      const isSame = isDeepStrictEqual(await runCase(backend, testCase), expected);
      assert.ok(isSame, `${testCase.name} differs on ${backend.device}`);
    }
  }
}

// AVX2 is compared with one thread of the fastest f32 build, so those also agree with each other.
for (const instructions of ALL_INSTRUCTIONS) {
  Deno.test(`${instructions} gives the same bits on 1, 2 and 5 threads, and above 2 GiB`, async () => {
    using one = await openInstructions(instructions === "avx2" ? INSTRUCTIONS[0] : instructions, 1);
    using two = await openInstructions(instructions, 2);
    using five = await openInstructions(instructions, 5);
    two.allocate(2 ** 29); // Never touched, so it takes no real memory.
    await assertSameBits([...AWKWARD_CASES, ...BUILT_IN_CASES], one, two, five);
  });
}

Deno.test("ARM's wide tile gives the same bits as the narrow one", async () => {
  using usual = await openInstructions("wasm", 1);
  using wide = await openInstructions("wasm", 1);
  (wide as Backend & WasmRuntime).run("useWideTile", 1);
  const cases = AWKWARD_CASES.filter(({ kernel }) => /^(matmul|attention)/.test(kernel));
  await assertSameBits(cases, usual, wide);
});
