// What a file of operators needs: the row of the table, and the call that a lowering receives.
//
// A lowering runs once per set of input shapes, so it sees plain numbers. It turns its inputs into
// its outputs with the functions of builder.h. Its inputs come from strangers: the builder checks
// what it is given, but numbers that a lowering itself divides by, indexes with or loops over are
// the lowering's to check. Signed arithmetic wraps in this folder.
#pragma once

#include "cld.pb-c.h"
#include "daemon/compiler/ir/builder.h"

enum {
    OLDEST_OPSET = 1,
    NEWEST_OPSET = 27,
    MANY = 1 << 16,        // Inputs or outputs.
    MAX_REPEATS = 1 << 16, // Trips of a loop, and steps of a recurrent layer.
};

struct call {
    struct graph *graph;
    struct lowering *lowering;
    const Cld__Node *node;
    int opset;
    int variant; // From the table, for lowerings that serve several operators.
    size_t input_count, output_count;
    tensor *inputs;  // NULL where omitted.
    tensor *outputs; // Set with set_output.
};

struct operator_info {
    const char *name;
    tensor (*lower)(struct call *call); // Returns the first output.
    int required_inputs, max_inputs, max_outputs;
    // Every attribute of every opset, separated by spaces. Any other is refused at load.
    const char *attributes;
    int variant;
    const char *limits;  // For the manual: what the specification has and cld does not.
    const char *domain;  // NULL for ONNX's default one.
    bool differentiates; // With respect to every input but its first.
};

#define OWN_DOMAIN "cld"

// Each family defines one, ended by a row of zeros, and is listed in table.c.
#define OPERATOR_FAMILY(name) const struct operator_info name##_operators[]

// The NULL-ended list of families.
extern const struct operator_info *const operator_families[];
// NULL for an unknown one.
const struct operator_info *operator_find(const char *domain, const char *name);

#define refuse(call, ...) graph_fail((call)->graph, CLD_INVALID, __VA_ARGS__)
#define unsupported(call, ...) graph_fail((call)->graph, CLD_UNSUPPORTED, __VA_ARGS__)

// Inputs and outputs

// Fails if it is omitted.
tensor input(struct call *call, size_t index);
// The same, and fails unless it has this rank.
tensor ranked_input(struct call *call, size_t index, int rank);
// NULL if it is omitted.
tensor optional_input(struct call *call, size_t index);
// Fails unless it holds floats, and widens it. Hand the result of the formula to as_output.
tensor float_input(struct call *call, size_t index);
// Casts to the type of the first input.
tensor as_output(struct call *call, tensor x);
bool wants_output(struct call *call, size_t index);
// Does nothing if that output is not wanted.
void set_output(struct call *call, size_t index, tensor x);

// Attributes. One of the wrong kind fails the call.

struct ints {
    size_t count;
    const int64_t *items; // NULL if it was not given; never NULL for an empty list that was.
};

struct floats {
    size_t count;
    const double *items;
};

struct strings {
    size_t count;
    char *const *items;
};

bool has_attribute(struct call *call, const char *name);
int64_t int_attribute(struct call *call, const char *name, int64_t otherwise);
int64_t required_int(struct call *call, const char *name);
double float_attribute(struct call *call, const char *name, double otherwise);
const char *string_attribute(struct call *call, const char *name, const char *otherwise);
// The index of a string attribute among `choices`, separated by spaces. The first is the default.
int choice_attribute(struct call *call, const char *name, const char *choices);
struct ints ints_attribute(struct call *call, const char *name);
struct floats floats_attribute(struct call *call, const char *name);
struct strings strings_attribute(struct call *call, const char *name);
// NULL if it was not given.
tensor tensor_attribute(struct call *call, const char *name);
// Fails if the type is not supported.
cld_type type_attribute(struct call *call, const char *name, cld_type otherwise);
// Resolved against `rank`.
int axis_attribute(struct call *call, const char *name, int64_t otherwise, int rank);

// Numbers that decide shapes

// The elements of x on the host. This is free for constants and shape arithmetic. Otherwise it
// splits the plan: the job runs up to here, and the rest is planned for the values found, again
// for each new set of values. So ask only for what decides a shape, and keep data on the device.
const union scalar *host_elements(struct call *call, tensor x);
// Any type, converted.
struct ints host_ints(struct call *call, tensor x);
struct floats host_floats(struct call *call, tensor x);
// Fails unless x has one element.
int64_t host_int(struct call *call, tensor x);
// The same, and `kept` is computed before the split. Otherwise only operators' results outlive it,
// and the work that x shares with the rest of the lowering is done again.
int64_t host_int_keeping(struct call *call, tensor x, tensor kept);
// A list that older opsets give as an attribute and newer ones as an input.
struct ints ints_of(struct call *call, const char *attribute, size_t input_index);

// Resolves each against `rank`. Fails on a repeat.
axis_set axes_from(struct call *call, struct ints axes, int rank);
// The same, but a repeat is allowed.
axis_set axes_with_repeats(struct call *call, struct ints axes, int rank);
// Fails past MAX_RANK. The dimensions are not checked.
struct shape shape_from(struct call *call, struct ints dims);

// Subgraphs

// Fails if the attribute is missing.
const Cld__Block *block_attribute(struct call *call, const char *name);
// Lowers the block in place, once more, and returns its n_outputs outputs.
tensor *lower_block(struct call *call, const Cld__Block *block, const tensor *inputs, size_t count);
