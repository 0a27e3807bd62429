// softmax(scale * a * transpose(keys) + bias) * b for few queries, on any GPU.
//
// A work-group takes one query, and passes over the keys ITEMS at a time. First each work-item
// scores one key. Then teams of HEAD / 4 work-items share the values, four columns to each.
#include "common/batches.cl"

#define TEAMS (4 * ITEMS / HEAD)

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void run(KERNEL_PARAMETERS) {
    UNPACK_PARAMETERS
    local float weights[ITEMS], scratch[ITEMS], totals[TEAMS];
    local float4 shares[ITEMS];
    index batch = GROUP_ID / rows, row = GROUP_ID % rows;
    int item = get_local_id(0), team = item / (HEAD / 4), column = item % (HEAD / 4) * 4;
    a += MATRIX(a, batch) + row * a_3;
    keys += MATRIX(keys, batch);
    b += MATRIX(b, batch) + min((index)column, columns - 4);

    float4 sum = 0;
    float maximum = -INFINITY, total = 0;
    for (index first = 0; first < depth; first += ITEMS) {
        index key = first + item;
        float score = -INFINITY;
        if (key < depth) {
            float4 products = 0;
#pragma unroll 8
            for (index k = 0; k < features; k += 4)
                products += LOAD(a, k, 1, 4) * LOAD(keys, key * keys_3 + k, 1, 4);
            score = dot(products, (float4)1) * scale;
#if BIASED
            score += READ(bias, MATRIX(bias, batch) + row * bias_3 + key * bias_4);
#endif
        }
        float4 candidates = fmax(score, maximum);
        COMBINE_ACROSS(float, highest, candidates, fmax(a, b));
        float offset = highest == -INFINITY ? 0 : highest, rescale = exp(maximum - offset);
        maximum = highest;
        weights[item] = exp(score - offset);
        barrier(CLK_LOCAL_MEM_FENCE);

        sum *= rescale;
        total *= rescale;
#pragma unroll 8
        for (int n = team; n < min(depth - first, (index)ITEMS); n += TEAMS) {
            sum += weights[n] * LOAD(b, (first + n) * b_3, 1, 4);
            total += weights[n];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    shares[item] = sum;
    if (column == 0) totals[team] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item >= columns) return;
    float mixed = 0, all = 0;
    for (int n = 0; n < TEAMS; n++) {
        mixed += ((local const float *)shares)[n * HEAD + item];
        all += totals[n];
    }
    compute(ARGUMENTS, batch, row, item, 1, ZEROES_EMPTY_ROWS && !(all > 0) ? 0 : mixed / all);
}
