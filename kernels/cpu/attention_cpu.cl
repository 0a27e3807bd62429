// softmax(scale * a * transpose(keys) + bias) * b on a CPU, by an online softmax that stores no
// scores.
//
// A work-item takes two vectors' worth of queries, one to a lane, and passes over the keys BLOCK at
// a time. So the softmax needs no work across lanes, and keys and values are read as they lie.
#include "common/batches.cl"

#define BLOCK (12 * TILE)
#define EACH_VECTOR FOR_UNROLLED (int v = 0; v < 2; v++)
#define EACH_OF_TILE FOR_UNROLLED (int t = 0; t < TILE; t++)

// Adds to `tile` the product of TILE lines of x with `vectors`. Lines past the end repeat the last.
#define MULTIPLY(tile, x, start, first, lines, line_stride, length, stride, vectors)               \
    __typeof__(&*x) runs[TILE];                                                                    \
    EACH_OF_TILE runs[t] = x + (start) + min(first + t, lines - 1) * line_stride;                  \
    for (long k = 0; k < length; k++) {                                                            \
        EACH_OF_TILE {                                                                             \
            float factor = PASTE(read_, TYPE_##x)(runs[t] + k * stride);                           \
            EACH_VECTOR tile[t][v] += factor * vectors[k][v];                                      \
        }                                                                                          \
    }

KERNEL {
    UNPACK_PARAMETERS
    index bands = CEIL_DIV(rows, 2 * LANES), batch = GLOBAL_ID / bands;
    index top = GLOBAL_ID % bands * 2 * LANES;
    int count = min(rows - top, (index)(2 * LANES));
    a += MATRIX(a, batch);
    keys += MATRIX(keys, batch);
    b += MATRIX(b, batch);

    Real queries[HEAD][2], scores[BLOCK][2], sums[HEAD + TILE][2], maxima[2], totals[2];
    for (int k = 0; k < features; k++) EACH_VECTOR queries[k][v] = 0;
    for (int i = 0; i < count; i++)
        for (int k = 0; k < features; k++)
            ((float *)queries[k])[i] = READ(a, (top + i) * a_3 + k * a_4);
    for (int j = 0; j < columns + TILE; j++) EACH_VECTOR sums[j][v] = 0;
    EACH_VECTOR maxima[v] = -INFINITY, totals[v] = 0;

    for (index first = 0; first < depth; first += BLOCK) {
        index length = min(depth - first, (index)BLOCK);
        for (index n = 0; n < length; n += TILE) {
            Real tile[TILE][2];
            EACH_OF_TILE EACH_VECTOR tile[t][v] = 0;
            MULTIPLY(tile, keys, first * keys_3, n, length, keys_3, features, keys_4, queries);
            EACH_OF_TILE EACH_VECTOR scores[n + t][v] = tile[t][v] * scale;
        }

        Real rescales[2];
#pragma nounroll
        for (int v = 0; v < 2; v++) {
            Real maximum = maxima[v], total = 0;
            for (index n = 0; n < length; n++) {
#if BIASED
                int lead = min(v * LANES, count - 1);
                index at = MATRIX(bias, batch) + (top + lead) * bias_3 + (first + n) * bias_4;
                scores[n][v] +=
                    bias_3 ? LOAD(bias, at, bias_3, min(count - lead, LANES)) : READ(bias, at);
#endif
                maximum = scores[n][v] > maximum ? scores[n][v] : maximum;
            }
            Real offset = maximum == -INFINITY ? 0.0f : maximum;
            for (index n = 0; n < length; n++)
                total += scores[n][v] = vector_exp(scores[n][v] - offset);
            rescales[v] = vector_exp(maxima[v] - offset);
            totals[v] = totals[v] * rescales[v] + total;
            maxima[v] = maximum;
        }

        for (index j = 0; j < columns; j += TILE) {
            Real tile[TILE][2];
            EACH_OF_TILE EACH_VECTOR tile[t][v] = 0;
            MULTIPLY(tile, b, first * b_3, j, columns, b_4, length, b_3, scores);
            EACH_OF_TILE EACH_VECTOR sums[j + t][v] = sums[j + t][v] * rescales[v] + tile[t][v];
        }
    }

    for (int i = 0; i < count; i++) {
        float total = ((float *)totals)[i];
        bool empty = ZEROES_EMPTY_ROWS && !(total > 0);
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
