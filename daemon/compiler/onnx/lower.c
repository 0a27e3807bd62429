#include "daemon/compiler/onnx/lower.h"

#include <assert.h>
#include <inttypes.h>

#include "daemon/base/text.h"
#include "daemon/compiler/ir/custom_gradient.h"
#include "daemon/compiler/ir/fold.h"
#include "daemon/compiler/onnx/buckets/bucket.h"
#include "daemon/compiler/onnx/checkpoints.h"
#include "daemon/compiler/onnx/container.h"
#include "daemon/compiler/onnx/excess_precision.h"
#include "daemon/compiler/transforms/vmap.h"

// The builder folds, composes and passes values through, so one node may stand for several values.
// A value whose gradient is wanted therefore gets a node of its own.
static void define(struct lowering *lowering, uint32_t id, tensor x) {
    bool needs_node = lowering->model->values[id].needs_gradient && !x->container;
    lowering->values[id] = needs_node ? unary(COPY, x) : x;
}

tensor lowering_value(struct lowering *lowering, uint32_t id) {
    const struct model_value *value = &lowering->model->values[id];
    if (value->constant && !lowering->values[id]) {
        const char *label = lowering->graph->label;
        tensor weight = constant_tensor(lowering->graph, value);
        if (value->needs_gradient)
            lowering->graph->label = arena_format(&lowering->graph->arena, "constant %" PRIu32, id);
        define(lowering, id, weight);
        lowering->graph->label = label;
    }
    return lowering->values[id];
}

static void lower_node(struct lowering *lowering, const Cld__Node *node,
                       const struct operator_info *info) {
    struct graph *graph = lowering->graph;
    struct operator_call call = {.graph = graph,
                                 .lowering = lowering,
                                 .node = node,
                                 .opset = (int)node->opset,
                                 .variant = info->variant,
                                 .input_count = node->n_inputs,
                                 .output_count = node->n_outputs,
                                 .inputs = ARENA_NEW(&graph->arena, tensor, node->n_inputs),
                                 .outputs = ARENA_NEW(&graph->arena, tensor, node->n_outputs)};
    for (size_t i = 0; i < node->n_inputs; i++)
        call.inputs[i] = lowering_value(lowering, node->inputs[i]);
    check_input_kinds(&call, info);
    set_output(&call, 0,
               lowering->bucket ? bucket_lower(lowering->bucket, &call, info)
                                : lower_with_excess_precision(&call, info));
    for (size_t i = 0; i < node->n_outputs; i++) {
        if (!wants_output(&call, i)) continue;
        if (!call.outputs[i]) refuse(&call, "it has no output %zu in this form", i);
        define(lowering, node->outputs[i], call.outputs[i]);
    }
}

// Nested loops can repeat operators that add no node, so the node limit alone bounds nothing.
void lowering_count_work(struct lowering *lowering, size_t amount) {
    lowering->operators_lowered += amount;
    if (lowering->operators_lowered > (size_t)8 * MAX_NODES)
        graph_fail(lowering->graph, CLD_OVER_QUOTA, "the graph is too large with loops unrolled");
}

tensor *lowering_block(struct lowering *lowering, const Cld__Block *block, const tensor *inputs) {
    struct graph *graph = lowering->graph;
    uint32_t index = 0;
    while (lowering->model->graph->blocks[index] != block) index++;
    const char *outer_label = graph->label;
    lowering_count_work(lowering, 1 + block->n_inputs + block->n_outputs);

    for (size_t i = 0; i < block->n_inputs; i++) {
        uint32_t id = block->inputs[i]->value;
        if (index == 0 && inputs[i]->primitive == INPUT) lowering->values[id] = inputs[i];
        else define(lowering, id, inputs[i]);
    }
    uint32_t *position = &lowering->positions[index];
    *position = 0;
    // A gradient needs all the nodes that led to a value.
    const struct plan_key *key = lowering->key;
    bool uses_checkpoint =
        index == 0 && key->checkpoints && key->readbacks_size && !lowering->model->has_gradients;
    if (uses_checkpoint) checkpoints_resume(key->checkpoints, lowering);
    for (; *position < block->n_nodes; ++*position) {
        if (uses_checkpoint && lowering->readbacks_used == key->readbacks_size) {
            checkpoints_save(key->checkpoints, lowering);
            uses_checkpoint = false;
        }
        const Cld__Node *node = block->nodes[*position];
        graph->label = lowering->model->labels[index][*position];
        lowering_count_work(lowering, 1 + node->n_inputs + node->n_outputs);
        lower_node(lowering, node, lowering->model->operators[index][*position]);
    }
    graph->label = outer_label;
    tensor *outputs = ARENA_NEW(&graph->arena, tensor, block->n_outputs);
    for (size_t i = 0; i < block->n_outputs; i++)
        outputs[i] = lowering_value(lowering, block->outputs[i]->value);
    return outputs;
}

// A result gets a buffer in each job, so it cannot be a leaf, a constant or another result.
static void add_result(struct lowering *lowering, tensor x) {
    if (is_leaf(x->primitive) || x->constant || x->is_result) x = unary(COPY, x);
    x->constant = false;
    x->is_result = true;
    LIST_ADD(&lowering->graph->arena, lowering->stage->results, x);
}

static void keep(struct lowering *lowering, tensor x) {
    node_list items = x->container ? runs_of(x) : (node_list){0};
    lowering_count_work(lowering, items.count / 16); // Keeping is far quicker than lowering.
    for (size_t i = 0; i < items.count; i++) keep(lowering, items.items[i]);
    while (x->primitive == VIEW) x = x->operands[0];
    if (!is_leaf(x->primitive) && !x->constant && !x->is_result && !x->loop)
        add_result(lowering, x);
}

// Makes results of the values that later operators will use. A value missed here is merely computed
// again in the next stage.
static void keep_live_values(struct lowering *lowering) {
    const struct model *model = lowering->model;
    for (uint32_t id = 1; id <= model->graph->value_count; id++)
        if (lowering_is_live(lowering, id)) keep(lowering, lowering->values[id]);
    if (lowering->kept) keep(lowering, lowering->kept);
}

static void count_stage(struct lowering *lowering) {
    if (lowering->bucket)
        graph_fail(lowering->graph, CLD_UNSUPPORTED, "a bucket's plan cannot wait for the host");
    if (++lowering->stages >= MAX_STAGES)
        graph_fail(lowering->graph, CLD_OVER_QUOTA,
                   "the graph has to wait for its own results over %d times", MAX_STAGES);
}

// Makes lowering_try_loop give up.
static void refuse_if_repeated(struct lowering *lowering, const struct loop *loop) {
    if (loop)
        graph_fail(lowering->graph, CLD_UNSUPPORTED, "a plan's loop cannot wait for the host");
}

static void end_in_readback(struct lowering *lowering, tensor x) {
    refuse_if_repeated(lowering, x->loop);
    count_stage(lowering);
    *lowering->stage =
        (struct stage){.readback = x->primitive == INPUT ? x->input : lowering->job_values,
                       .readback_size = count_of(x) * type_size(x->type)};
    if (x->primitive == INPUT) return;
    add_result(lowering, x);
    keep_live_values(lowering);
}

static void turn_results_into_inputs(struct lowering *lowering) {
    const node_list *results = &lowering->stage->results;
    for (size_t i = 0; i < results->count; i++) {
        tensor x = results->items[i];
        if (lowering->model->has_gradients) remember_origin(x);
        x->primitive = INPUT;
        x->input = lowering->job_values++;
        x->operand_count = 0;
        x->is_result = false;
    }
}

// The key's next bytes. If it has no more, the present stage is the one to plan.
static const char *take_from_key(struct lowering *lowering, size_t size) {
    const struct plan_key *key = lowering->key;
    if (lowering->readbacks_used == key->readbacks_size) graph_escape(lowering->graph);
    lowering->readbacks_used += size;
    assert(lowering->readbacks_used <= key->readbacks_size);
    return key->readbacks + lowering->readbacks_used - size;
}

const union scalar *lowering_elements(struct lowering *lowering, tensor x) {
    struct graph *graph = lowering->graph;
    if (x->known || count_of(x) == 0) return x->known;
    if (count_of(x) > MAX_READBACK)
        graph_fail(graph, CLD_INVALID, "a list of shape %s is too long", shape_of(x));
    if (x->primitive == WEIGHT || x->primitive == LITERAL)
        return fold_bytes(graph, x->type, x->data.bytes, count_of(x));

    end_in_readback(lowering, x);
    const char *bytes = take_from_key(lowering, lowering->stage->readback_size);
    turn_results_into_inputs(lowering);
    const union scalar *elements = fold_bytes(graph, x->type, bytes, count_of(x));
    // Work on a known value is folded, which would cut x off from its gradient.
    if (!lowering->model->has_gradients || !type_is_float(x->type)) x->known = elements;
    return elements;
}

struct loop_attempt {
    void (*build)(void *context, const struct loop *loop);
    void *context;
    const struct loop *loop;
};

static void attempt_loop(void *context) {
    const struct loop_attempt *attempt = context;
    attempt->build(attempt->context, attempt->loop);
}

void lowering_try_loop(struct lowering *lowering,
                       void (*build)(void *context, const struct loop *loop), void *context) {
    struct graph *graph = lowering->graph;
    const struct lowering before = *lowering;
    if (before.loop && before.loop->depth + 1 == MAX_LOOP_DEPTH) return;
    jmp_buf *escape = graph->escape;
    const char *label = graph->label;
    lowering->loop = loop_new(graph, before.loop);
    bool finished =
        graph_attempt(graph, attempt_loop, &(struct loop_attempt){build, context, lowering->loop});
    graph->escape = escape;
    // A stage may end at a readback of what no trip changes. A lack of memory may not come again,
    // and all lowerings of a key must choose alike.
    if (!finished && (!graph->error.status || graph->error.status == CLD_NO_MEMORY))
        graph_escape(graph);
    graph->error = (struct error){0};
    graph->conflict[0] = graph->conflict[1] = 0;
    graph->label = label;
    lowering->loop = before.loop;
    lowering->kept = before.kept;
    lowering->trip_key = before.trip_key;
}

// Each value of a loop is a copy, since later trips take its place.
static void add_loop_results(struct lowering *lowering, const struct staged_loop *loop,
                             const tensor *pieces, const node_list *state) {
    struct stage *stage = lowering->stage;
    for (size_t i = 0; i < loop->stacks.count; i++) add_result(lowering, unary(COPY, pieces[i]));
    stage->readback = lowering->job_values + stage->results.count;
    stage->readback_size = sizeof(int64_t);
    int64_t *words = ARENA_NEW(&lowering->graph->arena, int64_t, state->count * (2 + MAX_RANK));
    int64_t *word = words;
    for (size_t i = 0; i < state->count; i++) {
        tensor x = state->items[i];
        add_result(lowering, unary(COPY, x));
        *word++ = x->type;
        *word++ = rank_of(x);
        for (int axis = 0; axis < rank_of(x); axis++) *word++ = size_of(x, axis);
    }
    stage->loop = (struct stage_loop){loop->first_value, loop->stacks.count, state->count,
                                      .shapes = (const char *)words, (word - words) * sizeof *word};
}

static int64_t take_word(struct lowering *lowering) {
    return scalar_read(CLD_I64, take_from_key(lowering, sizeof(int64_t)), 0).whole;
}

int64_t lowering_enter_loop(struct lowering *lowering, struct staged_loop *loop) {
    refuse_if_repeated(lowering, lowering->loop);
    count_stage(lowering);
    *lowering->stage = (struct stage){0};
    keep_live_values(lowering);
    loop->first_value = lowering->job_values + lowering->stage->results.count;
    loop->key_bytes = lowering->readbacks_used;
    add_loop_results(lowering, loop, loop->stacks.items, &loop->state);

    int64_t readback = take_word(lowering);
    turn_results_into_inputs(lowering);
    for (size_t i = 0; i < loop->state.count; i++) {
        cld_type type = (cld_type)take_word(lowering);
        struct shape shape = {(int)take_word(lowering)};
        for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = take_word(lowering);
        loop->state.items[i] =
            graph_input(lowering->graph, loop->first_value + loop->stacks.count + i, type, shape);
    }
    return readback;
}

void lowering_end_trip(struct lowering *lowering, const struct staged_loop *loop,
                       const tensor *rows, const node_list *state) {
    assert(lowering->readbacks_used == lowering->key->readbacks_size);
    *lowering->stage = (struct stage){0};
    add_loop_results(lowering, loop, rows, state);
    lowering->stage->loop.ends_trip = true;
    lowering->stage->loop.stale_key_bytes = lowering->readbacks_used - loop->key_bytes;
    graph_escape(lowering->graph);
}

void plan_key_advance(struct text *key, const struct stage *stage, const void *readback) {
    key->length -= stage->loop.stale_key_bytes;
    text_add_bytes(key, readback, stage->readback_size);
    if (stage->loop.shapes) text_add_bytes(key, stage->loop.shapes, stage->loop.shapes_size);
}

void lowering_begin_kernel(struct lowering *lowering) {
    refuse_if_repeated(lowering, lowering->loop);
    count_stage(lowering);
    *lowering->stage = (struct stage){.readback_size = 1};
}

size_t lowering_add_kernel_operand(struct lowering *lowering, tensor x, bool changes) {
    if (x->primitive == INPUT && !changes) return x->input;
    add_result(lowering, changes ? unary(COPY, x) : x);
    return lowering->job_values + lowering->stage->results.count - 1;
}

void lowering_end_kernel(struct lowering *lowering, Cld__Call *call) {
    keep_live_values(lowering);
    lowering->stage->call = call;
    if (!lowering->key->skips_kernels) take_from_key(lowering, lowering->stage->readback_size);
    turn_results_into_inputs(lowering);
}

static const char *output_label(struct graph *graph, const Cld__Block *program, size_t index) {
    return arena_format(&graph->arena, "output \"%.*s\"",
                        CLIPPED(program->outputs[index]->name, 200));
}

static void lower_program(void *context) {
    struct lowering *lowering = context;
    struct graph *graph = lowering->graph;
    const Cld__Block *program = lowering->model->graph->blocks[0];
    tensor *inputs = ARENA_NEW(&graph->arena, tensor, program->n_inputs);
    for (size_t i = 0; i < program->n_inputs; i++) {
        const Cld__Port *port = program->inputs[i];
        const struct shape *shape = lowering->key->inputs[i];
        graph->label = arena_format(&graph->arena, "input \"%.*s\"", CLIPPED(port->name, 200));
        inputs[i] = shape ? graph_input(graph, i, port->type, *shape)
                          : lowering_value(lowering, port->default_value);
    }
    lowering->job_values = program->n_inputs;
    if (lowering->key->padded_axes)
        lowering->bucket = bucket_new(graph, lowering->model, inputs, lowering->key->padded_axes,
                                      *lowering->key->flag);

    tensor *outputs = lowering_block(lowering, program, inputs);
    for (size_t i = 0; i < program->n_outputs; i++) {
        graph->label = output_label(graph, program, i);
        expect_tensor(outputs[i], "it");
    }
    int64_t slots = lowering->key->slots;
    if (slots) outputs = batch_values(graph, &(node_list){outputs, program->n_outputs}, slots);
    struct stage *stage = lowering->stage;
    *stage = (struct stage){.is_last = true};
    if (lowering->bucket)
        stage->padded_axes = ARENA_NEW(&graph->arena, axis_set, program->n_outputs);
    for (size_t i = 0; i < program->n_outputs; i++) {
        graph->label = output_label(graph, program, i);
        if (rank_of(outputs[i]) - (slots > 0) > MAX_WIRE_RANK)
            graph_fail(graph, CLD_UNSUPPORTED, "it has over %d dimensions", MAX_WIRE_RANK);
        if (lowering->bucket)
            outputs[i] = bucket_result(lowering->bucket, program->outputs[i]->value, outputs[i],
                                       &stage->padded_axes[i]);
        add_result(lowering, outputs[i]);
    }
}

bool lower_stage(struct graph *graph, const struct model *model, const struct plan_key *key,
                 struct stage *stage) {
    struct lowering lowering = {
        .graph = graph,
        .model = model,
        .key = key,
        .stage = stage,
        .values = ARENA_NEW(&graph->arena, tensor, model->graph->value_count + 1),
        .positions = ARENA_NEW(&graph->arena, uint32_t, model->graph->n_blocks)};
    graph_attempt(graph, lower_program, &lowering);
    return graph->error.status == CLD_OK;
}
