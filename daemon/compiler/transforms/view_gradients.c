// The gradient of views: each element goes back to where it was read, and elements that meet there
// are added. This never scatters, so it runs in parallel and always adds in the same order.
#include <assert.h>
#include <stdlib.h>

#include "daemon/compiler/transforms/gradient_rules.h"

static tensor sum_over(tensor x, axis_set axes) {
    return axes ? cast(reduce(ADD, widen(x), axes), x->type) : x;
}

// Leaves as few axes as can be, with strides that are positive and fall.
static void normalize(struct view_gradient *gradient) {
    struct layout *layout = &gradient->layout;
    axis_set repeated = 0;
    int order[MAX_RANK] = {0};
    for (int i = 0; i < layout->shape.rank; i++) {
        if (layout->strides[i] == 0 && layout->shape.dims[i] > 1) repeated |= AXIS(i);
        if (layout->strides[i] < 0) {
            gradient->values = flip(gradient->values, i);
            layout->offset += layout->strides[i] * (layout->shape.dims[i] - 1);
            layout->strides[i] = -layout->strides[i];
        }
        int at = i;
        for (; at && layout->strides[order[at - 1]] < layout->strides[i]; at--)
            order[at] = order[at - 1];
        order[at] = i;
    }
    tensor values = permute(sum_over(gradient->values, repeated), order);
    struct layout sorted = {values->shape, .offset = layout->offset};
    for (int i = 0; i < rank_of(values); i++) sorted.strides[i] = layout->strides[order[i]];
    *layout = layout_simplify(&sorted);
    gradient->values = reshape(values, layout->shape);
}

// The innermost axis whose steps are shorter than what the axes inside it reach, or -1.
static int find_overlap(const struct layout *layout) {
    assert(layout->shape.rank >= 0 && layout->shape.rank <= MAX_RANK);
    int64_t reach = 0;
    for (int i = layout->shape.rank - 1; i >= 0; i--) {
        if (layout->strides[i] <= reach) return i;
        reach += layout->strides[i] * (layout->shape.dims[i] - 1);
    }
    return -1;
}

// Makes one axis of `axis`, which counts windows, and the next, which counts their taps. Each place
// on the new axis tries the few windows that can reach it, and looks up the tap that leads there.
static void fold_overlap(struct view_gradient *gradient, int axis) {
    struct graph *graph = gradient->values->graph;
    struct layout *layout = &gradient->layout;
    int64_t *sizes = layout->shape.dims + axis, *strides = layout->strides + axis;
    int64_t unit = common_divisor(strides[0], strides[1]), reach = (sizes[1] - 1) * strides[1];
    int64_t places = ((sizes[0] - 1) * strides[0] + reach) / unit + 1;

    struct shape frame = SHAPE(places, MIN(sizes[0], reach / strides[0] + 1));
    tensor place = coordinate(graph, frame, 0), zero = integer(graph, 0);
    tensor step = integer(graph, strides[0] / unit), stride = integer(graph, strides[1] / unit);
    tensor window = subtract(minimum(divide(place, step), integer(graph, sizes[0] - 1)),
                             coordinate(graph, frame, 1));
    tensor rest = subtract(place, multiply(window, step));
    tensor tap = minimum(divide(rest, stride), integer(graph, sizes[1] - 1));
    tensor index = add(multiply(window, integer(graph, sizes[1])), tap);
    tensor terms = gather(merge_axes(gradient->values, axis, axis + 2), index, axis);
    tensor lands = binary(AND, less_equal(zero, window), equal(multiply(tap, stride), rest));
    lands = unsqueeze(lands, AXES(2, rank_of(terms) - axis));
    gradient->values = sum_over(where(lands, terms, like(terms, 0)), AXIS(axis + 1));
    sizes[0] = places;
    strides[0] = unit;
    sizes[1] = 1;
    strides[1] = 0;
    normalize(gradient);
}

// Fills in zeros from the innermost axis outwards, until the gradient is `count` elements in a row.
static tensor pad_to_dense(struct view_gradient gradient, int64_t count) {
    for (int axis; (axis = find_overlap(&gradient.layout)) >= 0;) fold_overlap(&gradient, axis);
    const struct layout *layout = &gradient.layout;
    tensor x = unsqueeze(gradient.values, AXIS(layout->shape.rank)), zero = like(x, 0);
    int64_t offset = layout->offset, reach = 0;
    for (int i = layout->shape.rank - 1; i >= 0; i--) {
        // What can be taken of the offset here spares a further round of padding.
        int64_t stride = layout->strides[i];
        bool fits = offset % stride + reach < stride;
        for (int outer = 0; outer < i; outer++) fits &= layout->strides[outer] % stride == 0;
        int64_t before = fits ? offset % stride : 0;
        x = merge_axes(pad_axis(x, -1, before, stride - before - size_of(x, -1), zero), i, i + 2);
        offset -= before;
        reach += before + stride * (layout->shape.dims[i] - 1);
    }
    return pad_axis(x, 0, offset, count - offset - size_of(x, 0), zero);
}

// Slices of one tensor, such as the steps of a sequence, are put side by side. Padding each of them
// to the full size would cost the square of their number.

enum { ROWS, COLUMNS };

// A rectangle of the tensor, when that is taken as rows of `width` elements.
struct rectangle {
    tensor values;
    int64_t width, start[2], size[2];
    size_t index;
};

static bool as_rectangle(const struct view_gradient *gradient, int64_t count,
                         struct rectangle *rectangle) {
    const struct layout *layout = &gradient->layout;
    int rank = layout->shape.rank;
    bool has_runs = rank && layout->strides[rank - 1] == 1;
    if (rank > 1 + has_runs) return false;
    int64_t width = rank > has_runs ? layout->strides[0] : count;
    int64_t run = has_runs ? layout->shape.dims[rank - 1] : 1;
    if (count % width || layout->offset % width + run > width) return false;
    int64_t rows = count_of(gradient->values) / run;
    *rectangle = (struct rectangle){reshape(gradient->values, SHAPE(rows, run)),
                                    width,
                                    {layout->offset / width, layout->offset % width},
                                    {rows, run}};
    return true;
}

static int compare_rectangles(const void *first, const void *second) {
    const struct rectangle *a = first, *b = second;
    const int64_t differences[] = {a->width - b->width,
                                   a->start[ROWS] - b->start[ROWS],
                                   a->size[ROWS] - b->size[ROWS],
                                   a->start[COLUMNS] - b->start[COLUMNS],
                                   a->size[COLUMNS] - b->size[COLUMNS],
                                   (int64_t)a->index - (int64_t)b->index};
    for (size_t i = 0; i < LENGTH(differences); i++)
        if (differences[i]) return differences[i] < 0 ? -1 : 1;
    return 0;
}

static void add_gap(node_list *pieces, tensor neighbour, int axis, int64_t size) {
    struct shape shape = neighbour->shape;
    shape.dims[axis] = size;
    if (size) LIST_ADD(&neighbour->graph->arena, *pieces, broadcast(like(neighbour, 0), shape));
}

// Joins sorted rectangles along `axis`. A rectangle that overlaps an earlier one waits for a
// further round.
static tensor join(struct rectangle *rectangles, size_t count, int axis, int64_t length) {
    tensor first = rectangles->values, sum = NULL;
    for (size_t waiting = 0; count; count = waiting) {
        node_list pieces = {0};
        int64_t start = 0, end = 0;
        waiting = 0;
        for (size_t i = 0; i < count; i++) {
            struct rectangle rectangle = rectangles[i];
            if (rectangle.start[axis] >= end) {
                add_gap(&pieces, first, axis, rectangle.start[axis] - end);
                LIST_ADD(&first->graph->arena, pieces, rectangle.values);
                start = rectangle.start[axis];
                end = start + rectangle.size[axis];
            } else if (pieces.count && rectangle.start[axis] == start &&
                       start + rectangle.size[axis] == end) {
                pieces.items[pieces.count - 1] =
                    add(pieces.items[pieces.count - 1], rectangle.values);
            } else {
                rectangles[waiting++] = rectangle;
            }
        }
        add_gap(&pieces, first, axis, length - end);
        sum = accumulate(sum, concat(pieces.items, pieces.count, axis));
    }
    return sum;
}

// Joins sorted rectangles of one width into bands, and the bands into the whole tensor.
static tensor join_rows_and_columns(struct rectangle *rectangles, size_t count, int64_t height) {
    size_t bands = 0;
    for (size_t first = 0, end = 0; first < count; first = end) {
        struct rectangle band = rectangles[first];
        while (end < count && rectangles[end].start[ROWS] == band.start[ROWS] &&
               rectangles[end].size[ROWS] == band.size[ROWS])
            end++;
        band.values = join(rectangles + first, end - first, COLUMNS, band.width);
        rectangles[bands++] = band;
    }
    return join(rectangles, bands, ROWS, height);
}

tensor sum_view_gradients(struct view_gradient *views, size_t count, struct shape shape) {
    struct rectangle *rectangles = ARENA_NEW(&views->values->graph->arena, struct rectangle, count);
    int64_t elements = shape_count(&shape);
    size_t rectangle_count = 0;
    tensor sum = NULL;
    for (size_t i = 0; i < count; i++) {
        normalize(&views[i]);
        if (count_of(views[i].values) < elements &&
            as_rectangle(&views[i], elements, &rectangles[rectangle_count]))
            rectangles[rectangle_count++].index = i;
        else sum = accumulate(sum, reshape(pad_to_dense(views[i], elements), shape));
    }
    qsort(rectangles, rectangle_count, sizeof *rectangles, compare_rectangles);
    for (size_t first = 0, end = 0; first < rectangle_count; first = end) {
        int64_t width = rectangles[first].width;
        while (end < rectangle_count && rectangles[end].width == width) end++;
        sum = accumulate(
            sum, reshape(join_rows_and_columns(rectangles + first, end - first, elements / width),
                         shape));
    }
    return sum;
}
