// The hot loops of the cpu backend as freestanding C. It is compiled for AVX2, for AVX-512, and for
// AVX-512 with BF16. Rebuild the libraries with `deno task build:native`.
//
// Each kernel takes the arguments of its namesake in `../assembly/`, and works on the same heap.
// The host has checked every size. Indices that are read from arrays are checked here.

#include "simd.h"

/** As in `threads.ts`. */
enum { SCRATCH_BYTES = 768 * 1024 };

/** One of `count` disjoint shares of a call, and the scratch memory of its thread. */
typedef struct {
  Size index, count;
  void *scratch;
} Task;

#include "bf16.h"
#include "tile.h"
#include "attention.h"
#include "products.h"
#include "rows.h"

/** The kernels, in the order of `NATIVE_KERNELS` in `library.ts`. */
enum {
  MATMUL,
  MATVEC,
  ATTENTION,
  ATTENTION_BACKWARD,
  RMS_NORM,
  RMS_NORM_BACKWARD,
  SPLIT_HEADS,
  SPLIT_HEADS_BACKWARD,
  SWIGLU,
  SWIGLU_BACKWARD,
};

/** An argument that is an array: its offset in the heap, where 0 stands for none. */
#define ARRAY(i) (args[i] ? (void *)(heap + (Size)args[i]) : 0)

static Product readProduct(char *heap, const double *args) {
  return (Product){
      .a = ARRAY(0),
      .b = ARRAY(1),
      .c = ARRAY(2),
      .start = ARRAY(3),
      .m = args[4],
      .n = args[5],
      .k = args[6],
      .aStride = args[7],
      .bStride = args[8] * bytesPerWeight(args[10]),
      .cStride = args[9],
      .format = args[10],
      .alpha = args[11],
      .layout = NT,
  };
}

static Attention readAttention(char *heap, const double *args, const double *sizes) {
  return (Attention){
      .q = ARRAY(0),
      .k = ARRAY(1),
      .v = ARRAY(2),
      .positions = ARRAY(3),
      .pathStarts = ARRAY(4),
      .paths = ARRAY(5),
      .out = ARRAY(6),
      .logSums = ARRAY(7),
      .rows = sizes[0],
      .heads = sizes[1],
      .kvHeads = sizes[2],
      .dim = sizes[3],
      .pathWords = sizes[4],
  };
}

static Heads readHeads(char *heap, const double *args, const double *sizes) {
  return (Heads){
      .qkv = ARRAY(0),
      .gains = ARRAY(1),
      .positions = ARRAY(2),
      .angles = ARRAY(3),
      .q = ARRAY(4),
      .k = ARRAY(5),
      .v = ARRAY(6),
      .rows = sizes[0],
      .heads = sizes[1],
      .kvHeads = sizes[2],
      .dim = sizes[3],
      .epsilon = sizes[4],
      .angleRows = sizes[5],
  };
}

static __attribute__((noinline)) int dispatch(u32 kernel, Task task, char *heap,
                                              const double *args) {
  switch (kernel) {
    case MATMUL: {
      Product p = readProduct(heap, args);
      p.layout = args[12];
      Product update = p;
      update.a = ARRAY(15), update.b = ARRAY(16), update.k = args[17], update.aStride = args[18];
      update.bStride = 4 * (p.layout == NT ? update.k : p.n), update.format = F32, update.alpha = 1;
      matmul(task, p, update, args[13], args[14]);
      return 1;
    }
    case MATVEC:
      matvec(task, readProduct(heap, args));
      return 1;
    case ATTENTION: {
      Attention p = readAttention(heap, args, args + 8);
      p.slots = args[13];
      return attention(task, &p);
    }
    case ATTENTION_BACKWARD: {
      Attention p = readAttention(heap, args, args + 14);
      p.dOut = ARRAY(8), p.dq = ARRAY(9), p.dk = ARRAY(10), p.dv = ARRAY(11), p.shares = ARRAY(12);
      p.depth = args[13], p.slots = p.rows;
      return attentionBackward(task, &p);
    }
    case RMS_NORM:
      rmsNorm(task, ARRAY(0), ARRAY(1), ARRAY(2), args[3], args[4], args[5]);
      return 1;
    case RMS_NORM_BACKWARD:
      rmsNormBackward(task, ARRAY(0), ARRAY(1), ARRAY(2), ARRAY(3), ARRAY(4), args[5], args[6],
                      args[7], args[8]);
      return 1;
    case SPLIT_HEADS:
      return splitHeads(task, 0, readHeads(heap, args, args + 7));
    case SPLIT_HEADS_BACKWARD: {
      Heads p = readHeads(heap, args, args + 9);
      p.dQkv = ARRAY(7), p.gainShares = ARRAY(8);
      return splitHeads(task, 1, p);
    }
    case SWIGLU:
      swiglu(task, 0, ARRAY(0), ARRAY(1), args[2], args[3]);
      return 1;
    case SWIGLU_BACKWARD:
      swiglu(task, 1, ARRAY(0), ARRAY(1), args[2], args[3]);
      return 1;
  }
  return 0;
}

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

#if defined(__AVX512BF16__)
#define RUN_TASK avx512bf16
#elif defined(__AVX512F__)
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
