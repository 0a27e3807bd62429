// PagedAttention: causal attention over a cache of keys and values that is kept in pages.
#include <inttypes.h>
#include <math.h>

#include "daemon/compiler/onnx/operators/attention_operators.h"

enum { PACKED_QUERIES, KEY_POOL, VALUE_POOL, PAGE_TABLE, POSITIONS, QUERY_STARTS };

// The queries of some sequences, equally many of each.
struct sequences {
    tensor queries;   // [sequences, tokens, heads, features]
    tensor positions; // [sequences, tokens]
    tensor pages;     // [sequences, pages]
};

static tensor integer_input(struct operator_call *call, size_t index, int rank) {
    tensor x = ranked_input(call, index, rank);
    if (x->type != CLD_I32 && x->type != CLD_I64)
        graph_refute(call->graph, "input %zu is %s, not i32 or i64", index, type_name(x->type));
    return x;
}

// [pages, page size, heads, features] as [pages, heads, 1, page size, features].
static tensor pool_input(struct operator_call *call, size_t index) {
    tensor pool = ranked_input(call, index, 4);
    if (!type_is_float(pool->type) || !count_of(pool))
        refuse(call, "input %zu is %s%s, which is no pool of floats", index, type_name(pool->type),
               shape_of(pool));
    return unsqueeze(move_axis(pool, 2, HEAD), AXIS(2));
}

// The result has the axes of the queries.
static tensor attend_to_pages(struct operator_call *call, struct sequences sequences) {
    tensor keys = pool_input(call, KEY_POOL), values = pool_input(call, VALUE_POOL);
    match_axis(0, "the pools differ in their pages", keys, values);
    match_axis(HEAD, "the heads of keys and values differ", keys, values);
    if (size_of(sequences.pages, 1) > INT32_MAX / size_of(keys, ROW_AXIS))
        unsupported(call, "a sequence's pages hold 2^31 keys or more");
    int64_t window = int_attribute(call, "window", 0);
    if (window < 0) refuse(call, "window is %" PRId64 ", but must be 0 or more", window);
    tensor ends = plus(cast(sequences.positions, CLD_I64), 1);
    tensor begins = window ? subtract(ends, integer(call->graph, window)) : like(ends, 0);
    tensor ranges = key_ranges(begins, ends, size_of(sequences.pages, 1) * size_of(keys, ROW_AXIS));
    tensor queries = move_axis(sequences.queries, 2, HEAD);
    tensor y = attend((struct attention){
        in_groups(call, queries, size_of(keys, HEAD)), keys, values,
        .ranges = unsqueeze(ranges, AXES(HEAD, ROW_AXIS) | AXIS(COLUMN_AXIS)),
        .pages = sequences.pages,
        .scale = float_attribute(call, "scale", 1 / sqrt((double)size_of(queries, FEATURE))),
        .zeroes_empty_rows = true});
    return move_axis(out_of_groups(y), HEAD, 2);
}

// For each of `numbers`, the sequence that holds it, if each sequence ends just before its `ends`.
static tensor owners_of(tensor numbers, tensor ends) {
    tensor is_past = less_equal(ends, unsqueeze(numbers, AXIS(1)));
    return flatten(reduce(ADD, cast(is_past, CLD_I64), AXIS(1)));
}

// Sequences of unequal lengths are cut into chunks, which then count as sequences. Each sequence
// leaves at most one chunk partly empty, which bounds their number.
static tensor attend_in_chunks(struct operator_call *call, struct sequences all, tensor starts) {
    enum { LONGEST_CHUNK = 64 };
    struct graph *graph = call->graph;
    int64_t tokens = size_of(all.queries, 0), count = size_of(all.pages, 0);
    int64_t length = MIN(CEIL_DIV(tokens, count), LONGEST_CHUNK);
    tensor size = integer(graph, length), zero = like(size, 0);
    starts = clamp(starts, zero, integer(graph, tokens));
    tensor ends = slice(starts, 0, 1, count, 1);
    starts = slice(starts, 0, 0, count, 1);
    tensor chunks = divide(plus(maximum(subtract(ends, starts), zero), (double)length - 1), size);
    tensor chunk_ends = scan(ADD, chunks, 0);
    // What a token's place among all chunks exceeds its place among all tokens by.
    tensor shifts = subtract(multiply(subtract(chunk_ends, chunks), size), starts);

    int64_t most = (tokens + count * (length - 1)) / length;
    tensor owners = owners_of(iota(graph, most), chunk_ends), by_chunk = unsqueeze(owners, AXIS(1));
    tensor members =
        subtract(split_axis(iota(graph, most * length), 0, length), gather(shifts, by_chunk, 0));
    tensor positions = where(less(members, gather(ends, by_chunk, 0)),
                             gather(all.positions, members, 0), like(all.positions, -1));
    tensor y = attend_to_pages(call, (struct sequences){gather(all.queries, members, 0), positions,
                                                        gather(all.pages, owners, 0)});

    tensor token = iota(graph, tokens);
    y = gather(merge_axes(y, 0, 2), add(token, gather(shifts, owners_of(token, ends), 0)), 0);
    tensor is_owned =
        binary(AND, less_equal(pick(starts, 0, 0), token), less(token, pick(ends, 0, count - 1)));
    return where(unsqueeze(is_owned, AXES(1, 3)), y, like(y, 0));
}

static tensor lower_paged_attention(struct operator_call *call) {
    struct sequences all = {ranked_input(call, PACKED_QUERIES, 3),
                            integer_input(call, POSITIONS, 1), integer_input(call, PAGE_TABLE, 2)};
    match_axis(0, "there is not one position for each query", all.queries, all.positions);
    int64_t tokens = size_of(all.queries, 0), count = size_of(all.pages, 0);
    if (!tokens || !count_of(all.pages)) refuse(call, "there are no queries, or no pages");
    if (optional_input(call, QUERY_STARTS)) {
        tensor starts = integer_input(call, QUERY_STARTS, 1);
        graph_match(call->graph, count_of(starts), count + 1,
                    "the starts are not one more than the sequences", starts, all.pages);
        return attend_in_chunks(call, all, cast(starts, CLD_I64));
    }
    if (tokens % count)
        refuse(call, "%" PRId64 " sequences cannot share %" PRId64 " queries equally", count,
               tokens);
    all.queries = split_axis(all.queries, 0, tokens / count);
    all.positions = split_axis(all.positions, 0, tokens / count);
    return merge_axes(attend_to_pages(call, all), 0, 2);
}

OPERATOR_FAMILY(paged_attention) = {
    {"PagedAttention", lower_paged_attention, 5, 6, 1, "scale window", .domain = OWN_DOMAIN,
     .limits = "It has no gradient."},
    {0},
};
