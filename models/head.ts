/** The output head, run only where a token is chosen and only over tokens that may be. */

import type { DeviceArray, Policies } from "../kernels/backend.ts";
import type { Scope } from "../kernels/scope.ts";
import { EMBEDDING } from "./architecture.ts";
import type { Decoder } from "./decoder.ts";
import { gather, gatherBackward } from "./gather.ts";
import type { Parameters } from "./parameters.ts";

/** The most logits held at once: 32 MiB. */
const MAX_LOGITS = 2 ** 23;

/** A point in a tree where a token is chosen. */
export interface Choice {
  /** The context. The chosen token would be its child. */
  node: number;
  /** Ascending. Absent when every token is allowed. */
  allowed?: readonly number[];
}

/** Splits choices into runs of the head: those with an allowed list apart from the rest, none too big. */
export function headBatches<T extends Choice>(
  choices: readonly T[],
  vocabulary: number,
  maxLogits = MAX_LOGITS,
): T[][] {
  const size = Math.max(1, Math.floor(maxLogits / vocabulary));
  return [choices.filter((c) => c.allowed), choices.filter((c) => !c.allowed)].flatMap((kind) =>
    Array.from(
      { length: Math.ceil(kind.length / size) },
      (_, i) => kind.slice(i * size, (i + 1) * size),
    )
  );
}

/** The logits of one of `headBatches`. Its columns are the tokens that any of its choices allows. */
export class Logits {
  readonly policies: Omit<Policies, "temperature">;
  /** The token of each column; undefined when the columns are the whole vocabulary. */
  readonly #tokens?: number[];
  readonly #columns: Map<number, number>;
  readonly #states: DeviceArray;
  readonly #head: DeviceArray;

  /** Choice i reads row `slots[i]` of `hidden`. */
  constructor(
    private readonly scope: Scope,
    private readonly decoder: Decoder,
    hidden: DeviceArray,
    private readonly slots: readonly number[],
    choices: readonly Choice[],
  ) {
    const { width, vocabulary } = decoder.architecture;
    const listed: number[] = [], starts = [0];
    for (const { allowed } of choices) {
      for (const token of allowed ?? []) listed.push(token);
      starts.push(listed.length);
    }
    if (listed.length > 0) this.#tokens = [...new Set(listed)].sort((a, b) => a - b);
    this.#columns = new Map(this.#tokens?.map((token, column) => [token, column]));

    const embedding = decoder.weights.get(EMBEDDING);
    this.#head = this.#tokens ? gather(scope, this.#tokens, embedding, width) : embedding;
    this.#states = gather(scope, slots, hidden, width);
    const rows = choices.length, columns = this.#tokens?.length ?? vocabulary;
    const logits = scope.allocate(rows * columns);
    decoder.backend.matmul({
      layout: "nt",
      a: this.#states,
      b: this.#head,
      c: logits,
      m: rows,
      n: columns,
      k: width,
      accumulate: false,
    });
    const allowed = scope.indices(listed.map((token) => this.columnOf(token)));
    this.policies = { logits, allowedStarts: scope.indices(starts), allowed, rows, columns };
  }

  columnOf(token: number): number {
    return this.#columns.get(token) ?? token;
  }

  tokenOf(column: number): number {
    return this.#tokens?.[column] ?? column;
  }

  /** Once the loss has replaced the logits with their gradient, adds to those of `hidden` and the head. */
  backward(dHidden: DeviceArray, gradients: Parameters): void {
    const { scope, decoder: { backend, architecture: { width } } } = this;
    const { logits, rows, columns } = this.policies;
    const dStates = scope.allocate(rows * width);
    backend.matmul({
      layout: "nn",
      a: logits,
      b: this.#head,
      c: dStates,
      m: rows,
      n: width,
      k: columns,
      accumulate: false,
    });
    gatherBackward(scope, this.slots, dStates, dHidden, width);

    const dEmbedding = gradients.find(EMBEDDING);
    if (!dEmbedding) return;
    const dHead = this.#tokens ? scope.zeros(columns * width) : dEmbedding;
    backend.matmul({
      layout: "tn",
      a: logits,
      b: this.#states,
      c: dHead,
      m: columns,
      n: width,
      k: rows,
      accumulate: true,
    });
    if (this.#tokens) gatherBackward(scope, this.#tokens, dHead, dEmbedding, width);
  }
}
