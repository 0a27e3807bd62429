// What an operator's lowering works with: access to its inputs, outputs and attributes.
//
// A lowering runs once per set of input shapes, so it sees plain numbers. It turns its inputs into
// its outputs with the functions of builder.h. Its inputs come from strangers: the builder checks
// what it is given, but numbers that a lowering itself divides by, indexes with or loops over are
// the lowering's to check. Signed arithmetic wraps in this folder.
//
// A function that "fails" here sets the graph's error and does not return.
#pragma once

#include "daemon/compiler/onnx/operator_call.h"
#include "daemon/compiler/onnx/operator_table.h"

// Inputs and outputs

// Fails if the input is omitted.
tensor input(struct operator_call *call, size_t index);
// Fails unless the input is given and has this rank.
tensor ranked_input(struct operator_call *call, size_t index, int rank);
// NULL if the input is omitted.
tensor optional_input(struct operator_call *call, size_t index);
// The input, widened. Fails unless it holds floats. Hand the result of the formula to as_output.
tensor float_input(struct operator_call *call, size_t index);
// Adds the input, if it is given, to each row of y.
tensor add_bias_input(struct operator_call *call, tensor y, size_t index);
// Casts to the type of the first input.
tensor as_output(struct operator_call *call, tensor x);

// Attributes. An attribute of the wrong kind fails the call.

struct ints {
    size_t count;
    const int64_t *items; // NULL if no list was given; never NULL for an empty list.
};

struct floats {
    size_t count;
    const double *items;
};

struct strings {
    size_t count;
    char *const *items;
};

bool has_attribute(struct operator_call *call, const char *name);
int64_t int_attribute(struct operator_call *call, const char *name, int64_t otherwise);
int64_t required_int(struct operator_call *call, const char *name);
double float_attribute(struct operator_call *call, const char *name, double otherwise);
const char *string_attribute(struct operator_call *call, const char *name, const char *otherwise);
// The index of a string attribute among `choices`, separated by spaces. The first is the default.
int choice_attribute(struct operator_call *call, const char *name, const char *choices);
struct ints ints_attribute(struct operator_call *call, const char *name);
struct floats floats_attribute(struct operator_call *call, const char *name);
struct strings strings_attribute(struct operator_call *call, const char *name);
// NULL if the attribute was not given.
tensor tensor_attribute(struct operator_call *call, const char *name);
// Fails if the type is not supported, or if the attribute is missing and `otherwise` is 0.
cld_type type_attribute(struct operator_call *call, const char *name, cld_type otherwise);
// An axis of a tensor of this rank, counted from 0 even if the attribute is negative.
int axis_attribute(struct operator_call *call, const char *name, int64_t otherwise, int rank);

// Numbers that decide shapes

// The elements of x on the host. This is free for constants and shape arithmetic. Otherwise it
// costs a readback (lower.h): the job runs up to here, and the rest is planned for the values
// found, again for each new set of values. So ask only for what decides a shape, and keep data on
// the device.
const union scalar *host_elements(struct operator_call *call, tensor x);
// As host_elements, converted from any type.
struct ints host_ints(struct operator_call *call, tensor x);
struct floats host_floats(struct operator_call *call, tensor x);
// Fails unless x has one element.
int64_t host_int(struct operator_call *call, tensor x);
// As host_int, and `kept` stays on the device across the readback. Without this, only operators'
// results stay, and the work that x shares with the rest of the lowering is done again.
int64_t host_int_keeping(struct operator_call *call, tensor x, tensor kept);
// A list that older opsets give as an attribute and newer ones as an input.
struct ints ints_of(struct operator_call *call, const char *attribute, size_t input_index);

// The set of these axes of a tensor of this rank. Fails on a repeat.
axis_set axes_from(struct operator_call *call, struct ints axes, int rank);
// As axes_from, but a repeat is allowed.
axis_set axes_with_repeats(struct operator_call *call, struct ints axes, int rank);
// Fails past MAX_RANK. The dimensions are not checked.
struct shape shape_from(struct operator_call *call, struct ints dims);

// Operators that are made of others

// The first output of one of ONNX's own operators, on these inputs and with the call's attributes.
// Its further outputs become the call's.
tensor lower_as(struct operator_call *call, const char *name, int opset, tensor *inputs,
                size_t count);
#define LOWER_AS(call, name, opset, ...)                                                           \
    lower_as(call, name, opset, (tensor[]){__VA_ARGS__}, LENGTH(((tensor[]){__VA_ARGS__})))

// Unrolling and subgraphs

// Fails if `count` is over MAX_REPEATS. `unit` is what the message calls them, such as "trips".
void check_repeats(struct operator_call *call, int64_t count, const char *unit);
// Fails if the attribute is missing.
const Cld__Block *block_attribute(struct operator_call *call, const char *name);
// Of an If. Its condition is read back unless the host knows it.
const Cld__Block *branch_taken(struct operator_call *call);
// Inlines one more copy of the block, and returns its n_outputs outputs.
tensor *lower_block(struct operator_call *call, const Cld__Block *block, const tensor *inputs,
                    size_t count);
