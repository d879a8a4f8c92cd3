// The two instructions of AVX-512 BF16. They work on pairs: words that hold two consecutive bf16
// values.

#ifdef __AVX512BF16__
enum { HAS_BF16 = 1 };

/** Adds to each lane of `sum` the two products of that lane's pairs in a and b. */
INLINE Vec maddPairs(Vec a, Vec b, Vec sum) {
  return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}

/** Rounds 32 floats to the nearest bf16, with ties to even, as 16 pairs. */
INLINE Vec roundToPairs(Vec first, Vec second) {
  return (Vec)_mm512_cvtne2ps_pbh(second, first);
}
#else
// The other builds compile the calls to these two, and never reach them.
enum { HAS_BF16 = 0 };
INLINE Vec maddPairs(Vec a, Vec b, Vec sum) { __builtin_trap(); }
INLINE Vec roundToPairs(Vec first, Vec second) { __builtin_trap(); }
#endif

/** Rounds rows of `length` floats to pairs, and fills each up with zeros to a multiple of 16 pairs. */
INLINE void roundRows(const float *from, Size stride, Size rows, Size length, float *to, Size pitch) {
  for (Size row = 0; row < rows; row++, from += stride, to += pitch) {
    Size i = 0;
    for (; i + 32 <= length; i += 32) {
      store(to + i / 2, roundToPairs(load(from + i), load(from + i + 16)));
    }
    if (i == length) continue;
    Vec first = keepSome(length - i, load(from + i));
    store(to + i / 2, roundToPairs(first, keepSome(length - i - 16, load(from + i + 16))));
  }
}
