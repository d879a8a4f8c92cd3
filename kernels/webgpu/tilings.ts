/** The ways to tile a matrix product. */

import type { Constants, Shader } from "./shader.ts";
import { MATMUL_REGISTER, MATMUL_SHARED } from "./shaders.ts";

/** A way to cover c with jobs, each of which computes `rows` × `columns` of it. */
export interface Tiling {
  shader: Shader;
  constants: Constants;
  rows: number;
  columns: number;
}

function registerTiling(rows: number, columns: number): Tiling {
  return {
    shader: MATMUL_REGISTER,
    constants: { HEIGHT: rows / 4, WIDTH: columns / 4 },
    rows,
    columns,
  };
}

/** `side` × `side` threads share a tile, and stage `depth` terms of its sum at a time. */
function sharedTiling(size: number, side: number, depth: number): Tiling {
  const blocks = size / side / 4;
  const constants = {
    TEAM: side * side,
    SIDE: side,
    HEIGHT: blocks,
    WIDTH: blocks,
    DEPTH: depth / 4,
  };
  return { shader: MATMUL_SHARED, constants, rows: size, columns: size };
}

/** The tilings to choose from by timing. All add in the same order, and so give the same bits. */
export const MATMUL_VARIANTS: Readonly<Record<string, Tiling>> = {
  "register-4x4": registerTiling(4, 4),
  "register-8x8": registerTiling(8, 8),
  "shared-32x32": sharedTiling(32, 8, 32),
  "shared-64x64": sharedTiling(64, 8, 16),
};
