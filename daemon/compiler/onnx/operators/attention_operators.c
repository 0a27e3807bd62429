// Attention in its softmax and its linear form, and rotary position embedding.
#include "daemon/compiler/onnx/operators/attention_operators.h"

#include <inttypes.h>
#include <math.h>

#include "daemon/compiler/onnx/iteration.h"

enum scores_stage { RAW_SCORES, CAPPED_SCORES, MASKED_SCORES, PROBABILITIES };
enum update_rule { GATED = 1, DELTA = 2 }; // Bits, which may be combined.

tensor split_heads(struct operator_call *call, tensor x, int64_t heads) {
    if (heads < 1 || size_of(x, 2) % heads)
        refuse(call, "%s cannot be cut into %" PRId64 " heads", shape_of(x), heads);
    x = reshape(x, SHAPE(size_of(x, 0), size_of(x, 1), heads, size_of(x, 2) / heads));
    return move_axis(x, 2, HEAD);
}

tensor join_heads(tensor x) { return merge_axes(move_axis(x, HEAD, 2), 2, HEADS_RANK); }

// An input as [batch, heads, tokens, features]. An input of rank 3 packs as many heads as
// `attribute` says.
static tensor heads_input(struct operator_call *call, size_t index, const char *attribute) {
    tensor x = input(call, index);
    if (rank_of(x) == 3) return split_heads(call, x, required_int(call, attribute));
    return ranked_input(call, index, HEADS_RANK);
}

tensor packed_like(tensor y, tensor x) {
    return cast(rank_of(x) == 3 ? join_heads(y) : y, x->type);
}

void match_axis(int axis, const char *what, tensor a, tensor b) {
    graph_match(a->graph, size_of(a, axis), size_of(b, axis), what, a, b);
}

tensor in_groups(struct operator_call *call, tensor x, int64_t groups) {
    int64_t heads = size_of(x, HEAD);
    if (groups == 0 || heads % groups)
        refuse(call, "%" PRId64 " heads of queries cannot share %" PRId64 " of keys", heads,
               groups);
    return reshape(x, SHAPE(size_of(x, BATCH), groups, heads / groups, size_of(x, TOKEN),
                            size_of(x, FEATURE)));
}

tensor out_of_groups(tensor x) { return merge_axes(x, HEAD, HEAD + 2); }

int64_t prepend_past(struct operator_call *call, struct heads *heads, size_t index) {
    int64_t tokens = 0;
    if (optional_input(call, index) || optional_input(call, index + 1)) {
        tokens = size_of(ranked_input(call, index, HEADS_RANK), TOKEN);
        heads->keys = CONCAT_OF(TOKEN, input(call, index), heads->keys);
        heads->values = CONCAT_OF(TOKEN, input(call, index + 1), heads->values);
    }
    set_output(call, 1, heads->keys);
    set_output(call, 2, heads->values);
    return tokens;
}

struct attention attention_among(struct operator_call *call, struct heads heads, double scale) {
    match_axis(HEAD, "the heads of keys and values differ", heads.keys, heads.values);
    match_axis(BATCH, "batches differ", heads.queries, heads.keys);
    match_axis(BATCH, "batches differ", heads.queries, heads.values);
    return (struct attention){in_groups(call, heads.queries, size_of(heads.keys, HEAD)),
                              unsqueeze(heads.keys, AXIS(HEAD + 1)),
                              unsqueeze(heads.values, AXIS(HEAD + 1)), .scale = scale};
}

void add_to_bias(struct attention *attention, tensor term) {
    if (!term) return;
    struct shape grouped = attention->queries->shape,
                 scores = out_of_groups(attention->queries)->shape;
    grouped.dims[COLUMN_AXIS] = scores.dims[FEATURE] = size_of(attention->keys, ROW_AXIS);
    term = without_repeats(reshape(broadcast(term, scores), grouped));
    attention->bias = attention->bias ? add(widened_for(*attention, attention->bias),
                                            widened_for(*attention, term))
                                      : term;
}

void limit_keys(struct attention *attention, tensor begins, tensor ends) {
    tensor ranges = key_ranges(begins, ends, size_of(attention->keys, ROW_AXIS));
    struct shape shape =
        SHAPE(size_of(attention->queries, BATCH), 1, size_of(attention->queries, ROW_AXIS), 1);
    attention->ranges = unsqueeze(broadcast(ranges, shape), AXIS(HEAD));
}

tensor soft_capped(tensor scores, double cap) {
    return cap > 0 ? times(unary(TANH, times(scores, 1 / cap)), cap) : scores;
}

tensor mix_values(struct attention attention, tensor weights) {
    tensor values = widened_for(attention, attention.values);
    return out_of_groups(matmul(cast(weights, values->type), values));
}

// A mask that is too short for the keys forbids the rest.
static tensor bias_of_mask(tensor mask, tensor keys) {
    tensor forbidden = number(mask->graph, type_widened(keys->type), -INFINITY);
    if (mask->type == CLD_BOOL) mask = where(mask, like(forbidden, 0), forbidden);
    if (!type_is_float(mask->type)) mask = cast(mask, forbidden->type);
    if (!rank_of(mask) || size_of(mask, -1) == 1) return mask;
    return pad_axis(mask, rank_of(mask) - 1, 0, MAX(0, size_of(keys, TOKEN) - size_of(mask, -1)),
                    like(mask, -INFINITY));
}

static int64_t window_attribute(struct operator_call *call, const char *name) {
    int64_t size = int_attribute(call, name, -1);
    if (size < -1) refuse(call, "%s is %" PRId64 ", but must be -1 or more", name, size);
    return size;
}

// Forbids the keys that are padding, or too far behind or ahead of a query.
static void mask_by_position(struct operator_call *call, struct attention *attention,
                             int64_t past_tokens) {
    struct graph *graph = call->graph;
    int64_t tokens = size_of(attention->queries, ROW_AXIS),
            keys = size_of(attention->keys, ROW_AXIS);
    int64_t behind = window_attribute(call, "left_window_size");
    int64_t ahead = window_attribute(call, "right_window_size");
    if (int_attribute(call, "is_causal", 0)) ahead = 0;
    if (behind < 0 && ahead < 0 && !optional_input(call, 6)) return;

    tensor begins = integer(graph, 0), ends = integer(graph, keys);
    tensor first_query = integer(graph, past_tokens);
    if (optional_input(call, 6)) {
        if (optional_input(call, 4)) refuse(call, "nonpad_kv_seqlen cannot go with past keys");
        ends = reshape(cast(input(call, 6), CLD_I64),
                       SHAPE(size_of(attention->queries, BATCH), 1, 1, 1));
        first_query = plus(ends, (double)-tokens);
    }
    tensor query = add(first_query, unsqueeze(iota(graph, tokens), AXIS(1)));
    if (behind >= 0) begins = subtract(query, integer(graph, MIN(behind, INT32_MAX)));
    if (ahead >= 0) ends = minimum(ends, add(query, integer(graph, MIN(ahead, INT32_MAX) + 1)));
    limit_keys(attention, begins, ends);
}

static tensor lower_attention(struct operator_call *call) {
    struct heads heads = {heads_input(call, 0, "q_num_heads"), heads_input(call, 1, "kv_num_heads"),
                          heads_input(call, 2, "kv_num_heads")};
    int64_t past_tokens = prepend_past(call, &heads, 4);
    double scale = float_attribute(call, "scale", 1 / sqrt(size_of(heads.queries, FEATURE)));
    struct attention attention = attention_among(call, heads, scale);
    attention.zeroes_empty_rows = true;
    if (optional_input(call, 3)) add_to_bias(&attention, bias_of_mask(input(call, 3), heads.keys));
    mask_by_position(call, &attention, past_tokens);

    int64_t mode = int_attribute(call, "qk_matmul_output_mode", RAW_SCORES);
    if (mode < RAW_SCORES || mode > PROBABILITIES)
        refuse(call, "qk_matmul_output_mode is %" PRId64 ", not from 0 to 3", mode);
    double cap = float_attribute(call, "softcap", 0);
    // Softmax is never done in less than f32.
    bool is_in_f64 = type_attribute(call, "softmax_precision", CLD_F32) == CLD_F64;
    if (!(cap > 0) && !is_in_f64 && !wants_output(call, 3))
        return packed_like(out_of_groups(attend(attention)), input(call, 0));

    tensor stages[PROBABILITIES + 1] = {scaled_scores(attention)};
    stages[CAPPED_SCORES] = soft_capped(stages[RAW_SCORES], cap);
    tensor scores = stages[MASKED_SCORES] = masked_scores(attention, stages[CAPPED_SCORES]);
    stages[PROBABILITIES] =
        attention_weights(attention, is_in_f64 ? cast(scores, CLD_F64) : scores);
    set_output(call, 3, as_output(call, out_of_groups(stages[mode])));
    return packed_like(mix_values(attention, stages[PROBABILITIES]), input(call, 0));
}

// The cosines or sines for each token, as [batch, 1, tokens, pairs].
static tensor rotations_of(tensor table, tensor positions, tensor x, int64_t pairs) {
    if (rank_of(table) != (positions ? 2 : 3))
        graph_refute(x->graph, "a table of angles cannot have %d dimensions", rank_of(table));
    graph_match(x->graph, size_of(table, -1), pairs, "there is not one angle per pair", table, x);
    if (positions) table = gather(table, check_index(positions, size_of(table, 0)), 0);
    table = broadcast(table, SHAPE(size_of(x, BATCH), size_of(x, TOKEN), pairs));
    return unsqueeze(widen(table), AXIS(HEAD));
}

tensor rotate(struct operator_call *call, tensor x, struct rotation by) {
    int64_t features = size_of(x, FEATURE), rotated = by.features ? by.features : features;
    if (rotated < 2 || rotated > features || rotated % 2)
        refuse(call, "%" PRId64 " of %" PRId64 " features cannot be rotated in pairs", rotated,
               features);

    // The two members of a pair get an axis, along which one formula serves both.
    int member = by.interleaved ? FEATURE + 1 : FEATURE;
    tensor pairs =
        split_axis(slice(x, FEATURE, 0, rotated, 1), FEATURE, by.interleaved ? 2 : rotated / 2);
    tensor cosine = unsqueeze(rotations_of(by.cosines, by.positions, x, rotated / 2), AXIS(member));
    tensor sine = unsqueeze(rotations_of(by.sines, by.positions, x, rotated / 2), AXIS(member));
    tensor sign = plus(times(cast(coordinate(call->graph, pairs->shape, member), x->type), 2), -1);
    tensor partners = slice(pairs, member, 1, 2, -1);
    pairs = add(multiply(pairs, cosine), multiply(partners, multiply(sign, sine)));
    return CONCAT_OF(FEATURE, merge_axes(pairs, FEATURE, HEADS_RANK + 1),
                     slice(x, FEATURE, rotated, features - rotated, 1));
}

static tensor lower_rotary_embedding(struct operator_call *call) {
    struct rotation by = {input(call, 1), input(call, 2), optional_input(call, 3),
                          int_attribute(call, "rotary_embedding_dim", 0),
                          int_attribute(call, "interleaved", 0)};
    return packed_like(rotate(call, widen(heads_input(call, 0, "num_heads")), by), input(call, 0));
}

// An input of LinearAttention in f32, with as many sequences and tokens as the queries have.
static tensor sequence_input(struct operator_call *call, size_t index, int64_t heads) {
    tensor x = ranked_input(call, index, 3);
    match_axis(0, "batches differ", input(call, 0), x);
    match_axis(1, "lengths differ", input(call, 0), x);
    return split_heads(call, cast(x, CLD_F32), heads);
}

// A gate with 1 or `features` values per head, or NULL if the update rule does not use it.
static tensor gate_input(struct operator_call *call, size_t index, bool used, int64_t heads,
                         int64_t features) {
    if (!used && optional_input(call, index)) refuse(call, "update_rule takes no input %zu", index);
    if (!used) return NULL;
    tensor gate = sequence_input(call, index, size_of(input(call, index), -1) == 1 ? 1 : heads);
    if (size_of(gate, FEATURE) != 1 && size_of(gate, FEATURE) != features)
        refuse(call, "input %zu is %s, which does not fit the heads", index,
               shape_of(input(call, index)));
    return gate;
}

// a b. The heads of a that share a head of b become more rows of one matrix.
static tensor grouped_matmul(struct operator_call *call, tensor a, tensor b) {
    struct shape shape = a->shape;
    shape.dims[FEATURE] = size_of(b, FEATURE);
    a = merge_axes(in_groups(call, a, size_of(b, HEAD)), HEAD + 1, HEAD + 3);
    return reshape(matmul(a, b), shape);
}

// The operands of linear attention. The two gates may be NULL.
struct linear_attention {
    struct operator_call *call;
    tensor queries, keys, values, decay, rate;
};

static tensor token_row(tensor x, tensor token) {
    return unsqueeze(row_at(move_axis(x, TOKEN, 0), token), AXIS(TOKEN));
}

static void attend_to_token(const void *context, struct trip *trip) {
    const struct linear_attention *all = context;
    tensor token = trip->number, state = trip->state[0];
    tensor key = token_row(all->keys, token), update = token_row(all->values, token);
    if (all->decay) state = multiply(state, transpose(token_row(all->decay, token)));
    if (all->rate)
        update = multiply(token_row(all->rate, token), subtract(update, matmul(key, state)));
    trip->state[0] = state = add(state, multiply(transpose(key), update));
    trip->rows[0] =
        pick(grouped_matmul(all->call, token_row(all->queries, token), state), TOKEN, 0);
}

// Each head of the state is a matrix [key features, value features] that every token updates.
static tensor lower_linear_attention(struct operator_call *call) {
    int64_t heads = required_int(call, "kv_num_heads");
    tensor queries = sequence_input(call, 0, required_int(call, "q_num_heads"));
    tensor keys = sequence_input(call, 1, heads), values = sequence_input(call, 2, heads);
    int64_t tokens = size_of(keys, TOKEN), features = size_of(keys, FEATURE);
    int rule = has_attribute(call, "update_rule")
                   ? choice_attribute(call, "update_rule", "linear gated delta gated_delta")
                   : GATED | DELTA;
    tensor decay = gate_input(call, 4, rule & GATED, heads, features);
    tensor rate = gate_input(call, 5, rule & DELTA, heads, 1);
    if (decay) decay = unary(EXP, decay);

    tensor past = optional_input(call, 3) ? ranked_input(call, 3, HEADS_RANK) : NULL;
    tensor state =
        broadcast(past ? cast(past, CLD_F32) : like(keys, 0),
                  SHAPE(size_of(keys, BATCH), heads, features, size_of(values, FEATURE)));
    struct linear_attention operands = {call, queries, keys, values, decay, rate};
    tensor *stacks = iterate(
        &(struct iteration){call, attend_to_token, &operands, tokens, {&state, 1}, .row_count = 1});
    tensor y = stacks ? move_axis(stacks[0], 0, TOKEN) : grouped_matmul(call, queries, state);
    set_output(call, 1, cast(state, (past ? past : input(call, 0))->type));
    double scale = float_attribute(call, "scale", 0);
    return packed_like(times(y, scale ? scale : 1 / sqrt(features)), input(call, 0));
}

OPERATOR_FAMILY(attention) = {
    {"Attention", lower_attention, 3, 7, 4,
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size "
     "scale softcap softmax_precision"},
    {"RotaryEmbedding", lower_rotary_embedding, 3, 4, 1,
     "interleaved num_heads rotary_embedding_dim"},
    {"LinearAttention", lower_linear_attention, 3, 6, 2,
     "chunk_size kv_num_heads q_num_heads scale update_rule"},
    {0},
};
