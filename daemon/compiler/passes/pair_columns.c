// Makes a gate, or the rotary embedding of queries and keys, the epilogue of their projection.
//
// Both combine two columns of the product that lie far apart. This pass interleaves the weights in
// runs of PAIR columns, which brings the two into one tile, where fusion can pair them.
#include "daemon/compiler/ir/matching.h"
#include "daemon/compiler/ir/quantized.h"
#include "daemon/compiler/passes/pipeline.h"
#include "daemon/compiler/templates/template.h"

enum { MOST_LEVELS = 6 }; // Of a rotation's expression. An activation may have twice as many.
enum { MOST_SLICES = 3 }; // Queries, keys and values.

// A product by constant weights, with the steps that follow it in all its columns, such as a bias.
struct projection {
    tensor product, end;
    size_t place; // Of the product, in the order.
    tensor slices[MOST_SLICES];
    size_t slice_count; // The views of the end, which must be its only readers.
    tensor rotations[2];
    int rotation_count;
};

// By node.
struct lineage {
    size_t readers;
    size_t latest_place;           // Of the projections that it depends on.
    struct projection *projection; // The latest, if only views and elementwise steps lead there.
};

struct pairer {
    struct lineage *states;
    uint32_t state_count;
    struct projection *projection;
    // For rotations. The tensors have the shape [rows..., heads, 2, a half's runs, PAIR].
    tensor given, own,
        partner; // The projection's end as it is given, and from interleaved weights.
    int head_axis;
    int64_t first_heads[2]; // Of queries and keys.
};

// A node that this pass has made may depend on anything, unless it is constant.
static struct lineage state_of(const struct pairer *pairer, tensor x) {
    if (x->id < pairer->state_count) return pairer->states[x->id];
    return (struct lineage){.latest_place = x->constant ? 0 : SIZE_MAX};
}

static bool is_from_projection(const struct pairer *pairer, tensor x) {
    const struct projection *projection = state_of(pairer, under_views(x)).projection;
    return projection && projection == pairer->projection;
}

static int64_t columns_of(const struct projection *projection) {
    return size_of(projection->product, COLUMN_AXIS);
}

// Swaps the last two axes of x, once its columns are [sets, first, second, PAIR].
static tensor with_runs_swapped(tensor x, int64_t first, int64_t second) {
    struct shape runs = SHAPE(count_of(x) / (first * second * PAIR), first, second, PAIR);
    return reshape(move_axis(reshape(x, runs), 1, 2), x->shape);
}

// A step of the projection, in which the halves of every `width` columns are interleaved.
static tensor interleaved(const struct pairer *pairer, tensor x, int64_t width) {
    tensor product = pairer->projection->product, operands[3];
    if (x == product) {
        tensor copy = resized_product(product, COLUMN_AXIS, size_of(product, COLUMN_AXIS));
        copy->operands[1] = with_runs_swapped(product->operands[1], 2, width / 2 / PAIR);
        return copy;
    }
    for (size_t i = 0; i < x->operand_count; i++) {
        tensor operand = x->operands[i];
        operands[i] = is_from_projection(pairer, operand)
                          ? reshape(interleaved(pairer, under_reshapes(operand), width), x->shape)
                          : with_runs_swapped(operand, 2, width / 2 / PAIR);
    }
    return repeated_step(x, operands);
}

static void become_view(tensor x, tensor operand, struct layout layout) {
    x->primitive = VIEW;
    x->operands[0] = operand;
    x->operand_count = 1;
    x->layout = arena_duplicate(&x->graph->arena, &layout, sizeof layout);
}

// Gates

// Whether x is the `count` columns of the projection's end from `first` on.
static bool is_columns(const struct projection *projection, tensor x, int64_t first,
                       int64_t count) {
    int64_t columns = columns_of(projection);
    struct layout layout,
        wanted = {SHAPE(count_of(projection->end) / columns, count), {columns, 1}, first};
    if (memory_of(x, &layout) != projection->end) return false;
    layout = layout_simplify(&layout), wanted = layout_simplify(&wanted);
    return layout_equal(&layout, &wanted);
}

// Bit 0 or 1 is set if x reads that half of the columns, and bit 2 if it reads them otherwise.
static int halves_read(const struct pairer *pairer, tensor x, int levels) {
    const struct projection *projection = pairer->projection;
    if (!is_from_projection(pairer, x)) return 0;
    int64_t half = columns_of(projection) / 2;
    int read = is_columns(projection, x, 0, half) | is_columns(projection, x, half, half) << 1;
    if (read) return read;
    x = under_reshapes(x);
    if (!levels || x->primitive == VIEW || x == projection->end) return 4;
    for (size_t i = 0; i < x->operand_count; i++)
        read |= halves_read(pairer, x->operands[i], levels - 1);
    return read;
}

static bool is_gate(const struct pairer *pairer, tensor x) {
    return x->primitive == MULTIPLY && pairer->projection->slice_count == 2 &&
           halves_read(pairer, x, 2 * MOST_LEVELS) == 3;
}

static void pair_gate(const struct pairer *pairer) {
    tensor end = pairer->projection->end;
    int64_t columns = columns_of(pairer->projection);
    tensor all = with_runs_swapped(interleaved(pairer, end, columns), columns / 2 / PAIR, 2);
    become_view(end, all, layout_dense(&end->shape));
}

// Rotations

// The width of the heads whose halves x reads in reverse, or 0.
static int64_t swapped_width(const struct pairer *pairer, tensor x, int levels) {
    if (!is_from_projection(pairer, x)) return 0;
    struct layout layout = layout_in_memory(x);
    int64_t width = 0;
    for (int i = 0; i < layout.shape.rank; i++) width = MAX(width, -2 * layout.strides[i]);
    x = under_views(x);
    for (size_t i = 0; levels && !width && x != pairer->projection->end && i < x->operand_count;
         i++)
        width = swapped_width(pairer, x->operands[i], levels - 1);
    return width;
}

// Finds how x reads the projection where it does not reverse the halves.
static bool find_own(const struct pairer *pairer, tensor x, int levels, struct layout *own) {
    tensor step = under_views(x);
    if (step == pairer->projection->end) {
        bool found = memory_of(x, own) == step;
        for (int i = 0; i < own->shape.rank; i++) found &= own->strides[i] >= 0;
        return found;
    }
    for (size_t i = 0; levels && is_from_projection(pairer, x) && i < step->operand_count; i++)
        if (find_own(pairer, operand_in_view(x, i), levels - 1, own)) return true;
    return false;
}

// The rotation's elements in the order of the projection's, with the axes of pairer->own. NULL if
// they are not whole heads of all rows.
static tensor by_heads(const struct pairer *pairer, tensor x, struct layout own, int64_t width) {
    int64_t columns = columns_of(pairer->projection);
    int64_t rows = count_of(pairer->projection->end) / columns;
    int order[MAX_RANK] = {0};
    for (int i = 0, at; i < rank_of(x); order[at] = i, i++)
        for (at = i; at && own.strides[order[at - 1]] < own.strides[i]; at--)
            order[at] = order[at - 1];
    struct shape shape = {0};
    for (int i = 0; i < rank_of(x); i++)
        if (size_of(x, order[i]) > 1 && own.strides[order[i]] >= columns)
            shape.dims[shape.rank++] = size_of(x, order[i]);
    if (shape_count(&shape) != rows || count_of(x) / rows % width || shape.rank + 4 > MAX_RANK)
        return NULL;
    const int64_t rest[] = {count_of(x) / rows / width, 2, width / 2 / PAIR, PAIR};
    for (size_t i = 0; i < LENGTH(rest); i++) append_dim(x->graph, &shape, rest[i]);
    return reshape(permute(x, order), shape);
}

// Whether queries and keys are just their heads of `all`.
static bool are_heads_of(const struct pairer *pairer, const tensor *both, tensor all) {
    bool are = true;
    for (int i = 0, axis = pairer->head_axis; are && i < 2; i++) {
        tensor heads = slice(all, axis, pairer->first_heads[i], size_of(both[i], axis), 1);
        struct layout layout, wanted;
        are = memory_of(both[i], &layout) == memory_of(heads, &wanted);
        layout = layout_simplify(&layout), wanted = layout_simplify(&wanted);
        are &= layout_equal(&layout, &wanted);
    }
    return are;
}

// What both queries and keys compute, for all heads. NULL if they differ.
static tensor for_all_heads(const struct pairer *pairer, const tensor *both, int levels) {
    int axis = pairer->head_axis;
    tensor steps[2] = {under_views(both[0]), under_views(both[1])}, operands[3];
    if (steps[0] == pairer->projection->end) {
        if (are_heads_of(pairer, both, pairer->given)) return pairer->own;
        return are_heads_of(pairer, both, flip(pairer->given, axis + 1)) ? pairer->partner : NULL;
    }
    if (state_of(pairer, steps[0]).latest_place < pairer->projection->place) {
        tensor shared = uniform_along(both[0], AXIS(axis));
        tensor other = uniform_along(both[1], AXIS(axis));
        bool is_shared = shared && other && is_same(shared, other, 2 * MOST_LEVELS);
        if (is_shared) return broadcast(shared, pairer->own->shape);
    }
    if (!levels || !is_same_step(steps[0], steps[1])) return NULL;
    for (size_t i = 0; i < steps[0]->operand_count; i++) {
        tensor next[2] = {operand_in_view(both[0], i), operand_in_view(both[1], i)};
        if (!(operands[i] = for_all_heads(pairer, next, levels - 1))) return NULL;
    }
    return repeated_step(steps[0], operands);
}

// Sets the pairer's fields for rotations. False unless queries and keys have the same rows, and
// heads of their own.
static bool lay_out_heads(struct pairer *pairer, const tensor *both, int64_t width) {
    tensor end = pairer->projection->end;
    struct shape shape = both[0]->shape, other = both[1]->shape;
    int axis = pairer->head_axis = shape.rank - 4;
    int64_t heads = columns_of(pairer->projection) / width, *firsts = pairer->first_heads;
    int64_t ends[2] = {firsts[0] + size_of(both[0], -4), firsts[1] + size_of(both[1], -4)};
    shape.dims[axis] = other.dims[other.rank - 4] = heads;
    if (!shape_equal(&shape, &other) || MAX(ends[0], ends[1]) > heads ||
        MIN(ends[0], ends[1]) > MAX(firsts[0], firsts[1]))
        return false;
    other.dims[axis + 1] = shape.dims[axis + 2], other.dims[axis + 2] = 2;
    pairer->given = reshape(end, shape);
    pairer->own = move_axis(reshape(interleaved(pairer, end, width), other), axis + 2, axis + 1);
    pairer->partner = flip(pairer->own, axis + 1);
    return true;
}

// Makes one expression of all columns, in their given order: rotated, or for values as they are.
static bool pair_rotations(struct pairer *pairer) {
    const struct projection *projection = pairer->projection;
    tensor end = projection->end, both[2];
    struct layout owns[2];
    int64_t width = swapped_width(pairer, projection->rotations[0], MOST_LEVELS + 1);
    if (!width || width % (2 * PAIR) || columns_of(projection) % width) return false;
    for (int i = 0; i < 2; i++) {
        tensor x = projection->rotations[i];
        if (x->type != end->type || x->is_result || x->loop != end->loop ||
            !find_own(pairer, x, MOST_LEVELS, &owns[i]) ||
            !(both[i] = by_heads(pairer, x, owns[i], width)))
            return false;
        pairer->first_heads[i] = owns[i].offset / width;
    }
    tensor all =
        lay_out_heads(pairer, both, width) ? for_all_heads(pairer, both, MOST_LEVELS) : NULL;
    if (!all) return false;

    tensor head = coordinate(end->graph, all->shape, pairer->head_axis), is_inside[2];
    for (int i = 0; i < 2; i++) {
        tensor number = plus(head, (double)-pairer->first_heads[i]);
        is_inside[i] = binary(AND, less_equal(like(head, 0), number),
                              less(number, like(head, (double)size_of(both[i], -4))));
    }
    all = where(binary(OR, is_inside[0], is_inside[1]), all, pairer->own);
    for (int i = 0; i < 2; i++) become_view(projection->rotations[i], all, owns[i]);

    for (size_t n = 0; n < projection->slice_count; n++) {
        tensor x = projection->slices[n];
        int64_t first = x->layout->offset,
                count = count_of(x) / size_of(projection->product, ROW_AXIS);
        bool is_values =
            is_columns(projection, x, first, count) && first + count <= columns_of(projection);
        for (int i = 0; i < 2; i++)
            is_values &= first + count <= owns[i].offset ||
                         first >= owns[i].offset + size_of(both[i], -4) * width;
        if (is_values) x->operands[0] = all;
    }
    return true;
}

// The search

static bool can_pair(tensor x, const struct compile_options *options) {
    return x->primitive == MATMUL && !x->constant && !x->matmul.window && type_is_float(x->type) &&
           x->operands[1]->constant && batch_count(x) == 1 &&
           size_of(x, COLUMN_AXIS) % (2 * PAIR) == 0 && find_template(x, options)->pairs_columns;
}

// Whether x is a further step of the projection in all its columns.
static bool extends(const struct lineage *states, const struct projection *projection, tensor x) {
    bool does = is_elementwise(x->primitive) && x->primitive != CHECK_INDEX &&
                count_of(x) == count_of(projection->end) && x->loop == projection->end->loop &&
                states[projection->end->id].readers == 1 && !projection->end->is_result;
    for (size_t i = 0; does && i < x->operand_count; i++) {
        const struct lineage *operand = &states[x->operands[i]->id];
        does = operand->projection == projection
                   ? under_reshapes(x->operands[i]) == projection->end && operand->readers == 1
                   : operand->latest_place < projection->place;
    }
    return does;
}

// A rotation is a sum of two terms, perhaps with a cast after it.
static void note_rotation(const struct pairer *pairer, tensor x) {
    struct projection *projection = pairer->projection;
    for (int i = 0; x->primitive == CAST && i < MIN(projection->rotation_count, 2); i++)
        if (under_views(x->operands[0]) == projection->rotations[i] &&
            x->type == projection->end->type)
            projection->rotations[i] = x;
    if (x->primitive == ADD && is_from_projection(pairer, x->operands[0]) &&
        is_from_projection(pairer, x->operands[1]) && swapped_width(pairer, x, MOST_LEVELS) &&
        projection->rotation_count++ < 2)
        projection->rotations[projection->rotation_count - 1] = x;
}

// Gives the node its state, and the projection that it comes from what it adds to that.
static void follow(struct lineage *states, tensor x) {
    struct lineage *state = &states[x->id];
    for (size_t i = 0; i < x->operand_count; i++) {
        const struct lineage *operand = &states[x->operands[i]->id];
        if (operand->latest_place > state->latest_place) state->projection = NULL;
        if (operand->latest_place >= state->latest_place && operand->projection)
            state->projection = operand->projection;
        state->latest_place = MAX(state->latest_place, operand->latest_place);
    }
    if (x->primitive != VIEW && !is_elementwise(x->primitive)) state->projection = NULL;
    struct projection *projection = state->projection;
    if (!projection) return;
    if (extends(states, projection, x)) {
        projection->end = x, projection->slice_count = 0;
    } else if (x->primitive == VIEW && x->operands[0] == projection->end) {
        if (projection->slice_count < MOST_SLICES)
            projection->slices[projection->slice_count++] = x;
    } else {
        note_rotation(&(struct pairer){states, x->graph->node_count, projection}, x);
    }
}

bool pair_columns(struct compilation *compilation) {
    struct graph *graph = compilation->graph;
    const node_list *order = &compilation->order;
    if (is_cpu(compilation->options->target)) return false;
    uint32_t count = graph->node_count;
    struct lineage *states = ARENA_NEW(&graph->arena, struct lineage, count);
    for (size_t n = 0; n < order->count; n++)
        for (size_t i = 0; i < order->items[n]->operand_count; i++)
            states[order->items[n]->operands[i]->id].readers++;
    for (size_t n = 0; n < order->count; n++) {
        tensor x = order->items[n];
        follow(states, x);
        if (!can_pair(x, compilation->options)) continue;
        states[x->id].projection = ARENA_NEW(&graph->arena, struct projection, 1);
        *states[x->id].projection = (struct projection){x, x, states[x->id].latest_place = n + 1};
    }

    // The last go first, so that no projection's nodes have changed before its turn.
    bool changed = false;
    for (size_t n = order->count; n--;) {
        tensor x = order->items[n];
        struct pairer pairer = {states, count, states[x->id].projection};
        struct projection *projection = pairer.projection;
        if (!projection || projection->end->is_result ||
            projection->slice_count != states[projection->end->id].readers)
            continue;
        graph->label = projection->product->label;
        if (projection->rotation_count == 2) changed |= pair_rotations(&pairer);
        else if (is_gate(&pairer, x)) pair_gate(&pairer), changed = true;
        else continue;
        projection->slice_count = 0;
    }
    return changed;
}
