#include "daemon/compiler/onnx/container.h"

static tensor container_node(struct graph *graph, struct container container) {
    tensor x = literal(graph, CLD_BOOL, SHAPE(0), NULL);
    x->container = arena_duplicate(&graph->arena, &container, sizeof container);
    return x;
}

tensor sequence_of(struct graph *graph, node_list *items) {
    return container_node(graph, (struct container){true, items->count, items});
}

tensor empty_optional(struct graph *graph) { return container_node(graph, (struct container){0}); }

node_list items_of(tensor x) {
    const struct container *container = x->container;
    return (node_list){container->count ? container->shared->items : NULL, container->count};
}

tensor expect_tensor(tensor x, const char *role) {
    if (x->container)
        graph_fail(x->graph, CLD_UNSUPPORTED, "%s is %s, and only a tensor can stand there", role,
                   x->container->is_sequence ? "a sequence" : "an empty optional");
    return x;
}

void check_input_kinds(struct operator_call *call, const struct operator_info *info) {
    for (size_t i = 0; i < call->input_count; i++) {
        tensor x = call->inputs[i];
        if (x && x->container && !info->takes_containers)
            expect_tensor(x, arena_format(&call->graph->arena, "input %zu", i));
    }
}
