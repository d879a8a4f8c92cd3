/** One call of a toolkit function: the checks of its arguments, and its temporary arrays. */

import { z } from "npm:zod@4.6.7";
import { InputError } from "../../util/errors.ts";
import { validate } from "../../util/schema.ts";
import type { DeviceArray } from "../backend.ts";
import { Scope } from "../scope.ts";
import { type ComputeDevice, type DeviceTensor, OpenDevice, OwnedTensor } from "./device.ts";

/** The length of one axis. */
export const axisLength = z.int().min(1);

/** A number that stays finite as an f32. */
export const finiteF32 = z.number().min(-3.4e38).max(3.4e38);

export function roundUp(value: number, step: number): number {
  return Math.ceil(value / step) * step;
}

export class KernelCall extends Scope {
  readonly device: OpenDevice;

  /** `name` is the public function's, and starts each error. */
  constructor(private readonly name: string, device: ComputeDevice) {
    if (!(device instanceof OpenDevice)) {
      throw new InputError(`${name}: the first argument must be a device from openDevice`);
    }
    super(device.requireBackend(name));
    this.device = device;
  }

  refuse(cause: string): never {
    throw new InputError(`${this.name}: ${cause}`);
  }

  validate<T>(schema: z.ZodType<T>, value: unknown): T {
    return validate(schema, value, this.name);
  }

  /** `inputs[key]` on the device. Its length must be the product of `axes`. */
  input<T extends object>(
    inputs: T,
    key: keyof T & string,
    axes: Record<string, number>,
  ): DeviceArray {
    const value: unknown = inputs?.[key];
    if (!(value instanceof Float32Array || value instanceof OwnedTensor)) {
      this.refuse(`${key} must be a Float32Array or a DeviceTensor`);
    }
    const lengths = Object.values(axes), expected = lengths.reduce((a, b) => a * b);
    if (value.length !== expected) {
      const shape = `[${Object.keys(axes).join(", ")}] = [${lengths.join(", ")}]`;
      this.refuse(`${key} has ${value.length} numbers, but ${shape} needs ${expected}`);
    }
    return value instanceof Float32Array
      ? this.upload(value)
      : OwnedTensor.unwrap(value, this.device, `${this.name}: ${key}`);
  }

  /** Hands one of this call's own arrays to the user. */
  output(array: DeviceArray): DeviceTensor {
    return new OwnedTensor(this.device, this.detach(array));
  }

  /** Hands several arrays to the user, in an object that disposes of them all. */
  outputs<Key extends string>(
    arrays: Record<Key, DeviceArray>,
  ): Record<Key, DeviceTensor> & Disposable {
    const entries = Object.entries<DeviceArray>(arrays)
      .map(([key, array]) => [key, this.output(array)] as const);
    return {
      ...Object.fromEntries(entries) as Record<Key, DeviceTensor>,
      [Symbol.dispose]: (): void => entries.forEach(([, tensor]) => tensor[Symbol.dispose]()),
    };
  }
}
