// What both tiled kernels of attention's backward pass share. Each rebuilds the softmax weights
// from q · k and the summaries, and from them dScore = weight · (dOut · v − dOut · out).

@group(0) @binding(5) var<storage, read> dOut: array<vec4f>;
@group(0) @binding(6) var<storage, read> summaries: array<Summary>;

fn loadQuad(source: u32, index: u32) -> vec4f {
  if source == Q { return q[index]; }
  if source == K { return k[index]; }
  if source == V { return v[index]; }
  return dOut[index];
}

// The softmax weights of the products q · k, with 0 for a key that is not attended to.
fn rebuildWeights(products: vec4f, logSums: vec4f, attended: vec4<bool>) -> vec4f {
  return exp(select(vec4f(LOWEST), params.scoreScale * products - logSums, attended));
}

// The gradient of the products q · k.
fn differentiateSoftmax(weights: vec4f, dWeights: vec4f, averages: vec4f) -> vec4f {
  return params.scoreScale * weights * (dWeights - averages);
}
