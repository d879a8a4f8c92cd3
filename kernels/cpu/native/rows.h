// The kernels that treat each row on its own: RMSNorm, `splitHeads` and SwiGLU, with their
// gradients. A task takes a range of rows.

#define FOR_ROWS(row, rows, task)                               \
  for (Size row = shareStart(rows, task.index, task.count),     \
            end = shareStart(rows, task.index + 1, task.count); \
       row < end; row++)

INLINE float inverseRms(const float *x, Size width, float epsilon) {
  return 1 / __builtin_sqrtf(dot(x, x, width) / width + epsilon);
}

INLINE void normRow(const float *x, const float *gain, float *y, Size width, float epsilon) {
  const float inverse = inverseRms(x, width, epsilon);
  for (Size i = 0; i < width; i += 16) {
    storeSome(y + i, width - i, load(x + i) * inverse * load(gain + i));
  }
}

/** `dx` may be `dy`. Adds to `dGain` unless it is null. */
INLINE void normRowBackward(const float *x, const float *gain, const float *dy, float *dx,
                            float *dGain, Size width, float epsilon, int accumulate) {
  const float inverse = inverseRms(x, width, epsilon);
  Vec along = 0;
  for (Size i = 0; i < width; i += 16) {
    along += keepSome(width - i, load(dy + i) * load(gain + i) * load(x + i));
  }
  const float correction = -sumLanes(along) * inverse / width;
  for (Size i = 0; i < width; i += 16) {
    Vec normed = load(x + i) * inverse, dOut = load(dy + i);
    Vec dNormed = madd(normed, correction, dOut * load(gain + i));
    storeSome(dx + i, width - i, madd(dNormed, inverse, accumulate ? load(dx + i) : (Vec)0.f));
    if (dGain) storeSome(dGain + i, width - i, madd(dOut, normed, load(dGain + i)));
  }
}

static void rmsNorm(Task task, const float *x, const float *gain, float *y, Size rows, Size width,
                    float epsilon) {
  FOR_ROWS (row, rows, task) normRow(x + row * width, gain, y + row * width, width, epsilon);
}

/** Unless `gainShares` is null, each task adds its share of the gain's gradient to its own row. */
static void rmsNormBackward(Task task, const float *x, const float *gain, const float *dy,
                            float *dx, float *gainShares, Size rows, Size width, float epsilon,
                            int accumulate) {
  float *share = gainShares ? gainShares + task.index * width : 0;
  FOR_ROWS (row, rows, task) {
    const Size at = row * width;
    normRowBackward(x + at, gain, dy + at, dx + at, share, width, epsilon, accumulate);
  }
}

/** Rotates a head by its angles, or back if `direction` is −1. `to` may be `from`. */
INLINE void rotate(const float *from, float *to, const float *angles, Size dim, float direction) {
  for (Size i = 0, half = dim / 2; i < half; i += 16) {
    Vec cos = load(angles + i), sin = load(angles + half + i) * direction;
    Vec first = load(from + i), second = load(from + half + i);
    storeSome(to + i, half - i, first * cos - second * sin);
    storeSome(to + half + i, half - i, madd(second, cos, first * sin));
  }
}

/** The arguments of `SplitHeads`. In the backward pass q, k and v hold their gradients. */
typedef struct {
  const float *qkv, *gains, *angles;
  const u32 *positions;
  float *q, *k, *v, *dQkv, *gainShares, epsilon;
  Size rows, heads, kvHeads, dim, angleRows;
} Heads;

/** One task of either pass. Returns 0 if a position has no angles. */
INLINE int splitHeads(Task task, int isBackward, Heads p) {
  const Size dim = p.dim, kvWidth = p.kvHeads * dim;
  FOR_ROWS (row, p.rows, task) {
    if (p.positions[row] >= p.angleRows) return 0;
    const float *angles = p.angles + p.positions[row] * dim;
    float *head = p.q + row * p.heads * dim, *values = p.v + row * kvWidth;
    Size at = row * (p.heads * dim + 2 * kvWidth), gain = 0;
    for (Size i = 0; i < p.heads + p.kvHeads; i++, head += dim, at += dim) {
      if (i == p.heads) head = p.k + row * kvWidth, gain = dim;
      if (!isBackward) {
        if (p.gains) normRow(p.qkv + at, p.gains + gain, head, dim, p.epsilon);
        rotate(p.gains ? head : p.qkv + at, head, angles, dim, 1);
        continue;
      }
      float *to = p.dQkv + at,
            *share = p.gainShares ? p.gainShares + task.index * 2 * dim + gain : 0;
      rotate(head, to, angles, dim, -1);
      if (p.gains) normRowBackward(p.qkv + at, p.gains + gain, to, to, share, dim, p.epsilon, 0);
    }
    if (isBackward)
      copyRow(values, p.dQkv + at, kvWidth, 1);
    else
      copyRow(p.qkv + at, values, kvWidth, 1);
  }
  return 1;
}

INLINE Vec sigmoid(Vec x) { return 1 / (1 + power2(larger(-88.f, x) * -LOG2_E)); }

/** SwiGLU into `out`. In the backward pass `out` holds dOut, and `gateUp` becomes its gradient. */
INLINE void swiglu(Task task, int isBackward, float *gateUp, float *out, Size rows, Size width) {
  FOR_ROWS (row, rows, task) {
    float *gates = gateUp + 2 * row * width, *ups = gates + width, *outs = out + row * width;
    for (Size i = 0; i < width; i += 16) {
      Vec gate = load(gates + i), up = load(ups + i), open = sigmoid(gate), silu = gate * open;
      if (!isBackward)
        storeSome(outs + i, width - i, silu * up);
      else {
        Vec dOut = load(outs + i);
        storeSome(gates + i, width - i, dOut * up * madd(silu, 1 - open, open));
        storeSome(ups + i, width - i, dOut * silu);
      }
    }
  }
}
