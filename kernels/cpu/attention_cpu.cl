// Attention of many queries on a CPU.
//
// A work-item takes two vectors' worth of queries, one to a lane, and passes over the keys BLOCK at
// a time. So the softmax needs no work across lanes. Keys and values are read as they lie, unless
// they are STAGED: then each block of them is first gathered and widened.
#include "cpu/attention_weights.cl"

#define BLOCK (12 * TILE)
#define EACH_VECTOR FOR_UNROLLED (int v = 0; v < 2; v++)
#define EACH_OF_TILE FOR_UNROLLED (int t = 0; t < TILE; t++)

// Names the block of x that starts at the key `first`, and its strides. Its rows are `width` long.
#if STAGED
#define TAKE_BLOCK(block, x, width)                                                                \
    for (int n = 0; n < length; n++) {                                                             \
        index at = KEY_AT(x, first + n);                                                           \
        for (int k = 0; k < width; k += LANES)                                                     \
            staged[n][k / LANES] = LOAD(x, at + k * x##_4, x##_4, min((int)width - k, LANES));     \
    }                                                                                              \
    const float *block = (const float *)staged;                                                    \
    index block##_down = HEAD, block##_across = 1
#else
#define TAKE_BLOCK(block, x, width)                                                                \
    global const float *block = x + KEY_AT(x, first);                                              \
    index block##_down = x##_3, block##_across = x##_4
#endif

// Adds to `tile` the product of TILE lines of x with `vectors`. Lines past the end repeat the last.
#define MULTIPLY(tile, x, first, lines, line_stride, length, stride, vectors)                      \
    __typeof__(&*x) runs[TILE];                                                                    \
    EACH_OF_TILE runs[t] = x + min(first + t, lines - 1) * line_stride;                            \
    for (long k = 0; k < length; k++) {                                                            \
        EACH_OF_TILE {                                                                             \
            float factor = runs[t][k * stride];                                                    \
            EACH_VECTOR tile[t][v] += factor * vectors[k][v];                                      \
        }                                                                                          \
    }

KERNEL {
    UNPACK_PARAMETERS
    // Under a causal mask the last queries take longest, so they go first.
    index bands = CEIL_DIV(rows, 2 * LANES), batch = GLOBAL_ID / bands;
    index top = (bands - 1 - GLOBAL_ID % bands) * 2 * LANES;
    int count = min(rows - top, (index)(2 * LANES));
    MOVE_TO(batch);

    Real queries[HEAD][2], scores[BLOCK][2], sums[HEAD + TILE][2], maxima[2], totals[2];
    Real staged[STAGED ? BLOCK : 1][HEAD / LANES];
    for (int k = 0; k < features; k++) EACH_VECTOR queries[k][v] = 0;
    for (int i = 0; i < count; i++)
        for (int k = 0; k < features; k++)
            ((float *)queries[k])[i] = READ(a, (top + i) * a_3 + k * a_4);
    for (int j = 0; j < columns + TILE; j++) EACH_VECTOR sums[j][v] = 0;
    EACH_VECTOR maxima[v] = -INFINITY, totals[v] = 0;

    int4 all = union_of_ranges(ARGUMENTS, top, count);
    int2 plain = all.xy; // The keys that need no mask for any of the queries.
    Real begins[2], ends[2];
#pragma nounroll
    for (int i = 0; RANGED && i < 2 * LANES; i++) {
        int4 range = range_of(ARGUMENTS, top + min(i, count - 1));
        ((float *)begins)[i] = range.x, ((float *)ends)[i] = range.y;
        plain = (int2)(max(plain.x, range.x), min(plain.y, range.y));
    }

    for (index first = all.x; first < all.y; first += BLOCK) {
        index length = min(all.y - first, (index)BLOCK);
        TAKE_BLOCK(key, keys, features);
        for (index n = 0; n < length; n += TILE) {
            Real tile[TILE][2];
            EACH_OF_TILE EACH_VECTOR tile[t][v] = 0;
            MULTIPLY(tile, key, n, length, key_down, features, key_across, queries);
            EACH_OF_TILE EACH_VECTOR scores[n + t][v] = tile[t][v] * scale;
        }

        Real rescales[2];
#pragma nounroll
        for (int v = 0; v < 2; v++) {
            Real maximum = maxima[v], total = 0;
#if BIASED
            int lead = min(v * LANES, count - 1);
            for (index n = 0; all.z && n < length; n++) {
                index at = (top + lead) * bias_3 + (first + n) * bias_4;
                Real shift =
                    bias_3 ? LOAD(bias, at, bias_3, min(count - lead, LANES)) : READ(bias, at);
                scores[n][v] = WITH_BIAS(scores[n][v], shift);
            }
#endif
            bool is_masked = RANGED && (first < plain.x || first + length > plain.y);
            for (index n = 0; is_masked && n < length; n++) {
                float number = first + n;
                scores[n][v] =
                    (begins[v] <= number) & (number < ends[v]) ? scores[n][v] : -INFINITY;
            }
            for (index n = 0; n < length; n++)
                maximum = scores[n][v] > maximum ? scores[n][v] : maximum;
            Real offset = OFFSET_FOR(maximum);
            for (index n = 0; n < length; n++)
                total += scores[n][v] = weights_of(scores[n][v] - offset, WEIGHT_FACTOR);
            rescales[v] = vector_exp(maxima[v] - offset);
            totals[v] = totals[v] * rescales[v] + total;
            maxima[v] = maximum;
        }

        TAKE_BLOCK(value, b, columns);
        for (index j = 0; j < columns; j += TILE) {
            Real tile[TILE][2];
            EACH_OF_TILE EACH_VECTOR tile[t][v] = 0;
            MULTIPLY(tile, value, j, columns, value_across, length, value_down, scores);
            EACH_OF_TILE EACH_VECTOR sums[j + t][v] = sums[j + t][v] * rescales[v] + tile[t][v];
        }
    }

    for (int i = 0; i < count; i++) {
        float total = ((float *)totals)[i];
        bool empty = IS_EMPTY(total);
#if COMPUTES_VECTORS
        for (int j = 0; j < columns; j += LANES) {
            int real = min(columns - j, (index)LANES);
            Real mixed;
            EACH_LANE mixed[lane] = ((float *)sums[j + min(lane, real - 1)])[i];
            compute(ARGUMENTS, batch, top + i, j, real, empty ? (Real)0 : mixed / total);
        }
#else
        for (int j = 0; j < columns; j++)
            compute(ARGUMENTS, batch, top + i, j, 1, empty ? 0 : ((float *)sums[j])[i] / total);
#endif
    }
}
