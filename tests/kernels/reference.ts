/** Every kernel in float64 and plain loops, written from the contract in `kernels/backend.ts`. */

import type { WeightFormat } from "../../kernels/backend.ts";
import {
  type ArgsOf,
  callsOf,
  type Case,
  type KernelName,
  mapArrays,
} from "../../kernels/cases/case.ts";
import { uniform } from "../../kernels/random.ts";

type Args<K extends KernelName> = ArgsOf<K, Float64Array>;

/** On a backend with bf16 products: the activations as they multiply the weights. */
type Rounded = { roundedX?: Float64Array; roundedDy?: Float64Array };

const range = (start: number, end: number) =>
  Array.from({ length: end - start }, (_, i) => start + i);
const sigmoid = (x: number) => 1 / (1 + Math.exp(-x));
const total = (values: number[]) => values.reduce((a, b) => a + b, 0);
const rowOf = (array: Float64Array, row: number, width: number) =>
  array.subarray(row * width, (row + 1) * width);

export function sum(count: number, term: (index: number) => number) {
  let result = 0;
  for (let i = 0; i < count; i++) result += term(i);
  return result;
}

const dot = (a: Float64Array, b: Float64Array) => sum(a.length, (i) => a[i] * b[i]);

function addScaled(target: Float64Array, factor: number, source: Float64Array) {
  for (let i = 0; i < target.length; i++) target[i] += factor * source[i];
}

function logSumExp(values: number[]) {
  const top = values.reduce((a, b) => Math.max(a, b));
  return top + Math.log(total(values.map((value) => Math.exp(value - top))));
}

/** The values that the words of a format hold. */
function decoded(words: Float64Array, format: WeightFormat = "f32") {
  if (format === "f32") return words;
  return Float64Array.from(new Uint16Array(Uint32Array.from(words).buffer), (bits) => {
    const [fractionBits, bias] = format === "f16" ? [10, 15] : [7, 127];
    const exponent = (bits & 0x7fff) >> fractionBits, fraction = bits / 2 ** fractionBits % 1;
    const size = (exponent ? 1 + fraction : 2 * fraction) * 2 ** (exponent - bias);
    return bits & 0x8000 ? -size : size;
  });
}

function normed(input: Float64Array, gain: Float64Array, epsilon: number) {
  const rms = Math.sqrt(dot(input, input) / input.length + epsilon);
  return input.map((value, i) => gain[i] * value / rms);
}

/** Each output's section. */
const sectionsOf = (sizes: readonly number[]) => sizes.flatMap((size, i) => Array(size).fill(i));

/** Turns a head's pairs by their angles, or back if `direction` is -1. */
function turned(head: Float64Array, angles: Float64Array, direction: number) {
  const half = head.length / 2;
  return head.map((value, i) => {
    const cos = angles[i % half], sin = direction * angles[half + i % half];
    return value * cos + (i < half ? -head[i + half] : head[i - half]) * sin;
  });
}

/** Visits each head of `qkv` with its kind (0 to 2: query, key, value) and its index in that kind. */
function forEachHead(
  { rows, heads, kvHeads, headDim, positions, angles }: Args<"splitHeads" | "splitHeadsBackward">,
  visit: (head: number, kind: number, index: number, angles: Float64Array) => void,
) {
  for (let row = 0, head = 0; row < rows; row++) {
    [heads, kvHeads, kvHeads].forEach((count, kind) => {
      for (let i = 0; i < count; i++) {
        visit(head++, kind, row * count + i, rowOf(angles, positions[row], headDim));
      }
    });
  }
}

function matmul({ layout, a, c, m, n, k, accumulate, ...args }: Args<"matmul">) {
  const b = decoded(args.b, args.format);
  for (let i = 0; i < m; i++) {
    for (let j = 0; j < n; j++) {
      const product = sum(
        k,
        (l) =>
          a[layout === "tn" ? l * m + i : i * k + l] * b[layout === "nt" ? j * k + l : l * n + j],
      );
      c[i * n + j] = product + (accumulate ? c[i * n + j] : 0);
    }
  }
}

/** Visits each query with the rows of k and v that it attends to, and their scores. */
function forEachQuery(
  args: Args<"attention">,
  visit: (query: number, keys: number[], scores: number[]) => void,
) {
  const { q, k, positions, pathStarts, paths, rows, heads, kvHeads, headDim } = args;
  for (let query = 0; query < rows * heads; query++) {
    const [row, kvHead] = [
      Math.floor(query / heads),
      Math.floor(query % heads / (heads / kvHeads)),
    ];
    const keys = range(0, positions[row] + 1).map((i) =>
      paths[pathStarts[row] + i] * kvHeads + kvHead
    );
    visit(
      query,
      keys,
      keys.map((key) => dot(rowOf(q, query, headDim), rowOf(k, key, headDim)) / Math.sqrt(headDim)),
    );
  }
}

/** A row's allowed columns and their log-probabilities. */
function policyOf(args: Args<"sample"> | Args<"policyLoss">, row: number) {
  const listed = [...args.allowed.subarray(args.allowedStarts[row], args.allowedStarts[row + 1])];
  const options = listed.length ? listed : range(0, args.columns);
  const scores = options.map((column) =>
    args.logits[row * args.columns + column] / args.temperature
  );
  const logSum = logSumExp(scores);
  return { options, logProbs: scores.map((score) => score - logSum) };
}

/** The objective's term of the loss, and its derivative by the log-probability. */
function gainOf(
  { objective, clip, clipHigh, dualClip }: Args<"policyLoss">,
  advantage: number,
  p: number,
  sampled: number,
) {
  if (objective === "likelihood") return [-advantage * p, -advantage];
  const ratio = Math.exp(p - sampled);
  const unclipped = -advantage * ratio;
  let gain = Math.max(unclipped, -advantage * Math.min(Math.max(ratio, 1 - clip), 1 + clipHigh));
  if (advantage < 0) gain = Math.min(gain, -dualClip * advantage);
  return [gain, gain === unclipped ? unclipped : 0];
}

function centred(value: number, peers: number[], standardize: boolean) {
  const mean = total(peers) / peers.length;
  const deviation = Math.sqrt(total(peers.map((peer) => (peer - mean) ** 2)) / (peers.length - 1));
  return (value - mean) / (standardize ? deviation + 1e-6 : 1);
}

export const reference: { [K in KernelName]: (args: Args<K> & Rounded) => void } = {
  gather({ indices, out, rows, width, ...args }) {
    const table = decoded(args.table, args.format);
    for (let row = 0; row < rows; row++) out.set(rowOf(table, indices[row], width), row * width);
  },

  gatherBackward({ dOut, targets, starts, sources, dTable, count, width }) {
    for (let t = 0; t < count; t++) {
      for (const source of sources.subarray(starts[t], starts[t + 1])) {
        addScaled(rowOf(dTable, targets[t], width), 1, rowOf(dOut, source, width));
      }
    }
  },

  matmul,

  linear({ x, lora, low, norm, bias, residual, y, rows, inputs, sections, ...args }) {
    const weight = decoded(args.weight, args.format), sectionOf = sectionsOf(sections);
    for (let row = 0; row < rows; row++) {
      const input = norm
        ? normed(rowOf(x, row, inputs), norm.gain, norm.epsilon)
        : rowOf(x, row, inputs);
      const narrow = new Float64Array(sections.length * (lora?.rank ?? 0))
        .map((_, i) => lora!.scale * dot(input, rowOf(lora!.a, i, inputs)));
      low?.set(narrow, row * narrow.length);
      const operand = args.roundedX ? rowOf(args.roundedX, row, inputs) : input;
      sectionOf.forEach((section, j) => {
        const at = row * sectionOf.length + j;
        y[at] = (residual?.[at] ?? 0) + dot(operand, rowOf(weight, j, inputs)) + (bias?.[j] ?? 0) +
          (lora ? dot(rowOf(narrow, section, lora.rank), rowOf(lora.b, j, lora.rank)) : 0);
      });
    }
  },

  linearBackward({ x, lora, low, dy, dx, dWeight, dBias, da, db, inputs, sections, ...args }) {
    const weight = decoded(args.weight, args.format), sectionOf = sectionsOf(sections);
    for (let row = 0; row < args.rows; row++) {
      const input = rowOf(x, row, inputs), dInput = new Float64Array(inputs);
      const dLow = new Float64Array(sections.length * (lora?.rank ?? 0));
      const lows = low
        ? rowOf(low, row, dLow.length)
        : dLow.map((_, i) => lora!.scale * dot(input, rowOf(lora!.a, i, inputs)));
      sectionOf.forEach((section, j) => {
        const slope = dy[row * sectionOf.length + j];
        addScaled(
          dInput,
          (args.roundedDy ?? dy)[row * sectionOf.length + j],
          rowOf(weight, j, inputs),
        );
        if (dWeight) addScaled(rowOf(dWeight, j, inputs), slope, input);
        if (dBias) dBias[j] += slope;
        if (!lora) return;
        const { b, rank, scale } = lora;
        addScaled(rowOf(db!, j, rank), slope, rowOf(lows, section, rank));
        addScaled(rowOf(dLow, section, rank), slope * scale, rowOf(b, j, rank));
      });
      dLow.forEach((slope, i) => {
        addScaled(dInput, slope, rowOf(lora!.a, i, inputs));
        addScaled(rowOf(da!, i, inputs), slope, input);
      });
      dx?.set(dInput, row * inputs);
    }
  },

  rmsNorm({ x, gain, y, rows, width, epsilon }) {
    for (let row = 0; row < rows; row++) {
      y.set(normed(rowOf(x, row, width), gain, epsilon), row * width);
    }
  },

  rmsNormBackward({ x, gain, dy, dx, dGain, rows, width, epsilon, accumulate }) {
    if (!accumulate) dx.fill(0);
    for (let row = 0; row < rows; row++) {
      const [input, dOutput, dInput] = [x, dy, dx].map((array) => rowOf(array, row, width));
      const rms = Math.sqrt(dot(input, input) / width + epsilon);
      const dNormed = dOutput.map((value, i) => value * gain[i]);
      addScaled(dInput, 1 / rms, dNormed);
      addScaled(dInput, -dot(dNormed, input) / (width * rms ** 3), input);
      if (dGain) addScaled(dGain, 1 / rms, dOutput.map((value, i) => value * input[i]));
    }
  },

  splitHeads(args) {
    const { qkv, gains, epsilon, headDim, q, k, v } = args;
    forEachHead(args, (head, kind, index, angles) => {
      let values = rowOf(qkv, head, headDim);
      if (kind < 2 && gains) values = normed(values, rowOf(gains, kind, headDim), epsilon);
      [q, k, v][kind].set(kind < 2 ? turned(values, angles, 1) : values, index * headDim);
    });
  },

  splitHeadsBackward(args) {
    const { qkv, gains, dGains, epsilon, headDim: width, dq, dk, dv, dQkv } = args;
    forEachHead(args, (head, kind, index, angles) => {
      const slopes = rowOf([dq, dk, dv][kind], index, width), dx = rowOf(dQkv, head, width);
      const dy = kind < 2 ? turned(slopes, angles, -1) : slopes;
      if (kind === 2 || !gains) return dx.set(dy);
      const [x, gain] = [rowOf(qkv, head, width), rowOf(gains, kind, width)];
      const dGain = dGains && rowOf(dGains, kind, width);
      reference.rmsNormBackward({
        x,
        gain,
        dy,
        dx,
        dGain,
        rows: 1,
        width,
        epsilon,
        accumulate: false,
      });
    });
  },

  attention(args) {
    const { v, out, logSums, headDim } = args;
    out.fill(0);
    forEachQuery(args, (query, keys, scores) => {
      logSums[query] = logSumExp(scores);
      keys.forEach((key, i) =>
        addScaled(
          rowOf(out, query, headDim),
          Math.exp(scores[i] - logSums[query]),
          rowOf(v, key, headDim),
        )
      );
    });
  },

  attentionBackward(args) {
    const { q, k, v, out, logSums, dOut, dq, dk, dv, headDim } = args;
    const head = (array: Float64Array, index: number) => rowOf(array, index, headDim);
    for (const gradient of [dq, dk, dv]) gradient.fill(0);
    forEachQuery(args, (query, keys, scores) => {
      const average = dot(head(dOut, query), head(out, query));
      keys.forEach((key, i) => {
        const weight = Math.exp(scores[i] - logSums[query]);
        const dScore = weight * (dot(head(dOut, query), head(v, key)) - average) /
          Math.sqrt(headDim);
        addScaled(head(dq, query), dScore, head(k, key));
        addScaled(head(dk, key), dScore, head(q, query));
        addScaled(head(dv, key), weight, head(dOut, query));
      });
    });
  },

  swiglu({ gateUp, out, rows, width }) {
    for (let row = 0; row < rows; row++) {
      const [gate, up] = [rowOf(gateUp, 2 * row, width), rowOf(gateUp, 2 * row + 1, width)];
      out.set(gate.map((g, i) => g * sigmoid(g) * up[i]), row * width);
    }
  },

  swigluBackward({ gateUp, dOut, rows, width }) {
    for (let row = 0; row < rows; row++) {
      const [gate, up] = [rowOf(gateUp, 2 * row, width), rowOf(gateUp, 2 * row + 1, width)];
      rowOf(dOut, row, width).forEach((slope, i) => {
        const [g, s] = [gate[i], sigmoid(gate[i])];
        gate[i] = slope * up[i] * (s + g * s * (1 - s));
        up[i] = slope * g * s;
      });
    }
  },

  policyLoss(args) {
    const { logits, chosen, targets, stats, rows, columns, temperature, scale } = args;
    for (let row = 0; row < rows; row++) {
      const { options, logProbs } = policyOf(args, row);
      const [advantage, sampled, referenceLogProb, entropyWeight, klWeight] = rowOf(
        targets,
        row,
        5,
      );
      const p = logProbs[options.indexOf(chosen[row])];
      const entropy = -total(logProbs.map((logProb) => Math.exp(logProb) * logProb));
      const [gain, dGain] = gainOf(args, advantage, p, sampled);
      const d = referenceLogProb - p;
      const kl = Math.min(Math.exp(d) - d - 1, 10);
      const dP = dGain + (kl < 10 ? klWeight * (1 - Math.exp(d)) : 0);
      stats.set([gain - entropyWeight * entropy + klWeight * kl, p, entropy, kl], row * 4);
      const gradient = rowOf(logits, row, columns).fill(0);
      options.forEach((column, i) => {
        const probability = Math.exp(logProbs[i]);
        const dEntropy = -probability * (logProbs[i] + entropy);
        const dScore = dP * (Number(column === chosen[row]) - probability) -
          entropyWeight * dEntropy;
        gradient[column] = scale * dScore / temperature;
      });
    }
  },

  sample(args) {
    const { logits, draws, chosen, rows, columns, topK, topP } = args;
    for (let row = 0; row < rows; row++) {
      const { options, logProbs } = policyOf(args, row);
      const probabilities = logProbs.map(Math.exp);
      const ranked = probabilities.toSorted((a, b) => b - a);
      const topRanked = ranked.filter((probability) => probability >= (ranked[topK - 1] ?? 0));
      const budget = topP < 1 ? topP * total(topRanked) : Infinity;
      let [likelier, least] = [0, 0];
      for (const probability of topRanked) {
        if (likelier < budget) least = probability;
        likelier += probability;
      }
      const kept = probabilities.map((probability) => probability >= least ? probability : 0);
      const [mass, drawnFrom] = [total(kept), rowOf(logits, row, columns).fill(0)];
      options.forEach((column, i) => drawnFrom[column] = kept[i] / mass);
      let left = uniform(draws[2 * row], draws[2 * row + 1]);
      const pick = options.findIndex((column) => (left -= drawnFrom[column]) < 0);
      chosen[row] = options[pick];
      args.logProbs[row] = logProbs[pick];
    }
  },

  advantages({ values, keys, groupStarts, out, groups, stepWeight, standardize }) {
    for (let group = 0; group < groups; group++) {
      const rows = range(groupStarts[group], groupStarts[group + 1]);
      for (const row of rows) {
        const sameOpponent = rows.filter((peer) => keys[2 * peer] === keys[2 * row]);
        const sameAnchor = sameOpponent.filter((peer) => keys[2 * peer + 1] === keys[2 * row + 1]);
        const [scores, returns] = [
          sameOpponent.map((peer) => values[2 * peer]),
          sameAnchor.map((peer) => values[2 * peer + 1]),
        ];
        const episode = scores.length > 1
          ? centred(values[2 * row], scores, standardize)
          : values[2 * row];
        const step = returns.length > 1 ? centred(values[2 * row + 1], returns, standardize) : 0;
        out.set([episode, step, episode + stepWeight * step], row * 3);
      }
    }
  },

  adamW({ weights, gradients, mean, variance, norm, length, step, beta1, beta2, ...settings }) {
    norm[0] = Math.sqrt(dot(gradients, gradients));
    if (!Number.isFinite(norm[0])) return;
    for (let i = 0; i < length; i++) {
      const gradient = gradients[i] * Math.min(1, settings.maxNorm / (norm[0] + 1e-6));
      mean[i] = beta1 * mean[i] + (1 - beta1) * gradient;
      variance[i] = beta2 * variance[i] + (1 - beta2) * gradient ** 2;
      const deviation = Math.sqrt(variance[i] / (1 - beta2 ** step)) + settings.epsilon;
      weights[i] *= 1 - settings.learningRate * settings.weightDecay;
      weights[i] -= settings.learningRate * mean[i] / (1 - beta1 ** step) / deviation;
    }
  },
};

/** A copy of a case's arguments with every array in float64. The type shows only the arrays. */
export function widen(args: object): Record<string, Float64Array> {
  return mapArrays(args, (array) => new Float64Array(array));
}

/** The nearest number with 8 significant bits, with ties to even. */
export function roundToBf16(value: number) {
  const unit = 2 ** (Math.floor(Math.log2(Math.abs(value))) - 7), units = value / unit;
  if (!Number.isFinite(units)) return value;
  return unit * (Math.abs(units % 1) === 0.5 ? 2 * Math.round(units / 2) : Math.round(units));
}

/** A case's arrays as they should be after it has run, with some arguments added or replaced. */
export function expectedResults(testCase: Case, changes: Record<string, Float64Array> = {}) {
  const args = { ...widen(testCase.build()), ...changes };
  for (const kernel of callsOf(testCase.kernel)) reference[kernel](args as never);
  return args;
}
