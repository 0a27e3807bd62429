#include "daemon/passes/reductions.h"

#include "daemon/graph/builder.h"

// One work-group takes each row.
enum { ROW_PARTS = 256, LONG_ROW = 1 << 17, LONG_LONE_ROW = 1 << 15 };

// One work-item takes a few columns, as in the statistics of a batch of images.
enum {
    LONG_COLUMN = 512,
    SHORTEST_CPU_PART = 32,
    SHORTEST_GPU_PART = 24, // Two rows of an image of 14 x 14 will do. The next even cut is seven.
    FEWEST_PARTS = 4,
    CPU_PART_ELEMENTS = 4096, // They stay in cache while their columns are taken one by one.
    CPU_TOTALS = 1 << 18,
    GPU_TOTALS_PER_UNIT = 4096,
};

// Neighbouring axes that are all reduced.
struct run {
    int first, end;
};

static struct run last_run(tensor x, axis_set axes) {
    struct run run = {.end = 32 - __builtin_clz(axes)};
    for (run.first = run.end - 1; run.first; run.first--)
        if (!(axes & AXIS(run.first - 1)) && size_of(x, run.first - 1) > 1) break;
    return run;
}

static bool is_very_long(int64_t results, int64_t length, const struct target *target) {
    bool is_lone = results == 1 && !target->vector_bytes;
    return results < ROW_PARTS && length >= (is_lone ? LONG_LONE_ROW : LONG_ROW);
}

// About how much of the middle axis of [outer, length, inner] one part should take.
static int64_t wanted_part(tensor lines, const struct target *target) {
    int64_t length = size_of(lines, 1), inner = size_of(lines, 2);
    int64_t results = count_of(lines) / length;
    struct layout layout;
    memory_of(lines, &layout);
    if (inner == 1 || layout.strides[1] == 1)
        return is_very_long(results, length, target) ? length / ROW_PARTS : length;
    if (length < LONG_COLUMN) return length;
    int64_t totals =
        target->vector_bytes ? CPU_TOTALS : (int64_t)GPU_TOTALS_PER_UNIT * target->compute_units;
    int64_t shortest = target->vector_bytes ? MAX(SHORTEST_CPU_PART, CPU_PART_ELEMENTS / inner)
                                            : SHORTEST_GPU_PART;
    return MAX(length / MAX(totals / results, 1), shortest);
}

// A length from `wanted` on that cuts the axes evenly. What computes x can then still be fused.
static int64_t even_part(tensor x, struct run run, int64_t wanted) {
    enum { MOST_TRIES = 4096 };
    int64_t part = 1;
    for (int axis = run.end - 1; axis >= run.first && part < wanted; axis--) {
        int64_t size = size_of(x, axis), least = MIN(CEIL_DIV(wanted, part), size), taken = least;
        while (size % taken && taken < least + MOST_TRIES) taken++;
        part *= size % taken ? size : taken;
    }
    return part;
}

// The results in any shape, or NULL if they are better computed whole.
static tensor in_parts(enum primitive combine, tensor x, axis_set axes,
                       const struct target *target) {
    struct run run = last_run(x, axes);
    axis_set earlier = axes & AXES(0, run.first);
    int64_t whole = shape_count_over(&x->shape, axes);
    bool must = is_very_long(count_of(x) / whole, whole, target);
    if (earlier && !must) return NULL;

    tensor lines = merge_axes(merge_axes(x, run.end, rank_of(x)), run.first, run.end);
    lines = merge_axes(lines, 0, run.first);
    int64_t length = size_of(lines, 1), wanted = wanted_part(lines, target);
    int64_t each = even_part(x, run, wanted);
    if (must && each > FEWEST_PARTS * wanted) each = wanted;
    if (each * FEWEST_PARTS <= length) {
        int64_t covered = length - length % each;
        tensor parts = split_axis(slice(lines, 1, 0, covered, 1), 1, each);
        tensor totals = squeeze(reduce(combine, parts, AXIS(2)), AXIS(2));
        lines = CONCAT_OF(1, totals, slice(lines, 1, covered, length - covered, 1));
    } else if (!earlier) {
        return NULL;
    }

    struct shape shape = x->shape;
    for (int i = run.first; i < run.end; i++) shape.dims[i] = 1;
    tensor totals = reshape(reduce(combine, lines, AXIS(1)), shape);
    tensor rest = earlier ? in_parts(combine, totals, earlier, target) : totals;
    return rest ? rest : reduce(combine, totals, earlier);
}

void split_long_reductions(struct graph *graph, const node_list *order,
                           const struct target *target) {
    for (size_t n = 0; n < order->count; n++) {
        tensor node = order->items[n];
        if (node->primitive != REDUCE ||
            shape_count_over(&node->operands[0]->shape, node->combine.axes) < LONG_COLUMN ||
            !count_of(node))
            continue;
        graph->label = node->label;
        tensor totals = in_parts(node->combine.by, node->operands[0], node->combine.axes, target);
        if (totals) replace_node(node, totals);
    }
}
