// The walk from a result back to what it was made of.
#include "daemon/compiler/ir/gradient.h"

// A view may be composed away by the next one, so the rule goes to the node that is under it.
tensor derived(tensor y, struct derivation derivation) {
    struct arena *arena = &y->graph->arena;
    tensor made = y->primitive == VIEW ? y->operands[0] : y;
    bool is_new = !is_leaf(made->primitive) && count_of(made) == count_of(y);
    for (size_t i = 0; i < derivation.operand_count; i++)
        is_new &= made->id > derivation.operands[i]->id;
    if (!is_new) return y;
    derivation.result = y;
    derivation.operands =
        arena_duplicate(arena, derivation.operands, derivation.operand_count * sizeof(tensor));
    made->derivation = arena_duplicate(arena, &derivation, sizeof derivation);
    return y;
}

tensor detach(tensor x) { return derived(unary(COPY, x), (struct derivation){0}); }

static void pass_on(const struct derivation *derivation, tensor gradient, tensor *gradients) {
    (void)derivation;
    gradients[0] = gradient;
}

void remember_origin(tensor x) {
    struct arena *arena = &x->graph->arena;
    tensor origin = arena_duplicate(arena, x, sizeof *x);
    origin->id = x->graph->node_count++;
    origin->is_result = false;
    struct derivation derivation = {pass_on, arena_duplicate(arena, &origin, sizeof(tensor)), 1,
                                    .result = x};
    x->derivation = arena_duplicate(arena, &derivation, sizeof derivation);
}

static node_list sources_of(const struct node *node) {
    const struct derivation *derivation = node->derivation;
    if (derivation) return (node_list){derivation->operands, derivation->operand_count};
    return (node_list){node->operands, node->operand_count};
}

struct account {
    bool varies; // It is a float that is made of one of the xs, by way of floats.
    tensor sum;
    LIST(struct portion) portions; // From its views, which are cheaper to take together.
};

static tensor settle(struct account *account, tensor node) {
    if (account->portions.count)
        account->sum =
            accumulate(account->sum, assemble_portions(account->portions.items,
                                                       account->portions.count, node->shape));
    return account->sum;
}

static void hand_back(struct account *accounts, tensor node, tensor gradient) {
    struct arena *arena = &node->graph->arena;
    const struct derivation *derivation = node->derivation;
    node_list sources = sources_of(node);
    bool is_wanted = false;
    for (size_t i = 0; i < sources.count; i++) is_wanted |= accounts[sources.items[i]->id].varies;
    if (!is_wanted) return;
    if (!derivation && node->primitive == VIEW) {
        LIST_ADD(arena, accounts[sources.items[0]->id].portions, {gradient, *node->layout});
        return;
    }

    tensor *gradients = ARENA_NEW(arena, tensor, sources.count);
    if (derivation && derivation->result != node && derivation->result->primitive == VIEW)
        gradient = view(gradient, *derivation->result->layout);
    if (derivation) derivation->rule(derivation, gradient, gradients);
    else apply_rule(node, gradient, gradients);
    for (size_t i = 0; i < sources.count; i++) {
        struct account *account = &accounts[sources.items[i]->id];
        if (account->varies && gradients[i]) account->sum = accumulate(account->sum, gradients[i]);
    }
}

tensor *gradients_of(tensor y, const tensor *xs, size_t count) {
    struct graph *graph = y->graph;
    const char *label = graph->label, *source_label = NULL;
    node_list order = graph_order_by(graph, &(node_list){&y, 1}, sources_of);
    struct account *accounts = ARENA_NEW(&graph->arena, struct account, graph->node_count);
    for (size_t i = 0; i < count; i++) accounts[xs[i]->id].varies = true;
    for (size_t n = 0; n < order.count; n++) {
        node_list sources = sources_of(order.items[n]);
        for (size_t i = 0; i < sources.count && type_is_float(order.items[n]->type); i++)
            accounts[order.items[n]->id].varies |= accounts[sources.items[i]->id].varies;
    }

    accounts[y->id].sum = broadcast(like(y, 1), y->shape);
    for (size_t n = order.count; n--;) {
        tensor node = order.items[n];
        if (!accounts[node->id].varies) continue;
        if (node->label && node->label != source_label)
            graph->label = arena_format(&graph->arena, "gradient of %.300s", node->label);
        source_label = node->label;
        tensor gradient = settle(&accounts[node->id], node);
        if (gradient) hand_back(accounts, node, gradient);
    }
    graph->label = label;

    tensor *gradients = ARENA_NEW(&graph->arena, tensor, count);
    for (size_t i = 0; i < count; i++) gradients[i] = accounts[xs[i]->id].sum;
    return gradients;
}

static bool is_detached(const struct node *node) {
    return node->derivation && !node->derivation->operand_count;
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
