/** The memory plan: what a run will hold in memory, worked out before any weight is loaded. */

import type { Backend, WeightFormat } from "../kernels/backend.ts";
import type { ModelDescription } from "../kernels/open.ts";
import { InputError } from "../util/errors.ts";
import {
  type Architecture,
  baseShapes,
  type LoraShape,
  loraShapes,
  widestRow,
} from "./decoder/architecture.ts";
import { headRows } from "./decoder/head.ts";
import { BYTES_PER_VALUE } from "./hf/dtypes.ts";
import { type CacheLimits, deviceLimits } from "./kv_cache.ts";
import { flatLength, groupStacks } from "./parameters.ts";
import { MAX_PATH_WORDS } from "./tree.ts";

const MB = 1e6;
/** The share of a backend's memory that arrays can fill, as gaps between them waste the rest. */
const USABLE_SHARE = 0.95;
/** The bytes that a loaded BPE tokenizer holds for each token of its vocabulary. */
const TOKENIZER_BYTES = 900;
/** The bytes of a token's node, decision and target on the JavaScript heap. */
const TREE_BYTES = 300;
/** An iteration may be this much larger than expected before the cache has to evict. */
const CACHE_MARGIN = 1.25;
/** Evaluations may play more attempts than training. Where it fits, the cache holds this many contexts. */
const CONTEXT_MARGIN = 4;
/** A cache this small is not worth making smaller than the model's longest context. */
const SMALL_CACHE_BYTES = 32 * MB;
/** Slots lost to alignment in one round of decoding, at most. */
const SPARE_SLOTS = 256;
/** Shorter prefill passes would leave the kernels idle. */
const MIN_PREFILL_ROWS = 64;

export interface MemoryNeeds {
  architecture: Architecture;
  /** The type of the frozen weights. */
  format: WeightFormat;
  backend: Pick<
    Backend,
    "name" | "maxBindingWords" | "maxArrayWords" | "maxTotalBytes" | "runtimeBytes"
  >;
  /** Absent when all weights are trained. */
  lora?: LoraShape;
  /** Whether training all weights also needs a frozen copy. Under LoRA the base is that copy. */
  reference?: boolean;
  /** Earlier policies that play as opponents, each with its weights and a cache of its own. */
  snapshots?: number;
  /** The longest path: a prompt and its reply. */
  contextTokens: number;
  /** The expected size of an iteration's tree. */
  treeTokens: number;
  /** The expected size of a minibatch's part of it. */
  minibatchTokens: number;
  /** The user's cap on the tokens in one training pass. A longer path is still taken whole. */
  maxTokens: number;
  /** In bytes, for the host and the device together. */
  budget: number;
}

/** The settings that trade time for memory. */
export interface MemorySettings extends CacheLimits {
  maxTokens: number;
  recompute: boolean;
  /** The memory that the run then needs. */
  bytes?: number;
}

export interface MemoryPlan extends MemorySettings {
  /** Bytes by use, at the peak. */
  parts: Record<string, number>;
  /** Their sum. */
  bytes: number;
  /** The share of `bytes` that is the backend's arrays. */
  arrayBytes: number;
  /** What the plan was made for. */
  needs: MemoryNeeds;
}

const sum = (parts: Record<string, number>): number =>
  Object.values(parts).reduce((a, b) => a + b, 0);

function size(bytes: number): string {
  return bytes < 1000 * MB ? `${Math.ceil(bytes / MB)} MB` : `${(bytes / 1e9).toFixed(1)} GB`;
}

function slotBytes({ width, layers, kvHeads, headDim }: Architecture): number {
  return 4 * (width + 2 * layers * kvHeads * headDim);
}

/** The size past which a cache would save no work. */
function usefulSlots({ architecture, contextTokens, treeTokens }: MemoryNeeds): number {
  const path = Math.max(
    CONTEXT_MARGIN * contextTokens,
    SMALL_CACHE_BYTES / slotBytes(architecture),
  );
  return Math.ceil(Math.max(Math.min(path, architecture.maxPositions), CACHE_MARGIN * treeTokens));
}

/** Describes a model's frozen weights, for the choice of a backend. */
export function describeModel(architecture: Architecture, format: WeightFormat): ModelDescription {
  const shapes = baseShapes(architecture);
  const sizes = Array.from(
    groupStacks(shapes).values(),
    ({ size, isMatrix }) => size * (isMatrix ? BYTES_PER_VALUE[format] : 4),
  );
  const bytes = sizes.reduce((a, b) => a + b), largestBytes = Math.max(...sizes);
  return { ...architecture, format, weights: flatLength(shapes), bytes, largestBytes };
}

/** Bytes for each row of a pass, counted from the arrays of blocks.ts. */
function rowBytes(
  { architecture, lora }: MemoryNeeds,
): Record<"infer" | "keep" | "recompute", number> {
  const { width, mlpWidth, layers, heads, kvHeads, headDim } = architecture;
  const queries = heads * headDim, qkv = queries + 2 * kvHeads * headDim;
  const attention = qkv + 2 * queries + heads;
  const kept = attention + (qkv - queries) + 4 * width + 3 * mlpWidth + 7 * (lora?.rank ?? 0);
  const backward = Math.max(mlpWidth + width, queries + 2 * qkv) + 5 * width;
  return {
    infer: 4 * (attention + 2 * width + 3 * mlpWidth),
    keep: 4 * (layers * kept + backward),
    recompute: 4 * ((layers - 1) * width + kept + backward),
  };
}

/** Prepares what no setting changes, and returns the plan for any settings. */
function estimator(needs: MemoryNeeds): (settings: MemorySettings) => MemoryPlan {
  const { architecture, backend, lora, contextTokens, treeTokens, snapshots = 0 } = needs;
  const { vocabulary, headDim } = architecture;
  const shapes = baseShapes(architecture), row = rowBytes(needs);
  const trained = 4 * flatLength(lora ? loraShapes(architecture, lora) : shapes);
  const frozen = describeModel(architecture, needs.format).bytes;
  const logits = 4 * 2 * vocabulary * Math.min(headRows(architecture), treeTokens);
  const lists = 4 *
    (contextTokens * headDim + Math.min(MAX_PATH_WORDS, contextTokens * treeTokens / 16));

  const samplingBytes = ({ cacheSlots, prefillRows }: CacheLimits): number =>
    cacheSlots * slotBytes(architecture) * (1 + snapshots) +
    Math.min(prefillRows, cacheSlots, treeTokens) * row.infer;

  return (settings) => {
    const { maxTokens, recompute } = settings, sampling = samplingBytes(settings);
    const rows = Math.max(contextTokens, Math.min(maxTokens, needs.minibatchTokens));
    const training = rows * (recompute ? row.recompute : row.keep);
    // The sampler is gone before the update starts, which takes over its memory.
    const working: Record<string, number> = sampling > training
      ? { cache: sampling }
      : { activations: training };
    const arrays = {
      weights: (lora || needs.reference ? frozen : 0) + trained * (1 + snapshots),
      optimizer: 3 * trained,
      ...working,
      logits: logits + lists,
    };
    const parts = {
      ...arrays,
      // A checkpoint reads the trained weights and both moments; snapshots also stay on the host.
      checkpoint: (3 + snapshots) * trained,
      runtime: backend.runtimeBytes + TOKENIZER_BYTES * vocabulary + TREE_BYTES * treeTokens,
    };
    return { ...settings, parts, bytes: sum(parts), arrayBytes: sum(arrays), needs };
  };
}

/** Refuses what no budget could fit, because one array would be too long for the device. */
function checkArrays({ architecture, backend, lora, format, contextTokens }: MemoryNeeds): void {
  const longestPath = Math.floor(backend.maxBindingWords / widestRow(architecture));
  if (contextTokens > longestPath) {
    throw new InputError(
      `a context of ${contextTokens} tokens is past the ${longestPath} that this device can bind ` +
        "for this model: lower contextTokens, or use another backend",
    );
  }
  const { weights, largestBytes } = describeModel(architecture, format);
  const words = lora
    ? Math.max(largestBytes / 4, flatLength(loraShapes(architecture, lora)))
    : weights;
  if (words > backend.maxArrayWords) {
    throw new InputError(
      `the weights need an array of ${size(4 * words)}, and ${backend.name} allows ` +
        `${size(4 * backend.maxArrayWords)} here: ${lora ? "" : "train a LoRA adapter, or "}` +
        "use a smaller model or another backend",
    );
  }
}

/** The largest whole number from `least` to `most` that passes, given that `least` does. */
function largestPassing(least: number, most: number, passes: (value: number) => boolean): number {
  while (least < most) {
    const middle = Math.ceil((least + most) / 2);
    if (passes(middle)) least = middle;
    else most = middle - 1;
  }
  return least;
}

/** Returns the settings that need the least memory. */
function leanestSettings(needs: MemoryNeeds): MemorySettings {
  const { architecture, backend, contextTokens, maxTokens } = needs;
  const device = deviceLimits(architecture, backend);
  return {
    recompute: true,
    maxTokens: Math.min(maxTokens, contextTokens),
    cacheSlots: Math.min(
      device.cacheSlots,
      Math.min(contextTokens, usefulSlots(needs)) + SPARE_SLOTS,
    ),
    prefillRows: Math.min(device.prefillRows, MIN_PREFILL_ROWS),
  };
}

/** Returns the fastest settings that fit the budget, or throws an `InputError` that says what to change. */
export function planMemory(needs: MemoryNeeds): MemoryPlan {
  checkArrays(needs);
  const { architecture, backend, contextTokens, budget } = needs;
  const estimate = estimator(needs), device = deviceLimits(architecture, backend);
  const heapBytes = USABLE_SHARE * backend.maxTotalBytes;
  const fits = (settings: MemorySettings): boolean => {
    const { bytes, arrayBytes } = estimate(settings);
    return bytes <= budget && arrayBytes <= heapBytes;
  };
  const bindable = Math.floor(backend.maxBindingWords / widestRow(architecture));
  const most = {
    maxTokens: Math.min(needs.maxTokens, bindable),
    cacheSlots: Math.min(device.cacheSlots, usefulSlots(needs) + SPARE_SLOTS),
    prefillRows: device.prefillRows,
  };
  const settings = leanestSettings(needs);
  if (!fits(settings)) throw refusal(needs, estimate(settings));

  // Recomputing costs half as much again. Passes with little room beyond one path can cost more.
  const roomy = Math.min(most.maxTokens, Math.ceil(1.5 * contextTokens));
  if (fits({ ...settings, recompute: false, maxTokens: roomy })) {
    Object.assign(settings, { recompute: false, maxTokens: roomy });
  }
  const raise = (key: keyof typeof most, to = most[key]): void => {
    const passes = (value: number): boolean => fits({ ...settings, [key]: value });
    settings[key] = largestPassing(settings[key], Math.min(to, most[key]), passes);
  };
  raise("prefillRows", 8 * MIN_PREFILL_ROWS);
  raise("cacheSlots");
  raise("maxTokens");
  raise("prefillRows");
  return estimate(settings);
}

/** Plans as `planMemory` does, and plans again for what a GPU has free if that is less. */
export async function planForDevice(
  needs: Omit<MemoryNeeds, "backend">,
  backend: Backend,
  maxTotalBytes = backend.maxTotalBytes,
): Promise<MemoryPlan> {
  // A plan is posted to threads, so it holds only these numbers of the backend.
  const { name, maxBindingWords, maxArrayWords, runtimeBytes } = backend;
  const planWithin = (maxTotalBytes: number): MemoryPlan =>
    planMemory({
      ...needs,
      backend: { name, maxBindingWords, maxArrayWords, runtimeBytes, maxTotalBytes },
    });
  const plan = planWithin(maxTotalBytes), wanted = plan.arrayBytes / USABLE_SHARE;
  const found = await backend.deviceMemory?.probe(wanted) ?? wanted;
  return found < wanted ? planWithin(found) : plan;
}

/** Plans again after a GPU ran out of memory, giving up at least half of what `plan` could spare. */
export function shrinkPlan(plan: MemoryPlan, backend: Backend): Promise<MemoryPlan> {
  const { needs } = plan, least = estimator(needs)(leanestSettings(needs));
  // A pass may have had more rows than were estimated, so its cap shrinks whatever the estimate is.
  const maxTokens = Math.max(least.maxTokens, Math.floor(plan.maxTokens / 2));
  const arrayBytes = (plan.arrayBytes + least.arrayBytes) / 2;
  return planForDevice({ ...needs, maxTokens }, backend, Math.ceil(arrayBytes / USABLE_SHARE) + 1);
}

function refusal(needs: MemoryNeeds, { parts, bytes, arrayBytes }: MemoryPlan): InputError {
  const uses = Object.entries(parts).sort((a, b) => b[1] - a[1])
    .map(([name, bytes]) => `${name} ${size(bytes)}`);
  const { name, maxTotalBytes } = needs.backend;
  const [limit, remedy] = arrayBytes <= USABLE_SHARE * maxTotalBytes
    ? [`the budget is ${size(needs.budget)}`, "allow more memory"]
    : name === "cpu"
    ? [`the cpu backend's arrays end at ${maxTotalBytes / 2 ** 30} GiB`, "use the webgpu backend"]
    : [
      `the GPU has ${size(maxTotalBytes)} free of the ${
        size(arrayBytes / USABLE_SHARE)
      } it must hold`,
      "close other programs that use it, use the cpu backend",
    ];
  const remedies = [
    remedy,
    `lower contextTokens (now ${needs.contextTokens})`,
    ...needs.lora ? [] : ["train a LoRA adapter instead of all weights"],
    ...needs.snapshots ? ["keep fewer snapshots"] : [],
  ];
  return new InputError(
    `this run needs at least ${size(bytes)} (${uses.join(", ")}), and ${limit}: ` +
      `${remedies.join(", ")}, or use a smaller model`,
  );
}
