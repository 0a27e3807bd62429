// Every piece of a concatenation takes a launch, so this pass leaves as few pieces as it can.
#include "daemon/compiler/ir/builder.h"
#include "daemon/compiler/passes/pipeline.h"

// The slice that covers both a and b, if b goes on along `axis` where a ends. Otherwise NULL.
static tensor joined(tensor a, tensor b, int axis) {
    struct layout first, second;
    tensor memory = memory_of(a, &first);
    if (memory != memory_of(b, &second) || memory->known) return NULL;
    int64_t stride = first.strides[axis] ? first.strides[axis] : second.strides[axis];
    bool adjoin = stride && second.offset == first.offset + size_of(a, axis) * stride;
    for (int i = 0; adjoin && i < rank_of(a); i++) {
        if (i != axis) adjoin = first.strides[i] == second.strides[i];
        else
            adjoin = (size_of(a, i) == 1 || first.strides[i] == stride) &&
                     (size_of(b, i) == 1 || second.strides[i] == stride);
    }
    first.shape.dims[axis] += size_of(b, axis);
    first.strides[axis] = stride;
    return adjoin ? view(memory, first) : NULL;
}

// Slices that were split off one tensor, and are put together again.
static node_list join_neighbours(tensor node) {
    node_list pieces = {0};
    LIST_ADD(&node->graph->arena, pieces, node->operands[0]);
    for (size_t i = 1; i < node->operand_count; i++) {
        tensor *last = &pieces.items[pieces.count - 1];
        tensor both = joined(*last, node->operands[i], node->axis);
        if (both) *last = both;
        else LIST_ADD(&node->graph->arena, pieces, node->operands[i]);
    }
    return pieces;
}

// Two slices that have changed places are a roll. As a gather it is fused into its reader. NULL for
// anything else, and for a roll along memory, which would lose its vectors.
static tensor as_roll(const node_list *pieces, int axis) {
    tensor whole = pieces->count == 2 ? joined(pieces->items[1], pieces->items[0], axis) : NULL;
    if (!whole || layout_in_memory(whole).strides[axis] == 1) return NULL;
    tensor at = iota(whole->graph, size_of(whole, axis));
    tensor head = integer(whole->graph, size_of(pieces->items[0], axis));
    tensor tail = integer(whole->graph, size_of(pieces->items[1], axis));
    return gather(whole, where(less(at, head), add(at, tail), subtract(at, head)), axis);
}

// A concatenation, with the pieces that it had at first.
struct prefix {
    tensor node;
    node_list pieces;
};

// In a densely connected network each concatenation is the one before it, and one more piece.
static node_list after_prefix(tensor node, node_list pieces, const struct prefix *prefix) {
    size_t length = prefix->pieces.count;
    if (!prefix->node || prefix->node->axis != node->axis || length > pieces.count ||
        memcmp(prefix->pieces.items, pieces.items, length * sizeof(tensor)) != 0)
        return pieces;
    node_list rest = {0};
    LIST_ADD(&node->graph->arena, rest, prefix->node);
    for (size_t i = length; i < pieces.count; i++)
        LIST_ADD(&node->graph->arena, rest, pieces.items[i]);
    return rest;
}

static void become_view_of(tensor node, tensor value) {
    struct layout layout;
    node->operands[0] = memory_of(value, &layout);
    node->operand_count = 1;
    node->primitive = VIEW;
    node->layout = arena_duplicate(&node->graph->arena, &layout, sizeof layout);
}

// `prefixes` has the latest concatenation that begins with each of `known_nodes` nodes.
static bool simplify(tensor node, struct prefix *prefixes, uint32_t known_nodes) {
    node_list given = join_neighbours(node), pieces = given;
    struct prefix *prefix = given.items[0]->id < known_nodes ? &prefixes[given.items[0]->id] : NULL;
    if (prefix) pieces = after_prefix(node, given, prefix);
    tensor value = pieces.count == 1 ? pieces.items[0] : as_roll(&pieces, node->axis);
    if (value) {
        become_view_of(node, value);
        return true;
    }
    if (prefix) *prefix = (struct prefix){node, given};
    bool changed = pieces.count < node->operand_count;
    node->operands = pieces.items;
    node->operand_count = pieces.count;
    return changed;
}

bool simplify_concatenations(struct compilation *compilation) {
    struct graph *graph = compilation->graph;
    uint32_t known_nodes = graph->node_count;
    struct prefix *prefixes = NULL;
    bool changed = false;
    for (size_t n = 0; n < compilation->order.count; n++) {
        tensor node = compilation->order.items[n];
        if (node->primitive != CONCAT || node->constant || node->is_result) continue;
        if (!prefixes) prefixes = ARENA_NEW(&graph->arena, struct prefix, known_nodes);
        graph->label = node->label;
        changed |= simplify(node, prefixes, known_nodes);
    }
    return changed;
}
