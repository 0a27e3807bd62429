// Common operators by name, as ONNX defines them at CLD_OPSET.
#include "cld.h"

static cld_value with_int(cld_graph *graph, cld_value result, const char *name, int64_t value) {
    cld_set_int(graph, name, value);
    return result;
}

cld_value cld_add(cld_graph *graph, cld_value a, cld_value b) { return CLD_OP(graph, "Add", a, b); }

cld_value cld_sub(cld_graph *graph, cld_value a, cld_value b) { return CLD_OP(graph, "Sub", a, b); }

cld_value cld_mul(cld_graph *graph, cld_value a, cld_value b) { return CLD_OP(graph, "Mul", a, b); }

cld_value cld_div(cld_graph *graph, cld_value a, cld_value b) { return CLD_OP(graph, "Div", a, b); }

cld_value cld_matmul(cld_graph *graph, cld_value a, cld_value b) {
    return CLD_OP(graph, "MatMul", a, b);
}

cld_value cld_relu(cld_graph *graph, cld_value x) { return CLD_OP(graph, "Relu", x); }

cld_value cld_softmax(cld_graph *graph, cld_value x, int32_t axis) {
    return with_int(graph, CLD_OP(graph, "Softmax", x), "axis", axis);
}

cld_value cld_sum(cld_graph *graph, cld_value x, int32_t axis) {
    return with_int(graph, CLD_OP(graph, "ReduceSum", x, CLD_I64S(graph, axis)), "keepdims", 0);
}

cld_value cld_mean(cld_graph *graph, cld_value x, int32_t axis) {
    return with_int(graph, CLD_OP(graph, "ReduceMean", x, CLD_I64S(graph, axis)), "keepdims", 0);
}

cld_value cld_cast(cld_graph *graph, cld_value x, cld_type type) {
    return with_int(graph, CLD_OP(graph, "Cast", x), "to", type);
}

cld_value cld_reshape(cld_graph *graph, cld_value x, cld_shape shape) {
    if (shape.rank < 0) cld_graph_fail(graph, CLD_INVALID, "cld_reshape needs a known rank");
    cld_value dims = cld_i64s(graph, (size_t)shape.rank, shape.dims);
    // To ONNX a zero would otherwise mean the dimension that x has there.
    return with_int(graph, CLD_OP(graph, "Reshape", x, dims), "allowzero", 1);
}

cld_value cld_transpose(cld_graph *graph, cld_value x, cld_shape order) {
    if (order.rank < 0) cld_graph_fail(graph, CLD_INVALID, "cld_transpose needs a known rank");
    cld_value result = CLD_OP(graph, "Transpose", x);
    cld_set_ints(graph, "perm", (size_t)order.rank, order.dims);
    return result;
}

cld_value cld_gather(cld_graph *graph, cld_value x, cld_value indices, int32_t axis) {
    return with_int(graph, CLD_OP(graph, "Gather", x, indices), "axis", axis);
}
