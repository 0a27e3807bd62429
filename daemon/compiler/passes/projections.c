// Makes one wide product of three that apply constant weights and biases to the same operand, as
// attention does for its queries, keys and values.
#include "daemon/compiler/ir/product.h"
#include "daemon/compiler/passes/pipeline.h"

// Two products of one operand are left alone: they are mostly the halves of a gate, which fuse
// better as they are.
enum { SIBLINGS = 3 };

// sum = product + bias
struct projection {
    tensor sum, product, bias;
};

// The projections found so far of one input, which they read through `layout`.
struct siblings {
    struct layout layout;
    struct projection members[SIBLINGS];
    size_t count;
};

static bool is_projection(tensor sum, int side, struct projection *found) {
    tensor product = under_reshapes(sum->operands[side]), bias = sum->operands[!side];
    if (product->primitive != MATMUL || product->matmul.window || !product->operands[1]->constant ||
        batch_count(product) != 1 || !bias->constant || rank_of(sum) == 0)
        return false;
    bias = without_repeats(bias);
    int64_t columns = size_of(product, COLUMN_AXIS);
    *found = (struct projection){sum, product, flatten(bias)};
    return size_of(sum, -1) == columns && size_of(bias, -1) == columns && count_of(bias) == columns;
}

static void merge(const struct projection *members) {
    tensor weights[SIBLINGS], biases[SIBLINGS];
    for (int i = 0; i < SIBLINGS; i++) {
        weights[i] = members[i].product->operands[1];
        biases[i] = members[i].bias;
    }
    tensor first = members[0].product;
    first->graph->label = first->label;
    tensor all = add(matmul(first->operands[0], concat(weights, SIBLINGS, COLUMN_AXIS)),
                     concat(biases, SIBLINGS, 0));
    int64_t start = 0;
    for (int i = 0; i < SIBLINGS; start += count_of(biases[i++])) {
        tensor sum = members[i].sum;
        tensor part = reshape(slice(all, -1, start, count_of(biases[i]), 1), sum->shape);
        sum->primitive = VIEW;
        sum->operands = part->operands;
        sum->operand_count = 1;
        sum->layout = part->layout;
    }
}

bool merge_projections(struct compilation *compilation) {
    struct graph *graph = compilation->graph;
    const node_list *order = &compilation->order;
    bool changed = false;
    uint32_t node_count = graph->node_count;
    struct siblings **by_input = ARENA_NEW(&graph->arena, struct siblings *, node_count);
    for (size_t n = 0; n < order->count; n++) {
        tensor sum = order->items[n];
        struct projection found;
        if (sum->primitive != ADD || sum->constant ||
            !(is_projection(sum, 0, &found) || is_projection(sum, 1, &found)))
            continue;
        struct layout layout;
        tensor input = memory_of(found.product->operands[0], &layout);
        if (input->id >= node_count) continue;
        if (!by_input[input->id])
            by_input[input->id] = ARENA_NEW(&graph->arena, struct siblings, 1);
        struct siblings *siblings = by_input[input->id];
        if (siblings->count && !layout_equal(&siblings->layout, &layout)) continue;
        siblings->layout = layout;
        siblings->members[siblings->count++] = found;
        if (siblings->count < SIBLINGS) continue;
        merge(siblings->members);
        siblings->count = 0;
        changed = true;
    }
    return changed;
}
