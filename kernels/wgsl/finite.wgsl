// A test for finite numbers. It reads the bits, as compilers may assume that all floats are finite.

const EXPONENT_BITS = 0x7f800000u;
const NAN_BITS = 0x7fc00000u;

fn allFinite(bits: vec4u) -> bool {
  return all((bits & vec4u(EXPONENT_BITS)) != vec4u(EXPONENT_BITS));
}
