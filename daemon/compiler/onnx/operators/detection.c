// Pooling over regions of interest, and non-maximum suppression.
#include <inttypes.h>

#include "daemon/compiler/onnx/operators/geometry.h"
#include "daemon/compiler/onnx/operators/interpolation.h"

// RoiAlign and MaxRoiPool both sample in a frame of these axes, and then reduce the last two.
enum { REGION, CHANNEL, BIN_ROW, BIN_COLUMN, SAMPLE_ROW, SAMPLE_COLUMN, FRAME_RANK };
#define SAMPLES AXES(SAMPLE_ROW, FRAME_RANK)

enum { MAX_SAMPLES = 1 << 12 }; // Along each axis of a bin.

// 0 to count - 1 along one axis of the frame.
static tensor counter(tensor x, int64_t count, int axis) {
    return unsqueeze(cast(iota(x->graph, count), x->type), AXES(0, FRAME_RANK) & ~AXIS(axis));
}

static tensor per_region(tensor values) { return unsqueeze(values, AXES(CHANNEL, FRAME_RANK)); }

// For each region and channel, the index of the plane of x to sample: image * channels + channel.
static tensor region_planes(tensor x, tensor images) {
    tensor first = times(per_region(check_index(images, size_of(x, 0))), size_of(x, 1));
    return add(first, counter(first, size_of(x, 1), CHANNEL));
}

// The samples along each axis of the largest bin. Every bin gets room for as many, so this number
// decides a shape.
static int64_t most_samples(struct operator_call *call, const tensor counts[2]) {
    tensor most = reduce(MAXIMUM, flatten(maximum(counts[0], counts[1])), AXIS(0));
    int64_t samples = host_int(call, most);
    if (samples > MAX_SAMPLES) unsupported(call, "a bin is over %d pixels wide", MAX_SAMPLES);
    return MAX(samples, 1);
}

// The near or `far` edge of each region [x1, y1, x2, y2], scaled. `i` is 0 for rows and 1 for
// columns.
static tensor region_edge(struct operator_call *call, tensor regions, int i, bool far) {
    tensor edge = per_region(as_real(pick(regions, 1, 2 * far + 1 - i)));
    return times(edge, float_attribute(call, "spatial_scale", 1));
}

static tensor regions_input(struct operator_call *call, int64_t width) {
    tensor regions = ranked_input(call, 1, 2);
    if (size_of(regions, 1) != width)
        refuse(call, "regions are %s, not [count,%" PRId64 "]", shape_of(regions), width);
    return regions;
}

static tensor lower_roi_align(struct operator_call *call) {
    tensor x = ranked_input(call, 0, 4), regions = regions_input(call, 4);
    tensor images = broadcast(input(call, 2), SHAPE(size_of(regions, 0)));
    int64_t bins[] = {int_attribute(call, "output_height", 1),
                      int_attribute(call, "output_width", 1)};
    int64_t samples = int_attribute(call, "sampling_ratio", 0);
    if (bins[0] < 1 || bins[1] < 1) refuse(call, "the output's height and width must be positive");
    if (samples > MAX_SAMPLES) unsupported(call, "sampling_ratio is over %d", MAX_SAMPLES);
    bool averages = choice_attribute(call, "mode", "avg max") == 0;
    bool half_pixel = call->opset >= 16;
    if (has_attribute(call, "coordinate_transformation_mode"))
        half_pixel = choice_attribute(call, "coordinate_transformation_mode",
                                      "output_half_pixel half_pixel");

    tensor start[2], bin[2], count[2];
    for (int i = 0; i < 2; i++) {
        start[i] = region_edge(call, regions, i, false);
        tensor span = subtract(region_edge(call, regions, i, true), start[i]);
        if (half_pixel) start[i] = plus(start[i], -0.5);
        else span = maximum(span, like(span, 1));
        bin[i] = divide(span, like(span, bins[i]));
        count[i] = samples > 0 ? like(span, samples) : unary(CEIL, bin[i]);
    }
    if (samples <= 0) samples = most_samples(call, count);

    struct sample_taps taps[2];
    for (int i = 0; i < 2; i++) {
        // A spare sample has no weight in a mean, and repeats the last one in a maximum.
        tensor zero = like(bin[i], 0), sample = counter(zero, samples, SAMPLE_ROW + i);
        tensor counts = less(averages ? sample : zero, count[i]);
        tensor within = divide(plus(minimum(sample, plus(count[i], -1)), 0.5), count[i]);
        tensor at =
            add(start[i], multiply(add(counter(zero, bins[i], BIN_ROW + i), within), bin[i]));
        int64_t size = size_of(x, FIRST_SPATIAL + i);
        tensor is_near = equal(at, clamp(at, like(at, -1), like(at, size)));
        taps[i] = taps_around(clamp(at, zero, like(at, size - 1)), PLAIN_FILTER(LINEAR));
        taps[i] = mask_taps(taps[i], binary(AND, counts, is_near));
    }
    // The maximum is over the weighted pixels, not over the samples that they sum to.
    axis_set pooled = AXES(0, 2) | SAMPLES << 2;
    tensor y = weighted_pixels(x, region_planes(x, images), taps);
    y = reduce(averages ? ADD : MAXIMUM, y, pooled);
    if (averages) y = divide(y, maximum(multiply(count[0], count[1]), like(y, 1)));
    return cast(squeeze(y, pooled), x->type);
}

// Rounds to a whole pixel, with halves away from zero.
static tensor whole_pixel(tensor edge) {
    tensor size = unary(FLOOR, plus(unary(ABS, edge), 0.5));
    return where(less(edge, like(edge, 0)), unary(NEGATE, size), size);
}

static tensor lower_max_roi_pool(struct operator_call *call) {
    tensor x = ranked_input(call, 0, 4), rows = regions_input(call, 5);
    tensor images = cast(pick(rows, 1, 0), CLD_I64), regions = slice(rows, 1, 1, 4, 1);
    int64_t bins[2];
    if (!has_attribute(call, "pooled_shape")) refuse(call, "pooled_shape is missing");
    read_settings(call, "pooled_shape", ints_attribute(call, "pooled_shape"), 2, 1, bins);

    tensor first[2], count[2];
    for (int i = 0; i < 2; i++) {
        tensor start = whole_pixel(region_edge(call, regions, i, false));
        tensor span = plus(subtract(whole_pixel(region_edge(call, regions, i, true)), start), 1);
        tensor bin = divide(maximum(span, like(span, 1)), like(span, bins[i]));
        tensor which = counter(bin, bins[i], BIN_ROW + i);
        tensor low = add(start, unary(FLOOR, multiply(which, bin)));
        tensor high = add(start, unary(CEIL, multiply(plus(which, 1), bin)));
        tensor zero = like(bin, 0), size = like(bin, size_of(x, FIRST_SPATIAL + i));
        first[i] = cast(clamp(low, zero, size), CLD_I64);
        count[i] = subtract(cast(clamp(high, zero, size), CLD_I64), first[i]);
    }
    int64_t samples = most_samples(call, count);

    tensor index = region_planes(x, images);
    for (int i = 0; i < 2; i++) {
        tensor sample = minimum(counter(index, samples, SAMPLE_ROW + i), plus(count[i], -1));
        index = add(times(index, size_of(x, FIRST_SPATIAL + i)), add(first[i], sample));
    }
    tensor peaks = reduce(MAXIMUM, gather(flatten(x), index, 0), SAMPLES);
    tensor is_empty = less_equal(minimum(count[0], count[1]), like(index, 0));
    return squeeze(where(is_empty, like(x, 0), peaks), SAMPLES);
}

// Boxes as their low corner, then their high corner.
static tensor corners_of(struct operator_call *call, tensor boxes) {
    tensor a = slice(boxes, 2, 0, 2, 1), b = slice(boxes, 2, 2, 2, 1);
    if (int_attribute(call, "center_point_box", 0))
        return CONCAT_OF(2, subtract(a, times(b, 0.5)), add(a, times(b, 0.5)));
    return CONCAT_OF(2, minimum(a, b), maximum(a, b));
}

static tensor threshold_input(struct operator_call *call, size_t index, cld_type type) {
    tensor value = optional_input(call, index);
    return value ? cast(reshape(value, SCALAR), type) : number(call->graph, type, 0);
}

// Which of the boxes, taken in `order` [batch, classes, boxes], survive.
static tensor survivors(struct operator_call *call, tensor boxes, tensor scores, tensor order) {
    struct shape shape = order->shape;
    append_dim(call->graph, &shape, 4);
    tensor sorted = gather_elements(broadcast(unsqueeze(corners_of(call, boxes), AXIS(1)), shape),
                                    broadcast(unsqueeze(order, AXIS(3)), shape), 2);
    tensor eligible = broadcast(number(call->graph, CLD_BOOL, 1), order->shape);
    if (optional_input(call, 4))
        eligible = less(threshold_input(call, 4, CLD_F32), gather_elements(scores, order, 2));
    return suppress(merge_axes(sorted, 0, 2), merge_axes(eligible, 0, 2),
                    threshold_input(call, 3, CLD_F32), threshold_input(call, 2, CLD_I64));
}

static tensor lower_non_max_suppression(struct operator_call *call) {
    struct graph *graph = call->graph;
    tensor boxes = cast(ranked_input(call, 0, 3), CLD_F32);
    tensor scores = cast(ranked_input(call, 1, 3), CLD_F32);
    int64_t classes = size_of(scores, 1), count = size_of(scores, 2), total = count_of(scores);
    if (size_of(boxes, 2) != 4) refuse(call, "boxes are %s, not [batch,count,4]", shape_of(boxes));
    graph_match(graph, size_of(boxes, 0), size_of(scores, 0), "batches differ", boxes, scores);
    graph_match(graph, size_of(boxes, 1), count, "the numbers of boxes differ", boxes, scores);
    if (total == 0) return literal(graph, CLD_I64, SHAPE(0, 3), NULL);

    // The survivors' flat indices into `scores` are compacted to the front of one list.
    struct shape list = SHAPE(1, total, 1);
    tensor order = argsort(scores, 2, true);
    tensor kept = reshape(survivors(call, boxes, scores, order), list);
    tensor running = scan(ADD, cast(kept, CLD_I64), 1);
    tensor line_starts = reshape(times(iota(graph, total / count), count), SHAPE(total / count, 1));
    tensor places = reshape(add(line_starts, merge_axes(order, 0, 2)), list);
    tensor packed = scatter(COPY, broadcast(integer(graph, 0), list),
                            where(kept, plus(running, -1), integer(graph, -1)), places);
    int64_t selected = host_int_keeping(call, pick(running, 1, total - 1), packed);

    tensor place = slice(pick(packed, 0, 0), 0, 0, selected, 1);
    tensor steps = literal(graph, CLD_I64, SHAPE(3), (int64_t[]){classes * count, count, 1});
    return binary(REMAINDER, divide(place, steps),
                  literal(graph, CLD_I64, SHAPE(3), scores->shape.dims));
}

OPERATOR_FAMILY(detection) = {
    {"RoiAlign", lower_roi_align, 3, 3, 1,
     "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"},
    {"MaxRoiPool", lower_max_roi_pool, 2, 2, 1, "pooled_shape spatial_scale"},
    {"NonMaxSuppression", lower_non_max_suppression, 2, 5, 1, "center_point_box"},
    {0},
};
