#include "daemon/passes/rows.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/graph/elements.h"

#define MIXES "mixes rows"
#define COUNTS "depends on the number of rows, or on a row's position"

// How a node relates to the rows. Positions along `axis` are numbers in a mixed radix, of which the
// row is one digit. The node's elements depend on the digit (position / step) % span only through
// the inputs' rows. The span is the number of rows, or a multiple of it for a broadcast constant.
struct rows {
    enum { SAME, APART, SPOILT } kind;
    int axis;
    int64_t step, span;
    const char *label, *fault; // Of the first node that was spoilt.
};

// A node in both lowerings.
struct pair {
    const struct node *a, *b;
    const struct rows *known; // By the ids of the first.
    int axis;                 // The one that grows, or -1.
};

static struct rows spoilt(const struct pair *pair, const char *fault) {
    return (struct rows){SPOILT, .label = pair->a->label, .fault = fault};
}

static struct rows rows_of(const struct pair *pair, size_t operand) {
    return pair->known[pair->a->operands[operand]->id];
}

static bool grows(int64_t a, int64_t b) {
    return a && a % FEWER_ROWS == 0 && b == a / FEWER_ROWS * MORE_ROWS;
}

// False unless at most one axis differs, and in proportion.
static bool find_axis(struct pair *pair) {
    const struct shape *a = &pair->a->shape, *b = &pair->b->shape;
    pair->axis = -1;
    for (int i = 0; i < a->rank; i++) {
        if (a->dims[i] == b->dims[i]) continue;
        if (pair->axis >= 0 || !grows(a->dims[i], b->dims[i])) return false;
        pair->axis = i;
    }
    return true;
}

static int64_t count_after(const struct node *node, int axis) {
    return shape_count_over(&node->shape, AXES(axis + 1, node->shape.rank));
}

// Narrows [*low, *high), a range of digits, to its part within another. It must still hold a row.
static bool overlap(int64_t *low, int64_t *high, int64_t other_low, int64_t other_high) {
    int64_t new_low = MAX(*low, other_low), new_high = MIN(*high, other_high);
    bool nested = new_low % MIN(*low, other_low) == 0 && MAX(*high, other_high) % new_high == 0;
    *low = new_low;
    *high = new_high;
    return nested && new_high % new_low == 0 && new_high / new_low % FEWER_ROWS == 0;
}

// For a node whose elements come from those at the same position along the axis.
static struct rows join(const struct pair *pair, struct rows a, struct rows b) {
    if (a.kind == SPOILT || b.kind == SAME) return a;
    if (b.kind == SPOILT || a.kind == SAME) return b;
    int64_t high = a.step * a.span;
    if (a.axis != b.axis || !overlap(&a.step, &high, b.step, b.step * b.span))
        return spoilt(pair, MIXES);
    a.span = high / a.step;
    return a;
}

// Views

// A layout, and one more axis along which a gather's index moves.
struct reach {
    struct layout layout;
    int64_t step, extent;
};

// Whether two distances are equal below the rows' digits, and equal above them.
static bool correspond(int64_t a, int64_t b, int64_t high) {
    int64_t other = high / FEWER_ROWS * MORE_ROWS;
    return a / high == b / other && a % high == b % other;
}

// Whether moving along any axis but the growing one leaves the digits in [low, high) alone.
static bool keeps_digits(const struct pair *pair, const struct reach *a, const struct reach *b,
                         int64_t low, int64_t high) {
    int rank = a->layout.shape.rank;
    int64_t least = a->layout.offset % high;
    int64_t most = least + low - a->layout.strides[pair->axis];
    for (int i = 0; i <= rank; i++) {
        int64_t stride = i < rank ? a->layout.strides[i] : a->step;
        int64_t size = i < rank ? a->layout.shape.dims[i] : a->extent;
        if (size == 1) continue;
        if (!correspond(stride, i < rank ? b->layout.strides[i] : b->step, high)) return false;
        if (i != pair->axis && stride % high) *(stride < 0 ? &least : &most) += (size - 1) * stride;
    }
    return a->extent == b->extent && correspond(a->layout.offset, b->layout.offset, high) &&
           least >= 0 && most < low;
}

static struct rows through(const struct pair *pair, const struct reach *a, const struct reach *b) {
    struct rows from = rows_of(pair, 0);
    int64_t stride = pair->axis < 0 ? 0 : a->layout.strides[pair->axis];
    if (stride <= 0) return spoilt(pair, MIXES);
    int64_t low = from.step * count_after(pair->a->operands[0], from.axis), high = low * from.span;
    if (!overlap(&low, &high, stride, stride * pair->a->shape.dims[pair->axis]) ||
        !keeps_digits(pair, a, b, low, high))
        return spoilt(pair, MIXES);
    return (struct rows){APART, pair->axis, low / stride, high / low};
}

static struct rows of_view(const struct pair *pair) {
    const struct layout *a = pair->a->layout, *b = pair->b->layout;
    if (rows_of(pair, 0).kind == APART)
        return through(pair, &(struct reach){*a, 0, 1}, &(struct reach){*b, 0, 1});
    if (a->offset != b->offset || (pair->axis >= 0 && a->strides[pair->axis]) ||
        memcmp(a->strides, b->strides, a->shape.rank * sizeof *a->strides) != 0)
        return spoilt(pair, COUNTS);
    return pair->axis < 0 ? (struct rows){SAME}
                          : (struct rows){APART, pair->axis, 1, a->shape.dims[pair->axis]};
}

// Gathers

static bool position_at(const struct node *gather, int64_t at, size_t *budget, int64_t *position) {
    int64_t index, base;
    if (!element_at(gather->operands[1], at, budget, &index) ||
        !element_at(gather->operands[2], at, budget, &base))
        return false;
    *position = base + MAX(MIN(index, gather->gather.extent - 1), 0) * gather->gather.step;
    return true;
}

// Exporters spell mask[row, column] as a gather by a list of all rows, which has to be read.
static struct rows of_listed_rows(const struct pair *pair) {
    struct rows table = rows_of(pair, 0);
    int64_t apart = table.step * count_after(pair->a->operands[0], table.axis);
    int64_t each = count_of(pair->a) / FEWER_ROWS;
    size_t budget = 1 << 24;
    if (pair->axis < 0 || shape_count_over(&pair->a->shape, AXES(0, pair->axis)) != 1)
        return spoilt(pair, MIXES);
    for (int64_t i = 0, first, position; i < each; i++) {
        if (!position_at(pair->b, i, &budget, &first) || first >= apart) return spoilt(pair, MIXES);
        for (int64_t row = 0; row < FEWER_ROWS; row++)
            if (!position_at(pair->a, row * each + i, &budget, &position) ||
                position != first + row * apart)
                return spoilt(pair, MIXES);
    }
    return (struct rows){APART, pair->axis, pair->a->shape.dims[pair->axis] / FEWER_ROWS,
                         FEWER_ROWS};
}

static bool find_reach(const struct node *gather, struct reach *reach) {
    *reach = (struct reach){.step = gather->gather.step, gather->gather.extent};
    return memory_of(gather->operands[2], &reach->layout)->primitive == IOTA;
}

static struct rows of_gather(const struct pair *pair) {
    struct rows table = rows_of(pair, 0), index = rows_of(pair, 1);
    if (table.kind != APART) return join(pair, table, join(pair, index, rows_of(pair, 2)));
    struct reach a, b;
    bool reaches = find_reach(pair->a, &a) && find_reach(pair->b, &b);
    struct rows rows = join(pair, reaches ? through(pair, &a, &b) : spoilt(pair, MIXES), index);
    return rows.kind == SPOILT && pair->a->operands[1]->constant ? of_listed_rows(pair) : rows;
}

// The rest

static struct rows of_leaf(const struct pair *pair) {
    const struct node *a = pair->a, *b = pair->b;
    if (pair->axis >= 0 && (a->primitive == INPUT || count_of(a) == 0))
        return (struct rows){APART, pair->axis, 1, a->shape.dims[pair->axis]};
    if (a->primitive == NONCE) return spoilt(pair, "draws random numbers");
    bool same = pair->axis < 0 && (a->primitive != WEIGHT || a->data.index == b->data.index);
    for (int64_t i = 0; same && a->primitive == LITERAL && i < count_of(a); i++)
        same = literal_element(a, i).whole == literal_element(b, i).whole;
    return same ? (struct rows){SAME} : spoilt(pair, COUNTS);
}

// Whether the node's elements read across the growing axis.
static bool works_along_axis(const struct pair *pair) {
    switch (pair->a->primitive) {
    case CONCAT: return pair->axis == pair->a->axis;
    case SCAN:
    case SCATTER:
    case MERGE:
    case SUPPRESS: return pair->axis == 1;
    default: return false;
    }
}

static struct rows of_work(const struct pair *pair) {
    struct rows rows = {SAME};
    for (size_t i = 0; i < pair->a->operand_count; i++) rows = join(pair, rows, rows_of(pair, i));
    if (rows.kind != APART) return rows;
    const struct sliding *window = pair->a->primitive == MATMUL ? pair->a->matmul.window : NULL;
    if (window) { // The images become its rows, each as many as it has windows.
        if (window->turned || rows.axis != 1 || rows_of(pair, 1).kind != SAME)
            return spoilt(pair, MIXES);
        rows.axis = 3;
        rows.step *= window->positions[0] * window->positions[1];
    }
    return rows.axis != pair->axis || works_along_axis(pair) ? spoilt(pair, MIXES) : rows;
}

static struct rows of_node(struct pair *pair) {
    enum primitive primitive = pair->a->primitive;
    for (size_t i = 0; i < (primitive == GATHER ? 1 : pair->a->operand_count); i++)
        if (rows_of(pair, i).kind == SPOILT) return rows_of(pair, i);
    if (!find_axis(pair)) return spoilt(pair, MIXES);
    if (is_leaf(primitive)) return of_leaf(pair);
    if (primitive == VIEW) return of_view(pair);
    return primitive == GATHER ? of_gather(pair) : of_work(pair);
}

static bool are_twins(const struct node *a, const struct node *b, const struct node **twins) {
    bool alike = a->primitive == b->primitive && a->type == b->type &&
                 a->shape.rank == b->shape.rank && a->operand_count == b->operand_count;
    for (size_t i = 0; alike && i < a->operand_count; i++)
        alike = twins[a->operands[i]->id] == b->operands[i];
    return alike;
}

bool rows_stay_apart(const node_list *with_fewer, const node_list *with_more,
                     struct error *reason) {
    if (!with_fewer->count) return error_set(reason, CLD_UNSUPPORTED, "it has no output");
    struct graph *graph = with_fewer->items[0]->graph;
    node_list a = graph_order(graph, with_fewer),
              b = graph_order(with_more->items[0]->graph, with_more);
    struct rows *known = ARENA_NEW(&graph->arena, struct rows, graph->node_count);
    const struct node **twins = ARENA_NEW(&graph->arena, const struct node *, graph->node_count);
    for (size_t n = 0; n < a.count; n++) {
        if (n == b.count || !are_twins(a.items[n], b.items[n], twins))
            return error_set(reason, CLD_UNSUPPORTED, "%s %s", a.items[n]->label, COUNTS);
        twins[a.items[n]->id] = b.items[n];
        known[a.items[n]->id] = of_node(&(struct pair){a.items[n], b.items[n], known});
    }
    for (size_t i = 0; i < with_fewer->count; i++) {
        const struct rows *rows = &known[with_fewer->items[i]->id];
        if (rows->kind == SPOILT)
            return error_set(reason, CLD_UNSUPPORTED, "%s %s", rows->label, rows->fault);
    }
    return true;
}
