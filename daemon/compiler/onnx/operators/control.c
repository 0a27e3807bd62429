// If, Loop and Scan. If inlines the branch that is taken, and iteration.h repeats a body.
#include <inttypes.h>
#include <string.h>

#include "daemon/compiler/onnx/container.h"
#include "daemon/compiler/onnx/dry_run.h"
#include "daemon/compiler/onnx/iteration.h"
#include "daemon/compiler/onnx/operator.h"

static tensor set_outputs(struct operator_call *call, const tensor *outputs, size_t count) {
    if (count < call->output_count)
        refuse(call, "its graph gives %zu outputs, not %zu", count, call->output_count);
    for (size_t i = 0; i < count; i++) set_output(call, i, outputs[i]);
    return outputs[0];
}

static tensor lower_if(struct operator_call *call) {
    const Cld__Block *branch = branch_taken(call);
    return set_outputs(call, lower_block(call, branch, NULL, 0), branch->n_outputs);
}

// The body of a Loop or Scan. Its last outputs are the scan outputs, which are stacked over all
// trips.
struct body {
    struct operator_call *call;
    const Cld__Block *block;
    size_t state_count, scan_output_count;
    bool heeds_condition;    // Of a Loop.
    enum sequence_use *uses; // Of a Loop: see struct iteration.
    node_list sequences;     // Of a Scan: its inputs, with the axis that it scans first.
};

// `others` is the number of outputs that come before the state.
static struct body body_of(struct operator_call *call, size_t others, size_t state_count) {
    const Cld__Block *block = block_attribute(call, "body");
    if (block->n_outputs < others + state_count || block->n_inputs < others + state_count)
        refuse(call, "its body has too few inputs or outputs");
    return (struct body){call, block, state_count, block->n_outputs - others - state_count};
}

static const Cld__Port *scan_output_port(const struct body *body, size_t index) {
    return body->block->outputs[body->block->n_outputs - body->scan_output_count + index];
}

// `results` are the body's outputs, from its state on.
static void take_results(const struct body *body, struct trip *trip, const tensor *results) {
    memcpy(trip->state, results, body->state_count * sizeof(tensor));
    memcpy(trip->rows, results + body->state_count, body->scan_output_count * sizeof(tensor));
}

// With no trip, the body's declaration gives a scan output its type and shape.
static tensor empty_stack(const struct body *body, size_t index) {
    struct graph *graph = body->call->graph;
    const Cld__Port *port = scan_output_port(body, index);
    struct shape shape = SHAPE(0);
    for (size_t i = 0; i < port->n_dims; i++) append_dim(graph, &shape, MAX(port->dims[i], 0));
    return literal(graph, port->type ? (cld_type)port->type : CLD_F32, shape, NULL);
}

// `outputs` starts with the state before the first trip, and gets the last state and then the
// stacks. False if no trip is made.
static bool repeat_body(const struct body *body, void (*lower)(const void *body, struct trip *trip),
                        int64_t trips, tensor *outputs) {
    tensor *stacks = iterate(&(struct iteration){body->call,
                                                 lower,
                                                 body,
                                                 trips,
                                                 {outputs, body->state_count},
                                                 body->scan_output_count,
                                                 body->uses});
    for (size_t i = 0; i < body->scan_output_count; i++)
        outputs[body->state_count + i] = stacks ? stacks[i] : empty_stack(body, i);
    return stacks;
}

// Some bodies declare their iteration number or their condition as [1] and not as a scalar. Gives x
// the declared shape.
static tensor as_loop_argument(const Cld__Block *body, size_t index, tensor x) {
    if (index >= body->n_inputs || body->inputs[index]->unranked) return x;
    return reshape(x, body->inputs[index]->n_dims ? SHAPE(1) : SCALAR);
}

static tensor *loop_arguments(const struct body *body, tensor trip, const tensor *state) {
    tensor *arguments = ARENA_NEW(&trip->graph->arena, tensor, 2 + body->state_count);
    arguments[0] = as_loop_argument(body->block, 0, trip);
    arguments[1] = as_loop_argument(body->block, 1, number(trip->graph, CLD_BOOL, 1));
    memcpy(arguments + 2, state, body->state_count * sizeof(tensor));
    return arguments;
}

static void lower_loop_trip(const void *context, struct trip *trip) {
    const struct body *body = context;
    tensor *arguments = loop_arguments(body, trip->number, trip->state);
    tensor *results = lower_block(body->call, body->block, arguments, 2 + body->state_count);
    if (body->heeds_condition) trip->goes_on = results[0];
    take_results(body, trip, results + 1);
}

// After no trip, scan outputs still need a type and a rank. A dry run finds them where the body
// does not declare them.
static void describe_empty_stacks(const struct body *body, tensor *outputs) {
    bool needed = false;
    for (size_t i = 0; i < body->scan_output_count; i++)
        needed |= scan_output_port(body, i)->unranked;
    if (!needed || body->block->n_inputs != 2 + body->state_count) return;
    tensor *results = dry_run(body->call, body->block,
                              loop_arguments(body, integer(body->call->graph, 0), outputs));
    for (size_t i = 0, at = body->state_count; results && i < body->scan_output_count; i++, at++)
        if (scan_output_port(body, i)->unranked)
            outputs[at] = slice(unsqueeze(results[1 + at], AXIS(0)), 0, 0, 0, 1);
}

static tensor lower_loop(struct operator_call *call) {
    tensor limit = optional_input(call, 0), condition = optional_input(call, 1);
    struct body body = body_of(call, 1, MAX(call->input_count, 2) - 2);
    body.heeds_condition = condition || !limit;
    int64_t trips = limit ? host_int(call, limit) : INT64_MAX;
    if (trips > 0 && condition && !host_int(call, condition)) trips = 0;
    tensor *outputs = ARENA_NEW(&call->graph->arena, tensor, body.block->n_outputs);
    body.uses = ARENA_NEW(&call->graph->arena, enum sequence_use, body.state_count);
    for (size_t i = 0; i < body.state_count; i++) {
        outputs[i] = input(call, 2 + i);
        body.uses[i] = outputs[i]->container ? sequence_use_in(call->lowering, body.block, i)
                                             : SEQUENCE_REPLACED;
    }
    if (!repeat_body(&body, lower_loop_trip, trips, outputs)) describe_empty_stacks(&body, outputs);
    return set_outputs(call, outputs, body.state_count + body.scan_output_count);
}

static int64_t list_item(struct operator_call *call, const char *name, size_t index) {
    struct ints list = ints_attribute(call, name);
    if (list.count && index >= list.count) refuse(call, "attribute \"%s\" is too short", name);
    return list.count ? list.items[index] : 0;
}

static tensor reversed_if(tensor x, bool backwards) {
    return backwards ? slice(x, 0, size_of(x, 0) - 1, size_of(x, 0), -1) : x;
}

// Where a body declares a scalar and gives [1], or the reverse, Scan goes by the declaration.
static tensor as_scan_output(const Cld__Port *port, tensor trips) {
    struct shape shape = SHAPE(size_of(trips, 0));
    if (port->unranked || count_of(trips) != shape.dims[0]) return trips;
    for (size_t i = 0; i < port->n_dims; i++) {
        if (port->dims[i] != 1) return trips;
        append_dim(trips->graph, &shape, 1);
    }
    return shape.dims[0] ? reshape(trips, shape) : trips;
}

static void lower_scan_trip(const void *context, struct trip *trip) {
    const struct body *body = context;
    size_t count = body->state_count + body->sequences.count;
    tensor *arguments = ARENA_NEW(&body->call->graph->arena, tensor, count);
    memcpy(arguments, trip->state, body->state_count * sizeof(tensor));
    for (size_t i = 0; i < body->sequences.count; i++)
        arguments[body->state_count + i] = row_at(body->sequences.items[i], trip->number);
    take_results(body, trip, lower_block(body->call, body->block, arguments, count));
}

static tensor *scan_once(struct operator_call *call, const tensor *inputs, size_t count) {
    int64_t scanned = required_int(call, "num_scan_inputs");
    if (scanned < 1 || scanned > (int64_t)count) refuse(call, "num_scan_inputs is out of range");
    size_t state_count = count - scanned;
    struct body body = body_of(call, 0, state_count);
    tensor *sequences = ARENA_NEW(&call->graph->arena, tensor, scanned);
    body.sequences = (node_list){sequences, scanned};
    for (int64_t i = 0; i < scanned; i++) {
        tensor x = inputs[state_count + i];
        int axis = resolve_axis(call->graph, list_item(call, "scan_input_axes", i), rank_of(x));
        const char *directions = call->opset < 9 ? "directions" : "scan_input_directions";
        sequences[i] = reversed_if(move_axis(x, axis, 0), list_item(call, directions, i));
        graph_match(call->graph, size_of(sequences[0], 0), size_of(sequences[i], 0),
                    "lengths differ", inputs[state_count], x);
    }

    tensor *outputs = ARENA_NEW(&call->graph->arena, tensor, body.block->n_outputs);
    memcpy(outputs, inputs, state_count * sizeof(tensor));
    repeat_body(&body, lower_scan_trip, size_of(sequences[0], 0), outputs);
    for (size_t i = 0; i < body.scan_output_count; i++) {
        tensor x = as_scan_output(scan_output_port(&body, i), outputs[state_count + i]);
        x = reversed_if(x, list_item(call, "scan_output_directions", i));
        int axis = resolve_axis(call->graph, list_item(call, "scan_output_axes", i), rank_of(x));
        outputs[state_count + i] = move_axis(x, 0, axis);
    }
    return outputs;
}

// Opset 8 has a batch axis in front of everything, and sequence lengths as its first input.
static tensor *scan_batch(struct operator_call *call, size_t output_count) {
    struct arena *arena = &call->graph->arena;
    if (optional_input(call, 0)) unsupported(call, "sequence_lens is not supported");
    int64_t batch = size_of(input(call, 1), 0);
    if (batch == 0 || batch > MAX_REPEATS) unsupported(call, "a batch of %" PRId64, batch);
    tensor *rows = ARENA_NEW(arena, tensor, call->input_count);
    node_list *by_row = ARENA_NEW(arena, node_list, output_count);
    for (int64_t row = 0; row < batch; row++) {
        for (size_t i = 1; i < call->input_count; i++) rows[i - 1] = pick(input(call, i), 0, row);
        tensor *results = scan_once(call, rows, call->input_count - 1);
        for (size_t i = 0; i < output_count; i++)
            LIST_ADD(arena, by_row[i], unsqueeze(results[i], AXIS(0)));
    }
    tensor *outputs = ARENA_NEW(arena, tensor, output_count);
    for (size_t i = 0; i < output_count; i++)
        outputs[i] = concat(by_row[i].items, by_row[i].count, 0);
    return outputs;
}

static tensor lower_scan(struct operator_call *call) {
    size_t count = block_attribute(call, "body")->n_outputs;
    if (call->opset < 9) return set_outputs(call, scan_batch(call, count), count);
    for (size_t i = 0; i < call->input_count; i++) input(call, i);
    return set_outputs(call, scan_once(call, call->inputs, call->input_count), count);
}

OPERATOR_FAMILY(control) = {
    {"If", lower_if, 1, 1, MANY, "then_branch else_branch"},
    {"Loop", lower_loop, 0, MANY, MANY, "body", .takes_containers = true},
    {"Scan", lower_scan, 0, MANY, MANY,
     "body num_scan_inputs directions scan_input_axes scan_input_directions scan_output_axes "
     "scan_output_directions",
     .limits = "No `sequence_lens` in opset 8."},
    {0},
};
