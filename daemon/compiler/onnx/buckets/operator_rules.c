// How padding passes through the operators of which decoders build their attention and its mask.
#include <math.h>
#include <string.h>

#include "daemon/compiler/ir/fold.h"
#include "daemon/compiler/onnx/buckets/bucket.h"
#include "daemon/compiler/onnx/operator.h"

static int64_t slope_at(struct padded numbers, size_t index) {
    return numbers.slopes ? numbers.slopes[index] : 0;
}

// The result of an operator that leaves the padding of its first input where it is.
static struct padded padded_alike(const struct padded_call *padded) {
    return (struct padded){lower_plainly(padded), padded->inputs[0].axes};
}

// Broadcasting

// The value's padded axes, as they are numbered once it is broadcast to this rank.
static axis_set aligned_axes(struct padded value, int rank) {
    return value.x ? value.axes << (rank - rank_of(value.x)) : 0;
}

// The padded axes, `among` those given, of the values broadcast to this rank. A fixed size would
// agree with a padded one at only one length.
static axis_set broadcast_axes(const struct padded_call *padded, const struct padded *values,
                               size_t count, int rank, axis_set among) {
    axis_set axes = 0;
    for (size_t i = 0; i < count; i++) axes |= aligned_axes(values[i], rank) & among;
    for (size_t i = 0; i < count; i++) {
        tensor x = values[i].x;
        axis_set fixed = x ? axes >> (rank - rank_of(x)) & ~values[i].axes : 0;
        require(padded, !fixed || shape_count_over(&x->shape, fixed) == 1);
    }
    return axes;
}

// The operator on its inputs' fillers, if that is known.
static tensor elementwise_filler(const struct padded_call *padded, struct padded result) {
    size_t count = padded->call->input_count;
    struct padded_call on_fillers = *padded;
    on_fillers.inputs = ARENA_NEW(&result.x->graph->arena, struct padded, count);
    for (size_t i = 0; i < count; i++) {
        struct padded input = padded->inputs[i];
        if (!input.x) continue;
        if (aligned_axes(input, rank_of(result.x)) == result.axes && input.filler)
            on_fillers.inputs[i].x = input.filler;
        else if (count_of(input.x) == 1) on_fillers.inputs[i].x = reshape(input.x, SCALAR);
        else return NULL;
    }
    tensor filler = lower_plainly(&on_fillers);
    return filler->known ? filler : NULL;
}

static struct padded pad_elementwise(const struct padded_call *padded) {
    struct padded y = {lower_plainly(padded)};
    y.axes = broadcast_axes(padded, padded->inputs, padded->call->input_count, rank_of(y.x),
                            AXES(0, MAX_RANK));
    if (y.x == padded->inputs[0].x && y.axes == padded->inputs[0].axes) return padded->inputs[0];
    y.filler = elementwise_filler(padded, y);
    return y;
}

// A list of scales could lie along the padded axis.
static struct padded pad_quantization(const struct padded_call *padded) {
    require(padded, count_of(padded->inputs[1].x) == 1);
    return padded_alike(padded);
}

// Sizes

static struct padded pad_shape(const struct padded_call *padded) {
    struct padded *input = &padded->inputs[0];
    tensor sizes = lower_plainly(padded);
    struct shape shorter = input->x->shape;
    for (int axis = 0; axis < shorter.rank; axis++) shorter.dims[axis] -= input->axes >> axis & 1;
    input->x = broadcast(like(input->x, 0), shorter);
    return (struct padded){
        sizes, .slopes = count_of(sizes)
                             ? host_ints(padded->call, subtract(sizes, lower_plainly(padded))).items
                             : NULL};
}

// Zeros of the shape that the numbers give.
static struct padded shaped_by(const struct padded_call *padded, struct padded numbers) {
    struct shape shape = shape_from(padded->call, host_ints(padded->call, numbers.x));
    struct padded value = {broadcast(like(numbers.x, 0), shape)};
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t slope = slope_at(numbers, axis);
        require(padded, slope == 0 || (slope == 1 && shape.dims[axis] > 1));
        value.axes |= (axis_set)slope << axis;
    }
    return value;
}

static struct padded pad_constant_of_shape(const struct padded_call *padded) {
    return (struct padded){lower_plainly(padded), shaped_by(padded, padded->inputs[0]).axes};
}

static struct padded pad_expand(const struct padded_call *padded) {
    struct padded y = {lower_plainly(padded)}, x = padded->inputs[0];
    struct padded both[] = {x, shaped_by(padded, padded->inputs[1])};
    y.axes = broadcast_axes(padded, both, LENGTH(both), rank_of(y.x), AXES(0, MAX_RANK));
    y.filler = y.axes == aligned_axes(x, rank_of(y.x)) ? x.filler : NULL;
    return y;
}

static struct padded pad_range(const struct padded_call *padded) {
    tensor y = lower_plainly(padded);
    int64_t shift = slope_at(padded->inputs[0], 0), growth = slope_at(padded->inputs[1], 0) - shift;
    require(padded, host_int(padded->call, padded->inputs[2].x) == 1 && (!growth || growth == 1));
    if (growth || !y->known)
        return (struct padded){
            shift ? subtract(y, cast(times(padded->bucket->slack, (double)shift), y->type)) : y,
            growth ? AXIS(0) : 0};
    int64_t *slopes = ARENA_NEW(&y->graph->arena, int64_t, count_of(y));
    for (int64_t i = 0; i < count_of(y); i++) slopes[i] = shift;
    return (struct padded){y, .slopes = slopes};
}

// Views

// Each padded axis must stay an axis, with the same elements before it.
static struct padded pad_regrouping(const struct padded_call *padded) {
    struct padded x = padded->inputs[0], y = {lower_plainly(padded), .filler = x.filler};
    require(padded, count_of(x.x));
    for (int from = 0; from < rank_of(x.x); from++) {
        if (!(x.axes & AXIS(from))) continue;
        int64_t before = shape_count_over(&x.x->shape, AXES(0, from));
        int to = 0;
        while (to < rank_of(y.x) && (size_of(y.x, to) != size_of(x.x, from) ||
                                     shape_count_over(&y.x->shape, AXES(0, to)) != before))
            to++;
        require(padded, to < rank_of(y.x));
        y.axes |= AXIS(to);
    }
    return y;
}

// The sizes that are asked for must follow the slack exactly where the axes are padded.
static struct padded pad_reshape(const struct padded_call *padded) {
    struct padded y = pad_regrouping(padded);
    struct ints sizes = ints_of(padded->call, "shape", 1);
    require(padded, !has_attribute(padded->call, "shape"));
    for (size_t i = 0; i < sizes.count; i++) {
        int64_t slope = slope_at(padded->inputs[1], i);
        if (!slope && sizes.items[i] == -1) continue;
        if (!slope && sizes.items[i] == 0) slope = padded->inputs[0].axes >> i & 1;
        else require(padded, sizes.items[i] > 0);
        require(padded, slope == (y.axes >> i & 1));
    }
    return y;
}

static struct padded pad_transpose(const struct padded_call *padded) {
    struct padded x = padded->inputs[0], y = {lower_plainly(padded), .filler = x.filler};
    struct ints order = ints_attribute(padded->call, "perm");
    for (int to = 0, rank = rank_of(x.x); to < rank; to++) {
        int from = order.items ? resolve_axis(y.x->graph, order.items[to], rank) : rank - 1 - to;
        y.axes |= (x.axes >> from & 1) << to;
    }
    return y;
}

static struct padded pad_split(const struct padded_call *padded) {
    struct operator_call *call = padded->call;
    struct padded x = padded->inputs[0];
    require(padded, !(x.axes & AXIS(axis_attribute(call, "axis", 0, rank_of(x.x)))));
    lower_plainly(padded);
    for (size_t i = 0; i < call->output_count; i++)
        padded->outputs[i] = (struct padded){call->outputs[i], x.axes, x.filler};
    return padded->outputs[0];
}

// Exporters start a cache as an empty piece.
static struct padded pad_concat(const struct padded_call *padded) {
    struct operator_call *call = padded->call;
    struct padded first = {0}, y = {lower_plainly(padded)};
    int axis = axis_attribute(call, "axis", 1, rank_of(y.x));
    node_list others = {0};
    for (size_t i = 0; i < call->input_count; i++) {
        struct padded piece = padded->inputs[i];
        require(padded, count_of(piece.x) || !piece.axes);
        if (!count_of(piece.x)) continue;
        require(padded, !first.x || piece.axes == (first.axes == AXIS(axis) ? 0 : first.axes));
        if (first.x) LIST_ADD(&call->graph->arena, others, piece.x);
        else first = piece;
    }
    if (!others.count) return first;
    if (first.axes == AXIS(axis))
        return append_to_past(padded->bucket, first, concat(others.items, others.count, axis));
    require(padded, !(first.axes & AXIS(axis)));
    return (struct padded){y.x, first.axes};
}

// Slice

// A number that is `value - slope * slack` in a job.
struct linear_number {
    int64_t value, slope;
};

static int64_t at_most_slack(const struct padded_call *padded, struct linear_number number) {
    return number.value - number.slope * padded->bucket->most_slack;
}

// The greater or the less of two numbers, which must be the same one in every job.
static struct linear_number extreme(const struct padded_call *padded, bool greater,
                                    struct linear_number a, struct linear_number b) {
    int64_t last_a = at_most_slack(padded, a), last_b = at_most_slack(padded, b);
    bool is_above = a.value >= b.value && last_a >= last_b;
    require(padded, is_above || (a.value <= b.value && last_a <= last_b));
    return is_above == greater ? a : b;
}

// Item `index` of Slice's starts or ends, counted from 0 and clamped to the size.
static struct linear_number slice_bound(const struct padded_call *padded, size_t input,
                                        size_t index, struct linear_number size) {
    struct ints list = ints_of(padded->call, input == 1 ? "starts" : "ends", input);
    struct linear_number bound = {list.items[index], slope_at(padded->inputs[input], index)};
    require(padded, (bound.value < 0) == (at_most_slack(padded, bound) < 0));
    if (bound.value < 0) bound.value += size.value, bound.slope += size.slope;
    return extreme(padded, false, extreme(padded, true, bound, (struct linear_number){0}), size);
}

// Where a start follows the slack, the operand is shifted so that the start with no slack fits.
static struct padded pad_slice(const struct padded_call *padded) {
    struct operator_call *call = padded->call;
    struct padded x = padded->inputs[0], y = {lower_plainly(padded), x.axes, x.filler};
    struct ints axes = ints_of(call, "axes", 3), steps = ints_of(call, "steps", 4);
    require(padded, !has_attribute(call, "starts") || call->input_count == 1);
    for (size_t i = 0; i < ints_of(call, "starts", 1).count; i++) {
        int axis = resolve_axis(call->graph, axes.items ? axes.items[i] : (int64_t)i, rank_of(x.x));
        struct linear_number size = {size_of(x.x, axis), x.axes >> axis & 1};
        if (!size.slope && !slope_at(padded->inputs[1], i) && !slope_at(padded->inputs[2], i))
            continue;
        struct linear_number start = slice_bound(padded, 1, i, size);
        int64_t growth = slice_bound(padded, 2, i, size).slope - start.slope;
        require(padded, (!steps.items || steps.items[i] == 1) && (!growth || growth == 1));
        y.axes = (y.axes & ~AXIS(axis)) | (axis_set)growth << axis;
        y.filler = NULL;
        if (!start.slope) continue;
        tensor shift = times(padded->bucket->slack, (double)start.slope);
        padded->inputs[0].x =
            gather(padded->inputs[0].x, subtract(iota(call->graph, size.value), shift), axis);
    }
    y.x = lower_plainly(padded);
    return y;
}

// Indexing

// Prepares the second input, whose numbers index `count` axes of the first input from `axis` on.
// They are checked against the job's own sizes, and those that are padding point to the last
// places. While there is any slack, the last place of a padded axis is padding too.
static void confine_indices(const struct padded_call *padded, int axis, int count) {
    struct bucket *bucket = padded->bucket;
    struct padded x = padded->inputs[0], *indices = &padded->inputs[1];
    require(padded, indices->x->type == CLD_I64 || indices->x->type == CLD_I32);
    struct graph *graph = x.x->graph;
    int64_t slopes[MAX_RANK];
    for (int i = 0; i < count; i++) slopes[i] = x.axes >> (axis + i) & 1;
    struct padded sizes = {
        literal(graph, CLD_I64, count == 1 ? SCALAR : SHAPE(count), x.x->shape.dims + axis),
        .slopes = slopes};
    tensor checked = cast(zero_filled(bucket, *indices).x, CLD_I64);
    if (x.axes & AXES(axis, axis + count))
        checked = check_index_below(checked, numbers_at(sizes, bucket->slack));
    indices->x = where(is_real(bucket, *indices), checked, plus(sizes.x, -1));
}

static struct padded pad_gather(const struct padded_call *padded) {
    struct padded x = padded->inputs[0], indices = padded->inputs[1];
    int axis = axis_attribute(padded->call, "axis", 0, rank_of(x.x));
    bool indexes_padding = indices.axes || x.axes & AXIS(axis);
    if (indexes_padding) confine_indices(padded, axis, 1);
    tensor y = lower_plainly(padded);
    axis_set after = x.axes >> (axis + 1) << (axis + rank_of(indices.x));
    return (struct padded){y, (x.axes & AXES(0, axis)) | indices.axes << axis | after,
                           indexes_padding ? NULL : x.filler};
}

// For GatherND and ScatterND. Returns the padded axes of what the tuples select.
static axis_set confine_tuples(const struct padded_call *padded) {
    struct padded x = padded->inputs[0], tuples = padded->inputs[1];
    int64_t count = size_of(tuples.x, -1);
    int last = rank_of(tuples.x) - 1;
    require(padded, count >= 1 && count <= rank_of(x.x) && !(tuples.axes & AXIS(last)));
    confine_indices(padded, 0, (int)count);
    return tuples.axes | x.axes >> count << last;
}

static struct padded pad_gather_nd(const struct padded_call *padded) {
    require(padded, !int_attribute(padded->call, "batch_dims", 0));
    axis_set axes = confine_tuples(padded);
    return (struct padded){lower_plainly(padded), axes};
}

static struct padded pad_scatter_nd(const struct padded_call *padded) {
    struct padded x = padded->inputs[0], tuples = padded->inputs[1];
    require(padded, confine_tuples(padded) == padded->inputs[2].axes);
    require(padded, !tuples.axes || x.axes & AXES(0, size_of(tuples.x, -1)));
    return padded_alike(padded);
}

// Sums

static struct padded pad_running_sum(const struct padded_call *padded) {
    require(padded, !int_attribute(padded->call, "reverse", 0));
    return padded_alike(padded);
}

static struct padded pad_reduce(const struct padded_call *padded) {
    struct operator_call *call = padded->call;
    struct padded x = padded->inputs[0];
    const char *name = padded->info->name;
    enum primitive by = !strcmp(name, "ReduceSum")   ? ADD
                        : !strcmp(name, "ReduceMax") ? MAXIMUM
                                                     : MINIMUM;
    axis_set reduced = axes_with_repeats(call, ints_of(call, "axes", 1), rank_of(x.x));
    if (!reduced && !int_attribute(call, "noop_with_empty_axes", 0))
        reduced = AXES(0, rank_of(x.x));
    padded->inputs[0] =
        filled(padded->bucket, x, scalar(call->graph, x.x->type, identity_of(by, x.x->type)));
    struct padded y = {lower_plainly(padded)};
    bool keeps_axes = rank_of(y.x) == rank_of(x.x);
    for (int from = 0, to = 0; from < rank_of(x.x); from++) {
        if (!(reduced & AXIS(from))) y.axes |= (x.axes >> from & 1) << to++;
        else to += keeps_axes;
    }
    return y;
}

// Attention that is spelled out. The pass fuse-attention still finds it.

// In a row that is NaN the padding is NaN too. Such a row has no sum that the padding could spoil.
static struct padded pad_softmax(const struct padded_call *padded) {
    struct operator_call *call = padded->call;
    struct padded *x = &padded->inputs[0];
    int rank = rank_of(x->x);
    require(padded, type_is_float(x->x->type) &&
                        axis_attribute(call, "axis", call->opset < 13 ? 1 : -1, rank) == rank - 1);
    struct padded rows = {x->x, x->axes & AXIS(rank - 1)};
    x->x = filled(padded->bucket, rows, like(x->x, -INFINITY)).x;
    tensor y = lower_plainly(padded);
    return (struct padded){y, x->axes, x->axes == rows.axes ? like(y, 0) : NULL};
}

// Padded columns are zeros too, since attention's kernels hide a key by adding to its score.
static struct padded pad_matmul(const struct padded_call *padded) {
    struct padded *a = &padded->inputs[0], *b = &padded->inputs[1];
    require(padded, rank_of(a->x) >= 2 && rank_of(b->x) >= 2);
    int rank = MAX(rank_of(a->x), rank_of(b->x));
    axis_set rows = AXIS(rank - 2), columns = AXIS(rank - 1);
    axis_set left = aligned_axes(*a, rank), right = aligned_axes(*b, rank);
    require(padded, !(left & columns) == !(right & rows));
    if (left & columns) *a = zero_filled(padded->bucket, *a);
    if (right & (rows | columns)) *b = zero_filled(padded->bucket, *b);
    axis_set batches = broadcast_axes(padded, padded->inputs, 2, rank, AXES(0, rank - 2));
    return (struct padded){lower_plainly(padded), batches | (left & rows) | (right & columns)};
}

// Control flow

// The branch is inlined, so its operators follow their own rules. Its outputs keep their padding.
static struct padded pad_if(const struct padded_call *padded) {
    struct operator_call *call = padded->call;
    lower_plainly(padded);
    const Cld__Block *branch = branch_taken(call);
    for (size_t i = 0; i < call->output_count; i++) {
        padded->outputs[i] = padded->bucket->values[branch->outputs[i]->value];
        padded->outputs[i].x = call->outputs[i];
    }
    return padded->outputs[0];
}

#define FIRST INPUT_AT(0)
#define SECOND INPUT_AT(1)
#define THIRD INPUT_AT(2)

const struct padding_rule operator_padding_rules[] = {
    {"Abs Add And Cast Clip Cos Div Equal Exp Floor Greater GreaterOrEqual Identity IsInf IsNaN "
     "Less LessOrEqual Log Max Min Mod Mul Neg Not Or Pow Sin Sqrt Sub Tanh Where Xor",
     pad_elementwise, ALL_INPUTS},
    {"Concat", pad_concat, ALL_INPUTS, .past = 1 + 0},
    {"ConstantOfShape", pad_constant_of_shape, 0, FIRST},
    {"CumSum", pad_running_sum, FIRST},
    {"DequantizeLinear QuantizeLinear", pad_quantization, FIRST},
    {"Expand", pad_expand, FIRST, SECOND},
    {"Flatten Squeeze Unsqueeze", pad_regrouping, FIRST},
    {"Gather", pad_gather, FIRST | SECOND},
    {"GatherND", pad_gather_nd, FIRST | SECOND},
    {"If", pad_if},
    {"MatMul", pad_matmul, FIRST | SECOND},
    {"Range", pad_range, 0, FIRST | SECOND},
    {"ReduceMax ReduceMin ReduceSum", pad_reduce, FIRST},
    {"Reshape", pad_reshape, FIRST, SECOND},
    {"ScatterND", pad_scatter_nd, FIRST | SECOND | THIRD},
    {"Shape", pad_shape, FIRST},
    {"Slice", pad_slice, FIRST, SECOND | THIRD},
    {"Softmax", pad_softmax, FIRST},
    {"Split", pad_split, FIRST},
    {"Transpose", pad_transpose, FIRST},
    {"Trilu", padded_alike, FIRST},
    {0},
};
