// Tree attention, forward and backward, on blocks of queries that read one key head.
//
// A key head's queries are numbered row by row. Neighbours usually share most of their paths, so
// each key is listed once, with the range of the block's queries that attend to it. Scores are held
// as [key, query], so that a softmax needs no sums across lanes. They are scaled by log₂ e.

enum { QUERIES = 64, KEYS = 96, MAX_DIM = 256 };
/** A score whose exponential is 0, but whose product with 0 is not NaN. */
#define MASKED -1e30f

/** The arguments of either pass, with the lengths that bound their indices. */
typedef struct {
  const float *q, *k, *v, *dOut;
  const u32 *positions, *pathStarts, *paths;
  float *out, *logSums, *dq, *dk, *dv, *shares;
  Size rows, heads, kvHeads, dim, pathWords, slots, depth;
} Attention;

/** A block of queries, the keys listed for it, and its working arrays. It lives in scratch. */
typedef struct {
  /** Arrays of [dim, query], [query, pitch], [key, pitch] and [key, query]. */
  float queryColumns[MAX_DIM * QUERIES], dOutColumns[MAX_DIM * QUERIES];
  float sums[QUERIES * MAX_DIM], queryRows[QUERIES * MAX_DIM], dOutRows[QUERIES * MAX_DIM];
  float keyRows[KEYS * MAX_DIM], scores[KEYS * QUERIES], dScores[KEYS * QUERIES];
  /** Each query's running maximum and denominator, or its log-sum and its `dOut · out`. */
  float tops[QUERIES], totals[QUERIES], logSums[QUERIES], deltas[QUERIES];
  /** Each query's index in [rows, heads], its path, and the keys in common with the one before. */
  Size indices[QUERIES], lengths[QUERIES], shared[QUERIES];
  const u32 *paths[QUERIES];
  /** Each listed key's slot, and the range of queries that see it. */
  u32 slots[KEYS];
  int32_t firsts[KEYS], ends[KEYS];
  /** The key head's keys and values, whose slots are `stride` apart. */
  const float *k, *v;
  /** `pitch` is `dim` rounded up to whole vectors. */
  Size queries, keys, dim, pitch, stride;
  /** Where `listKeys` stopped: the query, and at most how many of its keys are left. */
  Size nextQuery, keysLeft;
} Block;
_Static_assert(sizeof(Block) <= SCRATCH_BYTES, "a block must fit in scratch");

INLINE Size commonLength(const u32 *a, const u32 *b, Size limit) {
  if (a == b) return limit;
  Size i = 0;
  while (i + 16 <= limit && !__builtin_reduce_or(*(Ints *)(a + i) != *(Ints *)(b + i))) i += 16;
  while (i < limit && a[i] == b[i]) i++;
  return i;
}

/** Describes `count` queries from `first` on. Returns 0 if a path or a slot is out of bounds. */
static int openBlock(Block *b, const Attention *p, Size kvHead, Size first, Size count) {
  const Size group = p->heads / p->kvHeads;
  b->queries = count, b->dim = p->dim, b->pitch = roundUp(p->dim, 16);
  b->stride = p->kvHeads * p->dim, b->k = p->k + kvHead * p->dim, b->v = p->v + kvHead * p->dim;
  b->nextQuery = 0, b->keysLeft = PTRDIFF_MAX;
  u32 lastSlot = 0;
  for (Size i = 0, row = first / group, member = first % group; i < count; i++) {
    const Size length = (Size)p->positions[row] + 1;
    if (p->pathStarts[row] + length > p->pathWords) return 0;
    const u32 *path = p->paths + p->pathStarts[row];
    const Size shared = i ? commonLength(b->paths[i - 1], path, min(length, b->lengths[i - 1])) : 0;
    for (Size j = shared; j < length; j++) lastSlot = path[j] > lastSlot ? path[j] : lastSlot;
    b->indices[i] = row * p->heads + kvHead * group + member;
    b->paths[i] = path, b->lengths[i] = length, b->shared[i] = shared;
    if (++member == group) member = 0, row++;
  }
  // The last vector of queries is filled with one that is safe to read.
  for (Size i = count; i % 16; i++) b->indices[i] = b->indices[0];
  return lastSlot < p->slots;
}

INLINE void prefetchSlot(const Block *b, Size slot) {
  for (Size d = 0, at = slot * b->stride; d < b->dim; d += 16) {
    __builtin_prefetch(b->k + at + d, 0, 2), __builtin_prefetch(b->v + at + d, 0, 2);
  }
}

/** Lists the block's next keys in the order of the first query that sees them, and counts them. */
static Size listKeys(Block *b) {
  Size query = b->nextQuery, left = b->keysLeft, count = 0;
  while (query < b->queries && count < KEYS) {
    const Size shared = b->shared[query];
    left = min(left, b->lengths[query]);
    // Towards the root, each key is seen by at least the queries that saw the one before.
    for (Size end = query + 1; left > shared && count < KEYS; left--, count++) {
      while (end < b->queries && b->shared[end] >= left) end++;
      b->slots[count] = b->paths[query][left - 1], b->firsts[count] = query, b->ends[count] = end;
      if (b->dim > 16) prefetchSlot(b, b->slots[count]);
    }
    if (left == shared) left = PTRDIFF_MAX, query++;
  }
  b->nextQuery = query, b->keysLeft = left;
  return b->keys = count;
}

typedef struct {
  Size first, end;
} Range;

/** The listed keys from the first to the last that the 16 queries from `query` on see. */
INLINE Range keysSeen(const Block *b, Size query) {
  Range keys = {0, b->keys};
  while (keys.end > 0 &&
         (b->firsts[keys.end - 1] >= query + 16 || b->ends[keys.end - 1] <= query)) {
    keys.end--;
  }
  while (keys.first < keys.end && b->ends[keys.first] <= query) keys.first++;
  return keys;
}

/** The queries from the first to the last that see one of `count` keys. */
INLINE Range queriesSeeing(const Block *b, Size key, Size count) {
  Range queries = {b->firsts[key], 0};
  for (Size i = key; i < key + count; i++) queries.end = max(queries.end, b->ends[i]);
  return queries;
}

/** Keeps the lanes of x whose query sees the key, and fills the others. */
INLINE Vec mask(const Block *b, Size key, Size query, Vec x, float fill) {
  if (b->firsts[key] <= query && b->ends[key] >= query + 16) return x;
  Ints lanes = LANES + (int32_t)query;
  return ((lanes >= b->firsts[key]) & (lanes < b->ends[key])) ? x : (Vec)fill;
}

INLINE float scoreFactor(Size dim) { return LOG2_E / __builtin_sqrtf(dim); }

/** Copies the queries' vectors in `base`, times `factor`, to [dim, query]. */
static void packColumns(const Block *b, const float *base, float factor, float *to) {
  for (Size query = 0; query < b->queries; query += 16)
    for (Size d = 0; d < b->dim; d += 16) {
      Vec x[16];
      FOR_UNROLLED (int i = 0; i < 16; i++) x[i] = load(base + b->indices[query + i] * b->dim + d);
      transpose(x);
      FOR_UNROLLED (int i = 0; i < 16; i++) store(to + (d + i) * QUERIES + query, x[i] * factor);
    }
}

/** Multiplies some keys' vectors in `base` with the `columns` of the queries that see them. */
static void scoreKeys(const Block *b, Size key, Size count, const float *base, const float *columns,
                      float *scores) {
  const Range queries = queriesSeeing(b, key, count);
  const Size first = queries.first & ~15;
  Strip s = {
      .b = columns + first,
      .depth = b->dim,
      .aStep = 1,
      .bStep = QUERIES,
      .bNext = TILE_COLUMNS,
      .alpha = 1,
      .prefetch = (const char *)b,
  };
  for (Size i = 0; i < count; i++) {
    s.a[i] = base + b->slots[key + i] * b->stride, s.c[i] = scores + (key + i) * QUERIES + first;
  }
  multiplyStrip(&s, count, roundUp(queries.end, 16) - first);
}

/** Copies the listed keys' vectors in `base` to `keyRows`. */
static void gatherKeyRows(Block *b, const float *base) {
  for (Size key = 0, keys = b->keys, pitch = b->pitch; key < keys; key++) {
    const float *from = base + b->slots[key] * b->stride;
    for (Size d = 0; d < pitch; d += 16) store(b->keyRows + key * pitch + d, load(from + d));
  }
}

/** Adds `weights[key, query]ᵀ · keyRows` to the sums of the 16 queries from `query` on. */
static void addWeightedRows(Block *b, const float *weights, Range keys, Size query) {
  Strip s = {
      .b = b->keyRows + keys.first * b->pitch,
      .depth = keys.end - keys.first,
      .aStep = QUERIES,
      .bStep = b->pitch,
      .bNext = TILE_COLUMNS,
      .hasStart = 1,
      .alpha = 1,
      .prefetch = (const char *)b,
  };
  multiplyRows(&s, weights + keys.first * QUERIES + query, 1, b->sums + query * b->pitch, b->pitch,
               min(16, b->queries - query), b->pitch);
}

/** One step of 16 queries' online softmax: turns scores into weights, and rescales the sums. */
static void softmaxStep(Block *b, Range keys, Size query) {
  float *scores = b->scores + query;
  Vec oldTop = load(b->tops + query), top = oldTop, total = 0;
  for (Size key = keys.first; key < keys.end; key++) {
    Vec score = mask(b, key, query, load(scores + key * QUERIES), MASKED);
    store(scores + key * QUERIES, score), top = larger(top, score);
  }
  for (Size key = keys.first; key < keys.end; key++) {
    Vec weight = power2(load(scores + key * QUERIES) - top);
    store(scores + key * QUERIES, weight), total += weight;
  }
  Vec oldTotal = load(b->totals + query), shrink = power2(oldTop - top);
  store(b->tops + query, top), store(b->totals + query, madd(oldTotal, shrink, total));
  for (int i = 0; i < 16; i++) {
    float *sum = b->sums + (query + i) * b->pitch;
    if (shrink[i] != 1 && oldTotal[i] != 0) copyRow(sum, sum, b->pitch, shrink[i]);
  }
}

static void attendInTiles(Block *b, const float *q) {
  packColumns(b, q, scoreFactor(b->dim), b->queryColumns);
  while (listKeys(b)) {
    for (Size key = 0; key < b->keys; key += TILE_ROWS) {
      scoreKeys(b, key, min(TILE_ROWS, b->keys - key), b->k, b->queryColumns, b->scores);
    }
    gatherKeyRows(b, b->v);
    for (Size query = 0; query < b->queries; query += 16) {
      Range keys = keysSeen(b, query);
      if (keys.first == keys.end) continue;
      softmaxStep(b, keys, query), addWeightedRows(b, b->scores, keys, query);
    }
  }
}

/** Continues one query's online softmax over `count` slots. `dim` is a multiple of 16. */
INLINE void attendAlone(Block *b, Size dim, Size query, const float *q, const u32 *slots,
                        Size count) {
  const float factor = scoreFactor(dim), *k = b->k, *v = b->v;
  float *sum = b->sums + query * dim, top = b->tops[query], total = b->totals[query];
  for (Size first = 0, stride = b->stride; first < count; first += 16) {
    Size offsets[16], valid = min(16, count - first);
    FOR_UNROLLED (int i = 0; i < 16; i++) offsets[i] = slots[first + min(i, valid - 1)] * stride;
    Vec parts[4];
    FOR_UNROLLED (int part = 0; part < 4; part++) {
      Vec dots[4] = {0, 0, 0, 0};
      for (Size d = 0; d < dim; d += 16)
        FOR_UNROLLED (int i = 0; i < 4; i++) {
          dots[i] = madd(load(q + d), load(k + offsets[4 * part + i] + d), dots[i]);
        }
      parts[part] = foldFour(dots);
    }
    Vec low = ADD_PAIRS(parts[0], parts[1], 4), high = ADD_PAIRS(parts[2], parts[3], 4);
    Vec scores = ADD_PAIRS(low, high, 8) * factor;
    float newTop = __builtin_reduce_max(larger(scores, top)), shrink = power2(top - newTop)[0];
    Vec weights = keepSome(valid, power2(scores - newTop));
    top = newTop, total = total * shrink + sumLanes(weights);
    for (Size d = 0; d < dim; d += 16) {
      Vec sums[2] = {load(sum + d) * shrink, 0};
      FOR_UNROLLED (int i = 0; i < 16; i++) {
        sums[i % 2] = madd(weights[i], load(v + offsets[i] + d), sums[i % 2]);
      }
      store(sum + d, sums[0] + sums[1]);
    }
  }
  b->tops[query] = top, b->totals[query] = total;
}

/** The queries per key from which tiles pay, and the shortest tail that is taken off them. */
enum { LEAST_SHARING = 6, LEAST_TAIL = 12 };

/**
 * Leaves to the tiles only the part of each path that pays, as in decoding each row ends in keys of
 * its own. Sets `lengths` to that part, and returns whether there is any.
 */
static int cutTails(Block *b, Size firstMember, Size group) {
  if (b->dim % 16) return 1;
  Size pairs = 0, keys = 0;
  for (Size first = 0, end = group - firstMember; first < b->queries; first = end, end += group) {
    const Size full = b->lengths[first], shared = b->shared[first];
    const Size needed = max(shared, end < b->queries ? b->shared[end] : 0);
    const Size length = group < LEAST_SHARING && full >= needed + LEAST_TAIL ? needed : full;
    for (Size i = first; i < min(end, b->queries); i++, pairs += length) {
      b->lengths[i] = length;
      if (i > first) b->shared[i] = length;
    }
    keys += length - shared;
  }
  return keys > 0 && pairs >= LEAST_SHARING * keys;
}

/** One task of the forward pass: a range of blocks. Returns 0 if an index is out of bounds. */
static int attention(Task task, const Attention *p) {
  Block *b = task.scratch;
  const Size group = p->heads / p->kvHeads, all = p->rows * group, dim = p->dim;
  // One block for each of an odd number of key heads could not be shared evenly between threads.
  const Size size =
      p->kvHeads % 2 && all > 16 && all <= QUERIES ? divideUp(p->rows, 2) * group : QUERIES;
  const Size blocks = divideUp(all, size) * p->kvHeads,
             end = shareStart(blocks, task.index + 1, task.count);
  for (Size block = shareStart(blocks, task.index, task.count); block < end; block++) {
    const Size first = block / p->kvHeads * size, queries = min(size, all - first);
    if (!openBlock(b, p, block % p->kvHeads, first, queries)) return 0;
    Size fullLengths[QUERIES];
    for (Size i = 0; i < queries; i++) fullLengths[i] = b->lengths[i];
    // The first maximum is far above a masked score, which therefore gets no weight.
    for (Size i = 0; i < QUERIES; i += 16) store(b->tops + i, MASKED / 2), store(b->totals + i, 0);
    clearRow(b->sums, roundUp(queries, 16) * b->pitch);

    const int isTiled = cutTails(b, first % group, group);
    if (isTiled) attendInTiles(b, p->q);
    for (Size i = 0; i < queries; i++) {
      const Size done = isTiled ? b->lengths[i] : 0, left = fullLengths[i] - done;
      const float *q = p->q + b->indices[i] * dim;
      const u32 *tail = b->paths[i] + done;
      if (left && dim == 16)
        attendAlone(b, 16, i, q, tail, left);
      else if (left) {
        if ((first + i) % group == 0)
          for (Size j = 0; j < left; j++) prefetchSlot(b, tail[j]);
        attendAlone(b, dim, i, q, tail, left);
      }
    }
    for (Size i = 0; i < queries; i += 16) {
      store(b->logSums + i, madd(load(b->tops + i), LN_2, logarithm(load(b->totals + i))));
    }
    for (Size i = 0; i < queries; i++) {
      p->logSums[b->indices[i]] = b->logSums[i];
      copyRow(b->sums + i * b->pitch, p->out + b->indices[i] * dim, dim, 1 / b->totals[i]);
    }
  }
  return 1;
}

static void loadQueryGradients(Block *b, const Attention *p) {
  const Size dim = b->dim, pitch = b->pitch;
  packColumns(b, p->q, scoreFactor(dim), b->queryColumns);
  packColumns(b, p->dOut, 1, b->dOutColumns);
  clearRow(b->sums, b->queries * pitch);
  for (Size i = 0; i < roundUp(b->queries, 16); i++) {
    const Size at = b->indices[i] * dim;
    copyRow(p->dOut + at, b->dOutRows + i * pitch, pitch, 1);
    copyRow(p->q + at, b->queryRows + i * pitch, pitch, 1);
    b->deltas[i] = dot(p->dOut + at, p->out + at, dim);
    b->logSums[i] = p->logSums[b->indices[i]] * LOG2_E;
  }
}

/** Rebuilds some keys' weights in `scores`, and leaves the gradients of `q · k` in `dScores`. */
static void differentiateScores(Block *b, Size first, Size count, Range queries) {
  scoreKeys(b, first, count, b->k, b->queryColumns, b->scores);
  scoreKeys(b, first, count, b->v, b->dOutColumns, b->dScores);
  const float scale = 1 / __builtin_sqrtf(b->dim);
  for (Size query = queries.first & ~15; query < b->queries; query += 16) {
    const Vec logSums = load(b->logSums + query), deltas = load(b->deltas + query);
    for (Size key = first; key < first + count; key++) {
      float *score = b->scores + key * QUERIES + query,
            *dScore = b->dScores + key * QUERIES + query;
      // Later queries may see keys on both sides of these, and then sum over these too.
      if (query >= queries.end)
        store(dScore, 0);
      else {
        Vec weight = power2(mask(b, key, query, load(score), MASKED) - logSums);
        store(score, weight), store(dScore, weight * scale * (load(dScore) - deltas));
      }
    }
  }
}

/** Adds `weights[key, query] · rows[query, dim]` to the targets of some keys. */
static void addToKeys(const Block *b, const float *weights, Size count, Range queries,
                      const float *rows, float *const *targets) {
  Strip s = {
      .b = rows + queries.first * b->pitch,
      .depth = queries.end - queries.first,
      .aStep = 1,
      .bStep = b->pitch,
      .bNext = TILE_COLUMNS,
      .hasStart = 1,
      .alpha = 1,
      .prefetch = (const char *)b,
  };
  for (Size i = 0; i < count; i++)
    s.a[i] = weights + i * QUERIES + queries.first, s.c[i] = targets[i];
  multiplyStrip(&s, count, b->dim);
}

/**
 * One task of the backward pass: one key head of one chunk of rows. In preorder, a key that the
 * chunk sees is one of its own rows, or an ancestor of its first row. The ancestors' gradients go
 * to shares[chunk, position, kvHeads, 2, dim]. Returns 0 if an index is out of bounds.
 */
static int attentionBackward(Task task, const Attention *p) {
  Block *b = task.scratch;
  const Size chunk = task.index / p->kvHeads, kvHead = task.index % p->kvHeads, dim = p->dim;
  const Size chunks = task.count / p->kvHeads, group = p->heads / p->kvHeads,
             stride = p->kvHeads * dim;
  const Size firstRow = shareStart(p->rows, chunk, chunks),
             endRow = shareStart(p->rows, chunk + 1, chunks);
  const Size ancestors = p->positions[firstRow];
  if (ancestors > p->depth) return 0;
  float *dk = p->dk + kvHead * dim, *dv = p->dv + kvHead * dim;
  float *shares = p->shares + 2 * (chunk * p->depth * stride + kvHead * dim);
  for (Size i = 0; i < ancestors; i++) clearRow(shares + 2 * i * stride, 2 * dim);
  for (Size row = firstRow; row < endRow; row++) {
    clearRow(dk + row * stride, dim), clearRow(dv + row * stride, dim);
  }

  for (Size first = firstRow * group; first < endRow * group; first += QUERIES) {
    if (!openBlock(b, p, kvHead, first, min(QUERIES, endRow * group - first))) return 0;
    loadQueryGradients(b, p);
    while (listKeys(b)) {
      for (Size key = 0; key < b->keys; key += TILE_ROWS) {
        const Size count = min(TILE_ROWS, b->keys - key);
        const Range queries = queriesSeeing(b, key, count);
        float *dKeys[TILE_ROWS], *dValues[TILE_ROWS];
        for (Size i = 0; i < count; i++) {
          const Size slot = b->slots[key + i], position = p->positions[slot];
          if (slot >= firstRow)
            dKeys[i] = dk + slot * stride, dValues[i] = dv + slot * stride;
          else if (position >= ancestors)
            return 0;
          else
            dKeys[i] = shares + 2 * position * stride, dValues[i] = dKeys[i] + dim;
        }
        differentiateScores(b, key, count, queries);
        addToKeys(b, b->dScores + key * QUERIES, count, queries, b->queryRows, dKeys);
        addToKeys(b, b->scores + key * QUERIES, count, queries, b->dOutRows, dValues);
      }
      gatherKeyRows(b, b->k);
      for (Size query = 0; query < b->queries; query += 16) {
        Range keys = keysSeen(b, query);
        if (keys.first < keys.end) addWeightedRows(b, b->dScores, keys, query);
      }
    }
    for (Size i = 0; i < b->queries; i++) {
      copyRow(b->sums + i * b->pitch, p->dq + b->indices[i] * dim, dim, 1);
    }
  }
  return 1;
}
