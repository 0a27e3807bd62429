// For the interpreter: one vector of a product's sums, from operands as any template arranges them.
#include "common/batches.cl"
#include "common/triples.cl"

#define CHAINS 4

// A plain product has no `channels`, and its depth is one run. A convolution has a run for each tap
// of its window: see windows.cl. With a `span`, each batch sums only the next span of the depth.
// With a `panel`, b lies as [columns / panel][depth][panel], where an element may be a word of
// `word_bytes` codes. In an int8 product, a tap in the padding reads `filler`.
INLINE void multiply(PARAMETERS, long batch, long row, long column, int count, Reals *real_sums,
                     Wholes *whole_sums) {
    long k = batch * span, end = span ? min(k + span, depth) : depth;
    long line = MATRIX(a, batch), taps = depth;
    int y = 0, x = 0;
    if (channels) {
        y = row / out_width % out_height * stride_y - top;
        x = row % out_width * stride_x - left;
        line += row / out_width / out_height * a_1 + (depthwise ? column * a_4 : 0);
        taps = depthwise ? 1 : channels;
    } else {
        line += row * a_3;
    }
    long down = panel ? panel : b_3, across = panel ? 1 : b_4, a_across = depthwise ? a_4 : 0;
    long start = MATRIX(b, batch) + (panel ? column / panel * b_3 + column % panel : column * b_4);
    // A panel is filled up to whole vectors.
    int b_count = panel && column % LANES == 0 ? LANES : count;
    long tap = k / taps, channel = k % taps;
    int tap_y = channels ? tap / window_width : 0, tap_x = channels ? tap % window_width : 0;

    Reals reals = 0;
    Wholes wholes = 0;
    for (; k < end; k += taps - channel, channel = 0) {
        int i = y + tap_y * dilation_y, j = x + tap_x * dilation_x;
        if (++tap_x == window_width) tap_x = 0, tap_y++;
        bool is_outside = channels && ((uint)i >= (uint)height || (uint)j >= (uint)width);
        if (is_outside && !filler) continue;
        long from = line + i * a_2 + j * a_3 + channel * a_4, at = start + k * down;
        long length = min(taps - channel, end - k);
#define EACH_STEP NOT_UNROLLED for (; length; length--, from += a_4, at += down)
        if (!ON_CPU && in_triples) {
            global const ushort *triples = (global const ushort *)b + MATRIX(b, batch);
            long n = k;
            EACH_STEP reals += read_real(a, a_type, from) *
                               read_triple(triples + n / TRIPLE_STEP * b_3 + TRIPLE_AT(n, column)),
                n++;
        } else if (a_type == STORED_f32 && b_type == STORED_f32 && !depthwise) {
#if LANES > 1
            // With a single sum, each multiplication would wait for the one before.
            if (across == 1 && b_count == LANES) {
                Reals sums[CHAINS] = {reals};
                NOT_UNROLLED for (; length >= CHAINS; length -= CHAINS)
                    FOR_UNROLLED (int n = 0; n < CHAINS; n++, from += a_4, at += down) sums[n] +=
                    read_real(a, STORED_f32, from) * load_reals(b, STORED_f32, at, 1, LANES);
                reals = sums[0];
                FOR_UNROLLED (int n = 1; n < CHAINS; n++) reals += sums[n];
            }
#endif
            EACH_STEP reals +=
                read_real(a, STORED_f32, from) * load_reals(b, STORED_f32, at, across, b_count);
        } else if (IS_REAL(a_type)) {
            EACH_STEP reals += load_reals(a, a_type, from, a_across, count) *
                               load_reals(b, b_type, at, across, count);
        } else if (ON_CPU && word_bytes) {
            at = (start - column % panel + k * panel) / word_bytes + column % panel;
            NOT_UNROLLED for (; length > 0; length -= word_bytes, at += panel) {
                Wholes words = gather_wholes(b, word_bytes == 4 ? STORED_i32 : STORED_i16,
                                             POSITIONS(at, 1, count));
                NOT_UNROLLED for (int n = 0; n < word_bytes; n++, from += a_4) {
                    int code = is_outside ? filler : read_whole(a, a_type, from);
                    wholes += CONVERT(long)(code * CONVERT(int)(CONVERT(char)(words >> 8 * n)));
                }
            }
        } else {
            EACH_STEP {
                Wholes first = filler;
                if (!is_outside) first = gather_wholes(a, a_type, POSITIONS(from, a_across, count));
                Wholes second = gather_wholes(b, b_type, POSITIONS(at, across, count));
                wholes = AS(long)(AS(ulong)(wholes) + AS(ulong)(first) * AS(ulong)(second));
            }
        }
    }
    *real_sums = reals;
    *whole_sums = wholes;
}

// softmax(scale * a * transpose(keys) + bias) * b, by an online softmax.
INLINE Reals attend(PARAMETERS, long batch, long row, long column, int count) {
    long range = depth << 32; // See daemon/compiler/ir/attention.h.
    if (ranges_type) range = ((global const long *)ranges)[MATRIX(ranges, batch) + row * ranges_3];
    long k = range & 0x7FFFFFFF, end = min(range >> 32, depth);
    long query = MATRIX(a, batch) + row * a_3, key = MATRIX(keys, batch) + k * keys_3;
    long value = MATRIX(b, batch) + k * b_3 + column * b_4;
    long offset = MATRIX(bias, batch) + row * bias_3 + k * bias_4;
    Reals sums = 0;
    float maximum = -INFINITY, total = 0;
    NOT_UNROLLED for (; k < end; k++, key += keys_3, value += b_3, offset += bias_4) {
        Reals products = 0;
        float score = 0;
        long j = 0;
#if LANES > 1
        NOT_UNROLLED for (; j + LANES <= features; j += LANES) products +=
            load_reals(a, a_type, query + j * a_4, a_4, LANES) *
            load_reals(keys, keys_type, key + j * keys_4, keys_4, LANES);
        COMBINE_ACROSS(float, across, products, a + b);
        score = across;
#endif
        NOT_UNROLLED for (; j < features; j++) score +=
            read_real(a, a_type, query + j * a_4) * read_real(keys, keys_type, key + j * keys_4);
        float shift = bias_type ? read_real(bias, bias_type, offset) : 0;
        score = shift <= highest_mask ? shift : score * scale + shift;
        if (score > maximum) {
            float rescale = exp(maximum - score);
            sums *= rescale;
            total *= rescale;
            maximum = score;
        }
        float weight = exp(score - (maximum == -INFINITY ? 0 : maximum)) * weight_factor;
        sums += weight * load_reals(b, b_type, value, b_4, count);
        total += weight;
    }
    bool is_empty = zeroes_nans ? !(total > 0) : zeroes_empty_rows && total == 0;
    return is_empty ? (Reals)0 : sums / total;
}
