// The vocabulary of lowerings: NumPy-like functions that add primitives to a graph.
//
// Each checks its operands and fails the graph with a message, so a lowering reads like its
// formula. Axes are counted from 0 here; operators resolve negative ones first. Views, broadcasts
// and chains of elementwise work cost nothing by themselves, as they end up inside the kernel that
// reads them. Operands of matmul, the table of a gather, and the operands of scan, scatter and
// argsort are stored in memory first.
#pragma once

#include "daemon/compiler/ir/graph.h"

typedef struct node *tensor;

static inline int rank_of(tensor x) { return x->shape.rank; }
// A negative axis counts from the end. Fails if there is no such axis.
int resolve_axis(struct graph *graph, int64_t axis, int rank);
int64_t size_of(tensor x, int64_t axis);
// Adds a last dimension to `shape`. Fails past MAX_RANK.
void append_dim(struct graph *graph, struct shape *shape, int64_t size);

// Adds a copy of `draft`, folded on the host if it can be. Lowerings use the functions below.
struct node *graph_add(struct graph *graph, const struct node *draft);
#define OPERANDS(...)                                                                              \
    .operands = (struct node *[]){__VA_ARGS__},                                                    \
    .operand_count = LENGTH(((struct node *[]){__VA_ARGS__}))

// Leaves

tensor graph_input(struct graph *graph, size_t index, cld_type type, struct shape shape);
// `bytes` and their digest must outlive the graph.
tensor graph_weight(struct graph *graph, size_t index, cld_type type, struct shape shape,
                    const void *bytes, const struct digest *digest);
// A constant, from a copy of the dense `elements`.
tensor literal(struct graph *graph, cld_type type, struct shape shape, const void *elements);
tensor scalar(struct graph *graph, cld_type type, union scalar element);
tensor number(struct graph *graph, cld_type type, double element);
tensor integer(struct graph *graph, int64_t element); // An i64.
tensor like(tensor x, double element);                // A scalar of the type of x.
tensor iota(struct graph *graph, int64_t count);
// The i64 coordinate along `axis`, with size 1 on the other axes of `shape`.
tensor coordinate(struct graph *graph, struct shape shape, int axis);
tensor nonce(struct graph *graph);

// Elementwise. Operands broadcast, and must have one type.

tensor unary(enum primitive primitive, tensor x);
tensor binary(enum primitive primitive, tensor a, tensor b);
// For CLAMP and FMA, which serve quantisation and have no gradient.
tensor ternary(enum primitive primitive, tensor a, tensor b, tensor c);
tensor where(tensor condition, tensor a, tensor b);
tensor cast(tensor x, cld_type type);
// Reads the bits of x as another type of the same size, other than bool, f16 and bf16.
tensor bitcast(tensor x, cld_type type);
// Casts f16 and bf16 to f32. Compute long formulas in f32, and cast the result back.
tensor widen(tensor x);
// As widen, but it also casts integers to f64.
tensor floating(tensor x);
// Returns x, an elementwise result that each reader is to compute for itself rather than load.
// That pays if x's one large operand is in memory anyway. x must round alike in every kernel.
tensor recomputed(tensor x);
// A copy of the constant x, whose readers run in every job instead of once. What they make of x
// then takes no lasting memory.
tensor not_precomputed(tensor x);
// The remainder with the sign of the divisor.
tensor modulo(tensor a, tensor b);
// Integers from -size to size - 1 become i64 from 0 to size - 1. Any other fails the job.
tensor check_index(tensor index, int64_t size);
// The same, for an i64 index and a positive size that is data.
tensor check_index_below(tensor index, tensor size);
// Fails the job unless every number is from 0 to `most`. Both are i64.
tensor check_count(tensor numbers, tensor most);

static inline tensor add(tensor a, tensor b) { return binary(ADD, a, b); }
static inline tensor subtract(tensor a, tensor b) { return binary(SUBTRACT, a, b); }
static inline tensor multiply(tensor a, tensor b) { return binary(MULTIPLY, a, b); }
static inline tensor divide(tensor a, tensor b) { return binary(DIVIDE, a, b); }
static inline tensor maximum(tensor a, tensor b) { return binary(MAXIMUM, a, b); }
static inline tensor minimum(tensor a, tensor b) { return binary(MINIMUM, a, b); }
static inline tensor equal(tensor a, tensor b) { return binary(EQUAL, a, b); }
static inline tensor less(tensor a, tensor b) { return binary(LESS, a, b); }
static inline tensor less_equal(tensor a, tensor b) { return binary(LESS_EQUAL, a, b); }
static inline tensor plus(tensor x, double term) { return add(x, like(x, term)); }
static inline tensor times(tensor x, double factor) { return multiply(x, like(x, factor)); }
static inline tensor square(tensor x) { return multiply(x, x); }
static inline tensor logical_not(tensor x) { return binary(XOR, x, number(x->graph, CLD_BOOL, 1)); }
static inline tensor is_nan(tensor x) { return logical_not(equal(x, x)); }
static inline tensor reciprocal(tensor x) { return divide(like(x, 1), x); }
static inline tensor clamp(tensor x, tensor low, tensor high) {
    return minimum(maximum(x, low), high);
}

// Storage types: floats of 8 bits or fewer, and integers of 2 or 4. A node holds one code in each
// byte. It can be moved and cast like any other, and arithmetic on it fails the graph.

// The numbers that x stands for: i8 or u8 for the integers, and f32 for the floats. A tensor of any
// other type is returned as it is.
tensor decode(tensor x);
// The choices of ONNX's Cast. `cast` takes the defaults, which are zeros.
struct encoding {
    bool overflows; // A number too large for an 8-bit float becomes infinity or NaN.
    enum { POWER_ABOVE, POWER_BELOW, NEAREST_POWER } rounding; // For f8e8m0.
};
// Converts x, which is of no storage type, to the storage type `type`.
tensor encode(tensor x, cld_type type, struct encoding how);
// A tensor of `type` and `shape` from `bytes`, a u8 vector that holds its codes packed.
tensor unpack_codes(tensor bytes, cld_type type, struct shape shape);

// Views

// Any strides over the row-major order of x, as long as they stay inside it.
tensor view(tensor x, struct layout layout);
tensor reshape(tensor x, struct shape shape);
// For passes. Makes x, for all its readers, a copy of `value`, which has its elements in any shape.
void replace_node(tensor x, tensor value);
// Merges the axes from `first` to just before `end`. If there are none, adds one of size 1.
tensor merge_axes(tensor x, int first, int end);
// Makes one axis two: [size / inner, inner].
tensor split_axis(tensor x, int axis, int64_t inner);
tensor flatten(tensor x);
// Adds axes of size 1. `axes` are numbered as in the result.
tensor unsqueeze(tensor x, axis_set axes);
tensor squeeze(tensor x, axis_set axes);
tensor broadcast(tensor x, struct shape shape);
// Undoes broadcasting: the axes along which x repeats itself come to have size 1.
tensor without_repeats(tensor x);
struct shape broadcast_shape(tensor a, tensor b);
// Axis i of the result is axis order[i] of x.
tensor permute(tensor x, const int *order);
tensor move_axis(tensor x, int from, int to);
// Swaps the last two axes.
tensor transpose(tensor x);
// `count` elements along `axis`. The step may be negative or 0.
tensor slice(tensor x, int axis, int64_t start, int64_t count, int64_t step);
// Reverses `axis`.
tensor flip(tensor x, int axis);
// Drops `axis` by taking one index of it.
tensor pick(tensor x, int axis, int64_t index);
// Sliding windows: `axis` comes to count windows, and a new last axis runs through each.
tensor windows(tensor x, int axis, int64_t count, int64_t stride, int64_t size, int64_t dilation);

// Reductions. `combine` is ADD, MULTIPLY, MAXIMUM or MINIMUM. The axes stay, with size 1.

tensor reduce(enum primitive combine, tensor x, axis_set axes);
tensor mean(tensor x, axis_set axes);
// An inclusive scan along `axis`, such as running sums.
tensor scan(enum primitive combine, tensor x, int axis);
// As NumPy's matmul: batched and broadcast, with vectors too.
tensor matmul(tensor a, tensor b);

// Indexing. Indices are i64 and are clamped to their range: use check_index on a client's indices.

tensor concat(const tensor *pieces, size_t count, int axis);
#define CONCAT_OF(axis, ...)                                                                       \
    concat((tensor[]){__VA_ARGS__}, LENGTH(((tensor[]){__VA_ARGS__})), axis)
// Adds `filler`, a scalar, around each axis. Negative amounts crop.
tensor pad(tensor x, const int64_t *before, const int64_t *after, tensor filler);
tensor pad_axis(tensor x, int axis, int64_t before, int64_t after, tensor filler);
// The axes of `indices` take the place of `axis`.
tensor gather(tensor x, tensor indices, int axis);
// Has the shape of `indices`, which has the rank of x and supplies the coordinate along `axis`.
tensor gather_elements(tensor x, tensor indices, int axis);
// A copy of x [a,n,b] in which [i, indices[i,u,j], j] is combined with updates[i,u,j], in order of
// u. `indices` broadcasts to the updates, and those out of range are skipped. `combine` may also be
// COPY, which replaces; of equal indices in a line the last then wins.
tensor scatter(enum primitive combine, tensor x, tensor indices, tensor updates);
// The stable order of x along `axis`, as i64. NaN counts as the largest value.
tensor argsort(tensor x, int axis, bool descending);
// Greedy selection among `boxes` [a,n,4] (low corner, high corner; f32), best first. A box is kept
// if it is `eligible` [a,n], fewer than `limit` (an i64 scalar) are kept before it, and its
// intersection over union with each of those is at most `overlap` (an f32 scalar). Gives bool
// [a,n].
tensor suppress(tensor boxes, tensor eligible, tensor overlap, tensor limit);
