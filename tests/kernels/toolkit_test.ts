/** The public kernels on seeded random shapes, and their refusals. */

import assert from "node:assert/strict";
import { RandomStream } from "../../kernels/random.ts";
import { OpenDevice } from "../../kernels/toolkit/device.ts";
import {
  causalAttention,
  causalAttentionBackward,
  type ComputeDevice,
  InputError,
  loraBackward,
  loraForward,
  normalizeAgentAdvantages,
  openDevice,
  treeAttention,
  treeAttentionBackward,
} from "../../mod.ts";
import { testOnBackends } from "../support/backends.ts";
import { assertClose, assertWithin } from "../support/close.ts";
import { assertRefused } from "../support/folders.ts";

type Numbers = ArrayLike<number>;

const range = (length: number) => Array.from({ length }, (_, index) => index);
const sum = (values: number[]) => values.reduce((a, b) => a + b, 0);
const dot = (a: Numbers, b: Numbers) => sum(range(a.length).map((i) => a[i] * b[i]));

function noise(random: RandomStream, length: number) {
  return Float32Array.from({ length }, () => random.normal());
}

function testOnDevices(name: string, test: (device: ComputeDevice) => void | Promise<void>) {
  testOnBackends(name, (backend) => test(new OpenDevice(backend)));
}

/** Checks each gradient along a random direction, against a central difference in float64. */
function assertGradients<Key extends string>(
  random: RandomStream,
  loss: (inputs: Record<Key, Numbers>) => number,
  inputs: Record<Key, Numbers>,
  gradients: Partial<Record<Key, Float32Array>>,
) {
  for (const key of Object.keys(gradients) as Key[]) {
    const gradient = gradients[key]!, direction = noise(random, inputs[key].length);
    assert.equal(gradient.length, direction.length, key);
    const at = (step: number) =>
      loss({ ...inputs, [key]: Array.from(inputs[key], (x, i) => x + step * direction[i]) });
    const margin = 1e-4 * (1 + Math.sqrt(dot(gradient, gradient)));
    assertWithin([dot(gradient, direction)], [(at(1e-5) - at(-1e-5)) / 2e-5], margin, key);
  }
}

function referenceAttention(
  { q, k, v }: Record<"q" | "k" | "v", Numbers>,
  shape: { parents: number[]; heads: number; kvHeads: number; headDim: number; scale?: number },
) {
  const { parents, heads, kvHeads, headDim, scale = headDim ** -0.5 } = shape;
  const path = (token: number): number[] => token < 0 ? [] : [token, ...path(parents[token])];
  return range(parents.length * heads).flatMap((query) => {
    const kvHead = Math.floor(query % heads / (heads / kvHeads));
    const keys = path(Math.floor(query / heads)).map((token) =>
      (token * kvHeads + kvHead) * headDim
    );
    const weights = keys.map((key) =>
      Math.exp(scale * sum(range(headDim).map((i) => q[query * headDim + i] * k[key + i])))
    );
    return range(headDim).map((i) => dot(weights, keys.map((key) => v[key + i])) / sum(weights));
  });
}

/** A forest whose tokens come in a random order. */
function randomParents(random: RandomStream, tokens: number) {
  const order: number[] = [], parents = new Array<number>(tokens);
  for (const token of range(tokens)) order.splice(random.int(token + 1), 0, token);
  order.forEach((token, index) => parents[token] = order[index - 1 - random.int(3)] ?? -1);
  return parents;
}

testOnDevices("toolkit: attention and its gradients are right on random shapes", async (device) => {
  // Each head size costs a software adapter seconds of compiling.
  const headDims = device.backend === "cpu" ? [1, 3, 8, 12, 16, 33, 256] : [1, 5, 8];
  for (let seed = 0; seed < (device.backend === "cpu" ? 28 : 6); seed++) {
    const random = new RandomStream(seed), isCausal = seed % 2 === 0;
    const batch = 1 + random.int(3), tokens = 1 + random.int(12), kvHeads = 1 + random.int(2);
    const headDim = headDims[seed % headDims.length], scale = random.pick([undefined, 0.3]);
    const common = { heads: 2 * kvHeads, kvHeads, headDim, scale };
    const parents = isCausal
      ? range(batch * tokens).map((token) => token % tokens ? token - 1 : -1)
      : randomParents(random, batch * tokens);
    const [q, dOut, k, v] = [2, 2, 1, 1].map((n) =>
      noise(random, parents.length * n * kvHeads * headDim)
    );
    using resident = device.upload(k);
    const inputs = { q, k: resident, v, dOut };
    const causal = { ...common, batch, tokens }, tree = { ...common, parents };
    using out = isCausal
      ? causalAttention(device, inputs, causal)
      : treeAttention(device, inputs, tree);
    using gradients = isCausal
      ? causalAttentionBackward(device, inputs, causal)
      : treeAttentionBackward(device, inputs, tree);
    const [actual, dq, dk, dv, kept] = await device.read(
      out,
      ...Object.values(gradients),
      resident,
    );
    assertClose(actual, referenceAttention({ q, k, v }, tree), `seed ${seed}`);
    assert.deepEqual(kept, k);
    const loss = (at: Record<"q" | "k" | "v", Numbers>) => dot(referenceAttention(at, tree), dOut);
    assertGradients(random, loss, { q, k, v }, { q: dq, k: dk, v: dv });
  }
});

/** `a · bᵀ`, where both have rows of `width`. */
function product(a: Numbers, b: Numbers, width: number) {
  return range(a.length / width).flatMap((row) =>
    range(b.length / width).map((column) =>
      sum(range(width).map((i) => a[row * width + i] * b[column * width + i]))
    )
  );
}

testOnDevices("toolkit: LoRA and its gradients are right on random shapes", async (device) => {
  for (let seed = 0; seed < (device.backend === "cpu" ? 40 : 3); seed++) {
    const random = new RandomStream(seed);
    const [rows, inputs, outputs, rank] = [20, 40, 40, 9].map((most) => 1 + random.int(most));
    const shape = { rows, inputs, outputs, rank, scale: random.normal() };
    const [x, weight, bias, a, b, dy] = [
      ...[rows * inputs, outputs * inputs, outputs, rank * inputs, outputs * rank, rows * outputs],
    ].map((length) => noise(random, length));
    const reference = ({ x, a, b }: Record<"x" | "a" | "b", Numbers>) => {
      const update = product(product(x, a, inputs), b, rank);
      return product(x, weight, inputs).map((y, i) =>
        y + bias[i % outputs] + shape.scale * update[i]
      );
    };
    using resident = device.upload(weight);
    const layer = { x, weight: resident, bias, a, b };
    using y = loraForward(device, layer, shape);
    using gradients = loraBackward(device, { ...layer, dy }, shape);
    const [actual, dx, da, db] = await device.read(y, gradients.dx, gradients.da, gradients.db);
    assertClose(actual, reference({ x, a, b }), `seed ${seed}`);
    assertGradients(random, (at) => dot(reference(at), dy), { x, a, b }, { x: dx, a: da, b: db });
  }
});

testOnDevices("toolkit: advantages are centred within each group and opponent", async (device) => {
  for (let seed = 0; seed < 10; seed++) {
    const random = new RandomStream(seed), rows = range(2 + random.int(40));
    const [groups, opponents, anchors] = [3, 2, 3].map((n) => rows.map(() => `${random.int(n)}`));
    const scores = noise(random, rows.length), returns = noise(random, rows.length);
    const centre = (values: Numbers, keys: string[][], alone: (row: number) => number) =>
      rows.map((row) => {
        const peers = rows.filter((other) => keys.every((key) => key[other] === key[row]));
        const mean = sum(peers.map((peer) => values[peer])) / peers.length;
        return peers.length > 1 ? values[row] - mean : alone(row);
      });
    const episode = centre(scores, [groups, opponents], (row) => scores[row]);
    const step = centre(returns, [groups, opponents, anchors], () => 0);
    const inputs = { scores, returns, groups, opponents, anchors, stepWeight: 2 };
    const actual = await normalizeAgentAdvantages(device, inputs);
    assertClose(actual.episode, episode);
    assertClose(actual.step, step);
    assertClose(actual.advantages, rows.map((row) => episode[row] + 2 * step[row]));
  }
  const plain = (scores: number[]) => normalizeAgentAdvantages(device, { scores });
  assert.deepEqual([...(await plain([1, 2, 6])).advantages], [-2, -1, 3]);
  assert.deepEqual([...(await plain([])).advantages], []);
});

const zeros = (length: number) => new Float32Array(length);
const QKV = { q: zeros(48), k: zeros(48), v: zeros(48) }, HEADS = { heads: 2, headDim: 8 };
const SHAPE = { tokens: 3, ...HEADS };
const LAYER = { x: zeros(8), weight: zeros(12), a: zeros(4), b: zeros(3), dy: zeros(6) };
const LAYER_SHAPE = { rows: 2, inputs: 4, outputs: 3, rank: 1 };

function assertThrows(call: () => unknown, cause: RegExp) {
  assert.throws(call, (error) => {
    assert.ok(error instanceof InputError, `not an InputError: ${error}`);
    assert.match(error.message, cause);
    return true;
  });
}

Deno.test("toolkit: every array of every kernel is refused if it is too short or too long", async () => {
  using device = await openDevice({ backend: "cpu", threads: 1 });
  const kernels = [
    [causalAttention, QKV, SHAPE],
    [causalAttentionBackward, { ...QKV, dOut: QKV.q }, SHAPE],
    [treeAttention, QKV, { ...HEADS, parents: [-1, 0, 0] }],
    [treeAttentionBackward, { ...QKV, dOut: QKV.q }, { ...HEADS, parents: [-1, 0, 0] }],
    [
      loraForward,
      { x: LAYER.x, weight: LAYER.weight, a: LAYER.a, b: LAYER.b, bias: zeros(3) },
      LAYER_SHAPE,
    ],
    [loraBackward, LAYER, LAYER_SHAPE],
  ] as const;
  for (const [kernel, inputs, shape] of kernels) {
    const run = (change: object) =>
      kernel(device, { ...inputs, ...change } as never, shape as never);
    run({})[Symbol.dispose]();
    for (const [key, { length }] of Object.entries(inputs)) {
      const cause = new RegExp(`^${kernel.name}: ${key} has \\d+ numbers, but .* needs ${length}$`);
      assertThrows(() => run({ [key]: zeros(length + 1) }), cause);
      assertThrows(() => run({ [key]: device.upload(zeros(length - 1)) }), cause);
      assertThrows(() => run({ [key]: new Float64Array(length) }), /must be a Float32Array/);
    }
  }
});

Deno.test("toolkit: a bad shape, tree or option is refused by name", async () => {
  using device = await openDevice({ backend: "cpu", threads: 1 });
  const causal = (change: object) => () => causalAttention(device, QKV, { ...SHAPE, ...change });
  assertThrows(causal({ tokens: 0 }), /tokens: .*>=1/);
  assertThrows(causal({ tokens: 2 ** 40 }), /q has 48 numbers/);
  assertThrows(causal({ heads: 1.5 }), /heads: /);
  assertThrows(causal({ headDim: 264 }), /headDim: .*256/);
  assertThrows(causal({ kvHeads: 3 }), /heads \(2\) must be a multiple of kvHeads \(3\)/);
  assertThrows(causal({ kvheads: 1 }), /kvheads.*kvHeads/);
  assertThrows(causal({ scale: NaN }), /scale: /);
  const tree = (parents: number[]) => () => treeAttention(device, QKV, { ...HEADS, parents });
  assertThrows(tree([]), /parents: expected an array/);
  assertThrows(tree([-1, 3, 0]), /parents\[1\] is 3/);
  assertThrows(tree([-1, 0.5, 0]), /parents\[1\] is 0.5/);
  assertThrows(tree([-1, 2, 1]), /cycle: token 1/);
  const comb = range(60_000).map((token) => token - 1 - (token + 1) % 2).with(0, -1);
  const wide = { q: zeros(60_000), k: zeros(60_000), v: zeros(60_000) };
  assertThrows(
    () => treeAttention(device, wide, { parents: comb, heads: 1, headDim: 1 }),
    /paths from roots to leaves hold \d+ tokens/,
  );
  assertThrows(() => loraForward(device, LAYER, { ...LAYER_SHAPE, rank: -1 }), /rank: /);
  assertThrows(() => loraForward(LAYER as never, LAYER, LAYER_SHAPE), /a device from openDevice/);
  assertThrows(() => device.upload([1] as never), /must be a Float32Array/);

  const normalize = (more: object) => normalizeAgentAdvantages(device, { scores: [1, 2], ...more });
  await assertRefused(normalize({ opponents: ["a"] }), /opponents has 1 entries, but scores has 2/);
  await assertRefused(normalize({ scores: [1, NaN] }), /scores\.1: /);
  await assertRefused(normalize({ returns: [1, 2] }), /returns and anchors/);
  await assertRefused(normalize({ opponent: ["a", "b"] }), /"opponent".*opponents/);
  await assertRefused(openDevice({ backend: "cuda" as never }), /backend: /);
});

testOnDevices("toolkit: use after disposal, or on another device, is refused", async (device) => {
  using other = await openDevice({ backend: "cpu", threads: 1 });
  const q = device.upload(QKV.q), survivor = device.upload(QKV.q);
  assertThrows(() => causalAttention(other, { ...QKV, q }, SHAPE), /q is on another device/);
  await assertRefused(other.read(q), /on another device/);

  const reading = q.read();
  q[Symbol.dispose]();
  q[Symbol.dispose]();
  using _reusesItsMemory = device.upload(zeros(48).fill(1));
  assert.deepEqual(await reading, QKV.q);
  assertThrows(() => causalAttention(device, { ...QKV, q }, SHAPE), /q has been disposed of/);
  await assertRefused(q.read(), /has been disposed of/);

  const orphan = other.upload(QKV.q);
  other[Symbol.dispose]();
  assertThrows(() => causalAttention(other, QKV, SHAPE), /the device has been disposed of/);
  assertThrows(() => other.upload(QKV.q), /the device has been disposed of/);
  await assertRefused(orphan.read(), /the device has been disposed of/);
  orphan[Symbol.dispose]();
  assert.deepEqual(await survivor.read(), QKV.q);
});

testOnBackends("toolkit: calls and refusals give back all their memory", async (backend) => {
  const device = new OpenDevice(backend), shape = { parents: [1, -1, 1], heads: 4, headDim: 4 };
  const peaks: number[] = [];
  for (let round = 0; round < 4; round++) {
    using out = treeAttention(device, QKV, shape);
    using _attention = treeAttentionBackward(device, { ...QKV, dOut: out }, shape);
    using _lora = loraBackward(device, LAYER, LAYER_SHAPE);
    assertThrows(() => treeAttentionBackward(device, { ...QKV, dOut: zeros(1) }, shape), /dOut/);
    await normalizeAgentAdvantages(device, { scores: [1, 2] });
    peaks.push(backend.usage.peakBytes);
  }
  assert.ok(peaks[1] > 0);
  assert.equal(peaks[3], peaks[1]);
});
