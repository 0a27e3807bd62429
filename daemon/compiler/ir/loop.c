#include "daemon/compiler/ir/loop.h"

// Adds a node that is neither folded nor constant, whatever its operands are.
static tensor add_to_loop(struct graph *graph, const struct loop *loop, struct node draft) {
    draft.loop = loop;
    return graph_new_node(graph, &draft);
}

static tensor unary_in_loop(const struct loop *loop, enum primitive primitive, tensor x) {
    return add_to_loop(
        x->graph, loop,
        (struct node){.primitive = primitive, x->type, .shape = x->shape, OPERANDS(x)});
}

// A copy of x that is stored in a loop's own buffer.
static tensor stored_copy(const struct loop *loop, tensor x) {
    tensor copy = unary_in_loop(loop, COPY, x);
    copy->is_result = true;
    return copy;
}

const struct loop *loop_new(struct graph *graph, const struct loop *outer) {
    struct loop *loop = ARENA_NEW(&graph->arena, struct loop, 1);
    *loop = (struct loop){outer, outer ? outer->depth + 1 : 0};
    loop->trip = add_to_loop(graph, loop, (struct node){.primitive = TRIP, CLD_I64});
    return loop;
}

tensor loop_carry(const struct loop *loop, tensor first) {
    if (!count_of(first)) return first;
    return unary_in_loop(loop, CARRIED, stored_copy(loop->outer, first));
}

// A next value is computed straight into the loop's buffer, if it has no other place yet.
static tensor stored_next(const struct loop *loop, tensor x) {
    if (x->loop != loop || x->is_result || is_leaf(x->primitive) || x->primitive == VIEW ||
        is_loop_primitive(x->primitive))
        return stored_copy(loop, x);
    x->is_result = true;
    return x;
}

static struct shape result_shape(tensor value, bool is_row, int64_t trips) {
    struct shape shape = is_row ? SHAPE(trips) : SCALAR;
    for (int i = 0; i < rank_of(value); i++) append_dim(value->graph, &shape, size_of(value, i));
    return shape;
}

// A TRIP is read from a table of all numbers, so a long loop counts its trips instead. That takes a
// launch in each trip. Returns whether the loop's trip has become a carried value.
static bool carry_trip_if_long(const struct loop *loop, int64_t trips) {
    enum { LONGEST_TABLE = 1 << 16 };
    tensor trip = loop->trip;
    if (trips <= LONGEST_TABLE || trip->primitive != TRIP) return false;
    tensor counter = loop_carry(loop, integer(trip->graph, 0));
    trip->primitive = CARRIED;
    trip->operands = counter->operands;
    trip->operand_count = 1;
    return true;
}

// A row is always a copy. It lies at any offset in its stack, and kernels read aligned tensors.
// Empty values are left out of the loop.
tensor *loop_end(const struct loop *loop, int64_t trips, const node_list *carried,
                 const node_list *values) {
    struct graph *graph = loop->trip->graph;
    size_t counters = carry_trip_if_long(loop, trips);
    node_list operands = {0};
    if (counters) LIST_ADD(&graph->arena, operands, loop->trip);
    for (size_t i = 0; i < carried->count; i++)
        if (count_of(carried->items[i])) LIST_ADD(&graph->arena, operands, carried->items[i]);
    size_t carried_count = operands.count;
    if (counters) LIST_ADD(&graph->arena, operands, stored_next(loop, plus(loop->trip, 1)));
    for (size_t i = 0; i < values->count; i++)
        if (count_of(values->items[i]))
            LIST_ADD(&graph->arena, operands,
                     (i < carried->count ? stored_next : stored_copy)(loop, values->items[i]));
    struct node draft = {.primitive = LOOP_END,
                         CLD_BOOL,
                         .operands = operands.items,
                         operands.count,
                         .repeat = {trips, carried_count}};
    tensor end = add_to_loop(graph, loop->outer, draft);
    tensor *results = ARENA_NEW(&graph->arena, tensor, values->count);
    for (size_t i = 0, index = counters; i < values->count; i++) {
        tensor value = values->items[i];
        struct node result = {.primitive = LOOP_RESULT,
                              value->type,
                              .shape = result_shape(value, i >= carried->count, trips),
                              OPERANDS(end),
                              .loop_value = index};
        index += count_of(value) > 0;
        // Only a copy can be given another place, such as a result of the job.
        results[i] = unary(COPY, add_to_loop(graph, loop->outer, result));
    }
    return results;
}
