#include "daemon/compiler/onnx/container.h"

static tensor container_node(struct graph *graph, struct container container) {
    tensor x = literal(graph, CLD_BOOL, SHAPE(0), NULL);
    x->container = arena_duplicate(&graph->arena, &container, sizeof container);
    return x;
}

tensor empty_optional(struct graph *graph) { return container_node(graph, (struct container){0}); }

tensor sequence_new(struct graph *graph, struct hidden_items *hidden) {
    node_list *runs = ARENA_NEW(&graph->arena, node_list, 1);
    return container_node(graph, (struct container){true, hidden, .shared = runs});
}

node_list runs_of(tensor x) {
    const struct container *container = x->container;
    return (node_list){container->run_count ? container->shared->items : NULL,
                       container->run_count};
}

// Growing

static void add_run(struct container *container, tensor run) {
    struct graph *graph = run->graph;
    node_list *list = container->shared;
    if (container->run_count && run->type != list->items[0]->type)
        graph_refute(graph, "a sequence of %s cannot hold %s", type_name(list->items[0]->type),
                     type_name(run->type));
    if (container->run_count == MAX_REPEATS)
        graph_fail(graph, CLD_OVER_QUOTA, "it takes over %d separate tensors in one sequence",
                   MAX_REPEATS);
    if (__builtin_add_overflow(container->length, size_of(run, 0), &container->length))
        graph_fail(graph, CLD_INVALID, "the sequence is too long");
    if (container->run_count != list->count) { // Another sequence has grown from the same runs.
        container->shared = ARENA_NEW(&graph->arena, node_list, 1);
        for (size_t i = 0; i < container->run_count; i++)
            LIST_ADD(&graph->arena, *container->shared, list->items[i]);
    }
    LIST_ADD(&graph->arena, *container->shared, run);
    container->run_count++;
}

tensor with_run(tensor sequence, tensor run) {
    struct container container = *sequence->container;
    if (size_of(run, 0)) add_run(&container, run);
    return container_node(sequence->graph, container);
}

tensor with_item(tensor sequence, tensor item) {
    return with_run(sequence, unsqueeze(expect_tensor(item, "an item"), AXIS(0)));
}

tensor with_items_of(tensor sequence, tensor other, int64_t first, int64_t end) {
    struct container container = *sequence->container;
    node_list runs = runs_of(other);
    int64_t start = 0;
    for (size_t i = 0; i < runs.count; start += size_of(runs.items[i++], 0)) {
        tensor run = runs.items[i];
        int64_t from = MAX(first - start, 0), count = MIN(end - start, size_of(run, 0)) - from;
        if (count > 0)
            add_run(&container, count == size_of(run, 0) ? run : slice(run, 0, from, count, 1));
    }
    return container_node(sequence->graph, container);
}

// Reading

tensor sequence_length(tensor sequence) {
    const struct container *container = sequence->container;
    tensor length = integer(sequence->graph, container->length);
    if (!container->hidden) return length;
    container->hidden->is_counted = true;
    return add(container->hidden->count, length);
}

tensor revealed(tensor sequence) {
    const struct hidden_items *hidden = sequence->container->hidden;
    if (!hidden) return sequence;
    if (!hidden->reveal)
        graph_fail(sequence->graph, CLD_UNSUPPORTED, "a plan's loop cannot read what it appends");
    return with_items_of(hidden->reveal(hidden), sequence, 0, sequence->container->length);
}

tensor sequence_item(tensor sequence, int64_t index) {
    const struct container *container = sequence->container;
    const tensor *run = container->shared->items;
    if ((int64_t)container->run_count == container->length) return pick(run[index], 0, 0);
    while (index >= size_of(*run, 0)) index -= size_of(*run++, 0);
    return pick(*run, 0, index);
}

bool has_like_items(tensor a, tensor b) {
    struct shape shape = a->shape;
    shape.dims[0] = size_of(b, 0);
    return shape_equal(&shape, &b->shape);
}

tensor one_run_of(tensor sequence) {
    node_list runs = runs_of(sequence);
    for (size_t i = 1; i < runs.count; i++)
        if (!has_like_items(runs.items[0], runs.items[i])) return NULL;
    return runs.count ? concat(runs.items, runs.count, 0) : NULL;
}

// Checks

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
