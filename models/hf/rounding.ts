/** Measures how much of a trained model's change in the logits is lost by rounding its weights. */

import { Scope } from "../../kernels/scope.ts";
import { pauseForEvents } from "../../util/pause.ts";
import type { Decoder } from "../decoder/decoder.ts";
import { Logits } from "../decoder/head.ts";
import { layOut, ROOT, TokenTree } from "../tree.ts";

/** A token sequence on which models are compared. */
export type Prompt = readonly number[];

/** A model's logits after each token of each prompt, as `[prompt][position][token]`. */
export type PromptLogits = Float32Array[][];

/** A smaller change than this share of the logits is lost in the rounding of f32 arithmetic. */
const SMALLEST_CHANGE = 1e-4;

/** Loads a model, computes its logits and releases its weights. */
export async function computeLogits(
  load: (stack: DisposableStack) => Decoder | Promise<Decoder>,
  prompts: readonly Prompt[],
  signal?: AbortSignal,
): Promise<PromptLogits> {
  using weights = new DisposableStack();
  const decoder = (await load(weights)).withSignal(signal), logits: PromptLogits = [];
  for (const prompt of prompts) {
    await pauseForEvents();
    signal?.throwIfAborted();
    logits.push(await runPrompt(decoder, prompt));
  }
  return logits;
}

async function runPrompt(decoder: Decoder, prompt: Prompt): Promise<Float32Array[]> {
  const { backend } = decoder;
  using stack = new DisposableStack();
  const tree = new TokenTree(), nodes = tree.path(tree.extend(ROOT, prompt));
  const layout = layOut(tree, nodes, tree.depths), choices = nodes.map((node) => ({ node }));
  const { hidden } = await decoder.forward(stack, layout, { keep: "nothing" });
  const scope = stack.use(new Scope(backend));
  const { logits, columns } =
    new Logits(scope, decoder, hidden, layout.positions, choices).policies;
  const values = new Float32Array((await backend.read([logits]))[0]);
  return nodes.map((_, row) => values.subarray(row * columns, (row + 1) * columns));
}

/**
 * Computes `‖rounded − trained‖ / ‖trained − base‖` for the prompt on which that is largest. The
 * logits are compared both as they are and less each position's mean, which a softmax ignores.
 */
export function relativeError(
  base: PromptLogits,
  trained: PromptLogits,
  rounded: PromptLogits,
): number {
  return Math.max(...trained.flatMap((logits, prompt) => {
    const error = distances(logits, rounded[prompt]), change = distances(logits, base[prompt]);
    const floor = SMALLEST_CHANGE * distances(logits).centred;
    return [
      error.raw / Math.max(change.raw, floor),
      error.centred / Math.max(change.centred, floor),
    ];
  }));
}

/** Computes the Euclidean distance between two prompts' logits, or from zero. */
function distances(a: Float32Array[], b?: Float32Array[]): { raw: number; centred: number } {
  let squares = 0, squaresOfMeans = 0;
  a.forEach((row, position) => {
    const other = b?.[position];
    let sum = 0;
    for (let token = 0; token < row.length; token++) {
      const difference = row[token] - (other ? other[token] : 0);
      sum += difference;
      squares += difference * difference;
    }
    squaresOfMeans += sum * sum / row.length;
  });
  return { raw: Math.sqrt(squares), centred: Math.sqrt(Math.max(0, squares - squaresOfMeans)) };
}
