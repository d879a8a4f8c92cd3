/** The angles of rotary positions. They come from the host: WGSL's own sines lose precision. */

import { InputError } from "../../util/errors.ts";
import type { Architecture } from "./architecture.ts";

const tables = new WeakMap<Architecture, Float32Array>();

/** Radians per position, for each pair of a head. */
export function rotaryFrequencies({ headDim, ropeTheta, ropeScaling }: Architecture): number[] {
  return Array.from({ length: headDim / 2 }, (_, pair) => {
    const frequency = ropeTheta ** (-pair / (headDim / 2));
    if (!ropeScaling) return frequency;
    const { factor, lowTurns, highTurns, positions } = ropeScaling;
    const turns = positions * frequency / (2 * Math.PI);
    const unscaled = Math.min(1, Math.max(0, (turns - lowTurns) / (highTurns - lowTurns)));
    return frequency * (unscaled + (1 - unscaled) / factor);
  });
}

/** Cosines and sines for positions below `length`, as `splitHeads` takes them. */
export function rotaryAngles(architecture: Architecture, length: number): Float32Array {
  const { headDim, maxPositions } = architecture;
  if (length > maxPositions) {
    throw new InputError(
      `a transcript reached ${length} tokens, and the model's limit is ${maxPositions}: ` +
        "use shorter text, or lower maxTurns or attempts",
    );
  }
  let table = tables.get(architecture);
  if (!table || table.length < length * headDim) {
    const frequencies = rotaryFrequencies(architecture), half = headDim / 2;
    table = new Float32Array(Math.min(2 * length, maxPositions) * headDim).map((_, i) => {
      const angle = Math.floor(i / headDim) * frequencies[i % half];
      return i % headDim < half ? Math.cos(angle) : Math.sin(angle);
    });
    tables.set(architecture, table);
  }
  return table.subarray(0, length * headDim);
}
