// The hot loops of the cpu backend as freestanding C, compiled once for AVX2 and once for AVX-512.
// Rebuild the libraries with `deno task build:native`.
//
// Each kernel takes the arguments of its namesake in `../assembly/`, and works on the same heap. The
// host has checked every size. Indices that are read from arrays are checked here.

#include "simd.h"

/** As in `threads.ts`. */
enum { SCRATCH_BYTES = 768 * 1024 };

/** One of `count` disjoint shares of a call, and the scratch memory of the thread that computes it. */
typedef struct {
  Size index, count;
  void *scratch;
} Task;

#include "tile.h"
#include "attention.h"
#include "products.h"

INLINE Vec sigmoid(Vec x) { return 1 / (1 + power2(larger(-88.f, x) * -LOG2_E)); }

/** SwiGLU into `out`. In the backward pass `out` holds dOut, and `gateUp` becomes its gradient. */
INLINE void swiglu(Task task, int isBackward, float *gateUp, float *out, Size rows, Size width) {
  const Size end = shareStart(rows, task.index + 1, task.count);
  for (Size row = shareStart(rows, task.index, task.count); row < end; row++) {
    float *gates = gateUp + 2 * row * width, *ups = gates + width, *outs = out + row * width;
    for (Size i = 0; i < width; i += 16) {
      Vec gate = load(gates + i), up = load(ups + i), open = sigmoid(gate), silu = gate * open;
      if (!isBackward) storeSome(outs + i, width - i, silu * up);
      else {
        Vec dOut = load(outs + i);
        storeSome(gates + i, width - i, dOut * up * madd(silu, 1 - open, open));
        storeSome(ups + i, width - i, dOut * silu);
      }
    }
  }
}

/** The kernels, in the order of `NATIVE_KERNELS` in `library.ts`. */
enum { MATMUL, MATVEC, ATTENTION, ATTENTION_BACKWARD, SWIGLU, SWIGLU_BACKWARD };

/** An argument that is an array: its offset in the heap, where 0 stands for none. */
#define ARRAY(i) (args[i] ? (void *)(heap + (Size)args[i]) : 0)

static __attribute__((noinline)) int dispatch(u32 kernel, Task task, char *heap, const double *args) {
  if (kernel == MATMUL || kernel == MATVEC) {
    Product p = {
      .a = ARRAY(0), .b = ARRAY(1), .c = ARRAY(2), .start = ARRAY(3), .m = args[4], .n = args[5],
      .k = args[6], .aStride = args[7], .bStride = args[8] * bytesPerWeight(args[10]),
      .cStride = args[9], .format = args[10], .alpha = args[11], .layout = NT,
    };
    if (kernel == MATVEC) return matvec(task, p), 1;
    p.layout = args[12];
    Product update = p;
    update.a = ARRAY(15), update.b = ARRAY(16), update.k = args[17], update.aStride = args[18];
    update.bStride = 4 * (p.layout == NT ? update.k : p.n), update.format = F32, update.alpha = 1;
    return matmul(task, p, update, args[13], args[14]), 1;
  }
  if (kernel == SWIGLU) return swiglu(task, 0, ARRAY(0), ARRAY(1), args[2], args[3]), 1;
  if (kernel == SWIGLU_BACKWARD) return swiglu(task, 1, ARRAY(0), ARRAY(1), args[2], args[3]), 1;

  const double *sizes = args + (kernel == ATTENTION ? 8 : 14);
  Attention p = {
    .q = ARRAY(0), .k = ARRAY(1), .v = ARRAY(2), .positions = ARRAY(3), .pathStarts = ARRAY(4),
    .paths = ARRAY(5), .out = ARRAY(6), .logSums = ARRAY(7), .rows = sizes[0], .heads = sizes[1],
    .kvHeads = sizes[2], .dim = sizes[3], .pathWords = sizes[4],
  };
  if (kernel == ATTENTION) return p.slots = sizes[5], attention(task, &p);
  p.dOut = ARRAY(8), p.dq = ARRAY(9), p.dk = ARRAY(10), p.dv = ARRAY(11), p.shares = ARRAY(12);
  p.depth = args[13], p.slots = p.rows;
  return attentionBackward(task, &p);
}

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

#ifdef __AVX512F__
#define RUN_TASK avx512
#else
#define RUN_TASK avx2
#endif

/** Runs one task of a kernel. Returns 0 if an index was out of bounds, and otherwise 1. */
EXPORT int RUN_TASK(u32 kernel, u32 task, u32 tasks, u32 scratch, char *heap, const double *args) {
  // Subnormal numbers count as 0 during the call, as arithmetic on them is a hundred times slower.
  const u32 mode = _mm_getcsr();
  _mm_setcsr(mode | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
  const int isDone = dispatch(kernel, (Task){task, tasks, heap + scratch}, heap, args);
  _mm_setcsr(mode);
  return isDone;
}
