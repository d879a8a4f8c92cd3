import assert from "node:assert/strict";
import { RandomStream } from "../../kernels/random.ts";
import { Scope } from "../../kernels/scope.ts";
import { baseShapes, EMBEDDING } from "../../models/decoder/architecture.ts";
import { addOrthogonalized, Muon } from "../../models/muon.ts";
import { Parameters } from "../../models/parameters.ts";
import { testOnBackends } from "../support/backends.ts";
import { architecture, base } from "../support/models.ts";

const transpose = (a: number[][]) => a[0].map((_, j) => a.map((row) => row[j]));
const multiply = (a: number[][], b: number[][]) =>
  a.map((row) => b[0].map((_, j) => row.reduce((sum, value, k) => sum + value * b[k][j], 0)));

/** The published iteration, in f64: five times X = aX + (bA + cA²)X, with A = XXᵀ. */
function newtonSchulz(matrix: number[][]) {
  const norm = Math.hypot(...matrix.flat());
  let x = matrix.map((row) => row.map((value) => value / norm));
  for (let step = 0; step < 5; step++) {
    const gram = multiply(x, transpose(x)), once = multiply(gram, x), twice = multiply(gram, once);
    x = x.map((row, i) =>
      row.map((v, j) => 3.4445 * v - 4.775 * once[i][j] + 2.0315 * twice[i][j])
    );
  }
  return x.flat();
}

testOnBackends(
  "orthogonalizing gives the published iteration's matrix, wide or tall",
  async (backend) => {
    const random = new RandomStream(1);
    for (const [rows, columns] of [[8, 24], [24, 8], [16, 16]]) {
      const matrix = Array.from(
        { length: rows },
        () => Array.from({ length: columns }, () => 50 * random.normal()),
      );
      using scope = new Scope(backend);
      const target = scope.upload(new Float32Array(rows * columns).fill(1));
      addOrthogonalized(backend, target, Float32Array.from(matrix.flat()), { rows, columns }, -2);
      const got = new Float32Array((await backend.read([target]))[0]);
      newtonSchulz(matrix).forEach((value, at) =>
        assert.ok(Math.abs(got[at] - (1 - 2 * value)) < 1e-3)
      );
    }
  },
);

testOnBackends(
  "Muon steps the matrices and the embedding at their own rates, if the gradient is finite",
  async (backend) => {
    const moved = async (rates: { learningRate: number; matrixRate: number }, first = 1) => {
      using weights = new Parameters(backend, baseShapes(architecture)).write(base.tensors);
      using muon = new Muon(weights);
      const random = new RandomStream(2),
        gradient = new Float32Array(weights.flat.length).map(() => random.normal());
      gradient[0] = first;
      await muon.step(gradient, { ...rates, weightDecay: 0, maxGradNorm: 1 });
      const after = await weights.read();
      return [EMBEDDING, "model.layers.0.mlp.down_proj.weight"].map((name) =>
        after.get(name)!.data.some((value, at) => value !== base.tensors.get(name)!.data[at])
      );
    };
    assert.deepEqual(await moved({ learningRate: 0.1, matrixRate: 0 }), [true, false]);
    assert.deepEqual(await moved({ learningRate: 0, matrixRate: 0.1 }), [false, true]);
    assert.deepEqual(await moved({ learningRate: 0.1, matrixRate: 0.1 }, NaN), [false, false]);
  },
);
