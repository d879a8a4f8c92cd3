/** Picking rows by a list that the host knows, and the gradient of that. */

import type { DeviceArray, WeightFormat } from "../../kernels/backend.ts";
import type { Scope } from "../../kernels/scope.ts";

export function gather(
  scope: Scope,
  indices: readonly number[],
  table: DeviceArray,
  width: number,
  format?: WeightFormat,
): DeviceArray {
  const out = scope.allocate(indices.length * width);
  scope.backend.gather({
    table,
    format,
    indices: scope.indices(indices),
    out,
    rows: indices.length,
    width,
  });
  return out;
}

/** `dTable[indices[r]] += dOut[r]`, in the order of r. */
export function gatherBackward(
  scope: Scope,
  indices: readonly number[],
  dOut: DeviceArray,
  dTable: DeviceArray,
  width: number,
): void {
  const sources = indices.map((_, row) => row).sort((a, b) => indices[a] - indices[b]);
  const targets: number[] = [], starts: number[] = [];
  sources.forEach((row, at) => {
    if (indices[row] === targets.at(-1)) return;
    targets.push(indices[row]);
    starts.push(at);
  });
  starts.push(sources.length);
  scope.backend.gatherBackward({
    dOut,
    targets: scope.indices(targets),
    starts: scope.indices(starts),
    sources: scope.indices(sources),
    dTable,
    count: targets.length,
    width,
  });
}
