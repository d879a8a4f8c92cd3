/** A Llama, Qwen2 or Qwen3 decoder with LoRA over rows of a token tree, forward and backward. */

import type { Backend, DeviceArray } from "../../kernels/backend.ts";
import { Scope } from "../../kernels/scope.ts";
import { pauseForEvents } from "../../util/pause.ts";
import { Parameters, type Weights } from "../parameters.ts";
import { type Layout, subtreeEnds } from "../tree.ts";
import {
  type Architecture,
  EMBEDDING,
  FINAL_NORM,
  type Layer,
  listLayers,
} from "./architecture.ts";
import {
  type Adapter,
  type BackwardPass,
  Blocks,
  type KeysAndValues,
  type Rows,
} from "./blocks.ts";
import { gatherBackward } from "./gather.ts";
import { rotaryAngles } from "./rotary.ts";

export interface ForwardOptions {
  /** The distinct rows whose hidden states are wanted, ascending. Default: all. */
  wanted?: readonly number[];
  /** What each layer keeps for a backward pass. `inputs` is gradient checkpointing. Default `all`. */
  keep?: "all" | "inputs" | "nothing";
}

export interface Forward {
  /** [wanted rows, width] */
  hidden: DeviceArray;
  /** May be called once, and adds to every tensor that `gradients` names. */
  backward(dHidden: DeviceArray, gradients: Parameters): Promise<void>;
}

export class Decoder {
  readonly backend: Backend;
  readonly #layers: Layer[];

  /** A pass can take minutes, so `signal` is checked between layers. */
  constructor(
    readonly architecture: Architecture,
    readonly base: Weights,
    readonly adapter?: Adapter,
    private readonly signal?: AbortSignal,
  ) {
    this.backend = base.backend;
    this.#layers = listLayers(architecture);
  }

  /** The base weights as an optimizer takes them. Frozen ones have no such form. */
  get weights(): Parameters {
    if (!(this.base instanceof Parameters)) throw new Error("this model's weights are frozen");
    return this.base;
  }

  /** The same weights under another adapter, or none. */
  withAdapter(adapter?: Adapter): Decoder {
    return new Decoder(this.architecture, this.base, adapter, this.signal);
  }

  /** The same model, whose passes throw once `signal` aborts. */
  withSignal(signal?: AbortSignal): Decoder {
    return new Decoder(this.architecture, this.base, this.adapter, signal);
  }

  upload(scope: Scope, { tokens, positions, pathStarts, paths }: Layout): Rows {
    const longest = positions.reduce((a, b) => Math.max(a, b)) + 1;
    return {
      count: tokens.length,
      tokens: scope.indices(tokens),
      positions: scope.indices(positions),
      pathStarts: scope.indices(pathStarts),
      paths: scope.indices(paths),
      angles: scope.upload(rotaryAngles(this.architecture, longest)),
    };
  }

  /** Computes rows whose ancestors are in a cache, into their keys, values and `hidden`. */
  async infer(rows: Rows, cache: readonly KeysAndValues[], hidden: DeviceArray): Promise<void> {
    using scope = new Scope(this.backend);
    const stream = this.#embed(scope, rows);
    for (const [index, layer] of this.#layers.entries()) {
      await pauseForEvents(this.signal);
      using temporaries = new Scope(this.backend);
      new Blocks(this, temporaries, rows).infer(layer, stream, stream, cache[index]);
    }
    new Blocks(this, scope, rows).normalize(FINAL_NORM, stream, hidden);
  }

  /** Computes a whole tree laid out in preorder, keeping its activations until `stack` is disposed of. */
  async forward(
    stack: DisposableStack,
    layout: Layout,
    { wanted, keep = "all" }: ForwardOptions = {},
  ): Promise<Forward> {
    const { backend } = this,
      scope = stack.use(new Scope(backend)),
      rows = this.upload(scope, layout);
    const blocks = new Blocks(this, scope, rows);
    const tape: ((pass: BackwardPass, dy: DeviceArray, dx?: DeviceArray) => void)[] = [];
    let stream = this.#embed(scope, rows);
    for (const layer of this.#layers.slice(0, -1)) {
      await pauseForEvents(this.signal);
      const x = stream;
      if (keep === "all") {
        const { y, backward } = blocks.train(layer, x);
        stream = y;
        tape.push(backward);
        continue;
      }
      if (keep === "inputs") stream = scope.allocate(x.length);
      using temporaries = new Scope(backend);
      new Blocks(this, temporaries, rows).infer(layer, x, stream);
      tape.push((pass, dy, dx) => {
        using again = new Scope(backend);
        new Blocks(this, again, rows).train(layer, x).backward(pass, dy, dx);
      });
    }
    // The last layer's backward pass comes first, so computing it again would save no memory.
    const lastScope = stack.use(new Scope(backend)), lastBlocks = new Blocks(this, lastScope, rows);
    const picks = wanted && wanted.length < rows.count ? wanted : undefined;
    const last = lastBlocks.train(this.#layers.at(-1)!, stream, picks);
    const normed = blocks.normalize(FINAL_NORM, last.y);

    const backward = async (dHidden: DeviceArray, gradients: Parameters): Promise<void> => {
      if (keep === "nothing") throw new Error("nothing was kept for a backward pass");
      const pass = { gradients, ends: scope.upload(subtreeEnds(layout.positions)) };
      const dLast = scope.zeros(dHidden.length);
      const dStream = picks ? scope.allocate(stream.length) : dLast;
      const dEmbedding = gradients.find(EMBEDDING);
      const dInput = (layer: number) => layer > 0 || dEmbedding ? dStream : undefined;
      normed.backward(pass, dHidden, dLast);
      last.backward(pass, dLast, dInput(tape.length));
      lastScope[Symbol.dispose]();
      while (tape.length > 0) {
        await pauseForEvents(this.signal);
        tape.pop()!(pass, dStream, dInput(tape.length));
      }
      if (dEmbedding) {
        gatherBackward(scope, layout.tokens, dStream, dEmbedding, this.architecture.width);
      }
    };
    return { hidden: normed.y, backward };
  }

  #embed(scope: Scope, { tokens, count }: Rows): DeviceArray {
    const { base, architecture: { width } } = this, { format } = base;
    const out = scope.allocate(count * width), table = base.get(EMBEDDING);
    this.backend.gather({ table, format, indices: tokens, out, rows: count, width });
    return out;
  }
}
