#include "daemon/compiler/onnx/operator.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/compiler/onnx/lower.h"

tensor optional_input(struct operator_call *call, size_t index) {
    return index < call->input_count ? call->inputs[index] : NULL;
}

tensor input(struct operator_call *call, size_t index) {
    tensor x = optional_input(call, index);
    if (!x) graph_refute(call->graph, "input %zu is missing", index);
    return x;
}

tensor ranked_input(struct operator_call *call, size_t index, int rank) {
    tensor x = input(call, index);
    if (rank_of(x) != rank)
        graph_refute(call->graph, "input %zu has %d dimensions, not %d", index, rank_of(x), rank);
    return x;
}

tensor float_input(struct operator_call *call, size_t index) {
    tensor x = input(call, index);
    if (type_is_storage_float(x->type)) return decode(x);
    if (!type_is_float(x->type))
        graph_refute(call->graph, "input %zu is %s, not a floating type", index,
                     type_name(x->type));
    return widen(x);
}

tensor add_bias_input(struct operator_call *call, tensor y, size_t index) {
    tensor bias = optional_input(call, index);
    return bias ? add(y, broadcast(cast(bias, y->type), y->shape)) : y;
}

tensor as_output(struct operator_call *call, tensor x) { return cast(x, input(call, 0)->type); }

static const Cld__Attribute *find_attribute(struct operator_call *call, const char *name) {
    for (size_t i = 0; i < call->node->n_attributes; i++)
        if (!strcmp(call->node->attributes[i]->name, name)) return call->node->attributes[i];
    return NULL;
}

static const Cld__Attribute *attribute_of_kind(struct operator_call *call, const char *name,
                                               Cld__Attribute__Kind kind) {
    static const char *const kinds[] = {[CLD__ATTRIBUTE__KIND__KIND_INTS] = "integers",
                                        [CLD__ATTRIBUTE__KIND__KIND_FLOATS] = "floats",
                                        [CLD__ATTRIBUTE__KIND__KIND_STRINGS] = "strings",
                                        [CLD__ATTRIBUTE__KIND__KIND_TENSOR] = "a tensor",
                                        [CLD__ATTRIBUTE__KIND__KIND_BLOCK] = "a graph"};
    const Cld__Attribute *attribute = find_attribute(call, name);
    if (attribute && attribute->kind != kind)
        graph_refute(call->graph, "attribute \"%s\" must hold %s", name, kinds[kind]);
    return attribute;
}

static void require(struct operator_call *call, const char *name) {
    if (!find_attribute(call, name)) graph_refute(call->graph, "attribute \"%s\" is missing", name);
}

// Whether an attribute that must hold one item was given. Fails if it has another count.
static bool has_single_item(struct operator_call *call, const char *name, size_t count) {
    if (find_attribute(call, name) && count != 1)
        graph_refute(call->graph, "attribute \"%s\" has %zu values, not one", name, count);
    return count == 1;
}

bool has_attribute(struct operator_call *call, const char *name) {
    return find_attribute(call, name);
}

struct ints ints_attribute(struct operator_call *call, const char *name) {
    static const int64_t none[1];
    const Cld__Attribute *attribute =
        attribute_of_kind(call, name, CLD__ATTRIBUTE__KIND__KIND_INTS);
    if (!attribute) return (struct ints){0};
    return (struct ints){attribute->n_ints, attribute->n_ints ? attribute->ints : none};
}

struct floats floats_attribute(struct operator_call *call, const char *name) {
    const Cld__Attribute *attribute =
        attribute_of_kind(call, name, CLD__ATTRIBUTE__KIND__KIND_FLOATS);
    return attribute ? (struct floats){attribute->n_floats, attribute->floats} : (struct floats){0};
}

struct strings strings_attribute(struct operator_call *call, const char *name) {
    const Cld__Attribute *attribute =
        attribute_of_kind(call, name, CLD__ATTRIBUTE__KIND__KIND_STRINGS);
    return attribute ? (struct strings){attribute->n_strings, attribute->strings}
                     : (struct strings){0};
}

int64_t int_attribute(struct operator_call *call, const char *name, int64_t otherwise) {
    struct ints list = ints_attribute(call, name);
    return has_single_item(call, name, list.count) ? list.items[0] : otherwise;
}

int64_t required_int(struct operator_call *call, const char *name) {
    require(call, name);
    return int_attribute(call, name, 0);
}

double float_attribute(struct operator_call *call, const char *name, double otherwise) {
    struct floats list = floats_attribute(call, name);
    return has_single_item(call, name, list.count) ? list.items[0] : otherwise;
}

const char *string_attribute(struct operator_call *call, const char *name, const char *otherwise) {
    struct strings list = strings_attribute(call, name);
    return has_single_item(call, name, list.count) ? list.items[0] : otherwise;
}

int choice_attribute(struct operator_call *call, const char *name, const char *choices) {
    const char *chosen = string_attribute(call, name, NULL);
    int index = chosen ? word_index(choices, chosen) : 0;
    if (index < 0)
        graph_refute(call->graph, "attribute \"%s\" is \"%s\", not one of: %s", name, chosen,
                     choices);
    return index;
}

tensor tensor_attribute(struct operator_call *call, const char *name) {
    const Cld__Attribute *attribute =
        attribute_of_kind(call, name, CLD__ATTRIBUTE__KIND__KIND_TENSOR);
    return attribute ? lowering_value(call->lowering, attribute->tensor) : NULL;
}

const Cld__Block *block_attribute(struct operator_call *call, const char *name) {
    require(call, name);
    uint32_t index = attribute_of_kind(call, name, CLD__ATTRIBUTE__KIND__KIND_BLOCK)->block;
    return call->lowering->model->graph->blocks[index];
}

cld_type type_attribute(struct operator_call *call, const char *name, cld_type otherwise) {
    if (!otherwise) require(call, name);
    int64_t type = int_attribute(call, name, otherwise);
    if (type != (cld_type)type || !type_size((cld_type)type))
        unsupported(call, "ONNX element type %" PRId64 " is not supported", type);
    return (cld_type)type;
}

int axis_attribute(struct operator_call *call, const char *name, int64_t otherwise, int rank) {
    return resolve_axis(call->graph, int_attribute(call, name, otherwise), rank);
}

const union scalar *host_elements(struct operator_call *call, tensor x) {
    if (type_is_storage(x->type))
        graph_refute(call->graph, "%s cannot give a size or a position", type_name(x->type));
    return lowering_elements(call->lowering, x);
}

struct ints host_ints(struct operator_call *call, tensor x) {
    const union scalar *elements = host_elements(call, x);
    int64_t *items = ARENA_NEW(&call->graph->arena, int64_t, count_of(x));
    for (int64_t i = 0; i < count_of(x); i++)
        items[i] = scalar_convert(x->type, CLD_I64, elements[i]).whole;
    return (struct ints){count_of(x), items};
}

struct floats host_floats(struct operator_call *call, tensor x) {
    const union scalar *elements = host_elements(call, x);
    double *items = ARENA_NEW(&call->graph->arena, double, count_of(x));
    for (int64_t i = 0; i < count_of(x); i++)
        items[i] = scalar_convert(x->type, CLD_F64, elements[i]).real;
    return (struct floats){count_of(x), items};
}

int64_t host_int(struct operator_call *call, tensor x) {
    if (count_of(x) != 1) refuse(call, "one number is needed, not %s", shape_of(x));
    return host_ints(call, x).items[0];
}

int64_t host_int_keeping(struct operator_call *call, tensor x, tensor kept) {
    call->lowering->kept = kept;
    int64_t value = host_int(call, x);
    call->lowering->kept = NULL;
    return value;
}

struct ints ints_of(struct operator_call *call, const char *attribute, size_t input_index) {
    tensor list = optional_input(call, input_index);
    return list ? host_ints(call, list) : ints_attribute(call, attribute);
}

axis_set axes_from(struct operator_call *call, struct ints axes, int rank) {
    if (rank > MAX_RANK) unsupported(call, "more than %d dimensions are needed", MAX_RANK);
    axis_set set = 0;
    for (size_t i = 0; i < axes.count; i++) {
        int axis = resolve_axis(call->graph, axes.items[i], rank);
        if (set & AXIS(axis)) refuse(call, "axis %d is named twice", axis);
        set |= AXIS(axis);
    }
    return set;
}

axis_set axes_with_repeats(struct operator_call *call, struct ints axes, int rank) {
    axis_set set = 0;
    for (size_t i = 0; i < axes.count; i++)
        set |= AXIS(resolve_axis(call->graph, axes.items[i], rank));
    return set;
}

struct shape shape_from(struct operator_call *call, struct ints dims) {
    struct shape shape = {0};
    for (size_t i = 0; i < dims.count; i++) append_dim(call->graph, &shape, dims.items[i]);
    return shape;
}

tensor lower_as(struct operator_call *call, const char *name, int opset, tensor *inputs,
                size_t count) {
    const struct operator_info *info = operator_find("", name);
    struct operator_call inner = *call;
    inner.opset = opset;
    inner.variant = info->variant;
    inner.inputs = inputs;
    inner.input_count = count;
    return info->lower(&inner);
}

void check_repeats(struct operator_call *call, int64_t count, const char *unit) {
    if (count > MAX_REPEATS)
        graph_fail(call->graph, CLD_OVER_QUOTA, "it takes over %d %s", MAX_REPEATS, unit);
}

const Cld__Block *branch_taken(struct operator_call *call) {
    return block_attribute(call, host_int(call, input(call, 0)) ? "then_branch" : "else_branch");
}

tensor *lower_block(struct operator_call *call, const Cld__Block *block, const tensor *inputs,
                    size_t count) {
    if (block->n_inputs != count)
        refuse(call, "its graph takes %zu inputs, not %zu", block->n_inputs, count);
    return lowering_block(call->lowering, block, inputs);
}
