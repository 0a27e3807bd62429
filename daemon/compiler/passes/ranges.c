// Dynamic quantisation needs the range of a whole tensor before the next product can start. As two
// reductions in parts, that would take four launches. Here it takes none: the kernel that stores
// the tensor also widens a RANGE, by atomic maxima, which come out the same in any order.
#include "daemon/compiler/ir/builder.h"
#include "daemon/compiler/passes/pipeline.h"

// Each range has cache lines of its own, since one kernel reads a range while it widens the next.
enum { LINE_FLOATS = 32 };

// The nodes min(min(x), 0) and max(max(x), 0), where x is [length] or, in a batch, [jobs, length].
struct extremes {
    tensor x, low, high;
};

// x, if the node is one of its extremes. Otherwise NULL.
static tensor bounded_by(tensor node, const struct target *target) {
    // Many short rows are better reduced. A GPU's subgroup widens one range for all its work-items.
    int64_t most_rows = is_cpu(target) ? 1024 : 1;
    if ((node->primitive != MINIMUM && node->primitive != MAXIMUM) || node->type != CLD_F32 ||
        node->constant || node->loop || count_of(node) > most_rows)
        return NULL;
    const union scalar *other = scalar_of(node->operands[1]);
    tensor reduction = under_reshapes(node->operands[0]);
    bool is_extreme = other && other->real == 0 && reduction->primitive == REDUCE &&
                      reduction->combine.by == node->primitive && rank_of(reduction) <= 2 &&
                      reduction->combine.axes == AXIS(rank_of(reduction) - 1);
    return is_extreme ? reduction->operands[0] : NULL;
}

static int64_t room_for(const struct extremes *extremes) {
    return ROUND_UP(2 * count_of(extremes->low), LINE_FLOATS);
}

static void make_range(const struct extremes *extremes, tensor zeros, int64_t start) {
    struct graph *graph = zeros->graph;
    graph->label = extremes->low->label;
    struct shape shape = SHAPE(count_of(extremes->low), 2);
    tensor range = graph_add(
        graph, &(struct node){
                   .primitive = RANGE,
                   CLD_F32,
                   .shape = shape,
                   OPERANDS(slice(zeros, 0, start, shape_count(&shape), 1),
                            reshape(extremes->x, SHAPE(shape.dims[0], size_of(extremes->x, -1))))});
    replace_node(extremes->low, recomputed(subtract(like(range, 0), pick(range, 1, 0))));
    replace_node(extremes->high, pick(range, 1, 1));
    extremes->low->is_recomputed = extremes->high->is_recomputed = true;
}

bool find_ranges(struct compilation *compilation) {
    struct graph *graph = compilation->graph;
    const struct target *target = compilation->options->target;
    // Thousands of work-items would wait for one address, unless subgroups can combine first.
    if (!is_cpu(target) && !has_features(target, FEATURE_REDUX)) return false;
    struct extremes **by_tensor = ARENA_NEW(&graph->arena, struct extremes *, graph->node_count);
    LIST(struct extremes *) pairs = {0};
    int64_t room = 0;
    for (size_t n = 0; n < compilation->order.count; n++) {
        tensor node = compilation->order.items[n], x = bounded_by(node, target);
        if (!x) continue;
        if (!by_tensor[x->id]) by_tensor[x->id] = ARENA_NEW(&graph->arena, struct extremes, 1);
        struct extremes *extremes = by_tensor[x->id];
        if (extremes->low && extremes->high) continue;
        extremes->x = x;
        *(node->primitive == MINIMUM ? &extremes->low : &extremes->high) = node;
        if (!extremes->low || !extremes->high) continue;
        LIST_ADD(&graph->arena, pairs, extremes);
        room += room_for(extremes);
    }
    if (!room) return false;

    // One launch clears all the ranges, in every job.
    graph->label = pairs.items[0]->low->label;
    tensor zeros = unary(COPY, broadcast(number(graph, CLD_F32, 0), SHAPE(room)));
    zeros->constant = false;
    for (size_t i = 0; i < pairs.count; i++) {
        room -= room_for(pairs.items[i]);
        make_range(pairs.items[i], zeros, room);
    }
    return true;
}

// The node whose elements the group of a range loads, each once and each for the row that it lies
// in. NULL if the group does anything else.
static struct node *only_load(struct group *group) {
    const struct term *term = group->root;
    while (term->kind == TERM_ALIAS || (term->kind == TERM_COMPUTE && is_widening(term->node)))
        term = term->operands[0];
    if (term->kind != TERM_LOAD || count_of(term->node) != shape_count(&group->domain)) return NULL;
    struct shape rows = group->result->operands[1]->shape;
    struct layout row_numbers = {rows, {1, 0}};
    struct access loaded, widened;
    if (!group_refine(group, &group->store, &row_numbers) ||
        !group_refine(group, &term->access, &row_numbers))
        return NULL;
    group_sort_by(group, &term->access);
    group_compose(group, &group->store, &row_numbers, &widened);
    group_compose(group, &term->access, &row_numbers, &loaded);
    struct layout load = group_layout(group, &term->access);
    return layout_is_dense(&load) && !memcmp(&loaded, &widened, sizeof loaded) ? term->node : NULL;
}

static bool take_range(struct group *group, struct node *range) {
    if (!group || !group->root || group->range || group->result->loop ||
        group->result->primitive == CONCAT)
        return false;
    group->range = range;
    return true;
}

bool fuse_ranges(struct compilation *compilation) {
    struct graph *graph = compilation->graph;
    group_list *groups = &compilation->groups;
    struct group **storing = ARENA_NEW(&graph->arena, struct group *, graph->node_count);
    struct group *clearing = NULL;
    size_t kept = 0;
    for (size_t n = 0; n < groups->count; n++) {
        struct group *group = storing[groups->items[n]->result->id] = groups->items[n];
        if (group->result->primitive == RANGE) {
            clearing = storing[memory_of(group->result->operands[0], &(struct layout){0})->id];
            struct node *x = only_load(group);
            if (x && take_range(storing[x->id], group->result)) continue;
        }
        groups->items[kept++] = group;
    }
    groups->count = kept;
    if (!clearing) return false;

    size_t at = 0;
    while (groups->items[at] != clearing) at++;
    memmove(groups->items + 1, groups->items, at * sizeof(struct group *));
    groups->items[0] = clearing;
    return true;
}
