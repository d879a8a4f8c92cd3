// Products work on 4 × 4 blocks, held as a mat4x4f whose `block[i]` is row i.

// One row of sum + left · right. Every tiled product adds its terms here, one by one and in order,
// which is why the choice of tile does not change a bit of the result.
fn addRowProduct(sum: vec4f, left: vec4f, right: mat4x4f) -> vec4f {
  var result = sum;
  for (var l = 0u; l < 4u; l++) {
    result = fma(vec4f(left[l]), right[l], result);
  }
  return result;
}

fn addProduct(sum: mat4x4f, left: mat4x4f, right: mat4x4f) -> mat4x4f {
  var result: mat4x4f;
  for (var i = 0u; i < 4u; i++) {
    result[i] = addRowProduct(sum[i], left[i], right);
  }
  return result;
}

fn transposeIf(transposed: bool, block: mat4x4f) -> mat4x4f {
  if transposed { return transpose(block); }
  return block;
}

fn quadsIn(length: u32) -> u32 {
  return (length + 3u) / 4u;
}
