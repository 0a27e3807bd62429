#include "daemon/compiler/ir/attention.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "daemon/compiler/ir/softmax.h"
#include "daemon/compiler/ir/validator.h"

enum { SHARING_AXIS = BATCH_AXES - 1 };

static int64_t depth_of(struct attention attention) {
    return size_of(attention.keys, ROW_AXIS) * (attention.pages ? size_of(attention.pages, 1) : 1);
}

// [b0,b1,b2,rows,`columns`]
static struct shape rows_of(struct attention attention, int64_t columns) {
    struct shape shape = attention.queries->shape;
    shape.dims[COLUMN_AXIS] = columns;
    return shape;
}

// The full shape of x, which is the keys or the values.
static struct shape key_shape(struct attention attention, tensor x) {
    struct shape shape = rows_of(attention, size_of(x, COLUMN_AXIS));
    shape.dims[ROW_AXIS] = size_of(attention.keys, ROW_AXIS);
    if (attention.pages) shape.dims[0] = size_of(attention.keys, 0);
    return shape;
}

// The node

struct attention attention_of(const struct node *node) {
    tensor *next = node->operands + BIAS;
    struct attention attention = {node->operands[QUERIES],
                                  node->operands[KEYS],
                                  node->operands[VALUES],
                                  .scale = node->matmul.scale,
                                  .zeroes_empty_rows = node->matmul.zeroes_empty_rows,
                                  .zeroes_nans = node->matmul.zeroes_nans,
                                  .bias_is_mask = node->matmul.bias_is_mask};
    if (node->matmul.has_bias) attention.bias = *next++;
    if (node->matmul.has_ranges) attention.ranges = *next++;
    if (node->matmul.has_pages) attention.pages = *next;
    return attention;
}

void set_attention(tensor node, struct attention attention) {
    tensor all[] = {attention.queries, attention.values, attention.keys,
                    attention.bias,    attention.ranges, attention.pages};
    node->operands = ARENA_NEW(&attention.queries->graph->arena, tensor, LENGTH(all));
    node->operand_count = 0;
    for (size_t i = 0; i < LENGTH(all); i++)
        if (all[i]) node->operands[node->operand_count++] = all[i];
    node->matmul.depth = depth_of(attention);
    node->matmul.scale = attention.scale;
    node->matmul.zeroes_empty_rows = attention.zeroes_empty_rows;
    node->matmul.zeroes_nans = attention.zeroes_nans;
    node->matmul.bias_is_mask = attention.bias_is_mask;
    node->matmul.has_bias = attention.bias;
    node->matmul.has_ranges = attention.ranges;
    node->matmul.has_pages = attention.pages;
}

double highest_mask(struct attention attention) {
    return attention.bias_is_mask ? -FLT_MIN : MASKING;
}

// A template may have padded the features and the columns.
const char *check_attention(const struct node *node) {
    REQUIRE(node->operand_count == (size_t)BIAS + node->matmul.has_bias + node->matmul.has_ranges +
                                       node->matmul.has_pages,
            "it has the wrong number of operands");
    struct attention it = attention_of(node);
    for (size_t i = 0; i < node->operand_count; i++)
        REQUIRE(rank_of(node->operands[i]) == (node->operands[i] == it.pages ? 2 : PRODUCT_RANK),
                "an operand has the wrong number of axes");
    struct shape result = rows_of(it, node->shape.dims[COLUMN_AXIS]);
    struct shape keys = key_shape(it, it.queries), values = key_shape(it, it.values);
    struct shape scores = rows_of(it, node->matmul.depth), ranges = rows_of(it, 1);
    REQUIRE(count_of(node) && count_of(it.keys) && node->matmul.depth > 0, "it is empty");
    REQUIRE(shape_equal(&node->shape, &result) && shape_equal(&it.keys->shape, &keys) &&
                shape_equal(&it.values->shape, &values) && node->matmul.depth == depth_of(it) &&
                values.dims[COLUMN_AXIS] >= result.dims[COLUMN_AXIS],
            "its queries, keys, values and result do not fit together");
    REQUIRE(!it.bias || (type_is_float(it.bias->type) && shape_equal(&it.bias->shape, &scores)),
            "its bias is not floats in the shape of its scores");
    REQUIRE(!it.ranges || (it.ranges->type == CLD_I64 && shape_equal(&it.ranges->shape, &ranges)),
            "its ranges are not an i64 for each query");
    REQUIRE(!it.pages || (!type_is_float(it.pages->type) && size_of(it.pages, 0) == result.dims[0]),
            "its page table is not integers for each sequence");
    return node->matmul.scale > 0 ? NULL : "its scale is not positive";
}

// Building

tensor key_ranges(tensor begins, tensor ends, int64_t depth) {
    if (depth >= UNBIASED)
        graph_fail(ends->graph, CLD_UNSUPPORTED, "%" PRId64 " keys are too many", depth);
    tensor zero = like(ends, 0), most = like(ends, (double)depth);
    return add(multiply(clamp(ends, zero, most), integer(ends->graph, key_range(0, 1))),
               clamp(begins, zero, most));
}

tensor range_begins(tensor ranges) {
    return binary(AND, ranges, integer(ranges->graph, UNBIASED - 1));
}

tensor range_ends(tensor ranges) { return binary(SHIFT_RIGHT, ranges, integer(ranges->graph, 32)); }

// Kernels widen 16-bit floats themselves.
static tensor readable_with(tensor queries, tensor x) {
    return type_widened(x->type) == type_widened(queries->type) ? x : cast(x, queries->type);
}

static struct attention in_full_shapes(struct attention it) {
    struct graph *graph = it.queries->graph;
    if (!type_is_float(it.queries->type))
        graph_refute(graph, "queries are %s, not floats", type_name(it.queries->type));
    graph_match(graph, size_of(it.queries, COLUMN_AXIS), size_of(it.keys, COLUMN_AXIS),
                "the features of queries and keys differ", it.queries, it.keys);
    graph_match(graph, size_of(it.keys, ROW_AXIS), size_of(it.values, ROW_AXIS),
                "the numbers of keys and values differ", it.keys, it.values);
    it.keys = broadcast(readable_with(it.queries, it.keys), key_shape(it, it.keys));
    it.values = broadcast(readable_with(it.queries, it.values), key_shape(it, it.values));
    if (it.bias) it.bias = broadcast(readable_with(it.queries, it.bias), rows_of(it, depth_of(it)));
    if (it.ranges) it.ranges = broadcast(it.ranges, rows_of(it, 1));
    return it;
}

static bool is_shared_by_heads(tensor x) { return !layout_in_memory(x).strides[SHARING_AXIS]; }

// With one query for each head, the heads that share keys become the rows of one matrix. Kernels
// then read those keys once.
static struct attention with_heads_as_rows(struct attention it) {
    if (size_of(it.queries, ROW_AXIS) > 1 || !is_shared_by_heads(it.keys) ||
        !is_shared_by_heads(it.values))
        return it;
    it.keys = slice(it.keys, SHARING_AXIS, 0, 1, 1);
    it.values = slice(it.values, SHARING_AXIS, 0, 1, 1);
    tensor *by_row[] = {&it.queries, &it.bias, &it.ranges};
    for (size_t i = 0; i < LENGTH(by_row); i++)
        if (*by_row[i]) *by_row[i] = move_axis(*by_row[i], SHARING_AXIS, ROW_AXIS);
    return it;
}

tensor attend(struct attention attention) {
    struct attention it = in_full_shapes(attention);
    struct shape shape = rows_of(it, size_of(it.values, COLUMN_AXIS));
    if (!shape_count(&shape) || !count_of(it.keys) || !depth_of(it)) return decompose_attention(it);
    // Kernels take the maximum of a row before they scale it.
    if (!(it.scale > 0)) it.queries = times(it.queries, it.scale), it.scale = 1;
    it = with_heads_as_rows(it);
    struct node draft = {
        .primitive = ATTENTION, it.queries->type, .shape = rows_of(it, shape.dims[COLUMN_AXIS])};
    set_attention(&draft, it);
    return reshape(graph_add(it.queries->graph, &draft), shape);
}

// Decomposing

tensor widened_for(struct attention attention, tensor x) {
    cld_type type = type_widened(attention.queries->type);
    return x->type == type ? x : broadcast(cast(without_repeats(x), type), x->shape);
}

// Whether each query sees each key, without the axes that repeat.
static tensor is_in_range(struct attention attention) {
    struct graph *graph = attention.ranges->graph;
    tensor ranges = without_repeats(broadcast(attention.ranges, rows_of(attention, 1)));
    tensor key = iota(graph, depth_of(attention));
    return binary(AND, less_equal(range_begins(ranges), key), less(key, range_ends(ranges)));
}

static tensor gathered_from_pages(tensor pool, tensor pages) {
    struct shape shape = without_repeats(pool)->shape;
    for (int i = ROW_AXIS; i < PRODUCT_RANK; i++) shape.dims[i] = size_of(pool, i);
    tensor gathered = gather(broadcast(without_repeats(pool), shape), cast(pages, CLD_I64), 0);
    return merge_axes(move_axis(gathered, 1, ROW_AXIS), ROW_AXIS, ROW_AXIS + 2);
}

// A value that no query sees may be NaN, which a weight of 0 would not cancel.
static struct attention without_pages(struct attention it) {
    it.keys = gathered_from_pages(it.keys, it.pages);
    it.values = gathered_from_pages(it.values, it.pages);
    it.pages = NULL;
    if (!it.ranges) return it;
    tensor is_seen = transpose(reduce(MAXIMUM, is_in_range(it), AXIS(ROW_AXIS)));
    it.values = where(is_seen, it.values, like(it.values, 0));
    return it;
}

tensor scaled_scores(struct attention attention) {
    tensor queries = widened_for(attention, attention.queries);
    return times(matmul(queries, transpose(widened_for(attention, attention.keys))),
                 attention.scale);
}

tensor masked_scores(struct attention attention, tensor scores) {
    if (attention.bias) {
        tensor bias = widened_for(attention, attention.bias);
        scores = attention.bias_is_mask ? where(less(bias, like(bias, 0)), bias, scores)
                                        : add(scores, bias);
    }
    return attention.ranges ? where(is_in_range(attention), scores, like(scores, -INFINITY))
                            : scores;
}

tensor attention_weights(struct attention attention, tensor masked) {
    tensor weights =
        attention.zeroes_empty_rows ? softmax_or_zeros(masked) : softmax(masked, AXIS(COLUMN_AXIS));
    return attention.zeroes_nans ? where(is_nan(weights), like(weights, 0), weights) : weights;
}

tensor decompose_attention(struct attention attention) {
    struct attention it = attention.pages ? without_pages(attention) : attention;
    tensor weights = attention_weights(it, masked_scores(it, scaled_scores(it)));
    return cast(matmul(weights, widened_for(it, it.values)), it.queries->type);
}
