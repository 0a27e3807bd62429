// ONNX Runtime's forms of attention, and its rotary embedding.
#include "daemon/compiler/onnx/operators/contrib_attention.h"

#include <inttypes.h>
#include <math.h>

#include "daemon/compiler/onnx/operators/contrib_quantized.h"

enum { KEY = 3 }; // The last axis of scores.

// What all forms share

// A `scale` of 0 asks for the default.
static struct attention scaled_attention(struct operator_call *call, struct heads heads) {
    double scale = float_attribute(call, "scale", 0);
    return attention_among(call, heads,
                           scale ? scale : 1 / sqrt((double)size_of(heads.queries, FEATURE)));
}

static tensor joined_result(struct attention attention) {
    return join_heads(out_of_groups(attend(attention)));
}

// The number of each query, as [queries, 1].
static tensor query_numbers(struct attention attention) {
    return unsqueeze(iota(attention.queries->graph, size_of(attention.queries, ROW_AXIS)), AXIS(1));
}

// A number for each sequence, as i64 [batch, 1, 1, 1].
static tensor per_sequence(tensor numbers, int64_t batch) {
    return reshape(cast(numbers, CLD_I64), SHAPE(batch, 1, 1, 1));
}

// Which keys a padding mask allows. A vector gives each sequence's end, and then perhaps its start.
static tensor unpadded_keys(struct operator_call *call, tensor mask, tensor keys) {
    int64_t batch = size_of(keys, BATCH);
    if (rank_of(mask) == 2) return unsqueeze(less(like(mask, 0), mask), AXES(HEAD, KEY));
    if (rank_of(mask) == 3) return unsqueeze(less(like(mask, 0), mask), AXIS(HEAD));
    if (rank_of(mask) != 1) unsupported(call, "the mask has %d dimensions", rank_of(mask));
    if (count_of(mask) == 3 * batch + 2) unsupported(call, "the mask holds offsets of sequences");
    tensor key = iota(call->graph, size_of(keys, TOKEN));
    if (count_of(mask) != 2 * batch) return less(key, per_sequence(mask, batch));
    return binary(AND, less(key, per_sequence(slice(mask, 0, 0, batch, 1), batch)),
                  less_equal(per_sequence(slice(mask, 0, batch, batch, 1), batch), key));
}

// For Attention and MultiHeadAttention. Padding lowers a score by a finite amount, so a sequence of
// nothing but padding still has a result. The last query sees all keys, however many.
static struct attention masked_attention(struct operator_call *call, struct heads heads,
                                         tensor bias, tensor mask, int64_t past_tokens) {
    struct attention attention = scaled_attention(call, heads);
    add_to_bias(&attention, bias);
    if (mask) {
        tensor filler = number(call->graph, type_widened(heads.queries->type),
                               float_attribute(call, "mask_filter_value", -10000));
        add_to_bias(&attention,
                    where(unpadded_keys(call, mask, heads.keys), like(filler, 0), filler));
    }
    if (!int_attribute(call, "unidirectional", 0)) return attention;
    tensor query = query_numbers(attention);
    tensor is_last = equal(query, integer(call->graph, size_of(heads.queries, TOKEN) - 1));
    limit_keys(&attention, like(query, 0),
               where(is_last, integer(call->graph, size_of(heads.keys, TOKEN)),
                     plus(query, (double)past_tokens + 1)));
    return attention;
}

// Cuts [batch, tokens, the three `widths`] into queries, keys and values.
static struct heads split_projections(struct operator_call *call, tensor x, const int64_t *widths,
                                      int64_t kv_heads) {
    int64_t total = size_of(x, -1);
    if (MIN(MIN(widths[0], widths[1]), widths[2]) < 1 ||
        MAX(MAX(widths[0], widths[1]), widths[2]) > total ||
        widths[0] + widths[1] + widths[2] != total)
        refuse(call, "%s cannot be cut into queries, keys and values", shape_of(x));
    return (struct heads){
        split_heads(call, slice(x, 2, 0, widths[0], 1), required_int(call, "num_heads")),
        split_heads(call, slice(x, 2, widths[0], widths[1], 1), kv_heads),
        split_heads(call, slice(x, 2, widths[0] + widths[1], widths[2], 1), kv_heads)};
}

// Attention and QAttention, which project their input themselves

// `past` and the second output are [2, batch, heads, tokens, features]: keys, and then values.
static tensor self_attention(struct operator_call *call, tensor projected, tensor mask, tensor past,
                             tensor bias) {
    int64_t third = size_of(projected, -1) / 3;
    struct ints widths = ints_attribute(call, "qkv_hidden_sizes");
    if (widths.count && widths.count != 3) refuse(call, "qkv_hidden_sizes needs 3 values");
    struct heads heads = split_projections(
        call, projected, widths.count ? widths.items : (int64_t[]){third, third, third},
        required_int(call, "num_heads"));
    if (past) {
        if (rank_of(past) != HEADS_RANK + 1 || size_of(past, 0) != 2)
            refuse(call, "past is %s, not [2,batch,heads,tokens,features]", shape_of(past));
        heads.keys = CONCAT_OF(TOKEN, pick(past, 0, 0), heads.keys);
        heads.values = CONCAT_OF(TOKEN, pick(past, 0, 1), heads.values);
    }
    if (wants_output(call, 1))
        set_output(call, 1,
                   CONCAT_OF(0, unsqueeze(heads.keys, AXIS(0)), unsqueeze(heads.values, AXIS(0))));
    return joined_result(
        masked_attention(call, heads, bias, mask, past ? size_of(past, 1 + TOKEN) : 0));
}

static tensor lower_attention(struct operator_call *call) {
    tensor projected = matmul(ranked_input(call, 0, 3), ranked_input(call, 1, 2));
    return self_attention(call, add_bias_input(call, projected, 2), optional_input(call, 3),
                          optional_input(call, 4), optional_input(call, 5));
}

static tensor lower_quantized_attention(struct operator_call *call) {
    tensor x = dequantized(ranked_input(call, 0, 3), input(call, 3), optional_input(call, 6));
    tensor weights = dequantized(ranked_input(call, 1, 2), input(call, 4), optional_input(call, 7));
    tensor projected = cast(add_bias_input(call, matmul(x, weights), 2), input(call, 2)->type);
    return self_attention(call, projected, optional_input(call, 5), optional_input(call, 8), NULL);
}

// MultiHeadAttention

// One of the tensors that [batch, tokens, heads, count, features] holds, with its heads joined.
static tensor unpack(struct operator_call *call, tensor x, int64_t count, int64_t which) {
    if (rank_of(x) != 5 || size_of(x, 3) != count ||
        size_of(x, 2) != required_int(call, "num_heads"))
        refuse(call, "%s is not [batch,tokens,heads,%" PRId64 ",features]", shape_of(x), count);
    return merge_axes(pick(x, 3, which), 2, HEADS_RANK);
}

// Keys and values whose heads come split are those of an earlier run, and have their bias already.
static struct heads multi_head_inputs(struct operator_call *call) {
    tensor parts[3] = {input(call, 0), optional_input(call, 1), optional_input(call, 2)};
    int packed = !parts[1] ? 0 : !parts[2] ? 1 : 3;
    for (int i = packed; i < 3; i++)
        parts[i] = unpack(call, input(call, packed), 3 - packed, i - packed);
    tensor bias = optional_input(call, 3) ? ranked_input(call, 3, 1) : NULL;
    int64_t heads = required_int(call, "num_heads"), start = 0;
    for (int i = 0; i < 3; i++) {
        tensor x = parts[i];
        bool is_split = i > 0 && rank_of(x) == HEADS_RANK && size_of(x, HEAD) == heads;
        if (!is_split && rank_of(x) != 3) refuse(call, "input %d cannot be %s", i, shape_of(x));
        int64_t width = size_of(x, -1) * (is_split ? heads : 1);
        if (!is_split)
            parts[i] = split_heads(call, bias ? add(x, slice(bias, 0, start, width, 1)) : x, heads);
        start += width;
    }
    if (bias)
        graph_match(call->graph, start, count_of(bias), "the bias does not fit", input(call, 0),
                    bias);
    return (struct heads){parts[0], parts[1], parts[2]};
}

static tensor lower_multi_head_attention(struct operator_call *call) {
    struct heads heads = multi_head_inputs(call);
    int64_t past_tokens = prepend_past(call, &heads, 6);
    struct attention attention = masked_attention(call, heads, optional_input(call, 5),
                                                  optional_input(call, 4), past_tokens);
    if (wants_output(call, 3))
        set_output(
            call, 3,
            as_output(call, out_of_groups(masked_scores(attention, scaled_scores(attention)))));
    return joined_result(attention);
}

// GroupQueryAttention

static struct heads grouped_inputs(struct operator_call *call) {
    int64_t heads = required_int(call, "num_heads"), groups = required_int(call, "kv_num_heads");
    tensor x = ranked_input(call, 0, 3);
    if (optional_input(call, 1) || optional_input(call, 2)) {
        match_axis(1, "lengths differ", x, ranked_input(call, 1, 3));
        match_axis(1, "lengths differ", x, ranked_input(call, 2, 3));
        return (struct heads){split_heads(call, x, heads),
                              split_heads(call, input(call, 1), groups),
                              split_heads(call, input(call, 2), groups)};
    }
    if (MIN(heads, groups) < 1 || MAX(heads, groups) > size_of(x, 2))
        refuse(call, "%s cannot be cut into queries, keys and values", shape_of(x));
    int64_t features = size_of(x, 2) / (heads + 2 * groups);
    return split_projections(
        call, x, (int64_t[]){heads * features, groups * features, groups * features}, groups);
}

// `first` and the numbers after it, for each token of x.
static tensor positions_from(tensor first, tensor x) {
    return add(reshape(cast(first, CLD_I64), SHAPE(count_of(first), 1)),
               iota(x->graph, size_of(x, TOKEN)));
}

// A cache of `capacity` tokens: each sequence's `cached` first ones of `past`, the new ones, and
// zeros. A cache's unused part may hold anything, and a NaN there would spread in the product.
static tensor extend_cache(tensor past, tensor fresh, tensor cached, int64_t capacity) {
    int64_t tokens = size_of(fresh, TOKEN);
    tensor zero = like(fresh, 0);
    if (!cached) return pad_axis(fresh, TOKEN, 0, capacity - tokens, zero);
    match_axis(BATCH, "batches differ", past, fresh);
    match_axis(HEAD, "heads differ", past, fresh);
    match_axis(FEATURE, "features differ", past, fresh);
    past = pad_axis(past, TOKEN, 0, capacity - size_of(past, TOKEN), zero);
    tensor index = subtract(coordinate(past->graph, past->shape, TOKEN), cached);
    tensor appended = gather_elements(fresh, broadcast(index, past->shape), TOKEN);
    return where(less(index, like(index, 0)), past,
                 where(less(index, like(index, (double)tokens)), appended, zero));
}

// `lengths` and `cached` count each sequence's tokens after and before this step.
static void mask_cache(struct operator_call *call, struct attention *attention, tensor lengths,
                       tensor cached) {
    int64_t window = int_attribute(call, "local_window_size", -1);
    bool is_causal = int_attribute(call, "causal", 1);
    if (window < -1 || window == 0) refuse(call, "local_window_size is %" PRId64, window);
    if (window > 0 && !is_causal) refuse(call, "local_window_size needs causal attention");
    tensor query = query_numbers(*attention);
    tensor ends =
        is_causal ? minimum(plus(cached ? add(cached, query) : query, 1), lengths) : lengths;
    limit_keys(attention, window > 0 ? subtract(ends, integer(call->graph, window)) : like(ends, 0),
               ends);
}

static bool has_sinks(struct operator_call *call) {
    return optional_input(call, SINKS) || int_attribute(call, "smooth_softmax", 0) == 1;
}

// An attention sink is one more score in each row, whose probability goes to no key.
static tensor softmax_with_sinks(struct operator_call *call, tensor scores) {
    tensor sinks = optional_input(call, SINKS);
    struct shape heads = SHAPE(size_of(scores, HEAD), size_of(scores, HEAD + 1), 1, 1);
    sinks = sinks ? reshape(cast(sinks, scores->type), heads) : like(scores, 0);
    tensor peak = maximum(reduce(MAXIMUM, scores, AXIS(COLUMN_AXIS)), sinks);
    tensor weights = unary(EXP, subtract(scores, peak));
    tensor total = reduce(ADD, weights, AXIS(COLUMN_AXIS));
    return divide(weights, add(total, unary(EXP, subtract(sinks, peak))));
}

// A step with as many tokens as the total length is a prompt, in which shorter sequences are padded
// at their ends. Any other step adds all its tokens to every sequence.
struct grouped_step read_grouped_step(struct operator_call *call, tensor slack) {
    struct heads heads = grouped_inputs(call);
    int64_t tokens = size_of(heads.queries, TOKEN),
            total = host_int(call, input(call, TOTAL_LENGTH));
    tensor past_keys = NULL, cached = NULL;
    if (optional_input(call, PAST_KEYS) || optional_input(call, PAST_VALUES)) {
        past_keys = ranked_input(call, PAST_KEYS, HEADS_RANK);
        match_axis(TOKEN, "the lengths of the caches differ", past_keys,
                   ranked_input(call, PAST_VALUES, HEADS_RANK));
    }
    int64_t room = past_keys ? size_of(past_keys, TOKEN) : 0;
    if (tokens < 1 || total < tokens || total > room + tokens)
        refuse(call,
               "total_sequence_length is %" PRId64 ", with %" PRId64
               " new tokens and a cache of %" PRId64,
               total, tokens, room);
    tensor last = per_sequence(input(call, LAST_POSITIONS), size_of(heads.queries, BATCH));
    tensor most = subtract(integer(call->graph, total), slack);
    tensor lengths = plus(check_count(last, plus(most, -1)), 1);
    if (total > tokens)
        cached = check_count(plus(lengths, (double)-tokens), plus(most, (double)-tokens));

    if (int_attribute(call, "do_rotary", 0)) {
        tensor positions = optional_input(call, POSITIONS), x = heads.queries;
        if (!positions) positions = positions_from(cached ? cached : integer(call->graph, 0), x);
        else if (!cached) // ONNX Runtime reads only the first position of a prompt.
            positions = positions_from(slice(flatten(positions), 0, 0, 1, 1), x);
        struct rotation by = {input(call, COSINES), input(call, SINES), positions,
                              2 * size_of(input(call, COSINES), -1),
                              int_attribute(call, "rotary_interleaved", 0)};
        heads.queries = cast(rotate(call, widen(x), by), x->type);
        heads.keys = cast(rotate(call, widen(heads.keys), by), heads.keys->type);
    }
    return (struct grouped_step){heads, total, lengths, cached};
}

tensor attend_to_cache(struct operator_call *call, struct grouped_step step, tensor keys,
                       tensor values) {
    struct heads heads = {step.heads.queries, keys, values};
    struct attention attention = scaled_attention(call, heads);
    add_to_bias(&attention, optional_input(call, SCORE_BIAS));
    mask_cache(call, &attention, step.lengths, step.cached);
    double cap = float_attribute(call, "softcap", 0);
    if (!(cap > 0) && !has_sinks(call)) return joined_result(attention);
    tensor scores = masked_scores(attention, soft_capped(scaled_scores(attention), cap));
    tensor weights =
        has_sinks(call) ? softmax_with_sinks(call, scores) : attention_weights(attention, scores);
    return as_output(call, join_heads(mix_values(attention, weights)));
}

static tensor lower_group_query_attention(struct operator_call *call) {
    struct grouped_step step = read_grouped_step(call, integer(call->graph, 0));
    tensor caches[] = {step.heads.keys, step.heads.values};
    for (size_t i = 0; i < LENGTH(caches); i++) {
        tensor past = optional_input(call, PAST_KEYS + i);
        int64_t capacity = MAX(past ? size_of(past, TOKEN) : 0, step.total);
        tensor extended = extend_cache(past, caches[i], step.cached, capacity);
        set_output(call, 1 + i, extended);
        caches[i] = slice(extended, TOKEN, 0, step.total, 1);
    }
    return attend_to_cache(call, step, caches[0], caches[1]);
}

// Without num_heads, the tables say how many features a head has. A single position is that of the
// first token.
static tensor lower_rotary_embedding(struct operator_call *call) {
    if (float_attribute(call, "scale", 1) != 1) unsupported(call, "scale is not 1");
    struct rotation by = {ranked_input(call, 2, 2), input(call, 3), input(call, 1),
                          int_attribute(call, "rotary_embedding_dim", 0),
                          int_attribute(call, "interleaved", 0)};
    tensor x = float_input(call, 0);
    if (rank_of(x) != HEADS_RANK) {
        int64_t heads = size_of(ranked_input(call, 0, 3), 2) / MAX(2 * size_of(by.cosines, 1), 1);
        x = split_heads(call, x, by.features ? required_int(call, "num_heads") : heads);
    }
    if (rank_of(by.positions) < 2) by.positions = positions_from(by.positions, x);
    return packed_like(rotate(call, x, by), input(call, 0));
}

#define MASKED "mask_filter_value num_heads scale unidirectional"
#define MASKS "No mask of 4 dimensions, or with offsets of sequences."

OPERATOR_FAMILY(contrib_attention) = {
    {"Attention", lower_attention, 2, 6, 2, MASKED " qkv_hidden_sizes", .domain = CONTRIB_DOMAIN,
     .limits = MASKS, .lacking_inputs = "past_sequence_length",
     .lacking_attributes = "do_rotary past_present_share_buffer rotary_embedding_dim"},
    {"QAttention", lower_quantized_attention, 5, 9, 2, MASKED, .domain = CONTRIB_DOMAIN,
     .limits = MASKS, .lacking_attributes = "do_rotary past_present_share_buffer"},
    {"MultiHeadAttention", lower_multi_head_attention, 1, 8, 4, MASKED, .domain = CONTRIB_DOMAIN,
     .limits = MASKS, .lacking_inputs = "past_sequence_length cache_indirection"},
    // The epsilons belong to the norms' weights, and mean nothing without them.
    {"GroupQueryAttention", lower_group_query_attention, 1, 12, 4,
     "causal do_rotary k_norm_epsilon kv_num_heads local_window_size num_heads q_norm_epsilon "
     "qk_norm_epsilon rotary_interleaved scale smooth_softmax softcap",
     .domain = CONTRIB_DOMAIN,
     .lacking_inputs = "k_scale v_scale q_norm_weight k_norm_weight query_seqlens",
     .lacking_attributes =
         "k_quant_type kv_cache_bit_width qk_output sliding_window_cache v_quant_type"},
    {"RotaryEmbedding", lower_rotary_embedding, 4, 4, 1,
     "interleaved num_heads rotary_embedding_dim scale", .domain = CONTRIB_DOMAIN,
     .limits = "`scale` must be 1, and the tables have a column for each rotated pair.",
     .lacking_attributes = "is_packed_batching"},
    {0},
};
