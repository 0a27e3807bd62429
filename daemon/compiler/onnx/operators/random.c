// Random numbers, and Dropout.
//
// The generator is SplitMix64, whose nth number is a function of its key and n alone. So it is
// elementwise work like any other, has no state, and gives the same bits on every device.
#include <math.h>
#include <string.h>

#include "daemon/compiler/onnx/lower.h"
#include "daemon/compiler/onnx/operator.h"
#include "daemon/compiler/onnx/operators/reduction.h"

static tensor word(struct graph *graph, uint64_t bits) {
    return scalar(graph, CLD_U64, (union scalar){.whole = (int64_t)bits});
}

static tensor shifted_down(tensor x, int bits) { return binary(SHIFT_RIGHT, x, like(x, bits)); }

static tensor nth_number(tensor key, tensor n) {
    struct graph *graph = key->graph;
    tensor x = add(key, multiply(plus(n, 1), word(graph, 0x9e3779b97f4a7c15)));
    x = multiply(binary(XOR, x, shifted_down(x, 30)), word(graph, 0xbf58476d1ce4e5b9));
    x = multiply(binary(XOR, x, shifted_down(x, 27)), word(graph, 0x94d049bb133111eb));
    return binary(XOR, x, shifted_down(x, 31));
}

static tensor seeded_key(struct graph *graph, uint64_t seed) {
    return nth_number(word(graph, seed), word(graph, 0));
}

// The job's nonce tells jobs apart, and a count tells operators apart.
static tensor fresh_key(struct operator_call *call) {
    struct graph *graph = call->graph;
    tensor key = nth_number(nonce(graph), word(graph, 0)), trip = call->lowering->trip_key;
    key = nth_number(key, word(graph, call->lowering->random_keys++));
    return trip ? nth_number(key, bitcast(trip, CLD_U64)) : key;
}

static tensor key_for(struct operator_call *call) {
    if (!has_attribute(call, "seed")) return fresh_key(call);
    double seed = float_attribute(call, "seed", 0);
    uint64_t bits;
    memcpy(&bits, &seed, sizeof bits);
    return seeded_key(call->graph, bits);
}

// Uniform numbers in [0, 1): f64 if `type` is f64, and else f32.
static tensor uniform(tensor key, struct shape shape, cld_type type) {
    int digits = type == CLD_F64 ? 53 : 24;
    graph_check_shape(key->graph, type, &shape);
    tensor counters = cast(reshape(iota(key->graph, shape_count(&shape)), shape), CLD_U64);
    tensor whole = shifted_down(nth_number(key, counters), 64 - digits);
    return times(cast(whole, type == CLD_F64 ? CLD_F64 : CLD_F32), ldexp(1, -digits));
}

// Standard normal numbers, by the Box-Muller transform.
static tensor normal(tensor key, struct shape shape, cld_type type) {
    tensor u = uniform(nth_number(key, like(key, 0)), shape, type);
    tensor v = uniform(nth_number(key, like(key, 1)), shape, type);
    tensor radius = unary(SQRT, times(unary(LOG, subtract(like(u, 1), u)), -2));
    return multiply(radius, unary(COS, times(v, 2 * M_PI)));
}

enum distribution { UNIFORM, NORMAL };

static tensor draw(struct operator_call *call, struct shape shape, cld_type usual_type) {
    cld_type type = type_attribute(call, "dtype", usual_type);
    if (!type_is_float(type)) refuse(call, "%s is not a floating type", type_name(type));
    if (call->variant == NORMAL) {
        tensor x = times(normal(key_for(call), shape, type), float_attribute(call, "scale", 1));
        return cast(plus(x, float_attribute(call, "mean", 0)), type);
    }
    double low = float_attribute(call, "low", 0), high = float_attribute(call, "high", 1);
    return cast(plus(times(uniform(key_for(call), shape, type), high - low), low), type);
}

static tensor lower_random(struct operator_call *call) {
    if (!has_attribute(call, "shape")) refuse(call, "attribute \"shape\" is missing");
    return draw(call, shape_from(call, ints_attribute(call, "shape")), CLD_F32);
}

static tensor lower_random_like(struct operator_call *call) {
    return draw(call, input(call, 0)->shape, input(call, 0)->type);
}

static tensor lower_bernoulli(struct operator_call *call) {
    tensor chances = float_input(call, 0);
    tensor hits = less(uniform(key_for(call), chances->shape, chances->type), chances);
    return cast(hits, type_attribute(call, "dtype", input(call, 0)->type));
}

// The Gumbel-max trick: with Gumbel noise added to log probabilities, each class is the largest
// with just its probability.
static tensor lower_multinomial(struct operator_call *call) {
    tensor logs = unsqueeze(floating(ranked_input(call, 0, 2)), AXIS(1));
    struct shape shape = logs->shape;
    shape.dims[1] = int_attribute(call, "sample_size", 1);
    if (shape.dims[2] == 0) refuse(call, "there are no classes");
    tensor exponential = unary(NEGATE, unary(LOG, uniform(key_for(call), shape, logs->type)));
    tensor classes = position_of_extreme(MAXIMUM, subtract(logs, unary(LOG, exponential)), 2);
    return cast(squeeze(classes, AXIS(2)), type_attribute(call, "dtype", CLD_I32));
}

// Whether Dropout drops, as a bool scalar. From opset 7 to 11 a graph has no way to ask for
// training.
static tensor is_training(struct operator_call *call) {
    if (optional_input(call, 2)) return cast(reshape(input(call, 2), SCALAR), CLD_BOOL);
    return number(call->graph, CLD_BOOL, call->opset < 7 && !int_attribute(call, "is_test", 0));
}

static tensor lower_dropout(struct operator_call *call) {
    tensor x = float_input(call, 0), training = is_training(call);
    tensor ratio = optional_input(call, 1) ? cast(reshape(input(call, 1), SCALAR), x->type)
                                           : like(x, float_attribute(call, "ratio", 0.5));
    tensor key = has_attribute(call, "seed") ? seeded_key(call->graph, required_int(call, "seed"))
                                             : fresh_key(call);
    tensor kept = less_equal(ratio, uniform(key, x->shape, x->type));
    tensor dropped = where(kept, divide(x, subtract(like(x, 1), ratio)), like(x, 0));
    // Before opset 12, ONNX leaves the mask unspecified outside training, and ONNX Runtime gives
    // zeros.
    tensor mask = where(training, kept, like(kept, call->opset >= 12));
    set_output(call, 1, call->opset < 10 ? as_output(call, mask) : mask);
    return where(training, as_output(call, dropped), input(call, 0));
}

// The inputs after the shape are counters, such as a seed and a step, which the device may hold.
static tensor lower_counted_uniform(struct operator_call *call) {
    tensor key = word(call->graph, 0);
    for (size_t i = 1; i < call->input_count; i++) {
        if (input(call, i)->type != CLD_I64) refuse(call, "input %zu is not i64", i);
        key = nth_number(key, bitcast(reshape(input(call, i), SCALAR), CLD_U64));
    }
    return uniform(key, shape_from(call, host_ints(call, input(call, 0))), CLD_F32);
}

#define SEEDED "With a `seed`, every run draws the same numbers."

OPERATOR_FAMILY(random) = {
    {"Bernoulli", lower_bernoulli, 1, 1, 1, "dtype seed", .limits = SEEDED},
    {"CountedUniform", lower_counted_uniform, 2, MANY, 1, "", .domain = OWN_DOMAIN},
    {"Dropout", lower_dropout, 1, 3, 2, "ratio seed is_test consumed_inputs", .limits = SEEDED},
    {"Multinomial", lower_multinomial, 1, 1, 1, "dtype sample_size seed", .limits = SEEDED},
    {"RandomNormal", lower_random, 0, 0, 1, "dtype mean scale seed shape", NORMAL, SEEDED},
    {"RandomNormalLike", lower_random_like, 1, 1, 1, "dtype mean scale seed", NORMAL, SEEDED},
    {"RandomUniform", lower_random, 0, 0, 1, "dtype high low seed shape", UNIFORM, SEEDED},
    {"RandomUniformLike", lower_random_like, 1, 1, 1, "dtype high low seed", UNIFORM, SEEDED},
    {0},
};
