// Backpropagation: the walk from a result back to what it was made of.
#include "daemon/compiler/transforms/gradient.h"

#include "daemon/base/text.h"
#include "daemon/compiler/transforms/gradient_rules.h"

static node_list sources_of(const struct node *node) {
    const struct custom_gradient *custom = node->custom_gradient;
    if (custom) return (node_list){custom->operands, custom->operand_count};
    return (node_list){node->operands, node->operand_count};
}

// The gradient of one node, as its readers add to it.
struct adjoint {
    bool varies; // The node is a float that is made of one of the xs, by way of floats.
    tensor sum;
    LIST(struct view_gradient) views; // Cheaper to add up all at once.
};

static tensor total_gradient(struct adjoint *adjoint, tensor node) {
    if (adjoint->views.count)
        adjoint->sum =
            accumulate(adjoint->sum,
                       sum_view_gradients(adjoint->views.items, adjoint->views.count, node->shape));
    return adjoint->sum;
}

// Adds what follows from the node's gradient to the adjoints of its sources.
static void propagate(struct adjoint *adjoints, tensor node, tensor gradient) {
    struct arena *arena = &node->graph->arena;
    const struct custom_gradient *custom = node->custom_gradient;
    node_list sources = sources_of(node);
    bool is_wanted = false;
    for (size_t i = 0; i < sources.count; i++) is_wanted |= adjoints[sources.items[i]->id].varies;
    if (!is_wanted) return;
    if (!custom && node->primitive == VIEW) {
        LIST_ADD(arena, adjoints[sources.items[0]->id].views, {gradient, *node->layout});
        return;
    }

    tensor *gradients = ARENA_NEW(arena, tensor, sources.count);
    if (custom && custom->result != node && custom->result->primitive == VIEW)
        gradient = view(gradient, *custom->result->layout);
    if (custom) custom->rule(custom, gradient, gradients);
    else apply_gradient_rule(node, gradient, gradients);
    for (size_t i = 0; i < sources.count; i++) {
        struct adjoint *adjoint = &adjoints[sources.items[i]->id];
        if (adjoint->varies && gradients[i]) adjoint->sum = accumulate(adjoint->sum, gradients[i]);
    }
}

tensor *gradients_of(tensor y, const tensor *xs, size_t count) {
    struct graph *graph = y->graph;
    const char *label = graph->label, *source_label = NULL;
    node_list order = graph_order_by(graph, &(node_list){&y, 1}, sources_of);
    struct adjoint *adjoints = ARENA_NEW(&graph->arena, struct adjoint, graph->node_count);
    for (size_t i = 0; i < count; i++) adjoints[xs[i]->id].varies = true;
    for (size_t n = 0; n < order.count; n++) {
        node_list sources = sources_of(order.items[n]);
        for (size_t i = 0; i < sources.count && type_is_float(order.items[n]->type); i++)
            adjoints[order.items[n]->id].varies |= adjoints[sources.items[i]->id].varies;
    }

    adjoints[y->id].sum = broadcast(like(y, 1), y->shape);
    for (size_t n = order.count; n--;) {
        tensor node = order.items[n];
        if (!adjoints[node->id].varies) continue;
        if (node->label && node->label != source_label)
            graph->label =
                arena_format(&graph->arena, "gradient of %.*s", CLIPPED(node->label, 300));
        source_label = node->label;
        tensor gradient = total_gradient(&adjoints[node->id], node);
        if (gradient) propagate(adjoints, node, gradient);
    }
    graph->label = label;

    tensor *gradients = ARENA_NEW(&graph->arena, tensor, count);
    for (size_t i = 0; i < count; i++) gradients[i] = adjoints[xs[i]->id].sum;
    return gradients;
}

static bool is_detached(const struct node *node) {
    return node->custom_gradient && !node->custom_gradient->operand_count;
}

static node_list all_sources_of(const struct node *node) {
    return node->operand_count ? (node_list){node->operands, node->operand_count}
                               : sources_of(node);
}

tensor find_obstacle(tensor y, tensor x) {
    struct graph *graph = y->graph;
    node_list order = graph_order_by(graph, &(node_list){&y, 1}, all_sources_of);
    bool *depends = ARENA_NEW(&graph->arena, bool, graph->node_count);
    depends[x->id] = true;
    for (size_t n = 0; n < order.count; n++) {
        tensor node = order.items[n];
        node_list sources = all_sources_of(node);
        for (size_t i = 0; i < sources.count; i++)
            depends[node->id] |= depends[sources.items[i]->id];
        if (node != x && depends[node->id] && (!type_is_float(node->type) || is_detached(node)))
            return node;
    }
    return NULL;
}
