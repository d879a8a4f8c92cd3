// Matrix products: c[m, n] = start + alpha · a · b. `matmul` packs a block of b into panels of f32
// that stay in L2, and reads a in place. `matvec`, for the few rows of decoding, packs nothing.
// With bf16 weights and instructions, a is rounded into scratch, and a step of the sum is a pair.

/** The layouts, numbered as in `products.ts`. */
enum { NT, NN, TN };
/** The most steps of the sum in one pass over c, and the most values of b in a packed block. */
enum { DEPTH = 576, BLOCK_VALUES = (TILE_VECTORS > 1 ? 128 : 64) * DEPTH };
_Static_assert((BLOCK_VALUES + TILE_ROWS * DEPTH) * 4 <= SCRATCH_BYTES,
               "a packed block and a strip of rounded rows must fit in scratch");

/** A product, or a task's part of one. `bStride` counts bytes, and the other strides floats. */
typedef struct {
  int layout, format;
  const float *a, *start;
  const char *b;
  float *c, alpha;
  Size m, n, k, aStride, bStride, cStride;
} Product;

INLINE int isInPairs(const Product *p) {
  return HAS_BF16 && p->format == BF16 && p->layout != TN;
}

/** Packs up to 16 lines of b[n, k] as [step, 16 lines], rounding `depth` up to a multiple of 32. */
INLINE void packTransposed(int format, const char *from, Size stride, Size lines, Size depth,
                           float *to, Size pitch) {
  // A word of bf16 holds two steps, which are transposed together and then split.
  const int stored = format == BF16 ? F32 : format, steps = format == BF16 ? 32 : 16;
  for (Size step = 0; step < depth; step += steps, from += steps * bytesPerWeight(format)) {
    Vec x[16];
    const char *line = from;
    FOR_UNROLLED (int i = 0; i < 16; i++) {
      x[i] = loadWeights(line, stored);
      line += i + 1 < lines ? stride : 0;
    }
    transpose(x);
    FOR_UNROLLED (int i = 0; i < 16; i++, to += pitch) {
      if (format != BF16)
        store(to, x[i]);
      else
        store(to, (Vec)((Ints)x[i] << 16)), store(to += pitch, (Vec)((Ints)x[i] & -65536));
    }
  }
}

/** Packs `length` by `columns` weights, from `from` on, into the panels of the strip `s`. */
INLINE void packBlock(const Product *p, int format, const char *from, Size length, Size columns,
                      const Strip *s) {
  const Size stride = p->bStride, pitch = s->bStep, next = s->bNext, depth = s->depth;
  float *panels = (float *)s->b;
#define PANEL(column) \
  (panels + (size_t)column / TILE_COLUMNS * next + (size_t)column % TILE_COLUMNS)
  if (p->layout == NT) {
    for (Size j = 0; j < columns; j += 16) {
      // A line of b already holds pairs, which are moved as whole words.
      packTransposed(format == PAIRS ? F32 : format, from + j * stride, stride, columns - j, depth,
                     PANEL(j), pitch);
    }
    return;
  }
  if (format == PAIRS) {
    for (Size line = 0; line < length; line += 2, from += 2 * stride, panels += pitch) {
      for (Size j = 0; j < columns; j += 16) {
        const char *weights = from + 2 * j;
        __builtin_prefetch(weights + 8 * stride), __builtin_prefetch(weights + 9 * stride);
        Vec second = line + 1 < length ? loadWeights(weights + stride, BF16) : (Vec)0.f;
        Ints first = __builtin_convertvector(*(const Shorts *)weights, Ints);
        store(PANEL(j), (Vec)(first | (Ints)second));
      }
    }
    return;
  }
  for (Size step = 0; step < depth; step++, from += stride, panels += pitch) {
    for (Size j = 0; j < columns; j += 16) {
      const char *weights = from + j * bytesPerWeight(format);
      __builtin_prefetch(weights + 8 * stride);
      store(PANEL(j), loadWeights(weights, format));
    }
  }
}

/** Computes a block of columns in passes of `depth` steps, and prefetches the next block's b. */
static void multiplyBlock(const Product *p, Size column, Size columns, Size depth, float *panels) {
  const Size size = bytesPerWeight(p->format), isTn = p->layout == TN, isNt = p->layout == NT;
  const Size perStep = isInPairs(p) ? 2 : 1;
  const char *b = p->b + column * (isNt ? p->bStride : size);
  Strip s = {
      .b = panels,
      .aStep = isTn ? p->aStride : 1,
      .bStep = min(TILE_COLUMNS, roundUp(columns, 16)),
      .hasStart = p->start != 0,
      .startOffset = p->start ? p->start - p->c : 0,
      .alpha = p->alpha,
      .prefetch = b,
  };
  if (isNt && column + columns < p->n) {
    Size steps = divideUp(p->m, TILE_ROWS) * divideUp(columns, TILE_COLUMNS) * p->k / perStep;
    s.prefetch += columns * p->bStride;
    s.prefetchStep =
        min(64, divideUp(2 * min(columns, p->n - column - columns) * p->bStride, steps));
  }
  for (Size done = 0; done < p->k; done += depth * perStep, s.hasStart = 1, s.startOffset = 0) {
    const Size length = min(depth * perStep, p->k - done);
    s.depth = divideUp(length, perStep), s.bNext = roundUp(s.depth, 32) * s.bStep;
    const char *from = b + done * (isNt ? size : p->bStride);
    const float *a = p->a + done * s.aStep;
    if (isInPairs(p)) {
      packBlock(p, PAIRS, from, length, columns, &s);
      multiplyRoundedRows(&s, a, p->aStride, length, panels + BLOCK_VALUES, p->c + column,
                          p->cStride, p->m, columns);
      continue;
    }
    if (p->format == F32)
      packBlock(p, F32, from, length, columns, &s);
    else if (p->format == BF16)
      packBlock(p, BF16, from, length, columns, &s);
    else
      packBlock(p, F16, from, length, columns, &s);
    multiplyRows(&s, a, isTn ? 1 : p->aStride, p->c + column, p->cStride, p->m, columns);
  }
}

/** Narrows a product to some rows and columns of c. */
INLINE void narrow(Product *p, Size row, Size endRow, Size column, Size endColumn) {
  p->m = endRow - row, p->n = endColumn - column;
  p->a += row * (p->layout == TN ? 1 : p->aStride);
  p->b += column * (p->layout == NT ? p->bStride : bytesPerWeight(p->format));
  p->c += row * p->cStride + column;
  if (p->start) p->start += row * p->cStride + column;
}

/**
 * One task of a product: a cell of a grid of `rowBlocks` by `columnBlocks`, or a piece of a cell.
 * If `update.k` is not 0, LoRA's `update` is added too, while each block of c is in the cache.
 */
static void matmul(Task task, Product p, Product update, Size rowBlocks, Size columnBlocks) {
  Size pieces = task.count / (rowBlocks * columnBlocks), cell = task.index / pieces;
  Size down = cell / columnBlocks, across = cell % columnBlocks, piece = task.index % pieces;
  // Pieces of rows each pack b again, so they are only for cells too narrow to cut.
  // A cell's pieces differ in size and must all be cut the same way, so `pieces` has no say.
  if (p.n < 64 * columnBlocks)
    down = down * pieces + piece, rowBlocks *= pieces;
  else
    across = across * pieces + piece, columnBlocks *= pieces;
  Size bands = divideUp(p.m, TILE_ROWS), pairs = divideUp(p.n, 32);
  Size row = shareStart(bands, down, rowBlocks) * TILE_ROWS;
  Size endRow = min(p.m, shareStart(bands, down + 1, rowBlocks) * TILE_ROWS);
  Size column = shareStart(pairs, across, columnBlocks) * 32;
  Size endColumn = min(p.n, shareStart(pairs, across + 1, columnBlocks) * 32);
  if (row >= endRow || column >= endColumn) return;

  // In `tn` each step reads another row of a, and only so many rows can be streamed at once.
  // The depth fixes the rounding, so it depends on the whole product and never on the task.
  Size most = p.layout != TN ? DEPTH : p.n <= 16 ? 32 : 64;
  Size steps = isInPairs(&p) ? divideUp(p.k, 2) : p.k;
  Size depth = roundUp(divideUp(steps, divideUp(steps, most)), 32);
  Size updateDepth = min(DEPTH, roundUp(update.k, 32));
  narrow(&p, row, endRow, column, endColumn), narrow(&update, row, endRow, column, endColumn);
  if (update.k) p.start = p.c;
  Size width = BLOCK_VALUES / max(128, max(depth, updateDepth)) / 64 * 64;
  for (column = 0; column < p.n; column += width) {
    Size columns = min(width, p.n - column);
    if (update.k) multiplyBlock(&update, column, columns, updateDepth, task.scratch);
    multiplyBlock(&p, column, columns, depth, task.scratch);
  }
}

/** The most rows of a that share one read of b. */
enum { DOT_ROWS = 4 };

/** Computes `rows` rows of the columns `first`, `first + apart` and so on: four, if n has room. */
INLINE void dotFourLines(const Product *p, int format, int rows, Size row, Size first, Size apart) {
  const int stored = format == PAIRS ? F32 : format;
  const Size size = bytesPerWeight(stored);
  const float *a = p->a + row * p->aStride;
  // AVX2 has registers for only four sums, so it takes fewer lines at once.
  const int atOnce = TILE_VECTORS > 1 ? 4 : 4 / rows;
  const char *lines[4];
  Vec sums[DOT_ROWS][4];
  FOR_UNROLLED (int j = 0; j < 4; j++) {
    lines[j] = p->b + min(first + j * apart, p->n - 1) * p->bStride;
    FOR_UNROLLED (int i = 0; i < rows; i++) sums[i][j] = 0;
  }
  FOR_UNROLLED (int line = 0; line < 4; line += atOnce)
    for (Size step = 0; step < p->k; step += 16) {
      FOR_UNROLLED (int j = line; j < line + atOnce; j++) {
        __builtin_prefetch(lines[j] + step * size + 1024);
        Vec weights = loadWeights(lines[j] + step * size, stored);
        // A line of pairs may end halfway through a vector.
        if (format == PAIRS) weights = keepSome(p->k - step, weights);
        FOR_UNROLLED (int i = 0; i < rows; i++) {
          Vec x = load(a + i * p->aStride + step), sum = sums[i][j];
          sums[i][j] = format == PAIRS ? maddPairs(x, weights, sum) : madd(x, weights, sum);
        }
      }
    }
  FOR_UNROLLED (int i = 0; i < rows; i++) {
    Four products = addQuarters(foldFour(sums[i])) * p->alpha;
    FOR_UNROLLED (int j = 0; j < 4; j++) {
      Size column = first + j * apart, at = (row + i) * p->cStride + column;
      if (column < p->n) p->c[at] = products[j] + (p->start ? p->start[at] : 0);
    }
  }
}

INLINE void matvecAs(const Product *p, int format) {
  for (Size first = 0, apart = divideUp(p->n, 4); first < apart; first++) {
    for (Size row = 0; row < p->m; row += DOT_ROWS) {
      Size rows = min(DOT_ROWS, p->m - row);
      FOR_UNROLLED (int fixed = 1; fixed <= DOT_ROWS; fixed++) {
        if (rows == fixed) dotFourLines(p, format, fixed, row, first, apart);
      }
    }
  }
}

/**
 * One task of an `nt` product whose k is a multiple of 16, and whose a fits in scratch. It reads its
 * lines as four streams.
 */
static void matvec(Task task, Product p) {
  Size first = shareStart(p.n, task.index, task.count);
  narrow(&p, 0, p.m, first, shareStart(p.n, task.index + 1, task.count));
  if (isInPairs(&p)) {
    const Size pairs = p.k / 2, pitch = roundUp(pairs, 16);
    roundRows(p.a, p.aStride, p.m, p.k, task.scratch, pitch);
    p.a = task.scratch, p.aStride = pitch, p.k = pairs;
    matvecAs(&p, PAIRS);
  } else if (p.format == F32)
    matvecAs(&p, F32);
  else if (p.format == BF16)
    matvecAs(&p, BF16);
  else
    matvecAs(&p, F16);
}
