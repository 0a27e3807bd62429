// Shapes, and the strided layouts that make views free.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "daemon/base/allocate.h"

// Above the rank of any tensor that a client holds, since lowerings split dimensions.
enum { MAX_RANK = 16 };

struct shape {
    int rank;
    int64_t dims[MAX_RANK];
};

#define SHAPE(...) ((struct shape){LENGTH(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})
#define SCALAR ((struct shape){0})

// A set of axes: bit i is axis i.
typedef uint32_t axis_set;
#define AXIS(axis) ((axis_set)1 << (axis))
// The axes from `first` up to but not including `end`.
#define AXES(first, end) (AXIS(end) - AXIS(first))

static inline int64_t shape_count(const struct shape *shape) {
    int64_t count = 1;
    for (int i = 0; i < shape->rank; i++) count *= shape->dims[i];
    return count;
}

static inline bool shape_equal(const struct shape *a, const struct shape *b) {
    bool equal = a->rank == b->rank;
    for (int i = 0; equal && i < a->rank; i++) equal = a->dims[i] == b->dims[i];
    return equal;
}

int64_t shape_count_over(const struct shape *shape, axis_set axes);
// The greatest common divisor.
int64_t common_divisor(int64_t a, int64_t b);
// "[2,3]"
const char *shape_text(struct arena *arena, const struct shape *shape);

// Maps the coordinates of `shape` to a position: offset + the sum of coordinate * stride.
struct layout {
    struct shape shape;
    int64_t strides[MAX_RANK];
    int64_t offset;
};

bool layout_equal(const struct layout *a, const struct layout *b);
// The row-major layout.
struct layout layout_dense(const struct shape *shape);
// The same positions in the same order, with as few dimensions as can be.
struct layout layout_simplify(const struct layout *layout);
// Whether the layout gives 0, 1, 2... in row-major order.
bool layout_is_dense(const struct layout *layout);
// Whether every position is from 0 to count - 1. Safe against overflow.
bool layout_fits(const struct layout *layout, int64_t count);

// `walk` gives positions in the row-major order of `view`. This finds the layout that goes
// straight to the positions that `view` gives for them. False if strides cannot express it.
bool layout_compose(const struct layout *walk, const struct layout *view, struct layout *result);
// Finds a dimension of `walk` that runs across several of `view`, and so keeps them from composing
// until it is split into [size / inner, inner].
bool layout_find_split(const struct layout *walk, const struct layout *view, int *axis,
                       int64_t *inner);
