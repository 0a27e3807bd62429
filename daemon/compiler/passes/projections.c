// Makes one wide product of two or three that apply constant weights to the same operand, as
// attention does for its queries, keys and values, and a gated MLP for its two halves. The steps
// that follow all of them alike, such as scaling and adding a bias, become its epilogue.
#include <assert.h>

#include "daemon/compiler/ir/matching.h"
#include "daemon/compiler/ir/product.h"
#include "daemon/compiler/ir/quantized.h"
#include "daemon/compiler/passes/pipeline.h"

enum { MOST_SIBLINGS = 3 };
enum { MOST_LEVELS = 4 }; // Of the expression that gives a step its other operand.

// The products found so far of one input, which they read through `layout`.
struct siblings {
    struct layout layout;
    tensor products[MOST_SIBLINGS];
    int count;
    struct shape merged; // Of the wide product.
};

// By node.
struct readers {
    size_t count;
    tensor last;
};

static bool are_alike(const struct siblings *siblings, const tensor *nodes) {
    bool alike = true;
    for (int i = 0; alike && i < siblings->count; i++) alike = is_same_step(nodes[i], nodes[0]);
    return alike;
}

// Values in the shapes of the products, side by side. NULL unless they are made of constants
// for each column, and of values for each row that all share.
static tensor side_by_side(const struct siblings *siblings, const tensor *values, int levels) {
    tensor rows[MOST_SIBLINGS], columns[MOST_SIBLINGS], nodes[MOST_SIBLINGS], operands[3];
    bool by_row = true, by_column = true;
    assert(siblings->count > 1);
    for (int i = 0; i < siblings->count; i++) {
        by_row = by_row && (rows[i] = uniform_along(values[i], AXIS(COLUMN_AXIS))) &&
                 is_same(rows[0], rows[i], 2 * MOST_LEVELS);
        by_column = by_column && values[i]->constant &&
                    (columns[i] = uniform_along(values[i], AXIS(ROW_AXIS)));
        if (by_column)
            columns[i] = broadcast(flatten(columns[i]), SHAPE(size_of(values[i], COLUMN_AXIS)));
        nodes[i] = under_views(values[i]);
    }
    if (by_row) return broadcast(rows[0], siblings->merged);
    if (by_column) return broadcast(concat(columns, siblings->count, 0), siblings->merged);
    if (!levels || !are_alike(siblings, nodes)) return NULL;
    for (size_t n = 0; n < nodes[0]->operand_count; n++) {
        tensor parts[MOST_SIBLINGS];
        for (int i = 0; i < siblings->count; i++) parts[i] = operand_in_view(values[i], n);
        if (!(operands[n] = side_by_side(siblings, parts, levels - 1))) return NULL;
    }
    return repeated_step(nodes[0], operands);
}

// The one node that reads x, or a reshaping of it. NULL if there are more.
static tensor sole_reader(const struct readers *readers, tensor x) {
    for (tensor at = x; readers[at->id].count == 1;) {
        at = readers[at->id].last;
        if (at->is_result || at->loop != x->loop) return NULL;
        if (under_reshapes(at) != x) return at;
    }
    return NULL;
}

// The elementwise step that could be the epilogue of x, or NULL.
static tensor step_after(const struct readers *readers, tensor x) {
    tensor step = sole_reader(readers, x);
    return step && is_elementwise(step->primitive) ? step : NULL;
}

// Applies to `all` the step that follows each of `ends`, and moves them on to it. NULL if the steps
// differ. If some add a bias, the others, which have no step, add 0.
static tensor take_step(const struct siblings *siblings, const struct readers *readers,
                        tensor *ends, tensor all) {
    tensor own[MOST_SIBLINGS], steps[MOST_SIBLINGS], operands[3], model = NULL;
    assert(siblings->count > 1);
    for (int i = 0; i < siblings->count; i++)
        if ((own[i] = step_after(readers, ends[i]))) model = own[i];
    for (int i = 0; i < siblings->count; i++) {
        if (!own[i] && (!model || model->primitive != ADD)) return NULL;
        tensor zero = like(ends[i], 0);
        steps[i] = own[i]                         ? own[i]
                   : model->operands[0]->constant ? add(zero, ends[i])
                                                  : add(ends[i], zero);
    }
    if (!are_alike(siblings, steps)) return NULL;
    for (size_t n = 0; n < steps[0]->operand_count; n++) {
        tensor others[MOST_SIBLINGS];
        int chained = 0;
        for (int i = 0; i < siblings->count; i++) {
            chained += under_reshapes(steps[i]->operands[n]) == ends[i];
            others[i] = reshape(steps[i]->operands[n], siblings->products[i]->shape);
        }
        if (chained % siblings->count) return NULL;
        operands[n] = chained ? all : side_by_side(siblings, others, MOST_LEVELS);
        if (!operands[n]) return NULL;
    }
    for (int i = 0; i < siblings->count; i++)
        if (own[i]) ends[i] = own[i];
    return repeated_step(steps[0], operands);
}

static tensor wide_product(struct siblings *siblings) {
    tensor weights[MOST_SIBLINGS], first = siblings->products[0];
    for (int i = 0; i < siblings->count; i++) weights[i] = siblings->products[i]->operands[1];
    tensor all = concat(weights, siblings->count, COLUMN_AXIS);
    tensor product = resized_product(first, COLUMN_AXIS, size_of(all, COLUMN_AXIS));
    product->operands[1] = all;
    siblings->merged = product->shape;
    return product;
}

// Whether x is an activation function of `source`.
static bool is_function_of(tensor x, tensor source, int levels) {
    x = under_reshapes(x);
    bool is = x == source;
    for (size_t i = 0; !is && levels && is_elementwise(x->primitive) && i < x->operand_count; i++)
        is = is_function_of(x->operands[i], source, levels - 1);
    return is;
}

static bool is_gated_by(const struct readers *readers, tensor x, tensor gate) {
    tensor step = step_after(readers, x);
    return step && step->primitive == MULTIPLY && is_function_of(step, gate, 2 * MOST_LEVELS);
}

// Steps that stay behind each need a launch. Three products can afford them if they share others.
// Two can afford the one launch of a gate, on a GPU, where it is quicker than an epilogue.
static bool is_worth_merging(const struct siblings *siblings, const struct readers *readers,
                             const tensor *ends, const struct target *target) {
    bool leaves_steps = false, shares_steps = false;
    for (int i = 0; i < siblings->count; i++) {
        if (ends[i]->is_result) return false;
        tensor step = step_after(readers, ends[i]);
        leaves_steps |= step && !is_widening(step);
        leaves_steps |= siblings->count == 2 && !sole_reader(readers, ends[i]);
        shares_steps |= ends[i] != siblings->products[i];
    }
    if (!leaves_steps) return true;
    if (siblings->count == MOST_SIBLINGS) return shares_steps;
    return !is_cpu(target) &&
           (is_gated_by(readers, ends[0], ends[1]) || is_gated_by(readers, ends[1], ends[0]));
}

// Sums of integers that are still to be scaled stay apart.
static bool merge(struct siblings *siblings, const struct readers *readers,
                  const struct target *target) {
    tensor first = siblings->products[0], ends[MOST_SIBLINGS];
    memcpy(ends, siblings->products, sizeof ends);
    first->graph->label = first->label;
    tensor all = wide_product(siblings);
    for (tensor next; (next = take_step(siblings, readers, ends, all));) all = next;
    if (is_int8_product(first) && all->type == CLD_I32) return false;
    if (!is_worth_merging(siblings, readers, ends, target)) return false;

    int64_t start = 0;
    for (int i = 0; i < siblings->count; i++) {
        int64_t columns = size_of(siblings->products[i], COLUMN_AXIS);
        tensor part = reshape(slice(all, COLUMN_AXIS, start, columns, 1), ends[i]->shape);
        ends[i]->primitive = VIEW;
        ends[i]->operands = part->operands;
        ends[i]->operand_count = 1;
        ends[i]->layout = part->layout;
        start += columns;
    }
    return true;
}

static bool is_projection(tensor x) {
    return x->primitive == MATMUL && !x->constant && !x->matmul.window &&
           x->operands[1]->constant && batch_count(x) == 1;
}

bool merge_projections(struct compilation *compilation) {
    struct graph *graph = compilation->graph;
    const node_list *order = &compilation->order;
    const struct target *target = compilation->options->target;
    uint32_t node_count = graph->node_count;
    struct readers *readers = ARENA_NEW(&graph->arena, struct readers, node_count);
    for (size_t n = 0; n < order->count; n++)
        for (size_t i = 0; i < order->items[n]->operand_count; i++) {
            struct readers *of_operand = &readers[order->items[n]->operands[i]->id];
            *of_operand = (struct readers){of_operand->count + 1, order->items[n]};
        }

    bool changed = false;
    struct siblings **by_input = ARENA_NEW(&graph->arena, struct siblings *, node_count);
    for (size_t n = 0; n < order->count; n++) {
        tensor product = order->items[n];
        if (!is_projection(product)) continue;
        struct layout layout;
        tensor input = memory_of(product->operands[0], &layout);
        if (input->id >= node_count) continue;
        if (!by_input[input->id])
            by_input[input->id] = ARENA_NEW(&graph->arena, struct siblings, 1);
        struct siblings *siblings = by_input[input->id];
        if (siblings->count && (!layout_equal(&siblings->layout, &layout) ||
                                product->type != siblings->products[0]->type))
            continue;
        siblings->layout = layout;
        siblings->products[siblings->count++] = product;
        if (siblings->count < MOST_SIBLINGS) continue;
        changed |= merge(siblings, readers, target);
        siblings->count = 0;
    }
    for (uint32_t id = 0; id < node_count; id++)
        if (by_input[id] && by_input[id]->count == 2)
            changed |= merge(by_input[id], readers, target);
    return changed;
}
