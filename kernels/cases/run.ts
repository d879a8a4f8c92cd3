/** Runs a case on a backend, and notices if it touches anything but its outputs. */

import type { Backend, DeviceArray } from "../backend.ts";
import { Scope } from "../scope.ts";
import { callsOf, type Case, type HostArray, type KernelName, mapArrays, OUTPUTS } from "./case.ts";

/** Words placed after every array. */
const GUARD_LENGTH = 67;

function listArrays(args: object): [string, HostArray][] {
  return Object.entries(args).filter(([, value]) => ArrayBuffer.isView(value));
}

/** A case's arguments in a backend's memory. */
export function uploadArgs(scope: Scope, args: object): Record<string, DeviceArray> {
  return mapArrays(args, (array) => scope.upload(array));
}

/** Calls a kernel by name. `defineCase` has checked that the arguments are that kernel's. */
export function callKernel(backend: Backend, kernel: KernelName, args: object): void {
  backend[kernel](args as never);
}

/** The guard words. NaN exposes a read past an input, but would hide an addition past an output. */
function withGuard(array: HostArray, isOutput: boolean): HostArray {
  const length = array.length + GUARD_LENGTH;
  const guarded = array instanceof Uint32Array
    ? new Uint32Array(length).fill(0x0bad)
    : new Float32Array(length).fill(isOutput ? 1.2345 : NaN);
  guarded.set(array);
  return guarded;
}

/** The case's outputs by name. Throws if an input, or a word past an output's shape, changed. */
export async function runCase(
  backend: Backend,
  testCase: Case,
): Promise<Record<string, HostArray>> {
  const args = testCase.build();
  const calls = callsOf(testCase.kernel);
  const written = new Set<string>(calls.flatMap((kernel) => OUTPUTS[kernel]));
  const results = new Set(listArrays(args).filter(([name]) => written.has(name)).map(([, a]) => a));
  const guarded = mapArrays(args, (array) => withGuard(array, results.has(array)));
  const arrays = listArrays(guarded).filter(([name, array]) =>
    name !== "residual" || array !== guarded.y
  );

  using scope = new Scope(backend);
  const onDevice = uploadArgs(scope, guarded);
  for (const kernel of calls) callKernel(backend, kernel, onDevice);
  const buffers = await backend.read(arrays.map(([name]) => onDevice[name]));

  const outputs: Record<string, HostArray> = {};
  arrays.forEach(([name, array], index) => {
    const [before, after] = [new Uint32Array(array.buffer), new Uint32Array(buffers[index])];
    const writable = written.has(name) ? array.length - GUARD_LENGTH : 0;
    for (let i = writable; i < before.length; i++) {
      if (after[i] !== before[i]) {
        throw new Error(`${testCase.name} wrote to ${name}[${i}], outside its outputs`);
      }
    }
    // Backends differ in what they keep in `low`. The backward pass shows whether it was right.
    if (!written.has(name) || name === "low") return;
    outputs[name] = new (array instanceof Uint32Array ? Uint32Array : Float32Array)(
      buffers[index],
      0,
      writable,
    );
  });
  return outputs;
}
