// Max pooling, and its gradient where the windows overlap.
//
// The rules of the primitives would write a gradient for every tap of every window, and add those
// up. Here each pixel asks the few windows that lie over it whether it is their maximum.
#include "daemon/compiler/ir/channels.h"
#include "daemon/compiler/ir/convolve.h"
#include "daemon/compiler/ir/custom_gradient.h"

enum { MOST_WINDOWS_OVER_A_PIXEL = 9 }; // Their loads must fit among one kernel's arguments.

// Pixel q * stride + r lies under some of the windows q + first, q + first + 1, ...
struct reach {
    int64_t first, count;
};

static struct reach reach_along(const struct geometry *geometry, int i) {
    int64_t stride = geometry->strides[i], before = geometry->before[i];
    int64_t first = CEIL_DIV(before, stride), last = first;
    while (before - (first - 1) * stride < window_extent(geometry, i) &&
           last - first <= MOST_WINDOWS_OVER_A_PIXEL)
        first--;
    return (struct reach){first, last - first + 1};
}

// Keeps the pixels [..., q, r, ...] on which window q + offset has a tap. `axis` is that of r.
static tensor where_tapped(tensor x, int axis, const struct geometry *geometry, int i,
                           int64_t offset) {
    int64_t stride = geometry->strides[i];
    bool *tapped = ARENA_NEW(&x->graph->arena, bool, stride), all = true;
    for (int64_t r = 0; r < stride; r++) {
        int64_t at = r + geometry->before[i] - offset * stride;
        tapped[r] = at >= 0 && at < window_extent(geometry, i) && at % geometry->dilations[i] == 0;
        all &= tapped[r];
    }
    tensor mask = literal(x->graph, CLD_BOOL, SHAPE(stride), tapped);
    return all ? x : where(unsqueeze(mask, AXES(0, rank_of(x)) & ~AXIS(axis)), x, like(x, 0));
}

// Sums, for each pixel, the shares of the windows whose maximum it is. From the axis `start` on,
// the pixels are [q, r, q, r...]. The maxima and their shares of the gradient begin at the first
// window of each reach, and have an r for the spatial axes before i.
static tensor sum_over_windows(tensor pixels, int start, const struct geometry *geometry, int i,
                               tensor maxima, tensor shares) {
    if (i == geometry->rank) return where(equal(pixels, maxima), shares, like(shares, 0));
    int q = start + 2 * i, r = q + 1;
    int64_t count = size_of(pixels, q);
    struct reach reach = reach_along(geometry, i);
    tensor sum = NULL;
    for (int64_t n = 0; n < reach.count; n++) {
        tensor part = sum_over_windows(pixels, start, geometry, i + 1,
                                       unsqueeze(slice(maxima, q, n, count, 1), AXIS(r)),
                                       unsqueeze(slice(shares, q, n, count, 1), AXIS(r)));
        sum = accumulate(sum, where_tapped(part, r, geometry, i, reach.first + n));
    }
    return sum;
}

// Taps that tie for a maximum share its gradient.
static tensor shares_of(tensor x, const struct geometry *geometry, tensor maxima, tensor gradient) {
    tensor wins = equal(patches_of(x, geometry, lowest_like(x)),
                        unsqueeze(maxima, AXES(FIRST_SPATIAL, rank_of(x))));
    gradient = widen(gradient);
    tensor winners = reduce_taps(ADD, cast(wins, gradient->type));
    return divide(gradient, maximum(winners, like(winners, 1))); // A maximum that is NaN has none.
}

static void derive_max_pool(const struct custom_gradient *custom, tensor gradient,
                            tensor *gradients) {
    const struct geometry *geometry = custom->details;
    tensor x = custom->operands[0], maxima = custom->result;
    tensor shares = shares_of(x, geometry, maxima, gradient);
    bool is_channels_last = runs_along_channels(x);
    if (is_channels_last)
        x = channels_last(x), maxima = channels_last(maxima), shares = channels_last(shares);

    int start = FIRST_SPATIAL - is_channels_last;
    int64_t none[MAX_RANK] = {0}, rest[MAX_RANK] = {0}, before[MAX_RANK] = {0},
            after[MAX_RANK] = {0};
    for (int i = 0, axis = start; i < geometry->rank; i++, axis++) {
        struct reach reach = reach_along(geometry, i);
        int64_t strides = CEIL_DIV(size_of(x, axis), geometry->strides[i]);
        rest[axis] = strides * geometry->strides[i] - size_of(x, axis);
        before[axis] = -reach.first;
        after[axis] = strides + reach.first + reach.count - 1 - geometry->positions[i];
    }
    tensor pixels = pad(x, none, rest, like(x, 0));
    for (int i = 0; i < geometry->rank; i++)
        pixels = split_axis(pixels, start + 2 * i, geometry->strides[i]);

    tensor sums =
        sum_over_windows(pixels, start, geometry, 0, pad(maxima, before, after, like(maxima, 0)),
                         pad(shares, before, after, like(shares, 0)));
    sums = cast(sums, x->type);
    for (int axis = start; axis < start + geometry->rank; axis++)
        sums = slice(merge_axes(sums, axis, axis + 2), axis, 0, size_of(x, axis), 1);
    gradients[0] = is_channels_last ? channels_first(sums) : sums;
}

static bool overlaps_a_little(tensor x, const struct geometry *geometry) {
    int64_t windows = 1;
    for (int i = 0; i < geometry->rank; i++) {
        if (geometry->before[i] < 0 || geometry->strides[i] > size_of(x, FIRST_SPATIAL + i))
            return false;
        windows *= reach_along(geometry, i).count;
    }
    return windows > 1 && windows <= MOST_WINDOWS_OVER_A_PIXEL;
}

tensor max_pool(tensor x, const struct geometry *geometry) {
    tensor maxima = reduce_taps(MAXIMUM, patches_of(x, geometry, lowest_like(x)));
    if (!count_of(maxima) || !overlaps_a_little(x, geometry)) return maxima;
    geometry = arena_duplicate(&x->graph->arena, geometry, sizeof *geometry);
    return with_custom_gradient(
        maxima, (struct custom_gradient){derive_max_pool, OPERANDS(x), .details = geometry});
}
