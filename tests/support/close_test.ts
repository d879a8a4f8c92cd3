import assert from "node:assert/strict";
import { assertClose, assertTensorsClose, assertWithin } from "./close.ts";

Deno.test("a closeness check fails where it would prove nothing", () => {
  assertClose([1, 100.001], [1, 100]);
  assert.throws(() => assertClose([1, 100.1], [1, 100]), /is 100.1, not 100/);
  assert.throws(() => assertClose([1, 2], [Infinity, 5]), /margin is Infinity/);
  assert.throws(() => assertClose([NaN], [NaN]), /margin is NaN/);
  assert.throws(() => assertWithin([Infinity], [Infinity], 1), /not Infinity/);
  assert.throws(() => assertClose([], []), /nothing to compare/);
  assert.throws(() => assertTensorsClose(new Map(), new Map()), /no tensors/);
});
