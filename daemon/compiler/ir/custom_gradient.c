#include "daemon/compiler/ir/custom_gradient.h"

// A view may be composed away by the next one, so the rule goes to the node under the view.
tensor with_custom_gradient(tensor y, struct custom_gradient custom) {
    struct arena *arena = &y->graph->arena;
    tensor made = y->primitive == VIEW ? y->operands[0] : y;
    bool is_new = !is_leaf(made->primitive) && count_of(made) == count_of(y);
    for (size_t i = 0; i < custom.operand_count; i++) is_new &= made->id > custom.operands[i]->id;
    if (!is_new) return y;
    custom.result = y;
    custom.operands =
        arena_duplicate(arena, custom.operands, custom.operand_count * sizeof(tensor));
    made->custom_gradient = arena_duplicate(arena, &custom, sizeof custom);
    return y;
}

tensor detach(tensor x) {
    return with_custom_gradient(unary(COPY, x), (struct custom_gradient){0});
}

static void identity_rule(const struct custom_gradient *custom, tensor gradient,
                          tensor *gradients) {
    (void)custom;
    gradients[0] = gradient;
}

void remember_origin(tensor x) {
    struct arena *arena = &x->graph->arena;
    tensor origin = arena_duplicate(arena, x, sizeof *x);
    origin->id = x->graph->node_count++;
    origin->is_result = false;
    struct custom_gradient custom = {identity_rule, arena_duplicate(arena, &origin, sizeof(tensor)),
                                     1, .result = x};
    x->custom_gradient = arena_duplicate(arena, &custom, sizeof custom);
}
