// One AdamW step on weights[length] and both moments, with the gradient clipped by norm[1].
// One job per quad. The host works out what depends only on the settings, in float64.

struct Params {
  maxNorm: f32,
  // 1 − beta
  meanRate: f32,
  varianceRate: f32,
  // learningRate / (1 − beta1^step), and 1 / (1 − beta2^step)
  stepSize: f32,
  varianceCorrection: f32,
  epsilon: f32,
  // learningRate · weightDecay
  decay: f32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> gradients: array<vec4f>;
@group(0) @binding(2) var<storage, read> norm: array<u32>;
@group(0) @binding(3) var<storage, read_write> weights: array<vec4f>;
@group(0) @binding(4) var<storage, read_write> mean: array<vec4f>;
@group(0) @binding(5) var<storage, read_write> variance: array<vec4f>;

fn run(job: u32, lane: u32) {
  if !allFinite(vec4u(norm[0])) { return; }
  let gradient = gradients[job] * min(1.0, params.maxNorm / (bitcast<f32>(norm[0]) + 1e-6));
  let newMean = mix(mean[job], gradient, params.meanRate);
  let newVariance = mix(variance[job], gradient * gradient, params.varianceRate);
  let deviation = sqrt(newVariance * params.varianceCorrection) + params.epsilon;
  mean[job] = newMean;
  variance[job] = newVariance;
  weights[job] = weights[job] * (1.0 - params.decay) - params.stepSize * newMean / deviation;
}
