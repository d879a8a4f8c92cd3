/** The choices that depend on the adapter. */

import { MATMUL_VARIANTS, type Tiling } from "./tilings.ts";

export interface Variants {
  matmul: string;
  /** Where kernels read their inputs from: see mirrors.ts. */
  reads: "buffers" | "textures";
  /**
   * `wide` shares a row or a head among many threads, as a GPU needs. `narrow` gives it to one,
   * since a software adapter has few threads, and barriers and workgroup memory are slow on it.
   */
  teams: "wide" | "narrow";
}

/** What kernels need to know of the variants. */
export interface Plan extends Pick<Variants, "teams"> {
  tiling: Tiling;
}

const KNOWN: { [Kind in keyof Variants]: readonly Variants[Kind][] } = {
  matmul: Object.keys(MATMUL_VARIANTS),
  reads: ["buffers", "textures"],
  teams: ["wide", "narrow"],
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
