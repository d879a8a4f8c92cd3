// Vectors of 16 floats: one AVX-512 register, or two of AVX2. All builds do f32 arithmetic in
// the same order, so it gives the same bits.
//
// A load may run past the end of an array, for which the heap keeps spare room. Such lanes reach no
// result. A store never does.

#include <immintrin.h>
#include <stddef.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
/** A `for` loop with constant bounds, which is unrolled so that its arrays can be registers. */
#define FOR_UNROLLED(...) _Pragma("clang loop unroll(full)") for (__VA_ARGS__)

typedef uint32_t u32;
typedef ptrdiff_t Size;
typedef float Vec __attribute__((ext_vector_type(16), aligned(4), may_alias));
typedef float Four __attribute__((ext_vector_type(4)));
typedef int32_t Ints __attribute__((ext_vector_type(16), aligned(4), may_alias));
typedef uint16_t Shorts __attribute__((ext_vector_type(16), aligned(2), may_alias));
typedef _Float16 Halves __attribute__((ext_vector_type(16), aligned(2), may_alias));

/**
 * The weight formats, numbered as in `runtime.ts`. Each is widened to f32, except `PAIRS`, which
 * stands for BF16 where the build multiplies it as it is stored.
 */
enum { F32, BF16, F16, PAIRS };

static const Ints LANES = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

INLINE Size min(Size a, Size b) { return a < b ? a : b; }
INLINE Size max(Size a, Size b) { return a > b ? a : b; }
INLINE Size divideUp(Size a, Size b) { return (a + b - 1) / b; }
INLINE Size roundUp(Size a, Size b) { return divideUp(a, b) * b; }

/** The first of `total` items that belongs to a task. */
INLINE Size shareStart(Size total, Size task, Size tasks) { return total * task / tasks; }

INLINE Vec load(const void *from) { return *(const Vec *)from; }
INLINE void store(float *to, Vec x) { *(Vec *)to = x; }
INLINE Vec madd(Vec a, Vec b, Vec c) { return __builtin_elementwise_fma(a, b, c); }
INLINE Vec larger(Vec a, Vec b) { return a > b ? a : b; }

/** Stores the first `count` lanes, or all if `count` is 16 or more. */
INLINE void storeSome(float *to, Size count, Vec x) {
  if (count >= 16) return store(to, x);
#ifdef __AVX512F__
  _mm512_mask_storeu_ps(to, (1u << count) - 1, x);
#else
  // Masked stores are slow on AMD's processors, so the commonest remainder does without.
  if (count == 8) return _mm256_storeu_ps(to, x.lo);
  Ints mask = LANES < (int32_t)count;
  _mm256_maskstore_ps(to, (__m256i)mask.lo, x.lo);
  _mm256_maskstore_ps(to + 8, (__m256i)mask.hi, x.hi);
#endif
}

/** Sets the lanes after the first `count` to 0. */
INLINE Vec keepSome(Size count, Vec x) {
  return count >= 16 ? x : LANES < (int32_t)count ? x : (Vec)0.f;
}

INLINE void copyRow(const float *from, float *to, Size length, float factor) {
  for (Size i = 0; i < length; i += 16) storeSome(to + i, length - i, load(from + i) * factor);
}

INLINE void clearRow(float *to, Size length) {
  for (Size i = 0; i < length; i += 16) storeSome(to + i, length - i, 0);
}

INLINE Size bytesPerWeight(int format) { return format == F32 ? 4 : 2; }

/** Loads 16 weights as f32. */
INLINE Vec loadWeights(const char *from, int format) {
  if (format == F32) return load(from);
  if (format == F16) return __builtin_convertvector(*(const Halves *)from, Vec);
  return (Vec)(__builtin_convertvector(*(const Shorts *)from, Ints) << 16);
}

// One stage of a transposition: the lanes of x whose index has bit `d` set change places with the
// lanes of y whose index has it clear.
#define LOW(d, i) (i & d ? 16 + i - d : i)
#define HIGH(d, i) (i & d ? 16 + i : i + d)
#define SHUFFLE(x, y, f, d)                                                                    \
  __builtin_shufflevector(x, y, f(d, 0), f(d, 1), f(d, 2), f(d, 3), f(d, 4), f(d, 5), f(d, 6), \
                          f(d, 7), f(d, 8), f(d, 9), f(d, 10), f(d, 11), f(d, 12), f(d, 13),   \
                          f(d, 14), f(d, 15))
#define TRANSPOSE_STAGE(x, d)                                  \
  FOR_UNROLLED (int i = 0; i < 16; i++)                        \
    if (!(i & d)) {                                            \
      Vec low = SHUFFLE(x[i], x[i + d], LOW, d);               \
      x[i + d] = SHUFFLE(x[i], x[i + d], HIGH, d), x[i] = low; \
    }
#define ADD_PAIRS(x, y, d) (SHUFFLE(x, y, LOW, d) + SHUFFLE(x, y, HIGH, d))

INLINE void transpose(Vec x[16]) {
  TRANSPOSE_STAGE(x, 8)
  TRANSPOSE_STAGE(x, 4)
  TRANSPOSE_STAGE(x, 2)
  TRANSPOSE_STAGE(x, 1)
}

/** Partial sums of four vectors: lane i holds a quarter of the sum of vector `i % 4`. */
INLINE Vec foldFour(const Vec x[4]) {
  Vec low = ADD_PAIRS(x[0], x[1], 1), high = ADD_PAIRS(x[2], x[3], 1);
  return ADD_PAIRS(low, high, 2);
}

INLINE Four addQuarters(Vec x) { return (x.lo + x.hi).lo + (x.lo + x.hi).hi; }

INLINE float sumLanes(Vec x) {
  Four sums = addQuarters(x);
  return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

INLINE float dot(const float *a, const float *b, Size length) {
  Vec sum = 0;
  for (Size i = 0; i < length; i += 16) sum += keepSome(length - i, load(a + i) * load(b + i));
  return sumLanes(sum);
}

/** 2ˣ for x < 127, within 1.1e-7. Below 2⁻¹¹⁵ the result is 0. */
INLINE Vec power2(Vec x) {
  // Adding 1.5 · 2²³ + 127 rounds x, and leaves the biased exponent in the low bits.
  Vec biased = x + 12583039.f, r = x - (biased - 12583039.f);
  Vec series = madd(r, 0.0013264727f, 0.009671513f);
  series = madd(r, madd(r, series, 0.055507336f), 0.24022242f);
  series = madd(r, madd(r, series, 0.693147f), 1.f);
  return x < -115.f ? (Vec)0.f : series * (Vec)((Ints)biased << 23);
}

#define LOG2_E 1.44269504f
#define LN_2 0.693147181f

/** The natural logarithm of a positive x, from the series of artanh. */
INLINE Vec logarithm(Vec x) {
  Ints exponent = ((Ints)x - 0x3f3504f3) >> 23;  // The bits of √½.
  Vec mantissa = (Vec)((Ints)x - (exponent << 23)), s = (mantissa - 1) / (mantissa + 1), z = s * s;
  Vec series = madd(z, madd(z, madd(z, madd(z, 2.f / 9, 2.f / 7), 2.f / 5), 2.f / 3), 2.f);
  // Adding `x - x` passes on a NaN.
  return madd(__builtin_convertvector(exponent, Vec), LN_2, s * series) + (x - x);
}
