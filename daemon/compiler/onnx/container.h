// Sequences and optionals, which exist only while a model is lowered.
//
// A sequence is a list of runs. A run is a tensor whose first axis counts items of one shape, so
// the many items that a loop appends can be one tensor. An optional that has an element is that
// element. A sequence or an empty optional travels between operators as a `tensor` too: a node with
// no elements, whose `container` is set. Such a node never becomes an operand, so no pass and no
// kernel meets one.
#pragma once

#include "daemon/compiler/onnx/operator_table.h"

// In the body of a loop that is lowered once for many trips: the items that a sequence had before
// the present trip. The body can append to them and count them without knowing them.
struct hidden_items {
    tensor count;    // An i64 scalar.
    bool is_counted; // Something has asked for `count`.
    // Returns a sequence of the items, at the cost of a readback. NULL if the loop cannot do that.
    tensor (*reveal)(const struct hidden_items *hidden);
};

struct container {
    bool is_sequence;            // Otherwise it is an empty optional.
    struct hidden_items *hidden; // They come before the runs. Mostly NULL.
    int64_t length;              // The items in the runs.
    size_t run_count;
    // The runs are the first `run_count` of this list. Sequences that grew from one another share
    // the list, so appending takes constant time.
    node_list *shared;
};

tensor empty_optional(struct graph *graph);
// A sequence with no runs. `hidden` may be NULL, and otherwise must last as long as the graph.
tensor sequence_new(struct graph *graph, struct hidden_items *hidden);
// Each returns a longer sequence, and leaves `sequence` as it is.
tensor with_run(tensor sequence, tensor run);
tensor with_item(tensor sequence, tensor item);
// Appends the items of `other` from `first` to just before `end`. Its hidden items do not count.
tensor with_items_of(tensor sequence, tensor other, int64_t first, int64_t end);

// The runs of a container.
node_list runs_of(tensor x);
// The number of all items, as an i64 scalar.
tensor sequence_length(tensor sequence);
// The same items, with none of them hidden.
tensor revealed(tensor sequence);
// An item of the runs.
tensor sequence_item(tensor sequence, int64_t index);
// All runs as one. NULL if there are none, or if their items differ in shape.
tensor one_run_of(tensor sequence);
// Whether two runs have items of one shape.
bool has_like_items(tensor a, tensor b);

// Fails if x is a container. `role` is what the message calls x, such as "a scan output".
tensor expect_tensor(tensor x, const char *role);
// Fails if the call has an input of a kind that its operator does not take.
void check_input_kinds(struct operator_call *call, const struct operator_info *info);
