// The inner loop of every product: up to 6 rows of c, with a tile's sums held in registers.

#ifdef __AVX512F__
#define TILE_VECTORS 4
#else
#define TILE_VECTORS 1
#endif
enum { TILE_ROWS = 6, TILE_COLUMNS = 16 * TILE_VECTORS };

/** The operands of `c = start + alpha · a · b` for a few rows. Distances count floats. */
typedef struct {
  /** Step i of the sum multiplies `a[row][i · aStep]` with the values from `b[i · bStep]` on. */
  const float *a[TILE_ROWS], *b;
  Size depth, aStep, bStep;
  /** The distance in b from one tile's columns to the next tile's. */
  Size bNext;
  float *c[TILE_ROWS];
  /** Whether there is a `start`, and its distance from c. */
  int hasStart;
  Size startOffset;
  float alpha;
  /** An address to prefetch, which advances by `prefetchStep` bytes for every two steps. */
  const char *prefetch;
  Size prefetchStep;
} Strip;

/** With `inPairs`, each value of a and b is a pair of bf16. */
INLINE void multiplyTile(Strip *s, int inPairs, int rows, int vectors, const float *b, Size column,
                         Size valid) {
  Vec sums[TILE_ROWS][TILE_VECTORS];
  FOR_UNROLLED (int i = 0; i < rows; i++)
    FOR_UNROLLED (int j = 0; j < vectors; j++) {
      sums[i][j] = 0;
      __builtin_prefetch(s->c[i] + s->startOffset + column + 16 * j);
    }
  const char *prefetch = s->prefetch;
  for (Size at = 0, end = s->depth * s->aStep; at != end; prefetch += s->prefetchStep) {
    __builtin_prefetch(prefetch, 0, 2);
    FOR_UNROLLED (int step = 0; step < 2; step++) {
      FOR_UNROLLED (int i = 0; i < rows; i++)
        FOR_UNROLLED (int j = 0; j < vectors; j++) {
          Vec x = s->a[i][at], y = load(b + 16 * j);
          sums[i][j] = inPairs ? maddPairs(x, y, sums[i][j]) : madd(x, y, sums[i][j]);
        }
      b += s->bStep, at += s->aStep;
      if (at == end) break;
    }
  }
  s->prefetch = prefetch;
  const Vec alpha = s->alpha;
  const Size hasStart = s->hasStart, startOffset = s->startOffset;
  FOR_UNROLLED (int i = 0; i < rows; i++) {
    float *c = s->c[i] + column;
    FOR_UNROLLED (int j = 0; j < vectors; j++, c += 16) {
      Vec result = madd(sums[i][j], alpha, hasStart ? load(c + startOffset) : (Vec)0.f);
      storeSome(c, j + 1 < vectors ? 16 : valid - 16 * j, result);
    }
  }
}

INLINE void multiplyTiles(Strip *s, int inPairs, int rows, Size columns) {
  const float *b = s->b;
  for (Size column = 0; column < columns; column += TILE_COLUMNS, b += s->bNext) {
    Size valid = columns - column, vectors = min(divideUp(valid, 16), TILE_VECTORS);
    FOR_UNROLLED (int fixed = 1; fixed <= TILE_VECTORS; fixed++) {
      if (vectors == fixed) multiplyTile(s, inPairs, rows, fixed, b, column, valid);
    }
  }
}

/** Computes [rows, columns] of c. Each shape of tile is compiled apart, with constant sizes. */
INLINE void multiplyStripAs(Strip *s, int inPairs, Size rows, Size columns) {
  switch (rows) {
    case 1:
      return multiplyTiles(s, inPairs, 1, columns);
    case 2:
      return multiplyTiles(s, inPairs, 2, columns);
    case 3:
      return multiplyTiles(s, inPairs, 3, columns);
    case 4:
      return multiplyTiles(s, inPairs, 4, columns);
    case 5:
      return multiplyTiles(s, inPairs, 5, columns);
    default:
      return multiplyTiles(s, inPairs, 6, columns);
  }
}

static void multiplyStrip(Strip *s, Size rows, Size columns) {
  multiplyStripAs(s, 0, rows, columns);
}

/** Computes any number of rows, where those of a and of c are evenly spaced. */
INLINE void multiplyRows(Strip *s, const float *a, Size aStride, float *c, Size cStride, Size rows,
                         Size columns) {
  for (Size row = 0; row < rows; row += TILE_ROWS) {
    FOR_UNROLLED (int i = 0; i < TILE_ROWS; i++, a += aStride, c += cStride)
      s->a[i] = a, s->c[i] = c;
    multiplyStrip(s, rows - row, columns);
  }
}

/** As `multiplyRows`, where b holds pairs. Each strip's `length` values of a go through `rounded`. */
static void multiplyRoundedRows(Strip *s, const float *a, Size aStride, Size length, float *rounded,
                                float *c, Size cStride, Size rows, Size columns) {
  const Size pitch = roundUp(s->depth, 16);
  for (Size row = 0; row < rows; row += TILE_ROWS, a += TILE_ROWS * aStride) {
    roundRows(a, aStride, min(TILE_ROWS, rows - row), length, rounded, pitch);
    FOR_UNROLLED (int i = 0; i < TILE_ROWS; i++, c += cStride)
      s->a[i] = rounded + i * pitch, s->c[i] = c;
    multiplyStripAs(s, 1, rows - row, columns);
  }
}
