// The operators on sequences and optionals. They only arrange tensors, on the host.
#include <inttypes.h>

#include "daemon/compiler/onnx/container.h"
#include "daemon/compiler/onnx/lower.h"
#include "daemon/compiler/onnx/operator.h"
#include "daemon/compiler/onnx/shapes.h"

static bool is_sequence(tensor x) { return x->container && x->container->is_sequence; }

static node_list sequence_input(struct operator_call *call, size_t index) {
    tensor x = input(call, index);
    if (!is_sequence(x)) graph_refute(call->graph, "input %zu is not a sequence", index);
    return items_of(x);
}

static node_list *new_list(struct operator_call *call) {
    return ARENA_NEW(&call->graph->arena, node_list, 1);
}

static void append(struct operator_call *call, node_list *list, tensor item) {
    expect_tensor(item, "an item");
    if (list->count && item->type != list->items[0]->type)
        graph_refute(call->graph, "a sequence of %s cannot hold %s",
                     type_name(list->items[0]->type), type_name(item->type));
    check_repeats(call, (int64_t)list->count + 1, "tensors in one sequence");
    lowering_count_work(call->lowering, 1);
    LIST_ADD(&call->graph->arena, *list, item);
}

static void append_range(struct operator_call *call, node_list *list, node_list items, size_t first,
                         size_t end) {
    for (size_t i = first; i < end; i++) append(call, list, items.items[i]);
}

// A position in a sequence of `count` tensors, counted from 0. It must be below `end`.
static size_t position_in(struct operator_call *call, tensor position, size_t count, size_t end) {
    int64_t given = host_int(call, expect_tensor(position, "the position"));
    size_t index = given < 0 ? count + given : (size_t)given;
    if (index >= end)
        refuse(call, "position %" PRId64 " is out of range for a sequence of %zu", given, count);
    return index;
}

// A sequence takes its type from its first tensor, so `dtype` has no effect.
static tensor lower_empty(struct operator_call *call) {
    return sequence_of(call->graph, new_list(call));
}

static tensor lower_construct(struct operator_call *call) {
    node_list *list = new_list(call);
    for (size_t i = 0; i < call->input_count; i++) append(call, list, input(call, i));
    return sequence_of(call->graph, list);
}

static tensor lower_length(struct operator_call *call) {
    return integer(call->graph, (int64_t)sequence_input(call, 0).count);
}

static tensor lower_at(struct operator_call *call) {
    node_list items = sequence_input(call, 0);
    return items.items[position_in(call, input(call, 1), items.count, items.count)];
}

static tensor lower_insert(struct operator_call *call) {
    node_list items = sequence_input(call, 0), *list = input(call, 0)->container->shared;
    tensor position = optional_input(call, 2);
    size_t at = position ? position_in(call, position, items.count, items.count + 1) : items.count;
    if (at != list->count) {
        list = new_list(call);
        append_range(call, list, items, 0, at);
    }
    append(call, list, input(call, 1));
    append_range(call, list, items, at, items.count);
    return sequence_of(call->graph, list);
}

static tensor lower_erase(struct operator_call *call) {
    node_list items = sequence_input(call, 0), *list = new_list(call);
    tensor position = optional_input(call, 1) ? input(call, 1) : integer(call->graph, -1);
    size_t at = position_in(call, position, items.count, items.count);
    append_range(call, list, items, 0, at);
    append_range(call, list, items, at + 1, items.count);
    return sequence_of(call->graph, list);
}

// The lengths of the parts of an axis of `size`. `split` lists them, or gives one length for all.
static struct ints part_lengths(struct operator_call *call, tensor split, int64_t size) {
    if (split && rank_of(split)) return host_ints(call, ranked_input(call, 1, 1));
    int64_t length = split ? host_int(call, split) : 1;
    if (length < 1) refuse(call, "the length of a part is %" PRId64, length);
    int64_t count = size / length + (size % length != 0);
    check_repeats(call, count, "tensors in one sequence");
    int64_t *lengths = ARENA_NEW(&call->graph->arena, int64_t, count);
    for (int64_t i = 0; i < count; i++) lengths[i] = MIN(length, size - i * length);
    return (struct ints){count, lengths};
}

static tensor lower_split(struct operator_call *call) {
    tensor x = input(call, 0), split = optional_input(call, 1);
    int axis = axis_attribute(call, "axis", 0, rank_of(x));
    // ONNX says that `split` overrides `keepdims`. But PyTorch exports `unbind` with a split of 1,
    // and counts on ONNX Runtime to drop the axis.
    bool takes_one_each = !split || (!rank_of(split) && host_int(call, split) == 1);
    bool keeps_axis = !takes_one_each || int_attribute(call, "keepdims", 1);
    struct ints lengths = part_lengths(call, split, size_of(x, axis));
    node_list *list = new_list(call);
    int64_t start = 0;
    for (size_t i = 0; i < lengths.count; start += lengths.items[i++])
        append(call, list,
               keeps_axis ? slice(x, axis, start, lengths.items[i], 1) : pick(x, axis, start));
    if (start != size_of(x, axis))
        refuse(call, "the parts add up to %" PRId64 ", not to axis %d of %s", start, axis,
               shape_of(x));
    return sequence_of(call->graph, list);
}

static tensor lower_concat(struct operator_call *call) {
    node_list items = sequence_input(call, 0), *pieces = new_list(call);
    if (!items.count) refuse(call, "the sequence is empty");
    int64_t named = required_int(call, "axis");
    if (!int_attribute(call, "new_axis", 0)) return concat_as_onnx(items, named);
    int axis = resolve_axis(call->graph, named, rank_of(items.items[0]) + 1);
    for (size_t i = 0; i < items.count; i++)
        append(call, pieces, unsqueeze(items.items[i], AXIS(axis)));
    return concat(pieces->items, pieces->count, axis);
}

// The body's argument for one item: that item of a sequence, or the whole of a tensor.
static tensor map_argument(struct operator_call *call, size_t index, size_t item) {
    tensor x = input(call, index);
    return is_sequence(x) ? items_of(x).items[item] : expect_tensor(x, "an input");
}

static tensor lower_map(struct operator_call *call) {
    const Cld__Block *body = block_attribute(call, "body");
    size_t length = sequence_input(call, 0).count;
    for (size_t i = 1; i < call->input_count; i++)
        if (is_sequence(input(call, i)) && sequence_input(call, i).count != length)
            refuse(call, "the sequences have %zu and %zu tensors", length,
                   sequence_input(call, i).count);
    if (body->n_outputs < call->output_count)
        refuse(call, "its graph gives %zu outputs, not %zu", body->n_outputs, call->output_count);

    tensor *arguments = ARENA_NEW(&call->graph->arena, tensor, call->input_count);
    node_list *lists = ARENA_NEW(&call->graph->arena, node_list, call->output_count);
    for (size_t item = 0; item < length; item++) {
        for (size_t i = 0; i < call->input_count; i++) arguments[i] = map_argument(call, i, item);
        tensor *results = lower_block(call, body, arguments, call->input_count);
        for (size_t i = 0; i < call->output_count; i++) append(call, &lists[i], results[i]);
    }
    for (size_t i = 0; i < call->output_count; i++)
        set_output(call, i, sequence_of(call->graph, &lists[i]));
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
