/** The choices that depend on the adapter. */

import { MATMUL_VARIANTS } from "./tilings.ts";
import type { ChooseTiling } from "./tune.ts";
import type { WrittenIndices } from "./written_indices.ts";

export interface Variants {
  /** One tiling for every product, or `timed` for the fastest at each shape. */
  matmul: string;
  /** How the decoding `linear` adds up its lanes' sums. */
  sums: "subgroups" | "tree";
}

/** What kernels need in order to divide their work. */
export interface Plan extends Pick<Variants, "sums"> {
  chooseTiling: ChooseTiling;
  indices: WrittenIndices;
}

const KNOWN: { [Kind in keyof Variants]: readonly Variants[Kind][] } = {
  matmul: ["timed", ...Object.keys(MATMUL_VARIANTS)],
  sums: ["subgroups", "tree"],
};

/**
 * The variants that this release has. Others are dropped, so that another release's run resumes.
 */
export function knownVariants(variants: Readonly<Record<string, string>>): Partial<Variants> {
  return Object.fromEntries(
    Object.entries<readonly string[]>(KNOWN)
      .filter(([kind, names]) => names.includes(variants[kind]))
      .map(([kind]) => [kind, variants[kind]]),
  );
}
