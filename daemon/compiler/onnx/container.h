// Sequences and optionals, which exist only while a model is lowered.
//
// A sequence is a list of tensors. An optional that has an element is that element. A sequence or
// an empty optional travels between operators as a `tensor` too: a node with no elements, whose
// `container` is set. Such a node never becomes an operand, so no pass and no kernel meets one.
#pragma once

#include "daemon/compiler/onnx/operator_table.h"

struct container {
    bool is_sequence; // Otherwise it is an empty optional.
    size_t count;
    // The items are the first `count` of this list. Sequences that grew from one another share the
    // list, so appending takes constant time.
    node_list *shared;
};

// A sequence of the tensors that `items` holds now. `items` must be in the graph's arena.
tensor sequence_of(struct graph *graph, node_list *items);
tensor empty_optional(struct graph *graph);
// The tensors in a container.
node_list items_of(tensor x);

// Fails if x is a container. `role` is what the message calls x, such as "a scan output".
tensor expect_tensor(tensor x, const char *role);
// Fails if the call has an input of a kind that its operator does not take.
void check_input_kinds(struct operator_call *call, const struct operator_info *info);
