// The operators on sequences and optionals. They only arrange tensors, on the host.
#include <inttypes.h>

#include "daemon/compiler/onnx/container.h"
#include "daemon/compiler/onnx/lower.h"
#include "daemon/compiler/onnx/operator.h"
#include "daemon/compiler/onnx/operators/shapes.h"

static bool is_sequence(tensor x) { return x->container && x->container->is_sequence; }

static int64_t length_of(tensor sequence) { return sequence->container->length; }

static tensor sequence_input(struct operator_call *call, size_t index) {
    tensor x = input(call, index);
    if (!is_sequence(x)) graph_refute(call->graph, "input %zu is not a sequence", index);
    // Operators may search the runs, which is far quicker than lowering.
    lowering_count_work(call->lowering, x->container->run_count / 1024);
    return x;
}

// A position in the sequence, counted from 0. It must be below `end`.
static int64_t position_in(struct operator_call *call, tensor position, tensor sequence,
                           int64_t end) {
    int64_t given = host_int(call, expect_tensor(position, "the position"));
    int64_t index = given < 0 ? length_of(sequence) + given : given;
    if (index < 0 || index >= end)
        refuse(call, "position %" PRId64 " is out of range for a sequence of %" PRId64, given,
               length_of(sequence));
    return index;
}

// A sequence takes its type from its first tensor, so `dtype` has no effect.
static tensor lower_empty(struct operator_call *call) { return sequence_new(call->graph, NULL); }

static tensor lower_construct(struct operator_call *call) {
    tensor sequence = lower_empty(call);
    for (size_t i = 0; i < call->input_count; i++) sequence = with_item(sequence, input(call, i));
    return sequence;
}

static tensor lower_length(struct operator_call *call) {
    return sequence_length(sequence_input(call, 0));
}

// Trips that share their nodes look the position up on the device, if the items are alike.
static tensor lower_at(struct operator_call *call) {
    tensor sequence = revealed(sequence_input(call, 0)), position = input(call, 1);
    bool varies = call->lowering->trip_key && !position->known && count_of(position) == 1;
    tensor all = varies ? one_run_of(sequence) : NULL;
    if (all) return gather(all, check_index(reshape(position, SCALAR), length_of(sequence)), 0);
    return sequence_item(sequence, position_in(call, position, sequence, length_of(sequence)));
}

static tensor lower_insert(struct operator_call *call) {
    tensor sequence = sequence_input(call, 0), position = optional_input(call, 2);
    size_t runs = runs_of(sequence).count;
    if (position && position->known && !sequence->container->hidden && count_of(position) == 1 &&
        host_int(call, position) == length_of(sequence))
        position = NULL;
    if (position || runs != sequence->container->shared->count) // The runs are then copied.
        lowering_count_work(call->lowering, runs);
    if (!position) return with_item(sequence, input(call, 1));
    sequence = revealed(sequence);
    int64_t length = length_of(sequence), at = position_in(call, position, sequence, length + 1);
    tensor start = with_items_of(lower_empty(call), sequence, 0, at);
    return with_items_of(with_item(start, input(call, 1)), sequence, at, length);
}

static tensor lower_erase(struct operator_call *call) {
    tensor sequence = revealed(sequence_input(call, 0));
    tensor position = optional_input(call, 1) ? input(call, 1) : integer(call->graph, -1);
    int64_t length = length_of(sequence), at = position_in(call, position, sequence, length);
    lowering_count_work(call->lowering, runs_of(sequence).count);
    tensor start = with_items_of(lower_empty(call), sequence, 0, at);
    return with_items_of(start, sequence, at + 1, length);
}

static tensor split_by_lengths(struct operator_call *call, tensor x, int axis) {
    struct ints lengths = host_ints(call, ranked_input(call, 1, 1));
    tensor sequence = lower_empty(call);
    int64_t start = 0;
    for (size_t i = 0; i < lengths.count; start += lengths.items[i++])
        sequence = with_item(sequence, slice(x, axis, start, lengths.items[i], 1));
    if (start != size_of(x, axis))
        refuse(call, "the parts add up to %" PRId64 ", not to axis %d of %s", start, axis,
               shape_of(x));
    return sequence;
}

static tensor lower_split(struct operator_call *call) {
    tensor x = input(call, 0), split = optional_input(call, 1);
    int axis = axis_attribute(call, "axis", 0, rank_of(x));
    if (split && rank_of(split)) return split_by_lengths(call, x, axis);
    int64_t length = split ? host_int(call, split) : 1;
    if (length < 1) refuse(call, "the length of a part is %" PRId64, length);
    // ONNX says that `split` overrides `keepdims`. But PyTorch exports `unbind` with a split of 1,
    // and counts on ONNX Runtime to drop the axis.
    if (length == 1 && !int_attribute(call, "keepdims", 1))
        return with_run(lower_empty(call), move_axis(x, axis, 0));
    int64_t rest = size_of(x, axis) % length, whole = size_of(x, axis) - rest;
    tensor sequence = lower_empty(call);
    if (whole)
        sequence = with_run(
            sequence, move_axis(split_axis(slice(x, axis, 0, whole, 1), axis, length), axis, 0));
    return rest ? with_item(sequence, slice(x, axis, whole, rest, 1)) : sequence;
}

// Concatenates the items of a run along their `axis`. An empty item may lack that axis.
static tensor joined_items(tensor run, int64_t named_axis) {
    if (size_of(run, 0) == 1) return pick(run, 0, 0);
    int rank = rank_of(run) - 1;
    if (!count_of(run) && (named_axis < -rank || named_axis >= rank)) return pick(run, 0, 0);
    int axis = resolve_axis(run->graph, named_axis, rank);
    return merge_axes(move_axis(run, 0, axis), axis, axis + 2);
}

static tensor lower_concat(struct operator_call *call) {
    node_list runs = runs_of(revealed(sequence_input(call, 0))), pieces = {0};
    if (!runs.count) refuse(call, "the sequence is empty");
    int64_t axis = required_int(call, "axis");
    bool stacks = int_attribute(call, "new_axis", 0);
    if (stacks) axis = resolve_axis(call->graph, axis, rank_of(runs.items[0]));
    lowering_count_work(call->lowering, runs.count);
    for (size_t i = 0; i < runs.count; i++)
        LIST_ADD(&call->graph->arena, pieces,
                 stacks ? move_axis(runs.items[i], 0, (int)axis)
                        : joined_items(runs.items[i], axis));
    return stacks ? concat(pieces.items, pieces.count, (int)axis) : concat_as_onnx(pieces, axis);
}

// The body's argument for one item: that item of a sequence, or the whole of a tensor.
static tensor map_argument(tensor x, int64_t item) {
    return is_sequence(x) ? sequence_item(x, item) : expect_tensor(x, "an input");
}

static tensor lower_map(struct operator_call *call) {
    const Cld__Block *body = block_attribute(call, "body");
    int64_t length = length_of(revealed(sequence_input(call, 0)));
    for (size_t i = 0; i < call->input_count; i++) {
        if (!is_sequence(input(call, i))) continue;
        call->inputs[i] = revealed(call->inputs[i]);
        if (length_of(call->inputs[i]) != length)
            refuse(call, "the sequences have %" PRId64 " and %" PRId64 " tensors", length,
                   length_of(call->inputs[i]));
    }
    if (body->n_outputs < call->output_count)
        refuse(call, "its graph gives %zu outputs, not %zu", body->n_outputs, call->output_count);
    check_repeats(call, length, "separate tensors in one sequence");

    tensor *arguments = ARENA_NEW(&call->graph->arena, tensor, call->input_count);
    tensor *outputs = ARENA_NEW(&call->graph->arena, tensor, call->output_count);
    for (size_t i = 0; i < call->output_count; i++) outputs[i] = lower_empty(call);
    for (int64_t item = 0; item < length; item++) {
        for (size_t i = 0; i < call->input_count; i++)
            arguments[i] = map_argument(call->inputs[i], item);
        tensor *results = lower_block(call, body, arguments, call->input_count);
        for (size_t i = 0; i < call->output_count; i++)
            outputs[i] = with_item(outputs[i], results[i]);
    }
    for (size_t i = 0; i < call->output_count; i++) set_output(call, i, outputs[i]);
    return call->outputs[0];
}

// Optionals

static bool has_element(tensor x) { return x && (!x->container || x->container->is_sequence); }

static tensor lower_optional(struct operator_call *call) {
    return optional_input(call, 0) ? input(call, 0) : empty_optional(call->graph);
}

static tensor lower_has_element(struct operator_call *call) {
    return number(call->graph, CLD_BOOL, has_element(optional_input(call, 0)));
}

static tensor lower_get_element(struct operator_call *call) {
    if (!has_element(input(call, 0))) refuse(call, "the optional is empty");
    return input(call, 0);
}

OPERATOR_FAMILY(sequences) = {
    {"ConcatFromSequence", lower_concat, 1, 1, 1, "axis new_axis", .takes_containers = true},
    {"Optional", lower_optional, 0, 1, 1, "", .takes_containers = true},
    {"OptionalGetElement", lower_get_element, 1, 1, 1, "", .takes_containers = true},
    {"OptionalHasElement", lower_has_element, 0, 1, 1, "", .takes_containers = true},
    {"SequenceAt", lower_at, 2, 2, 1, "", .takes_containers = true},
    {"SequenceConstruct", lower_construct, 1, MANY, 1, ""},
    {"SequenceEmpty", lower_empty, 0, 0, 1, "dtype"},
    {"SequenceErase", lower_erase, 1, 2, 1, "", .takes_containers = true},
    {"SequenceInsert", lower_insert, 2, 3, 1, "", .takes_containers = true},
    {"SequenceLength", lower_length, 1, 1, 1, "", .takes_containers = true},
    {"SequenceMap", lower_map, 1, MANY, MANY, "body", .takes_containers = true},
    {"SplitToSequence", lower_split, 1, 2, 1, "axis keepdims"},
    {0},
};
