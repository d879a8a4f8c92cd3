/** The output head, run only where a token is chosen and only over tokens that may be. */

import {
  type DeviceArray,
  type Policies,
  VIEW_ALIGNMENT,
  type WeightFormat,
} from "../../kernels/backend.ts";
import type { Scope } from "../../kernels/scope.ts";
import type { Parameters } from "../parameters.ts";
import { type Architecture, headName } from "./architecture.ts";
import type { Decoder } from "./decoder.ts";
import { gather, gatherBackward } from "./gather.ts";

/** The most values in one array of the head: 32 MiB. */
const MAX_VALUES = 2 ** 23;

/** A point in a tree where a token is chosen. */
export interface Choice {
  /** The context. The chosen token would be its child. */
  node: number;
  /** Ascending. Absent when every token is allowed. */
  allowed?: readonly number[];
}

/** How many choices one run over the whole vocabulary takes. Their results can be a view. */
export function headRows({ vocabulary, width }: Architecture): number {
  const steps = Math.floor(MAX_VALUES / Math.max(vocabulary, width) / VIEW_ALIGNMENT);
  return Math.max(1, steps) * VIEW_ALIGNMENT;
}

/** Whether so many tokens' rows of the head are few enough to be copied out and used alone. */
function isNarrow(tokens: number, width: number): boolean {
  return tokens * width <= MAX_VALUES;
}

/** Splits choices into runs of the head: those with a short list apart from the rest, none too big. */
export function headBatches<T extends Choice>(
  choices: readonly T[],
  architecture: Architecture,
  maxLogits = headRows(architecture) * Math.max(architecture.vocabulary, architecture.width),
): T[][] {
  const { vocabulary, width } = architecture;
  const narrow: T[][] = [], wide: T[][] = [], tokens = new Set<number>();
  // A small vocabulary fits whichever tokens are allowed, so they need not be counted.
  const alwaysFits = isNarrow(vocabulary, width) &&
    choices.length * Math.max(vocabulary, width) <= maxLogits;
  const hasRoom = (batch: T[] | undefined, columns: number): boolean =>
    batch !== undefined && (batch.length + 1) * Math.max(columns, width) <= maxLogits;
  for (const choice of choices) {
    const { allowed } = choice;
    if (!allowed || !isNarrow(allowed.length, width)) {
      if (!hasRoom(wide.at(-1), vocabulary)) wide.push([]);
      wide.at(-1)!.push(choice);
      continue;
    }
    const columns = Math.min(vocabulary, tokens.size + allowed.length);
    if (!hasRoom(narrow.at(-1), columns) || !isNarrow(columns, width)) {
      narrow.push([]);
      tokens.clear();
    }
    narrow.at(-1)!.push(choice);
    if (alwaysFits) continue;
    for (const token of allowed) tokens.add(token);
  }
  return [...narrow, ...wide];
}

/** The logits of one of `headBatches`. Its columns are the tokens that any of its choices allows. */
export class Logits {
  readonly policies: Omit<Policies, "temperature">;
  /** The token of each column; undefined when the columns are the whole vocabulary. */
  readonly #tokens?: number[];
  /** By token, if there is `#tokens`. */
  readonly #columns?: Uint32Array;
  readonly #head: { b: DeviceArray; format: WeightFormat };
  /** The rows of `hidden` that are multiplied, and their values. */
  readonly #slots: readonly number[];
  readonly #states: DeviceArray;
  /** If some choices share a product, each one's row of `#products`. */
  readonly #shared?: number[];
  readonly #products: DeviceArray;

  /** Choice i reads row `slots[i]` of `hidden`. */
  constructor(
    private readonly scope: Scope,
    private readonly decoder: Decoder,
    hidden: DeviceArray,
    slots: readonly number[],
    choices: readonly Choice[],
  ) {
    const { architecture, base } = decoder, { width, vocabulary } = architecture;
    const starts = [0];
    for (const { allowed } of choices) starts.push(starts.at(-1)! + (allowed?.length ?? 0));
    // Many choices share one list, which is then read only once.
    const lists = new Set(choices.map(({ allowed }) => allowed));
    if (!lists.has(undefined)) {
      const columns = new Uint32Array(vocabulary), tokens: number[] = [];
      for (const allowed of lists) {
        for (const token of allowed!) if (columns[token]++ === 0) tokens.push(token);
      }
      if (isNarrow(tokens.length, width)) {
        this.#tokens = tokens.sort((a, b) => a - b);
        tokens.forEach((token, column) => columns[token] = column);
        this.#columns = columns;
      }
    }
    const rows = choices.length, columns = this.#tokens?.length ?? vocabulary;
    const head = base.get(headName(architecture));
    this.#head = this.#tokens
      ? { b: gather(scope, this.#tokens, head, width, base.format), format: "f32" }
      : { b: head, format: base.format };

    // Copying rows takes whole quads, which every pretrained vocabulary has.
    this.#slots = !this.#tokens && columns % 4 === 0 ? [...new Set(slots)] : slots;
    if (this.#slots.length < rows) {
      const rowOf = new Map(this.#slots.map((slot, row) => [slot, row]));
      this.#shared = slots.map((slot) => rowOf.get(slot)!);
    }
    this.#states = gather(scope, this.#slots, hidden, width);
    this.#products = scope.allocate(this.#slots.length * columns);
    decoder.backend.matmul({
      layout: "nt",
      a: this.#states,
      ...this.#head,
      c: this.#products,
      m: this.#slots.length,
      n: columns,
      k: width,
      accumulate: false,
    });
    const listed = new Uint32Array(starts.at(-1)!), firstRows = new Map<unknown, number>();
    choices.forEach(({ allowed }, row) => {
      const first = firstRows.get(allowed);
      if (first !== undefined) {
        return listed.copyWithin(starts[row], starts[first], starts[first + 1]);
      }
      firstRows.set(allowed, row);
      allowed?.forEach((token, index) => listed[starts[row] + index] = this.columnOf(token));
    });
    this.policies = {
      logits: this.#shared ? gather(scope, this.#shared, this.#products, columns) : this.#products,
      allowedStarts: scope.indices(starts),
      allowed: scope.upload(listed),
      rows,
      columns,
    };
  }

  columnOf(token: number): number {
    return this.#columns?.[token] ?? token;
  }

  tokenOf(column: number): number {
    return this.#tokens?.[column] ?? column;
  }

  /** Once the loss has replaced the logits with their gradient, adds to those of `hidden` and the head. */
  backward(dHidden: DeviceArray, gradients: Parameters): void {
    const { scope, decoder: { backend, architecture } } = this, { width } = architecture;
    const { logits, columns } = this.policies, rows = this.#slots.length;
    const dProducts = this.#products;
    if (this.#shared) {
      backend.clear(dProducts);
      gatherBackward(scope, this.#shared, logits, dProducts, columns);
    }
    const dStates = scope.allocate(rows * width);
    backend.matmul({
      layout: "nn",
      a: dProducts,
      ...this.#head,
      c: dStates,
      m: rows,
      n: width,
      k: columns,
      accumulate: false,
    });
    gatherBackward(scope, this.#slots, dStates, dHidden, width);

    const dHead = gradients.find(headName(architecture));
    if (!dHead) return;
    const dColumns = this.#tokens ? scope.zeros(columns * width) : dHead;
    backend.matmul({
      layout: "tn",
      a: dProducts,
      b: this.#states,
      c: dColumns,
      m: columns,
      n: width,
      k: rows,
      accumulate: true,
    });
    if (this.#tokens) gatherBackward(scope, this.#tokens, dColumns, dHead, width);
  }
}
