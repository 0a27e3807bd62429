// If, Loop and Scan. Their bodies are inlined, once per trip.
#include <inttypes.h>
#include <string.h>

#include "daemon/compiler/onnx/container.h"
#include "daemon/compiler/onnx/dry_run.h"
#include "daemon/compiler/onnx/operator.h"

static tensor set_outputs(struct operator_call *call, const tensor *outputs, size_t count) {
    if (count < call->output_count)
        refuse(call, "its graph gives %zu outputs, not %zu", count, call->output_count);
    for (size_t i = 0; i < count; i++) set_output(call, i, outputs[i]);
    return outputs[0];
}

static tensor lower_if(struct operator_call *call) {
    bool holds = host_int(call, input(call, 0));
    const Cld__Block *branch = block_attribute(call, holds ? "then_branch" : "else_branch");
    return set_outputs(call, lower_block(call, branch, NULL, 0), branch->n_outputs);
}

// A Loop or Scan being unrolled. Its body's outputs are the loop-carried state, followed by the
// scan outputs, which are stacked over all trips.
struct unrolled_loop {
    const Cld__Block *body;
    size_t state_count, scan_output_count;
    tensor *arguments;       // The body's inputs for the next trip.
    node_list *scan_outputs; // For each scan output, its value in each trip.
};

static struct unrolled_loop unrolled_loop_new(struct operator_call *call, size_t state_count) {
    const Cld__Block *body = block_attribute(call, "body");
    if (body->n_outputs < state_count || body->n_inputs < state_count)
        refuse(call, "its body has too few inputs or outputs");
    struct arena *arena = &call->graph->arena;
    return (struct unrolled_loop){body, state_count, body->n_outputs - state_count,
                                  ARENA_NEW(arena, tensor, call->input_count + 2),
                                  ARENA_NEW(arena, node_list, body->n_outputs)};
}

// Inlines the body once. The state starts at index `skipped` of the arguments.
static void unroll_trip(struct operator_call *call, struct unrolled_loop *loop, size_t skipped,
                        size_t argument_count) {
    tensor *results = lower_block(call, loop->body, loop->arguments, argument_count);
    memcpy(loop->arguments + skipped, results, loop->state_count * sizeof(tensor));
    for (size_t i = 0; i < loop->scan_output_count; i++)
        LIST_ADD(
            &call->graph->arena, loop->scan_outputs[i],
            unsqueeze(expect_tensor(results[loop->state_count + i], "a scan output"), AXIS(0)));
}

// Stacks a scan output over all trips. With no trip, the body's declaration gives type and shape.
static tensor stack_scan_output(struct operator_call *call, const struct unrolled_loop *loop,
                                size_t index) {
    const node_list *trips = &loop->scan_outputs[index];
    if (trips->count) return concat(trips->items, trips->count, 0);
    const Cld__Port *port = loop->body->outputs[loop->state_count + index];
    struct shape shape = SHAPE(0);
    for (size_t i = 0; i < port->n_dims; i++)
        append_dim(call->graph, &shape, MAX(port->dims[i], 0));
    return literal(call->graph, port->type ? (cld_type)port->type : CLD_F32, shape, NULL);
}

// After no trip, scan outputs still need a type and a rank. A dry run finds them where the body
// does not declare them.
static void describe_empty_scan_outputs(struct operator_call *call, struct unrolled_loop *loop,
                                        size_t argument_count) {
    Cld__Port *const *ports = loop->body->outputs + loop->state_count;
    bool needed = false;
    for (size_t i = 0; i < loop->scan_output_count; i++) needed |= ports[i]->unranked;
    if (!needed || loop->body->n_inputs != argument_count) return;
    tensor *results = dry_run(call, loop->body, loop->arguments);
    for (size_t i = 0; results && i < loop->scan_output_count; i++) {
        tensor trip = unsqueeze(results[loop->state_count + i], AXIS(0));
        if (ports[i]->unranked)
            LIST_ADD(&call->graph->arena, loop->scan_outputs[i], slice(trip, 0, 0, 0, 1));
    }
}

// Some bodies declare their iteration number or their condition as [1] and not as a scalar. Gives x
// the declared shape.
static tensor as_loop_argument(const Cld__Block *body, size_t index, tensor x) {
    if (index >= body->n_inputs || body->inputs[index]->unranked) return x;
    return reshape(x, body->inputs[index]->n_dims ? SHAPE(1) : SCALAR);
}

static tensor lower_loop(struct operator_call *call) {
    tensor limit = optional_input(call, 0), condition = optional_input(call, 1);
    size_t carried = MAX(call->input_count, 2) - 2;
    struct unrolled_loop loop = unrolled_loop_new(call, 1 + carried);
    int64_t trips = limit ? host_int(call, limit) : INT64_MAX;
    tensor always = as_loop_argument(loop.body, 1, number(call->graph, CLD_BOOL, 1));
    loop.arguments[1] = condition ? as_loop_argument(loop.body, 1, condition) : always;
    for (size_t i = 0; i < carried; i++) loop.arguments[2 + i] = input(call, 2 + i);

    int64_t trip = 0;
    for (; trip < trips && host_int(call, loop.arguments[1]); trip++) {
        check_repeats(call, trip + 1, "trips");
        loop.arguments[0] = as_loop_argument(loop.body, 0, integer(call->graph, trip));
        unroll_trip(call, &loop, 1, 2 + carried);
        if (!condition && limit) loop.arguments[1] = always;
    }
    if (trip == 0) {
        loop.arguments[0] = as_loop_argument(loop.body, 0, integer(call->graph, 0));
        describe_empty_scan_outputs(call, &loop, 2 + carried);
    }
    tensor *outputs = ARENA_NEW(&call->graph->arena, tensor, carried + loop.scan_output_count);
    memcpy(outputs, loop.arguments + 2, carried * sizeof(tensor));
    for (size_t i = 0; i < loop.scan_output_count; i++)
        outputs[carried + i] = stack_scan_output(call, &loop, i);
    return set_outputs(call, outputs, carried + loop.scan_output_count);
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

static tensor *scan_once(struct operator_call *call, const tensor *inputs, size_t count) {
    int64_t scanned = required_int(call, "num_scan_inputs");
    if (scanned < 1 || scanned > (int64_t)count) refuse(call, "num_scan_inputs is out of range");
    size_t state_count = count - scanned;
    struct unrolled_loop scan = unrolled_loop_new(call, state_count);
    memcpy(scan.arguments, inputs, state_count * sizeof(tensor));
    tensor *sequences = ARENA_NEW(&call->graph->arena, tensor, scanned);
    for (int64_t i = 0; i < scanned; i++) {
        tensor x = inputs[state_count + i];
        int axis = resolve_axis(call->graph, list_item(call, "scan_input_axes", i), rank_of(x));
        const char *directions = call->opset < 9 ? "directions" : "scan_input_directions";
        sequences[i] = reversed_if(move_axis(x, axis, 0), list_item(call, directions, i));
        graph_match(call->graph, size_of(sequences[0], 0), size_of(sequences[i], 0),
                    "lengths differ", inputs[state_count], x);
    }
    int64_t steps = size_of(sequences[0], 0);
    check_repeats(call, steps, "trips");
    for (int64_t step = 0; step < steps; step++) {
        for (int64_t i = 0; i < scanned; i++)
            scan.arguments[state_count + i] = pick(sequences[i], 0, step);
        unroll_trip(call, &scan, 0, count);
    }

    tensor *outputs = ARENA_NEW(&call->graph->arena, tensor, scan.body->n_outputs);
    memcpy(outputs, scan.arguments, state_count * sizeof(tensor));
    for (size_t i = 0; i < scan.scan_output_count; i++) {
        tensor x =
            as_scan_output(scan.body->outputs[state_count + i], stack_scan_output(call, &scan, i));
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
