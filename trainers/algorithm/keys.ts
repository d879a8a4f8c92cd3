/** Every random draw of a run is keyed by its seed, its purpose and its place, never by its order. */

import { FIRST_HELD_OUT } from "../../envs/environment.ts";
import { hash } from "../../kernels/random.ts";

const PURPOSES = {
  weights: 1,
  warmStart: 2,
  training: 3,
  evaluation: 4,
  ceiling: 5,
  agent: 6,
  demonstrations: 7,
  validation: 8,
  vocabulary: 9,
};

export type Purpose = keyof typeof PURPOSES;

export function keyFor(seed: number, purpose: Purpose, ...place: number[]): number {
  return hash(seed, PURPOSES[purpose], ...place);
}

export function instanceFor(key: number, heldOut: boolean): number {
  return (key >>> 1) + (heldOut ? FIRST_HELD_OUT : 0);
}

/** Another instance from the same range. */
export function freshInstance(instance: number, key: number): number {
  return instanceFor(hash(instance, key), instance >= FIRST_HELD_OUT);
}
