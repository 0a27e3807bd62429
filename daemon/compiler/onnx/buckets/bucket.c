#include "daemon/compiler/onnx/buckets/bucket.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/compiler/onnx/buckets/size_arithmetic.h"
#include "daemon/compiler/onnx/excess_precision.h"

// An operator without a rule takes no padding, and gets its numbers as data.
static const struct padding_rule *rule_for(const struct operator_info *info) {
    static const struct padding_rule none;
    const struct padding_rule *tables[] = {operator_padding_rules, attention_padding_rules};
    for (size_t i = 0; i < LENGTH(tables); i++)
        for (const struct padding_rule *rule = tables[i]; rule->names; rule++)
            if (word_index(rule->names, info->name) >= 0 &&
                !strcmp(rule->domain ? rule->domain : "", info->domain ? info->domain : ""))
                return rule;
    return &none;
}

static bool is_subgraph(const Cld__Attribute *attribute) {
    return attribute->kind == CLD__ATTRIBUTE__KIND__KIND_BLOCK;
}

// Finding the cache. A wrong guess costs one lowering for each bucket, and changes no result.

// Tokens mostly run along the last axis but one, and never along the first.
static int token_axis(const Cld__Port *port) {
    int rank = (int)port->n_dims;
    if (rank < 3) return 0;
    return port->dims[rank - 2] == CLD_ANY   ? rank - 2
           : port->dims[rank - 1] == CLD_ANY ? rank - 1
                                             : 0;
}

// How a value comes from one of the model's inputs.
struct descent {
    struct decoder_cache cache; // Its axis is 0 if the value comes from no input that has tokens.
    bool is_extended;
};

static void follow_block(const struct model *model, struct descent *values, uint32_t index);

static void follow_branch(const struct model *model, struct descent *values, const Cld__Node *node,
                          const Cld__Attribute *attribute) {
    follow_block(model, values, attribute->block);
    const Cld__Block *program = model->graph->blocks[0],
                     *branch = model->graph->blocks[attribute->block];
    struct branch_flag flag = {.value = !strcmp(attribute->name, "then_branch"),
                               .input = values[node->inputs[0]].cache.input};
    flag.exists = flag.input < program->n_inputs &&
                  program->inputs[flag.input]->value == node->inputs[0] &&
                  program->inputs[flag.input]->type == CLD__TYPE__TYPE_BOOL;
    for (size_t i = 0; i < MIN(node->n_outputs, branch->n_outputs); i++) {
        struct descent output = values[branch->outputs[i]->value];
        if (flag.exists) output.cache.flag = flag;
        if (output.is_extended) values[node->outputs[i]] = output;
    }
}

static void follow_node(const struct model *model, struct descent *values, const Cld__Node *node,
                        const struct operator_info *info) {
    const struct padding_rule *rule = rule_for(info);
    if (rule->past && node->n_inputs >= MAX(rule->past, 2) && node->n_outputs > rule->present) {
        const struct descent *past = &values[node->inputs[rule->past - 1]];
        if (node->inputs[rule->past - 1] && past->cache.axis)
            values[node->outputs[rule->present]] = (struct descent){past->cache, true};
    } else if (word_index("Cast Concat Gather Identity Split Squeeze Unsqueeze", info->name) >= 0) {
        for (size_t i = 0; i < node->n_outputs; i++)
            values[node->outputs[i]] = values[node->inputs[0]];
    } else if (!strcmp(info->name, "If")) {
        for (size_t i = 0; i < node->n_attributes; i++)
            if (is_subgraph(node->attributes[i]))
                follow_branch(model, values, node, node->attributes[i]);
    }
}

static void follow_block(const struct model *model, struct descent *values, uint32_t index) {
    const Cld__Block *block = model->graph->blocks[index];
    for (size_t n = 0; n < block->n_nodes; n++)
        follow_node(model, values, block->nodes[n], model->operators[index][n]);
}

// A cache is an input that comes out again, extended.
struct decoder_cache find_decoder_cache(const struct model *model) {
    const Cld__Block *block = model->graph->blocks[0];
    struct decoder_cache found = {0};
    if (model->has_gradients) return found;
    struct descent *values = allocate(model->graph->value_count + 1, sizeof *values);
    for (size_t i = 0; i < block->n_inputs; i++)
        values[block->inputs[i]->value].cache =
            (struct decoder_cache){i, token_axis(block->inputs[i])};
    follow_block(model, values, 0);
    for (size_t i = 0; i < block->n_outputs && !found.axis; i++) {
        struct descent output = values[block->outputs[i]->value];
        if (output.is_extended) found = output.cache;
    }
    free(values);
    return found;
}

// Lowering

struct bucket *bucket_new(struct graph *graph, const struct model *model, tensor *inputs,
                          const axis_set *axes, struct branch_flag flag) {
    const Cld__Block *block = model->graph->blocks[0];
    struct bucket *bucket = ARENA_NEW(&graph->arena, struct bucket, 1);
    *bucket =
        (struct bucket){graph_input(graph, block->n_inputs, CLD_I64, SCALAR), BUCKET_SIZE - 1,
                        ARENA_NEW(&graph->arena, struct padded, model->graph->value_count + 1)};
    for (size_t i = 0; i < block->n_inputs; i++) {
        if (!axes[i]) continue;
        int axis = __builtin_ctz(axes[i]);
        bucket->most_slack = MIN(bucket->most_slack, size_of(inputs[i], axis) - LEAST_PADDED_SIZE);
        struct padded *value = &bucket->values[block->inputs[i]->value];
        *value = unpacked(bucket, inputs[i], axis);
        inputs[i] = value->x;
    }
    if (flag.exists)
        inputs[flag.input] =
            reshape(number(graph, CLD_BOOL, flag.value), inputs[flag.input]->shape);
    return bucket;
}

static struct padded lower_by_rule(const struct padded_call *padded) {
    const struct padding_rule *rule = rule_for(padded->info);
    bool is_plain = true;
    for (size_t i = 0; i < padded->call->input_count; i++) {
        struct padded *input = &padded->inputs[i];
        require(padded, !input->axes || rule->padded_inputs & INPUT_AT(i));
        if (input->slopes && !(rule->size_inputs & INPUT_AT(i)))
            *input = (struct padded){numbers_at(*input, padded->bucket->slack)};
        is_plain &= !input->axes && !input->slopes;
    }
    return is_plain ? (struct padded){lower_plainly(padded)} : rule->lower(padded);
}

static bool has_subgraph(const Cld__Node *node) {
    for (size_t i = 0; i < node->n_attributes; i++)
        if (is_subgraph(node->attributes[i])) return true;
    return false;
}

// A subgraph can read padded values that are no inputs of its operator, so the rule always applies.
static struct padded lower_with_subgraph(const struct padded_call *padded) {
    require(padded, !strcmp(padded->info->name, "If") && !padded->inputs[0].slopes);
    return rule_for(padded->info)->lower(padded);
}

tensor bucket_lower(struct bucket *bucket, struct operator_call *call,
                    const struct operator_info *info) {
    struct arena *arena = &call->graph->arena;
    struct padded_call padded = {
        call, info, bucket, ARENA_NEW(arena, struct padded, MAX(call->input_count, LEAST_INPUTS)),
        ARENA_NEW(arena, struct padded, MAX(call->output_count, 1))};
    bool has_axes = false, has_slopes = false;
    for (size_t i = 0; i < call->input_count; i++) {
        padded.inputs[i] = bucket->values[call->node->inputs[i]];
        padded.inputs[i].x = call->inputs[i];
        has_axes |= padded.inputs[i].axes;
        has_slopes |= padded.inputs[i].slopes != NULL;
    }
    if (has_subgraph(call->node)) padded.outputs[0] = lower_with_subgraph(&padded);
    else if (!has_axes && !has_slopes) return lower_with_excess_precision(call, info);
    else if (has_axes || !lower_size_arithmetic(&padded))
        padded.outputs[0] = lower_by_rule(&padded);

    for (size_t i = 0; i < call->output_count; i++) {
        struct padded output = padded.outputs[i];
        if (!output.x || !wants_output(call, i)) continue;
        for (int axis = 0; axis < rank_of(output.x); axis++)
            require(&padded, !(output.axes & AXIS(axis)) ||
                                 size_of(output.x, axis) - bucket->most_slack >= LEAST_PADDED_SIZE);
        bucket->values[call->node->outputs[i]] = output;
        call->outputs[i] = output.x;
    }
    return padded.outputs[0].x;
}

tensor bucket_result(struct bucket *bucket, uint32_t id, tensor x, axis_set *axes) {
    struct padded value = bucket->values[id];
    value.x = x;
    *axes = value.axes;
    if (__builtin_popcount(value.axes) > 1)
        graph_fail(x->graph, CLD_UNSUPPORTED, "it has several padded axes");
    // A result is copied whole, and the memory of an input ends with the job's own elements.
    if (value.packed && value.packed->primitive == INPUT) value.packed = NULL;
    return value.axes ? packed_form(bucket, value) : numbers_at(value, bucket->slack);
}
