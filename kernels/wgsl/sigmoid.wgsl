// The logistic function. The exponent is capped because WGSL leaves an overflow undefined.
fn sigmoid(x: vec4f) -> vec4f {
  return 1.0 / (1.0 + exp(min(-x, vec4f(80.0))));
}
