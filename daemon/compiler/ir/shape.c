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

int64_t shape_count(const struct shape *shape) { return shape_count_over(shape, ~(axis_set)0); }

bool shape_equal(const struct shape *a, const struct shape *b) {
    return a->rank == b->rank && !memcmp(a->dims, b->dims, a->rank * sizeof *a->dims);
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

struct layout layout_dense(const struct shape *shape) {
    struct layout layout = {*shape};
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
    struct layout simple = layout_simplify(layout);
    return simple.offset == 0 &&
           (simple.shape.rank == 0 || (simple.shape.rank == 1 && simple.strides[0] == 1));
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

// Writes the offset and each stride of `walk` as digits, one per dimension of `view`. The result is
// linear exactly when no digit can carry into its neighbour.
bool layout_compose(const struct layout *walk, const struct layout *view, struct layout *result) {
    struct layout simple = layout_simplify(view), weights = layout_dense(&simple.shape);
    struct layout composed = {walk->shape, .offset = simple.offset};
    for (int j = 0; j < simple.shape.rank; j++) {
        int64_t weight = weights.strides[j], size = simple.shape.dims[j];
        int64_t low = walk->offset / weight % size, high = low;
        composed.offset += low * simple.strides[j];
        for (int i = 0; i < walk->shape.rank; i++) {
            if (walk->shape.dims[i] == 1) continue;
            int64_t digit = walk->strides[i] / weight % size;
            *(digit < 0 ? &low : &high) += digit * (walk->shape.dims[i] - 1);
            composed.strides[i] += digit * simple.strides[j];
        }
        if (low < 0 || high >= size) return false;
    }
    *result = composed;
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
