/** A WebGPU device whose failures are thrown. Left alone, WebGPU only logs them and carries on. */

import { DeviceLostError, messageOf, OutOfMemoryError } from "../../util/errors.ts";
import type { Backend } from "../backend.ts";

const RAISED_LIMITS = [
  "maxBufferSize",
  "maxStorageBufferBindingSize",
  // No kernel needs more than the default 8, but the loop check on llvmpipe adds one.
  "maxStorageBuffersPerShaderStage",
] as const;

/** The error scopes, by priority: running out of memory goes on to cause validation errors. */
const ERROR_KINDS = ["out-of-memory", "internal", "validation"] as const;

export class Device implements Disposable {
  readonly usage: Backend["usage"] = { dispatches: 0, reads: 0, peakBytes: 0 };
  #heldBytes = 0;
  #failure?: Error;

  constructor(readonly gpu: GPUDevice) {
    this.#openScopes();
    gpu.lost.then(({ reason, message }) =>
      this.fail(`The WebGPU device was lost: ${message || reason}`, DeviceLostError)
    );
  }

  /** Opens a device with the adapter's own limits: the defaults are too small for a model. */
  static async open(adapter: GPUAdapter): Promise<Device> {
    const requiredLimits = Object.fromEntries(
      RAISED_LIMITS.map((name) => [name, adapter.limits[name]]),
    );
    const request = (requiredFeatures: GPUFeatureName[]): Promise<GPUDevice> =>
      adapter.requestDevice({ requiredLimits, requiredFeatures });
    const listed = [...adapter.features].filter((feature) => feature === "timestamp-query");
    // Deno grants subgroups without listing them, so the only way to know is to ask.
    return new Device(
      await request([...listed, "subgroups" as GPUFeatureName]).catch(() => request(listed)),
    );
  }

  /** Counts memory that is taken, or given back if `bytes` is negative. */
  hold(bytes: number): void {
    this.#heldBytes += bytes;
    this.usage.peakBytes = Math.max(this.usage.peakBytes, this.#heldBytes);
  }

  /** Throws the first known failure, at every call from then on: no later result can be trusted. */
  check(): void {
    if (this.#failure) throw this.#failure;
  }

  /** Waits for `work`, and throws if it or anything before it failed. WebGPU reports no sooner. */
  async confirm(work: Promise<unknown>): Promise<void> {
    const errors = Promise.all(ERROR_KINDS.map(() => this.gpu.popErrorScope()));
    this.#openScopes();
    const [outcome, scopes] = await Promise.allSettled([work, errors]);
    const error = scopes.status === "fulfilled" && scopes.value.find(Boolean);
    if (error instanceof GPUOutOfMemoryError) {
      this.fail(
        `the GPU ran out of memory with ${
          Math.ceil(this.usage.peakBytes / 2 ** 20)
        } MiB asked of ` +
          "it: use a smaller batch or model, or close other programs that use it",
        OutOfMemoryError,
      );
    }
    if (error) this.fail(`WebGPU error: ${error.message ?? "the driver failed"}`);
    if (outcome.status === "rejected") {
      // The loss of the device is the likely cause, and is announced a moment later.
      await new Promise((resolve) => setTimeout(resolve));
      this.fail(`WebGPU error: ${messageOf(outcome.reason)}`);
    }
    this.check();
  }

  /** Forgets that memory ran out, with the errors that followed from it. Other failures stay. */
  async forgetOutOfMemory(): Promise<void> {
    await this.confirm(Promise.resolve()).catch(() => {});
    if (this.#failure instanceof OutOfMemoryError) this.#failure = undefined;
    this.check();
  }

  #openScopes(): void {
    for (const kind of ERROR_KINDS.toReversed()) this.gpu.pushErrorScope(kind);
  }

  fail(message: string, Kind: new (message: string) => Error = Error): void {
    this.#failure ??= new Kind(message);
  }

  [Symbol.dispose](): void {
    this.fail("The WebGPU backend is closed");
    this.gpu.destroy();
  }
}
