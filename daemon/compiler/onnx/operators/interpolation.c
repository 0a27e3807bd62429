#include "daemon/compiler/onnx/operators/interpolation.h"

#include <math.h>

#include "daemon/compiler/ir/convolve.h"

tensor as_real(tensor x) { return x->type == CLD_F64 ? x : cast(x, CLD_F32); }

static tensor triangle(tensor distance) {
    return maximum(subtract(like(distance, 1), distance), like(distance, 0));
}

// Keys' cubic at distance d. It is written in factors, so that whole distances give exact zeros.
static tensor keys_cubic(tensor d, double a) {
    tensor near = multiply(plus(d, -1), plus(multiply(plus(times(d, a + 2), -1), d), -1));
    tensor far = times(multiply(plus(d, -1), square(plus(minimum(d, like(d, 2)), -2))), a);
    return where(less_equal(d, like(d, 1)), near, far);
}

struct sample_taps taps_around(tensor position, struct sampling_filter filter) {
    position = unsqueeze(position, AXIS(0));
    if (filter.kind == NEAREST)
        return (struct sample_taps){cast(unary(ROUND, position), CLD_I64),
                                    broadcast(like(position, 1), position->shape)};

    int64_t reach = (int64_t)ceil((filter.kind == CUBIC ? 2 : 1) * filter.stretch);
    tensor offset =
        unsqueeze(plus(iota(position->graph, 2 * reach), 1 - reach), AXES(1, rank_of(position)));
    tensor below = unary(FLOOR, position);
    tensor distance = subtract(cast(offset, position->type), subtract(position, below));
    distance = times(unary(ABS, distance), 1 / filter.stretch);
    return (struct sample_taps){add(cast(below, CLD_I64), offset),
                                filter.kind == CUBIC ? keys_cubic(distance, filter.cubic_a)
                                                     : triangle(distance)};
}

struct sample_taps mask_taps(struct sample_taps taps, tensor keep) {
    return (struct sample_taps){taps.index, where(keep, taps.weight, like(taps.weight, 0))};
}

static tensor nearest_inside(tensor index, int64_t size) {
    return maximum(minimum(index, like(index, size - 1)), like(index, 0));
}

struct sample_taps mask_taps_outside(struct sample_taps taps, int64_t size) {
    return mask_taps(taps, equal(taps.index, nearest_inside(taps.index, size)));
}

tensor weighted_pixels(tensor images, tensor plane, const struct sample_taps *taps) {
    int rank = rank_of(images) - FIRST_SPATIAL;
    tensor index = plane, weight = like(taps->weight, 1);
    for (int i = 0; i < rank; i++) {
        // The taps of each spatial axis get an axis of their own, in front of the earlier axes'
        // taps.
        int64_t size = size_of(images, FIRST_SPATIAL + i);
        axis_set earlier = AXES(1, 1 + i);
        index = add(times(index, size), unsqueeze(nearest_inside(taps[i].index, size), earlier));
        weight = multiply(weight, unsqueeze(taps[i].weight, earlier));
    }
    return multiply(cast(gather(flatten(images), index, 0), weight->type), weight);
}

tensor interpolate(tensor images, tensor plane, const struct sample_taps *taps) {
    tensor terms = weighted_pixels(images, plane, taps);
    axis_set axes = AXES(0, rank_of(images) - FIRST_SPATIAL);
    return squeeze(reduce(ADD, terms, axes), axes);
}
