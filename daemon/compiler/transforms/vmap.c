// The batching rule of each primitive. In all of them y is a node of one job's graph.
#include "daemon/compiler/transforms/vmap.h"

#include <assert.h>

#include "daemon/compiler/ir/attention.h"
#include "daemon/compiler/ir/blocks.h"
#include "daemon/compiler/ir/loop.h"

struct batcher {
    int64_t slots;
    tensor *batched;       // By node: its value in all slots. NULL if all slots share it.
    tensor **loop_results; // By LOOP_END node: the results of the loop over all slots.
};

static struct layout with_slots(const struct batcher *batcher, struct graph *graph,
                                const struct layout *one, int64_t slot_stride) {
    struct layout all = {SHAPE(batcher->slots), {slot_stride}, one->offset};
    for (int i = 0; i < one->shape.rank; i++) {
        append_dim(graph, &all.shape, one->shape.dims[i]);
        all.strides[i + 1] = one->strides[i];
    }
    return all;
}

static struct shape batched_shape(const struct batcher *batcher, tensor x) {
    return with_slots(batcher, x->graph, &(struct layout){x->shape}, 0).shape;
}

static bool varies(const struct batcher *batcher, tensor x) { return batcher->batched[x->id]; }

// A constant, the number of a loop's trip, or work on those alone that is not precomputed.
static bool is_shared(const struct batcher *batcher, tensor y) {
    bool shared = is_leaf(y->primitive) ? y->primitive == TRIP : !is_loop_primitive(y->primitive);
    for (size_t i = 0; shared && i < y->operand_count; i++)
        shared = !varies(batcher, y->operands[i]);
    return shared || y->constant;
}

// A constant keeps its shape, and is left for the builder to broadcast.
static tensor batched_or_shared(const struct batcher *batcher, tensor x) {
    return varies(batcher, x) ? batcher->batched[x->id] : x;
}

static tensor in_every_slot(const struct batcher *batcher, tensor x) {
    return broadcast(batched_or_shared(batcher, x), batched_shape(batcher, x));
}

// The same work as y's on the operands of all slots, for a rule to adjust and add to the graph.
static struct node draft_of(const struct batcher *batcher, tensor y) {
    struct node draft = *y;
    draft.shape = batched_shape(batcher, y);
    draft.custom_gradient = NULL;
    draft.is_result = false;
    if (y->softmax.scores) draft.softmax.scores = batcher->batched[y->softmax.scores->id];
    draft.operands = ARENA_NEW(&y->graph->arena, tensor, y->operand_count);
    for (size_t i = 0; i < y->operand_count; i++)
        draft.operands[i] = in_every_slot(batcher, y->operands[i]);
    return draft;
}

// A job's nonce is one more than the last job's, so slots differ in the highest bits.
static tensor of_nonce(const struct batcher *batcher, tensor y) {
    tensor slots = cast(iota(y->graph, batcher->slots), CLD_U64);
    return add(y, binary(SHIFT_LEFT, slots, like(slots, 52)));
}

static tensor of_view(const struct batcher *batcher, tensor y) {
    tensor x = y->operands[0];
    return view(in_every_slot(batcher, x), with_slots(batcher, y->graph, y->layout, count_of(x)));
}

// The base is a view of the table's positions, and each slot's base starts at the slot's own table.
static tensor of_gather(const struct batcher *batcher, tensor y) {
    struct node draft = draft_of(batcher, y);
    tensor table = y->operands[0];
    draft.operands[0] = table;
    if (varies(batcher, table)) {
        struct layout base;
        tensor positions = memory_of(y->operands[2], &base);
        if (scalar_of(positions)) base.offset = positions->known->whole; // It has been folded.
        else assert(positions->primitive == IOTA);
        draft.operands[0] = under_reshapes(batcher->batched[table->id]);
        draft.operands[2] = view(iota(y->graph, count_of(draft.operands[0])),
                                 with_slots(batcher, y->graph, &base, count_of(table)));
    }
    return graph_add(y->graph, &draft);
}

// These primitives treat each index of their first axis apart, so the slots join that axis.
static tensor of_lines(const struct batcher *batcher, tensor y) {
    struct node draft = draft_of(batcher, y);
    draft.shape = y->shape;
    draft.shape.dims[0] *= batcher->slots;
    for (size_t i = 0; i < draft.operand_count; i++)
        draft.operands[i] = merge_axes(draft.operands[i], 0, 2);
    return graph_add(y->graph, &draft);
}

// The slots' images become one batch of images, and their windows further rows.
static tensor of_convolution(const struct batcher *batcher, tensor y) {
    struct node draft = draft_of(batcher, y);
    draft.shape = y->shape;
    draft.shape.dims[3] *= batcher->slots;
    draft.operands[0] = merge_axes(move_axis(draft.operands[0], 0, 1), 1, 3);
    draft.operands[1] = y->operands[1];
    return move_axis(split_axis(graph_add(y->graph, &draft), 3, size_of(y, 3)), 3, 0);
}

static tensor in_one_slot(const struct batcher *batcher, tensor y, int64_t slot) {
    struct node draft = draft_of(batcher, y);
    draft.shape = y->shape;
    for (size_t i = 0; i < draft.operand_count; i++)
        draft.operands[i] = pick(draft.operands[i], 0, slot);
    return graph_add(y->graph, &draft);
}

static tensor slot_by_slot(const struct batcher *batcher, tensor y) {
    tensor *results = ARENA_NEW(&y->graph->arena, tensor, batcher->slots);
    for (int64_t slot = 0; slot < batcher->slots; slot++)
        results[slot] = in_one_slot(batcher, y, slot);
    return concat(results, batcher->slots, 0);
}

// The builder folds the slots into a plain product's rows if they share one right matrix, and
// otherwise into its batches. A convolution has no place for filters that differ by slot.
static tensor of_product(const struct batcher *batcher, tensor y) {
    tensor a = y->operands[0], b = y->operands[1];
    const struct sliding_window *window = y->matmul.window;
    if (!window) return matmul(batched_or_shared(batcher, a), batched_or_shared(batcher, b));
    return varies(batcher, b) || window->filter_gradient ? slot_by_slot(batcher, y)
                                                         : of_convolution(batcher, y);
}

// A DEQUANTIZE reads no view of packed blocks, so it packs a slot's own blocks for itself.
static tensor of_dequantize(const struct batcher *batcher, tensor y) {
    tensor blocks = y->operands[0];
    tensor lines = is_block_matrix(y) ? NULL : in_every_slot(batcher, y->operands[1]);
    if (!varies(batcher, blocks)) return dequantize(blocks, lines, y->type);
    tensor *results = ARENA_NEW(&y->graph->arena, tensor, batcher->slots);
    for (int64_t slot = 0; slot < batcher->slots; slot++)
        results[slot] = dequantize(in_one_slot(batcher, blocks, slot),
                                   lines ? pick(lines, 0, slot) : NULL, y->type);
    return concat(results, batcher->slots, 0);
}

// Merges the slots with the first axis of x, which may be NULL. If that takes a copy, the copy does
// not repeat what x repeats along its other axes.
static tensor in_first_axis(const struct batcher *batcher, tensor x) {
    if (!x) return NULL;
    tensor all = without_repeats(in_every_slot(batcher, x));
    struct shape shape = all->shape, merged = x->shape;
    shape.dims[0] = batcher->slots, shape.dims[1] = size_of(x, 0);
    merged.dims[0] *= batcher->slots;
    return broadcast(merge_axes(broadcast(all, shape), 0, 2), merged);
}

// The slots become further sequences. Their pools become one, in which each slot's table leads only
// to the slot's own pages.
static tensor of_attention(const struct batcher *batcher, tensor y) {
    struct attention one = attention_of(y), all = one;
    tensor *operands[] = {&all.queries, &all.bias, &all.ranges, &all.pages, &all.keys, &all.values};
    bool shares_pools = one.pages && !varies(batcher, one.keys) && !varies(batcher, one.values);
    for (size_t i = 0; i < LENGTH(operands) - (shares_pools ? 2 : 0); i++)
        *operands[i] = in_first_axis(batcher, *operands[i]);
    if (one.pages && !shares_pools) {
        tensor pages = cast(all.pages, CLD_I64), count = integer(y->graph, size_of(one.keys, 0));
        tensor slot =
            divide(coordinate(y->graph, pages->shape, 0), integer(y->graph, size_of(y, 0)));
        all.pages = add(clamp(pages, like(pages, 0), plus(count, -1)), multiply(slot, count));
    }
    return attend(all);
}

// One loop takes all slots through the same trips.
static void batch_loop(const struct batcher *batcher, tensor end) {
    node_list carried = {0}, values = {0};
    for (size_t i = 0; i < end->operand_count; i++) {
        node_list *list = i < end->repeat.carried ? &carried : &values;
        LIST_ADD(&end->graph->arena, *list, in_every_slot(batcher, end->operands[i]));
    }
    batcher->loop_results[end->id] = loop_end(loop_of(end), end->repeat.trips, &carried, &values);
}

static tensor of_loop_result(const struct batcher *batcher, tensor y) {
    tensor end = y->operands[0], result = batcher->loop_results[end->id][y->loop_value];
    return y->loop_value < end->repeat.carried ? result : move_axis(result, 1, 0);
}

// The elements of y for all slots, in any shape.
static tensor apply_batching_rule(const struct batcher *batcher, tensor y) {
    switch (y->primitive) {
    case NONCE: return of_nonce(batcher, y);
    case CARRIED: return loop_carry(y->loop, in_every_slot(batcher, y->operands[0]->operands[0]));
    case LOOP_RESULT: return of_loop_result(batcher, y);
    case VIEW: return of_view(batcher, y);
    case GATHER: return of_gather(batcher, y);
    case PACK_BLOCKS: return slot_by_slot(batcher, y);
    case DEQUANTIZE: return of_dequantize(batcher, y);
    case ATTENTION: return of_attention(batcher, y);
    case MATMUL: return of_product(batcher, y);
    case SCAN:
    case SCATTER:
    case MERGE:
    case SUPPRESS:
    case RECURRENCE: return of_lines(batcher, y);
    default: break;
    }
    struct node draft = draft_of(batcher, y);
    if (y->primitive == CONCAT) draft.axis++;
    else if (y->primitive == REDUCE) draft.combine.axes <<= 1;
    else if (y->primitive != INPUT && !is_elementwise(y->primitive))
        graph_fail(y->graph, CLD_UNSUPPORTED, "the primitive %s has no batching rule",
                   primitives[y->primitive].name);
    return graph_add(y->graph, &draft);
}

tensor *batch_values(struct graph *graph, const node_list *values, int64_t slots) {
    node_list order = graph_order(graph, values);
    struct batcher batcher = {slots, ARENA_NEW(&graph->arena, tensor, graph->node_count),
                              ARENA_NEW(&graph->arena, tensor *, graph->node_count)};
    for (size_t n = 0; n < order.count; n++) {
        tensor y = order.items[n];
        if (is_shared(&batcher, y)) continue;
        graph->label = y->label;
        if (y->primitive == LOOP_END) batch_loop(&batcher, y);
        else
            batcher.batched[y->id] =
                reshape(apply_batching_rule(&batcher, y), batched_shape(&batcher, y));
    }
    tensor *batched = ARENA_NEW(&graph->arena, tensor, values->count);
    for (size_t i = 0; i < values->count; i++)
        batched[i] = in_every_slot(&batcher, values->items[i]);
    return batched;
}
