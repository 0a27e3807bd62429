// Takes long reductions in parts, so that they occupy the whole device even if their results are
// few, and no work-group outlasts a slice.
#include "daemon/compiler/codegen/launches.h"
#include "daemon/compiler/ir/builder.h"
#include "daemon/compiler/ir/fold.h"
#include "daemon/compiler/passes/pipeline.h"

// Where memory runs along the reduced axis, one work-group takes each row.
enum { ROW_PARTS = 256, LONG_ROW = 1 << 17, LONG_LONE_ROW = 1 << 15, LONGEST_ROW = 1 << 18 };

// Otherwise one work-item takes a few columns, as in the statistics of a batch of images.
enum {
    LONG_COLUMN = 512,
    SHORTEST_CPU_PART = 32,
    SHORTEST_GPU_PART = 192, // A team shares it.
    FEWEST_PARTS = 4,
    CPU_PART_ELEMENTS = 4096, // They stay in cache while their columns are taken one by one.
    CPU_TOTALS = 1 << 18,
    GPU_TOTALS_PER_UNIT = 4096,
};

static int last_axis(axis_set axes) { return 31 - __builtin_clz(axes); }

static bool are_neighbours(tensor x, axis_set axes) {
    axis_set spanned = AXES(__builtin_ctz(axes), last_axis(axes));
    return shape_count_over(&x->shape, spanned & ~axes) == 1;
}

// How much of a reduction one part should take.
struct part_length {
    int64_t wanted, most;
    bool is_needed; // The reduction must be cut, even if unevenly.
};

static struct part_length row_part(int64_t results, int64_t length, const struct target *target) {
    bool is_lone = results == 1 && !is_cpu(target);
    if (results < ROW_PARTS && length >= (is_lone ? LONG_LONE_ROW : LONG_ROW)) {
        int64_t wanted = MIN(length / ROW_PARTS, LONGEST_ROW / FEWEST_PARTS);
        return (struct part_length){wanted, FEWEST_PARTS * wanted, true};
    }
    return (struct part_length){length > LONGEST_ROW ? LONGEST_ROW / FEWEST_PARTS : length,
                                LONGEST_ROW, length > LONGEST_ROW};
}

static struct part_length column_part(int64_t results, int64_t length, int64_t inner,
                                      const struct target *target) {
    int64_t totals =
        is_cpu(target) ? CPU_TOTALS : (int64_t)GPU_TOTALS_PER_UNIT * target->compute_units;
    int64_t shortest =
        is_cpu(target) ? MAX(SHORTEST_CPU_PART, CPU_PART_ELEMENTS / inner) : SHORTEST_GPU_PART;
    int64_t wanted = MAX(length / MAX(totals / results, 1), shortest);
    if (length <= LONGEST_COLUMN)
        return (struct part_length){is_cpu(target) ? wanted : length, LONGEST_COLUMN};
    return (struct part_length){MIN(wanted, LONGEST_COLUMN / FEWEST_PARTS), LONGEST_COLUMN, true};
}

static struct part_length part_of(tensor x, axis_set axes, const struct target *target) {
    int64_t length = shape_count_over(&x->shape, axes), results = count_of(x) / length;
    int64_t inner = shape_count_over(&x->shape, AXES(last_axis(axes) + 1, rank_of(x)));
    struct layout layout;
    memory_of(x, &layout);
    return inner == 1 || layout.strides[last_axis(axes)] == 1
               ? row_part(results, length, target)
               : column_part(results, length, inner, target);
}

// The first divisor from `least` on, or else `size`.
static int64_t divisor_from(int64_t size, int64_t least) {
    enum { MOST_TRIES = 4096 };
    for (int64_t divisor = least; divisor < MIN(size, least + MOST_TRIES); divisor++)
        if (size % divisor == 0) return divisor;
    return size;
}

// As split_axis, into parts of about `wanted`, where that is no divisor. The last part takes the
// remainder. The others are made as long by overlapping their successors, and hold the identity in
// the overlap. So x is read through one view, and what computes it can still be fused.
static tensor split_unevenly(enum primitive combine, tensor x, int axis, int64_t wanted) {
    int64_t size = size_of(x, axis), step = size / (size / wanted), count = size / step;
    x = move_axis(windows(x, axis, count, step, step + size % step, 1), -1, axis + 1);
    tensor parts = coordinate(x->graph, x->shape, axis);
    tensor places = coordinate(x->graph, x->shape, axis + 1);
    tensor is_own =
        binary(OR, less(places, like(places, step)), equal(parts, like(parts, count - 1)));
    return where(is_own, x, scalar(x->graph, x->type, identity_of(combine, x->type)));
}

// x as [results, length], which leaves room for another axis.
static tensor as_rows(tensor x, axis_set axes) {
    int64_t length = shape_count_over(&x->shape, axes);
    for (int axis = rank_of(x); axis--;)
        if (axes & AXIS(axis)) x = move_axis(x, axis, -1);
    return reshape(x, SHAPE(count_of(x) / length, length));
}

// The reduction in parts, in any shape, or NULL if it is better computed whole.
static tensor in_parts(enum primitive combine, tensor x, axis_set axes,
                       const struct target *target) {
    int64_t length = shape_count_over(&x->shape, axes);
    if (length < LONG_COLUMN) return NULL;
    if (rank_of(x) == MAX_RANK) return in_parts(combine, as_rows(x, axes), AXIS(1), target);
    struct part_length part = part_of(x, axes, target);
    if (part.wanted >= length || (!part.is_needed && !are_neighbours(x, axes))) return NULL;

    // A part is some of `axis`, and all of the reduced axes behind it.
    int axis = last_axis(axes);
    int64_t behind = 1;
    for (; behind * size_of(x, axis) < part.wanted; axis = last_axis(axes & AXES(0, axis)))
        behind *= size_of(x, axis);
    int64_t least = CEIL_DIV(part.wanted, behind), taken = divisor_from(size_of(x, axis), least);
    bool is_even = taken * behind <= MIN(part.most, length / FEWEST_PARTS);
    if (!is_even && !part.is_needed) return NULL;

    axis_set inside = (axes & ~AXES(0, axis)) << 1, outside = axes & AXES(0, axis + 1);
    tensor parts = is_even ? split_axis(x, axis, taken) : split_unevenly(combine, x, axis, least);
    tensor totals = squeeze(reduce(combine, parts, inside), inside);
    // On a GPU a whole work-group shares a long column of totals.
    bool are_many =
        shape_count_over(&totals->shape, outside) > (is_cpu(target) ? LONGEST_COLUMN : LONGEST_ROW);
    tensor results = are_many ? in_parts(combine, totals, outside, target) : NULL;
    return results ? results : reduce(combine, totals, outside);
}

bool split_long_reductions(struct compilation *compilation) {
    bool changed = false;
    for (size_t n = 0; n < compilation->order.count; n++) {
        tensor node = compilation->order.items[n];
        if (node->primitive != REDUCE || !count_of(node)) continue;
        compilation->graph->label = node->label;
        tensor totals = in_parts(node->combine.by, node->operands[0], node->combine.axes,
                                 compilation->options->target);
        if (!totals) continue;
        replace_node(node, totals);
        changed = true;
    }
    return changed;
}
