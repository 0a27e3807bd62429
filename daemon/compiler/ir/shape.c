#include "daemon/compiler/ir/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int64_t shape_count_over(const struct shape *shape, axis_set axes) {
    int64_t count = 1;
    for (int i = 0; i < shape->rank; i++)
        if (axes & AXIS(i)) count *= shape->dims[i];
    return count;
}

int64_t common_divisor(int64_t a, int64_t b) { return b ? common_divisor(b, a % b) : a; }

const char *shape_text(struct arena *arena, const struct shape *shape) {
    char dims[MAX_RANK * 22] = "";
    size_t length = 0;
    for (int i = 0; i < shape->rank; i++)
        length += snprintf(dims + length, sizeof dims - length, "%s%" PRId64, i ? "," : "",
                           shape->dims[i]);
    return arena_format(arena, "[%s]", dims);
}

bool layout_equal(const struct layout *a, const struct layout *b) {
    return shape_equal(&a->shape, &b->shape) && a->offset == b->offset &&
           !memcmp(a->strides, b->strides, a->shape.rank * sizeof *a->strides);
}

// Planning spends much of its time on layouts, most of which have a few dimensions of the sixteen.
// So these functions avoid initialisers and temporary structs, which clear and copy all of them.
struct layout layout_dense(const struct shape *shape) {
    static const struct layout empty;
    struct layout layout;
    layout.shape = *shape;
    memcpy(layout.strides, empty.strides, sizeof layout.strides);
    layout.offset = 0;
    int64_t stride = 1;
    for (int i = shape->rank - 1; i >= 0; i--) {
        layout.strides[i] = stride;
        stride *= shape->dims[i];
    }
    return layout;
}

struct layout layout_simplify(const struct layout *layout) {
    struct layout simple = {.offset = layout->offset};
    for (int i = 0; i < layout->shape.rank; i++) {
        int64_t size = layout->shape.dims[i], stride = layout->strides[i];
        if (size == 1) continue;
        int last = simple.shape.rank - 1;
        if (last >= 0 && simple.strides[last] == size * stride) size *= simple.shape.dims[last];
        else last = simple.shape.rank++;
        simple.shape.dims[last] = size;
        simple.strides[last] = stride;
    }
    return simple;
}

bool layout_is_dense(const struct layout *layout) {
    int64_t stride = 1;
    for (int i = layout->shape.rank - 1; i >= 0; i--) {
        if (layout->shape.dims[i] != 1 && layout->strides[i] != stride) return false;
        stride *= layout->shape.dims[i];
    }
    return layout->offset == 0;
}

bool layout_fits(const struct layout *layout, int64_t count) {
    int64_t low = layout->offset, high = layout->offset;
    for (int i = 0; i < layout->shape.rank; i++) {
        int64_t reach, *end = layout->strides[i] < 0 ? &low : &high;
        if (__builtin_mul_overflow(layout->strides[i], layout->shape.dims[i] - 1, &reach) ||
            __builtin_add_overflow(*end, reach, end))
            return false;
    }
    return low >= 0 && high < count;
}

// Removes the lowest digit of a number. Most numbers here have only one, and need no division.
static int64_t take_digit(int64_t *number, int64_t base) {
    int64_t digit = *number;
    *number = digit > -base && digit < base ? 0 : digit / base;
    return digit - *number * base;
}

// Writes the offset and each stride of `walk` as digits, one per dimension of `view`. The result is
// linear exactly when no digit can carry into its neighbour.
bool layout_compose(const struct layout *walk, const struct layout *view, struct layout *result) {
    int64_t strides[MAX_RANK] = {0}, rests[MAX_RANK], rest = walk->offset, offset = view->offset;
    int rank = walk->shape.rank;
    for (int i = 0; i < rank; i++) rests[i] = walk->shape.dims[i] == 1 ? 0 : walk->strides[i];
    for (int j = view->shape.rank - 1; j >= 0;) {
        // The view's next dimensions that are contiguous count as one.
        int64_t size = 1, stride = 0;
        for (; j >= 0; j--) {
            if (size == 1) stride = view->strides[j];
            else if (view->shape.dims[j] != 1 && view->strides[j] != size * stride) break;
            size *= view->shape.dims[j];
        }
        if (size == 1) break;
        int64_t low = take_digit(&rest, size), high = low;
        offset += low * stride;
        for (int i = 0; i < rank; i++) {
            if (!rests[i]) continue;
            int64_t digit = take_digit(&rests[i], size), reach = digit * (walk->shape.dims[i] - 1);
            low += MIN(reach, 0);
            high += MAX(reach, 0);
            strides[i] += digit * stride;
        }
        if (low < 0 || high >= size) return false;
    }
    if (result != walk) result->shape = walk->shape;
    memcpy(result->strides, strides, sizeof strides);
    result->offset = offset;
    return true;
}

bool layout_find_split(const struct layout *walk, const struct layout *view, int *axis,
                       int64_t *inner) {
    struct layout simple = layout_simplify(view), weights = layout_dense(&simple.shape);
    for (int i = 0; i < walk->shape.rank; i++) {
        int64_t stride = llabs(walk->strides[i]), size = walk->shape.dims[i];
        for (int j = 0; stride && j < simple.shape.rank; j++) {
            int64_t steps = weights.strides[j] / stride;
            if (weights.strides[j] % stride || steps <= 1 || steps >= size || size % steps)
                continue;
            *axis = i;
            *inner = steps;
            return true;
        }
    }
    return false;
}
