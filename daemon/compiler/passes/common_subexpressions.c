// Common subexpression elimination: computes equal nodes once. Exporters repeat the making of an
// attention mask in every layer.
#include "daemon/compiler/passes/pipeline.h"

// Constants are compared, but never merged: were two scalars to become one argument just because
// they are equal for this shape, the kernel's text would depend on the shape.
static bool same_operand(const struct node *a, const struct node *b) {
    if (a == b) return true;
    if (!a->constant || !b->constant || a->type != b->type || !shape_equal(&a->shape, &b->shape))
        return false;
    const union scalar *first = scalar_of(a), *second = scalar_of(b);
    if (first && second) return first->whole == second->whole;
    return a->primitive == VIEW && b->primitive == VIEW && a->operands[0] == b->operands[0] &&
           layout_equal(a->layout, b->layout);
}

static bool same_node(const struct node *a, const struct node *b) {
    if (a->primitive != b->primitive || a->type != b->type || !shape_equal(&a->shape, &b->shape))
        return false;
    for (size_t i = 0; i < a->operand_count; i++)
        if (!same_operand(a->operands[i], b->operands[i])) return false;
    return a->primitive != VIEW || layout_equal(a->layout, b->layout);
}

static uint64_t hash_of(const struct node *node) {
    uint64_t hash = node->primitive + (node->primitive == VIEW ? node->layout->offset : 0);
    for (size_t i = 0; i < node->operand_count; i++)
        hash = hash * 31 + (node->operands[i]->constant ? 0 : node->operands[i]->id);
    return hash * 0x9E3779B97F4A7C15U >> 32;
}

// The hash table keeps a few nodes of each hash. Forgetting the rest costs only a missed chance.
bool eliminate_common_subexpressions(struct compilation *compilation) {
    enum { PROBES = 8 };
    struct graph *graph = compilation->graph;
    const node_list *order = &compilation->order;
    bool changed = false;
    size_t size = 2 * order->count + PROBES;
    struct node **table = ARENA_NEW(&graph->arena, struct node *, size);
    struct node **replacements = ARENA_NEW(&graph->arena, struct node *, graph->node_count);
    for (size_t n = 0; n < order->count; n++) {
        struct node *node = order->items[n];
        for (size_t i = 0; i < node->operand_count; i++)
            if (replacements[node->operands[i]->id])
                node->operands[i] = replacements[node->operands[i]->id];
        if (node->constant || node->is_result || is_leaf(node->primitive) || node->primitive > VIEW)
            continue;
        struct node **slot = table + hash_of(node) % (size - PROBES), **last = slot + PROBES - 1;
        while (*slot && slot < last && !same_node(*slot, node)) slot++;
        if (*slot && same_node(*slot, node)) replacements[node->id] = *slot;
        else *slot = node;
        changed |= *slot != node;
    }
    for (size_t n = 0; n < order->count; n++) {
        struct node **scores = &order->items[n]->softmax.scores;
        if (*scores && replacements[(*scores)->id]) *scores = replacements[(*scores)->id];
    }
    return changed;
}
