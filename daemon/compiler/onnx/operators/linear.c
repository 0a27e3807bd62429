// Matrix products and determinants.
#include "daemon/compiler/onnx/operator.h"
#include "daemon/compiler/onnx/operators/reduction.h"

static tensor lower_mat_mul(struct operator_call *call) {
    return matmul(input(call, 0), input(call, 1));
}

static tensor gemm_operand(struct operator_call *call, size_t index, const char *transposed) {
    bool is_row = index == 0 && rank_of(input(call, 0)) == 1;
    tensor x = is_row ? unsqueeze(input(call, 0), AXIS(0)) : ranked_input(call, index, 2);
    return int_attribute(call, transposed, 0) ? transpose(x) : x;
}

static tensor lower_gemm(struct operator_call *call) {
    tensor y = widen(matmul(gemm_operand(call, 0, "transA"), gemm_operand(call, 1, "transB")));
    double alpha = float_attribute(call, "alpha", 1), beta = float_attribute(call, "beta", 1);
    if (alpha != 1 || beta != 1) y = times(floating(y), alpha);
    if (optional_input(call, 2) && beta != 0) {
        tensor c = cast(input(call, 2), y->type);
        y = add(y, broadcast(beta == 1 ? c : times(c, beta), y->shape));
    }
    return as_output(call, y);
}

static tensor first_of(tensor x, int axis) { return slice(x, axis, 0, 1, 1); }
static tensor rest_of(tensor x, int axis) { return slice(x, axis, 1, size_of(x, axis) - 1, 1); }

// One step of Gaussian elimination with partial pivoting, on matrices [batch,n,n]. It leaves them a
// row and a column smaller, and returns the factor that their determinants have lost.
static tensor eliminate(tensor *matrices) {
    tensor x = *matrices;
    tensor chosen = position_of_extreme(MAXIMUM, unary(ABS, first_of(x, 2)), 1);
    tensor row = gather_elements(x, broadcast(chosen, first_of(x, 1)->shape), 1);
    tensor pivot = first_of(row, 2);
    tensor is_chosen = equal(coordinate(x->graph, x->shape, 1), chosen);
    tensor others = rest_of(where(is_chosen, first_of(x, 1), x), 1);
    tensor divisor = where(equal(pivot, like(x, 0)), like(x, 1), pivot);
    tensor multiples = multiply(divide(first_of(others, 2), divisor), rest_of(row, 2));
    *matrices = subtract(rest_of(others, 2), multiples);
    return where(first_of(is_chosen, 1), pivot, unary(NEGATE, pivot));
}

enum { MAX_DETERMINANT = 1024 }; // Each row is a step of the plan.

static tensor lower_det(struct operator_call *call) {
    tensor x = float_input(call, 0);
    graph_match(call->graph, size_of(x, -2), size_of(x, -1), "it is not square", x, x);
    if (size_of(x, -1) > MAX_DETERMINANT) unsupported(call, "it has over %d rows", MAX_DETERMINANT);
    struct shape batch = x->shape;
    batch.rank -= 2;
    x = merge_axes(x, 0, batch.rank);
    tensor determinant = broadcast(like(x, 1), SHAPE(size_of(x, 0), 1, 1));
    while (size_of(x, 1) > 0) determinant = multiply(determinant, eliminate(&x));
    return as_output(call, reshape(determinant, batch));
}

OPERATOR_FAMILY(linear) = {
    {"Det", lower_det, 1, 1, 1, "", .limits = "Up to 1024 rows."},
    {"Gemm", lower_gemm, 2, 3, 1, "alpha beta transA transB broadcast"},
    {"MatMul", lower_mat_mul, 2, 2, 1, ""},
    {0},
};
