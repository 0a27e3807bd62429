// Tensors made from attributes and from shapes.
#include "daemon/compiler/onnx/operators/creation.h"

#include <math.h>

tensor integer_list(struct operator_call *call, struct ints list) {
    return literal(call->graph, CLD_I64, SHAPE((int64_t)list.count), list.items);
}

tensor float_list(struct operator_call *call, struct floats list) {
    float *items = ARENA_NEW(&call->graph->arena, float, list.count);
    for (size_t i = 0; i < list.count; i++) items[i] = (float)list.items[i];
    return literal(call->graph, CLD_F32, SHAPE((int64_t)list.count), items);
}

static tensor lower_constant(struct operator_call *call) {
    if (call->node->n_attributes != 1) refuse(call, "it takes exactly one attribute");
    if (has_attribute(call, "value")) return tensor_attribute(call, "value");
    if (has_attribute(call, "value_int"))
        return integer(call->graph, required_int(call, "value_int"));
    if (has_attribute(call, "value_float"))
        return number(call->graph, CLD_F32, float_attribute(call, "value_float", 0));
    if (has_attribute(call, "value_floats"))
        return float_list(call, floats_attribute(call, "value_floats"));
    return integer_list(call, ints_attribute(call, "value_ints"));
}

static tensor lower_constant_of_shape(struct operator_call *call) {
    tensor value = tensor_attribute(call, "value");
    return broadcast(value ? reshape(value, SCALAR) : number(call->graph, CLD_F32, 0),
                     shape_from(call, host_ints(call, input(call, 0))));
}

static int clamped_axis(int64_t axis, int rank) {
    return (int)MAX(0, MIN(axis < 0 ? axis + rank : axis, rank));
}

static tensor lower_shape(struct operator_call *call) {
    const struct shape *shape = &input(call, 0)->shape;
    int start = clamped_axis(int_attribute(call, "start", 0), shape->rank);
    int end = clamped_axis(int_attribute(call, "end", shape->rank), shape->rank);
    return integer_list(call, (struct ints){MAX(end - start, 0), shape->dims + start});
}

static tensor lower_size(struct operator_call *call) {
    return integer(call->graph, count_of(input(call, 0)));
}

// Only the length reaches the host, so ranges that begin at different positions share a plan.
static int64_t integer_range_length(struct operator_call *call, tensor start, tensor limit,
                                    tensor delta) {
    int64_t step = host_int(call, delta);
    if (step == 0) refuse(call, "delta is 0");
    int64_t span = host_int(call, subtract(cast(limit, CLD_I64), cast(start, CLD_I64)));
    if (step > 0) return span > 0 ? (span - 1) / step + 1 : 0;
    return span < 0 ? (span + 1) / step + 1 : 0;
}

// The length is computed on the host, since a device may divide 6 by 2 and get a little over 3.
static int64_t float_range_length(struct operator_call *call, tensor start, tensor limit,
                                  tensor delta) {
    const double *given = host_floats(call, CONCAT_OF(0, start, limit, delta)).items;
    if (given[2] == 0) refuse(call, "delta is 0");
    double length = ceil((given[1] - given[0]) / given[2]);
    if (!(length < MAX_TENSOR_BYTES)) refuse(call, "the range is too long");
    return (int64_t)fmax(length, 0);
}

static tensor lower_range(struct operator_call *call) {
    tensor start = reshape(input(call, 0), SHAPE(1)), limit = reshape(input(call, 1), SHAPE(1));
    tensor delta = reshape(input(call, 2), SHAPE(1));
    int64_t length = type_is_float(start->type) ? float_range_length(call, start, limit, delta)
                                                : integer_range_length(call, start, limit, delta);
    tensor steps = cast(iota(call->graph, length), type_widened(start->type));
    return as_output(call, add(widen(start), multiply(steps, widen(delta))));
}

// For each element of a matrix, how far it lies to the right of the main diagonal.
static tensor diagonal_numbers(tensor x) {
    return subtract(coordinate(x->graph, x->shape, -1), coordinate(x->graph, x->shape, -2));
}

static tensor lower_eye_like(struct operator_call *call) {
    tensor x = ranked_input(call, 0, 2), k = integer(call->graph, int_attribute(call, "k", 0));
    return cast(equal(diagonal_numbers(x), k), type_attribute(call, "dtype", x->type));
}

static tensor lower_trilu(struct operator_call *call) {
    tensor x = input(call, 0), diagonals = diagonal_numbers(x);
    tensor k = optional_input(call, 1) ? reshape(input(call, 1), SCALAR) : integer(call->graph, 0);
    bool upper = int_attribute(call, "upper", 1);
    return where(upper ? less_equal(k, diagonals) : less_equal(diagonals, k), x, like(x, 0));
}

OPERATOR_FAMILY(creation) = {
    {"Constant", lower_constant, 0, 0, 1, "value value_float value_floats value_int value_ints",
     .limits = "No `sparse_value`."},
    {"ConstantOfShape", lower_constant_of_shape, 1, 1, 1, "value"},
    {"EyeLike", lower_eye_like, 1, 1, 1, "dtype k"},
    {"Range", lower_range, 3, 3, 1, "stash_type"},
    {"Shape", lower_shape, 1, 1, 1, "start end"},
    {"Size", lower_size, 1, 1, 1, ""},
    {"Trilu", lower_trilu, 1, 2, 1, "upper"},
    {0},
};
