/** A frozen linear layer with a LoRA adapter, for users. */

import { z } from "npm:zod@4.6.7";
import type { DeviceArray, LinearOperands } from "../backend.ts";
import { axisLength, finiteF32, KernelCall, roundUp } from "./call.ts";
import type { ComputeDevice, DeviceTensor, TensorInput } from "./device.ts";

/** A layer's input and weights, laid out as in PyTorch and PEFT. */
export interface LoraInputs {
  /** [rows, inputs] */
  x: TensorInput;
  /** [outputs, inputs], frozen. */
  weight: TensorInput;
  /** [outputs], frozen. */
  bias?: TensorInput;
  /** [rank, inputs]: PEFT's `lora_A`. */
  a: TensorInput;
  /** [outputs, rank]: PEFT's `lora_B`. */
  b: TensorInput;
}

/** A layer's sizes. `inputs` and `outputs` are fastest as multiples of 4, as others are padded. */
export interface LoraShape {
  /** How many vectors go through the layer. */
  rows: number;
  /** The length of an input vector. */
  inputs: number;
  /** The length of an output vector. */
  outputs: number;
  /** The adapter's rank. */
  rank: number;
  /** Multiplies the adapter's update: PEFT's `lora_alpha / r`. Default 1. */
  scale?: number;
}

/** The gradients of a layer's input and adapter, in their shapes. Disposal frees all three. */
export interface LoraGradients extends Disposable {
  /** The gradient of `x`. */
  dx: DeviceTensor;
  /** The gradient of `a`. */
  da: DeviceTensor;
  /** The gradient of `b`. */
  db: DeviceTensor;
}

const WIDTH_STEP = 4;

const shapeSchema = z.strictObject({
  rows: axisLength,
  inputs: axisLength,
  outputs: axisLength,
  rank: axisLength,
  scale: finiteF32.default(1),
});

type MatrixSize = readonly [rows: number, columns: number];

/**
 * The matrix cut, or padded with zeros, to another size. It is not copied if the size is the same.
 */
function resize(
  call: KernelCall,
  matrix: DeviceArray,
  from: MatrixSize,
  to: MatrixSize,
): DeviceArray {
  if (from[0] === to[0] && from[1] === to[1]) return matrix;
  const resized = call.zeros(to[0] * to[1]), length = Math.min(from[1], to[1]);
  for (let row = 0; row < Math.min(from[0], to[0]); row++) {
    call.backend.copy(matrix, resized, { from: row * from[1], to: row * to[1], length });
  }
  return resized;
}

/** The operands of both directions, padded to the sizes that the kernel takes. */
function loadLayer(call: KernelCall, arrays: LoraInputs, shape: LoraShape): LinearOperands {
  const { rows, inputs, outputs, rank, scale } = call.validate(shapeSchema, shape);
  const x = call.input(arrays, "x", { rows, inputs });
  const weight = call.input(arrays, "weight", { outputs, inputs });
  const a = call.input(arrays, "a", { rank, inputs }),
    b = call.input(arrays, "b", { outputs, rank });
  const paddedInputs = roundUp(inputs, WIDTH_STEP), paddedOutputs = roundUp(outputs, WIDTH_STEP);
  return {
    x: resize(call, x, [rows, inputs], [rows, paddedInputs]),
    weight: resize(call, weight, [outputs, inputs], [paddedOutputs, paddedInputs]),
    format: "f32",
    lora: {
      a: resize(call, a, [rank, inputs], [rank, paddedInputs]),
      b: resize(call, b, [outputs, rank], [paddedOutputs, rank]),
      rank,
      scale,
    },
    rows,
    inputs: paddedInputs,
    sections: [paddedOutputs],
  };
}

/**
 * Computes `y[rows, outputs] = x · weightᵀ + bias + scale · (x · aᵀ) · bᵀ`.
 *
 * @example
 * ```ts
 * import { loraBackward, loraForward, openDevice } from "../../mod.ts";
 *
 * using device = await openDevice();
 * const shape = { rows: 5, inputs: 16, outputs: 8, rank: 2, scale: 0.5 };
 * const random = (length: number) => Float32Array.from({ length }, Math.random);
 * using weight = device.upload(random(8 * 16)); // Uploaded once, for both calls.
 * const layer = { x: random(5 * 16), weight, a: random(2 * 16), b: random(8 * 2) };
 *
 * using y = loraForward(device, layer, shape);
 * using gradients = loraBackward(device, { ...layer, dy: y }, shape);
 * const [da, db] = await device.read(gradients.da, gradients.db);
 * console.log(da[0], db[0]);
 * ```
 */
export function loraForward(
  device: ComputeDevice,
  inputs: LoraInputs,
  shape: LoraShape,
): DeviceTensor {
  using call = new KernelCall("loraForward", device);
  const layer = loadLayer(call, inputs, shape), [paddedOutputs] = layer.sections;
  const { rows, outputs } = shape;
  const bias = inputs.bias === undefined
    ? undefined
    : resize(call, call.input(inputs, "bias", { outputs }), [1, outputs], [1, paddedOutputs]);
  const y = call.allocate(rows * paddedOutputs);
  call.backend.linear({ ...layer, bias, y });
  return call.output(resize(call, y, [rows, paddedOutputs], [rows, outputs]));
}

/** Computes the gradients of {@link loraForward} from `dy`, the gradient of its result. */
export function loraBackward(
  device: ComputeDevice,
  inputs: LoraInputs & { dy: TensorInput },
  shape: LoraShape,
): LoraGradients {
  using call = new KernelCall("loraBackward", device);
  const layer = loadLayer(call, inputs, shape);
  const { inputs: paddedInputs, sections: [paddedOutputs] } = layer,
    { rows, outputs, rank } = shape;
  const given = call.input(inputs, "dy", { rows, outputs });
  const dy = resize(call, given, [rows, outputs], [rows, paddedOutputs]);
  const dx = call.allocate(rows * paddedInputs);
  const da = call.zeros(rank * paddedInputs), db = call.zeros(paddedOutputs * rank);
  call.backend.linearBackward({ ...layer, dy, dx, da, db });
  return call.outputs({
    dx: resize(call, dx, [rows, paddedInputs], [rows, shape.inputs]),
    da: resize(call, da, [rank, paddedInputs], [rank, shape.inputs]),
    db: resize(call, db, [paddedOutputs, rank], [outputs, rank]),
  });
}
