// How a bucket's padding passes through the operators that are a whole attention. Most take a bias,
// which hides the padding.
#include <math.h>

#include "daemon/compiler/onnx/buckets/bucket.h"
#include "daemon/compiler/onnx/operators/contrib_attention.h"

// The numbers of an operator's inputs. Its pasts are consecutive, and extend into its outputs from
// the second on.
struct attention_inputs {
    size_t first_past, past_count, bias;
    size_t mask; // Another input with a number for each key, or 0.
};

static axis_set last_axis(tensor x) { return AXIS(rank_of(x)) >> 1; }

// Hides the keys that are not `visible`. An operator's last inputs may have been left out.
static void hide_keys(const struct padded_call *padded, size_t index, tensor visible, tensor keys) {
    struct operator_call *call = padded->call;
    struct padded *bias = &padded->inputs[index];
    if (!bias->x) bias->x = like(keys, 0);
    require(padded, bias->x->type == CLD_BOOL || type_is_float(bias->x->type));
    bias->x = where(visible, bias->x, like(bias->x, bias->x->type == CLD_BOOL ? 0 : -INFINITY));
    call->input_count = MAX(call->input_count, index + 1);
    call->inputs = ARENA_NEW(&call->graph->arena, tensor, call->input_count);
}

// A mask must have a number for each of the keys, whose number follows the slack.
static void check_mask(const struct padded_call *padded, struct padded mask, int64_t keys) {
    require(padded, !mask.x || (mask.axes && mask.axes == last_axis(mask.x) &&
                                size_of(mask.x, -1) == keys));
}

// The operator appends to the past as it is, so its keys are the past, the padding and the new
// keys. Masks are brought to that order, and the outputs back from it.
static struct padded attend_with_past(const struct padded_call *padded,
                                      struct attention_inputs inputs) {
    struct operator_call *call = padded->call;
    const struct padded *pasts = &padded->inputs[inputs.first_past];
    lower_plainly(padded);
    require(padded, pasts->x && wants_output(call, 1) && !wants_output(call, 3));
    int axis = rank_of(pasts->x) - 2;
    for (size_t i = 0; i < inputs.past_count; i++) require(padded, pasts[i].axes == AXIS(axis));
    int64_t old = size_of(pasts->x, axis), keys = size_of(call->outputs[1], axis);
    require(padded, keys > old);

    tensor key = shared_iota(padded->bucket, keys),
           is_new = less_equal(integer(call->graph, old), key);
    tensor source = where(is_new, subtract(key, padded->bucket->slack), key);
    size_t masks[] = {inputs.bias, inputs.mask};
    for (size_t i = 0; i < LENGTH(masks) && masks[i]; i++) {
        struct padded *mask = &padded->inputs[masks[i]];
        check_mask(padded, *mask, keys);
        require(padded, !mask->x || i == 0 || rank_of(mask->x) > 1);
        if (mask->x) mask->x = gather(mask->x, source, -1);
    }
    tensor is_cached = less(key, true_size(padded->bucket, *pasts, axis));
    hide_keys(padded, inputs.bias, binary(OR, is_cached, is_new), pasts->x);
    for (size_t i = inputs.first_past; i < inputs.first_past + inputs.past_count; i++)
        padded->inputs[i] = zero_filled(padded->bucket, padded->inputs[i]);

    tensor y = lower_plainly(padded);
    for (size_t i = 0; i < inputs.past_count; i++)
        if (wants_output(call, 1 + i))
            padded->outputs[1 + i] = append_to_past(
                padded->bucket, pasts[i], slice(call->outputs[1 + i], axis, old, keys - old, 1));
    return (struct padded){y};
}

// The inputs of ONNX's own Attention.
enum { KEYS_INPUT = 1, VALUES_INPUT, MASK_INPUT, PAST_INPUT, LENGTHS_INPUT = 6 };

// For a model that has appended to its cache itself.
static struct padded attend_to_padded_keys(const struct padded_call *padded) {
    struct operator_call *call = padded->call;
    struct padded *keys = &padded->inputs[KEYS_INPUT], *values = &padded->inputs[VALUES_INPUT];
    for (size_t i = 1; i < call->output_count; i++) require(padded, !wants_output(call, i));
    for (size_t i = PAST_INPUT; i <= LENGTHS_INPUT; i++) require(padded, !padded->inputs[i].x);
    require(padded, keys->axes == last_axis(keys->x) >> 1 && values->axes &&
                        values->axes == last_axis(values->x) >> 1);
    struct padded key = {iota(call->graph, size_of(keys->x, -2)), AXIS(0)};
    check_mask(padded, padded->inputs[MASK_INPUT], count_of(key.x));
    hide_keys(padded, MASK_INPUT, is_real(padded->bucket, key), keys->x);
    *keys = zero_filled(padded->bucket, *keys);
    *values = zero_filled(padded->bucket, *values);
    return (struct padded){lower_plainly(padded)};
}

// A window would count the padding between the past and the new keys.
static struct padded pad_attention(const struct padded_call *padded) {
    if (padded->inputs[KEYS_INPUT].axes) return attend_to_padded_keys(padded);
    require(padded, !padded->inputs[VALUES_INPUT].axes &&
                        int_attribute(padded->call, "left_window_size", -1) < 0);
    return attend_with_past(padded, (struct attention_inputs){PAST_INPUT, 2, MASK_INPUT});
}

static struct padded pad_projecting_attention(const struct padded_call *padded) {
    return attend_with_past(padded, (struct attention_inputs){4, 1, 5, 3});
}

static struct padded pad_multi_head_attention(const struct padded_call *padded) {
    return attend_with_past(padded, (struct attention_inputs){6, 2, 5, 4});
}

// The operator finds its keys by each sequence's length, and so never meets the padding. The cache
// must grow by the new tokens.
static struct padded pad_group_query_attention(const struct padded_call *padded) {
    struct operator_call *call = padded->call;
    struct bucket *bucket = padded->bucket;
    const struct padded *pasts = &padded->inputs[PAST_KEYS], *total = &padded->inputs[TOTAL_LENGTH];
    lower_plainly(padded); // It checks the shapes.
    require(padded, pasts[0].axes == AXIS(TOKEN) && pasts[1].axes == AXIS(TOKEN) && total->slopes &&
                        total->slopes[0] == 1);
    struct grouped_step step = read_grouped_step(call, bucket->slack);
    require(padded, step.total == size_of(pasts->x, TOKEN) + size_of(step.heads.keys, TOKEN));
    if (call->input_count > SCORE_BIAS) check_mask(padded, padded->inputs[SCORE_BIAS], step.total);

    struct padded keys = write_into_past(bucket, pasts[0], step.heads.keys, step.cached);
    struct padded values = write_into_past(bucket, pasts[1], step.heads.values, step.cached);
    if (wants_output(call, 1)) padded->outputs[1] = keys;
    if (wants_output(call, 2)) padded->outputs[2] = values;
    return (struct padded){attend_to_cache(call, step, keys.x, values.x)};
}

#define INPUTS(first, last) (INPUT_AT((last) + 1) - INPUT_AT(first))

const struct padding_rule attention_padding_rules[] = {
    {"Attention", pad_attention, INPUTS(KEYS_INPUT, PAST_INPUT + 1), .past = 1 + PAST_INPUT,
     .present = 1},
    {"Attention", pad_projecting_attention, INPUTS(3, 5), .domain = CONTRIB_DOMAIN, 1 + 4, 1},
    {"MultiHeadAttention", pad_multi_head_attention, INPUTS(4, 7), .domain = CONTRIB_DOMAIN, 1 + 6,
     1},
    {"GroupQueryAttention", pad_group_query_attention,
     INPUTS(PAST_KEYS, PAST_VALUES) | INPUT_AT(SCORE_BIAS), INPUT_AT(TOTAL_LENGTH), CONTRIB_DOMAIN,
     1 + PAST_KEYS, 1},
    {0},
};
