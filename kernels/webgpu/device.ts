/** A WebGPU device whose failures are thrown. Left alone, WebGPU only logs them and carries on. */

const RAISED_LIMITS = [
  "maxBufferSize",
  "maxStorageBufferBindingSize",
  "maxStorageBuffersPerShaderStage",
  "maxStorageTexturesPerShaderStage",
  "maxTextureDimension2D",
] as const;

export class Device implements Disposable {
  #failure?: Error;

  constructor(readonly gpu: GPUDevice) {
    gpu.addEventListener("uncapturederror", (event) => {
      event.preventDefault();
      this.#fail(`WebGPU error: ${(event as GPUUncapturedErrorEvent).error.message}`);
    });
    gpu.lost.then(({ reason, message }) =>
      this.#fail(`The WebGPU device was lost: ${message || reason}`)
    );
  }

  /** Opens a device with the adapter's own limits: the defaults are too small for a model. */
  static async open(adapter: GPUAdapter): Promise<Device> {
    const requiredLimits = Object.fromEntries(
      RAISED_LIMITS.map((name) => [name, adapter.limits[name]]),
    );
    return new Device(await adapter.requestDevice({ requiredLimits }));
  }

  /** Throws the first failure, now and ever after: no later result can be trusted. */
  check(): void {
    if (this.#failure) throw this.#failure;
  }

  #fail(message: string): void {
    this.#failure ??= new Error(message);
  }

  [Symbol.dispose](): void {
    this.#fail("The WebGPU backend is closed");
    this.gpu.destroy();
  }
}
