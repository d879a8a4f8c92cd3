// The test for which build of `kernels.c` can run. This file is compiled for any x86-64.

#include <cpuid.h>

#define HAS(word, bits) (((word) & (bits)) == (bits))

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
/** Windows wants an entry point, and code with floats refers to `_fltused`. */
int DllMainCRTStartup(void) { return 1; }
int _fltused;
#else
#define EXPORT __attribute__((visibility("default")))
#endif

/** The x86-64 level that both the processor and the system support: 4 is AVX-512, and 3 is AVX2. */
EXPORT int level(void) {
  unsigned a, b, c, d, basic, extended, saved;
  if (!__get_cpuid(1, &a, &b, &basic, &d) || !__get_cpuid(0x80000001, &a, &b, &extended, &d))
    return 1;
  if (!HAS(basic, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_MOVBE)) return 1;
  // The registers that the system saves when it switches threads.
  __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  if (!HAS(saved, 0x06) || !HAS(extended, bit_LZCNT)) return 1;
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !HAS(b, bit_AVX2 | bit_BMI | bit_BMI2)) return 1;
  const unsigned avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
  return HAS(b, avx512) && HAS(saved, 0xe0) ? 4 : 3;
}

/** Whether the processor has AVX-512 BF16. It can be used only at level 4. */
EXPORT int hasBf16(void) {
  unsigned lastSubleaf, a, b, c, d;
  if (!__get_cpuid_count(7, 0, &lastSubleaf, &b, &c, &d) || lastSubleaf < 1) return 0;
  return __get_cpuid_count(7, 1, &a, &b, &c, &d) && HAS(a, bit_AVX512BF16);
}

EXPORT int isAmd(void) {
  unsigned a, b, c, d;
  return __get_cpuid(0, &a, &b, &c, &d) && b == signature_AMD_ebx;
}
