/** The order and lifetime that `Backend` promises for its arrays. */

import assert from "node:assert/strict";
import type { Backend, DeviceArray } from "../../kernels/backend.ts";
import { Scope } from "../../kernels/scope.ts";
import { testOnBackends } from "../support/backends.ts";

async function valuesOf(backend: Backend, ...arrays: DeviceArray[]) {
  return (await backend.read(arrays)).map((buffer) => [...new Float32Array(buffer)]);
}

testOnBackends("a write lands between the kernels called before and after it", async (backend) => {
  using scope = new Scope(backend);
  const [factor, total] = [scope.allocate(1), scope.zeros(1)];
  const data = new Float32Array(1);
  for (let i = 1; i <= 300; i++) {
    backend.write(factor, data.fill(i));
    backend.matmul({
      layout: "nt",
      a: factor,
      b: factor,
      c: total,
      m: 1,
      n: 1,
      k: 1,
      accumulate: true,
    });
  }
  assert.deepEqual(await valuesOf(backend, total), [[300 * 301 * 601 / 6]]);
});

testOnBackends("a released array still serves the kernels already called", async (backend) => {
  using scope = new Scope(backend);
  const copies = [1, 2, 3].map((value) => {
    const copy = scope.allocate(2);
    using brief = new Scope(backend);
    backend.copy(brief.upload(Float32Array.of(value, -value)), copy);
    return copy;
  });
  assert.deepEqual(await valuesOf(backend, ...copies), [[1, -1], [2, -2], [3, -3]]);
});

testOnBackends("a read sees arrays as they were at the call", async (backend) => {
  using scope = new Scope(backend);
  const array = scope.upload(Float32Array.of(1, 2, 3));
  const before = valuesOf(backend, array);
  backend.write(array, Float32Array.of(9));
  assert.deepEqual(await Promise.all([before, valuesOf(backend, array)]), [[[1, 2, 3]], [[
    9,
    2,
    3,
  ]]]);
});

testOnBackends("write, clear and copy keep inside a view", async (backend) => {
  using scope = new Scope(backend);
  const expected = Float32Array.from({ length: 200 }, (_, i) => i + 1);
  const parent = scope.upload(expected);
  backend.clear(backend.view(parent, 0, 7));
  backend.copy(scope.upload(Float32Array.of(-1, -2, -3)), backend.view(parent, 64, 5));
  const nested = backend.view(backend.view(parent, 64, 136), 64, 2);
  backend.write(nested, Float32Array.of(-4, -5, -6).subarray(1));
  expected.fill(0, 0, 7).set([-1, -2, -3], 64);
  expected.set([-5, -6], 128);
  assert.deepEqual(await valuesOf(backend, parent, nested), [[...expected], [-5, -6]]);
});

testOnBackends("a span is copied from and to any word, and never past an end", async (backend) => {
  using scope = new Scope(backend);
  const values = Float32Array.from({ length: 3000 }, (_, i) => i + 1),
    source = scope.upload(values);
  for (const length of [1, 7, 2501]) {
    const target = scope.zeros(2600), expected = new Float32Array(2600);
    backend.copy(source, target, { from: 13, to: 99, length });
    expected.set(values.subarray(13, 13 + length), 99);
    assert.deepEqual(await valuesOf(backend, target), [[...expected]]);
  }
  for (const span of [{ from: 2999, to: 0, length: 2 }, { from: 0, to: 9, length: 2 }]) {
    assert.throws(() => backend.copy(source, scope.allocate(10), span), RangeError);
  }
});

testOnBackends("empty arrays can be written, cleared, copied and read", async (backend) => {
  using scope = new Scope(backend);
  const empty = scope.upload(new Float32Array(0));
  backend.clear(empty);
  backend.copy(empty, scope.allocate(0));
  assert.deepEqual(await valuesOf(backend, empty), [[]]);
  assert.deepEqual(await backend.read([]), []);
});
