// RNN, GRU and LSTM. The inputs of all steps are projected by their weights at once, so a step is
// left with the product of the state and some elementwise work. The usual layers take all their
// steps in one kernel (ir/recurrence.h), and the others go step by step.
#include <inttypes.h>
#include <strings.h>

#include "daemon/base/text.h"
#include "daemon/compiler/ir/recurrence.h"
#include "daemon/compiler/onnx/iteration.h"
#include "daemon/compiler/onnx/lower.h"
#include "daemon/compiler/onnx/operator.h"
#include "daemon/compiler/onnx/operators/activations.h"

enum { SEQUENCE, WEIGHTS, RECURRENT_WEIGHTS, BIAS, LENGTHS, FIRST_HIDDEN, FIRST_CELL, PEEPHOLES };
enum rnn_kind { RNN, GRU, LSTM };
enum rnn_direction { FORWARD, REVERSE, BIDIRECTIONAL };
enum { MAX_ACTIVATIONS = 3 };

enum activation_function {
    SIGMOID,
    HYPERBOLIC_TANGENT,
    RELU,
    SOFTSIGN,
    SOFTPLUS,
    LEAKY_RELU, // The functions from here on take an alpha.
    THRESHOLDED_RELU,
    ELU,
    AFFINE, // The functions from here on take a beta too.
    SCALED_TANH,
    HARD_SIGMOID,
};

struct activation {
    const char *name;
    enum activation_function function;
    double alpha, beta;
};

static const struct activation default_activations[] = {
    {"Sigmoid", SIGMOID},
    {"Tanh", HYPERBOLIC_TANGENT},
    {"Relu", RELU},
    {"Softsign", SOFTSIGN},
    {"Softplus", SOFTPLUS},
    {"LeakyRelu", LEAKY_RELU, 0.01},
    {"ThresholdedRelu", THRESHOLDED_RELU, 1},
    {"Elu", ELU, 1},
    {"Affine", AFFINE, 1, 0},
    {"ScaledTanh", SCALED_TANH, 1, 1},
    {"HardSigmoid", HARD_SIGMOID, 0.2, 0.5},
};

// One direction of a layer. A tensor with a part per gate has them side by side on its last axis.
struct rnn_layer {
    struct operator_call *call;
    int64_t size;
    tensor recurrence, recurrence_bias, peepholes;
    const struct activation *activations;
};

// The state between two steps. Each tensor is [batch, size]. Only an LSTM has a cell.
struct rnn_state {
    tensor hidden, cell;
};

static tensor apply(const struct activation *activation, tensor x) {
    double alpha = activation->alpha, beta = activation->beta;
    switch (activation->function) {
    case SIGMOID: return sigmoid(x);
    case HYPERBOLIC_TANGENT: return unary(TANH, x);
    case RELU: return relu(x);
    case SOFTSIGN: return softsign(x);
    case SOFTPLUS: return softplus(x);
    case LEAKY_RELU: return leaky_relu(x, alpha);
    case THRESHOLDED_RELU: return thresholded_relu(x, alpha);
    case ELU: return elu(x, alpha);
    case AFFINE: return plus(times(x, alpha), beta);
    case SCALED_TANH: return times(unary(TANH, times(x, beta)), alpha);
    default: return hard_sigmoid(x, alpha, beta);
    }
}

static tensor activate(const struct rnn_layer *layer, int which, tensor x) {
    if (has_attribute(layer->call, "clip")) {
        double clip = float_attribute(layer->call, "clip", 0);
        if (!(clip > 0)) refuse(layer->call, "clip is %g, but must be positive", clip);
        x = clamp(x, like(x, -clip), like(x, clip));
    }
    return apply(&layer->activations[which], x);
}

static tensor gates(const struct rnn_layer *layer, tensor x, int first, int count) {
    return slice(x, -1, first * layer->size, count * layer->size, 1);
}

static tensor gate(const struct rnn_layer *layer, tensor x, int which) {
    return gates(layer, x, which, 1);
}

// What `hidden` contributes to some of the gates.
static tensor recur(const struct rnn_layer *layer, tensor hidden, int first, int count) {
    tensor product = matmul(hidden, gates(layer, layer->recurrence, first, count));
    if (!layer->recurrence_bias) return product;
    return add(product, gates(layer, layer->recurrence_bias, first, count));
}

static tensor complement(tensor x) { return subtract(like(x, 1), x); }

// One step of each kind. As in ONNX's formulas, `wx` is W x and `rh` is R h, each with its bias.
static struct rnn_state rnn_step(const struct rnn_layer *layer, tensor wx, struct rnn_state state) {
    return (struct rnn_state){activate(layer, 0, add(wx, recur(layer, state.hidden, 0, 1)))};
}

static struct rnn_state gru_step(const struct rnn_layer *layer, tensor wx, struct rnn_state state) {
    enum { UPDATE, RESET, CANDIDATE };
    bool linear_first = int_attribute(layer->call, "linear_before_reset", 0);
    tensor rh = recur(layer, state.hidden, 0, linear_first ? 3 : 2);
    tensor update = activate(layer, 0, add(gate(layer, wx, UPDATE), gate(layer, rh, UPDATE)));
    tensor reset = activate(layer, 0, add(gate(layer, wx, RESET), gate(layer, rh, RESET)));
    tensor history = linear_first ? multiply(reset, gate(layer, rh, CANDIDATE))
                                  : recur(layer, multiply(reset, state.hidden), CANDIDATE, 1);
    tensor candidate = activate(layer, 1, add(gate(layer, wx, CANDIDATE), history));
    return (struct rnn_state){
        add(multiply(complement(update), candidate), multiply(update, state.hidden))};
}

static tensor peephole_gate(const struct rnn_layer *layer, tensor sums, int which, tensor cell) {
    tensor sum = gate(layer, sums, which);
    if (layer->peepholes) sum = add(sum, multiply(gate(layer, layer->peepholes, which), cell));
    return activate(layer, 0, sum);
}

static struct rnn_state lstm_step(const struct rnn_layer *layer, tensor wx,
                                  struct rnn_state state) {
    enum { INPUT_GATE, OUTPUT_GATE, FORGET_GATE, CANDIDATE };
    tensor sums = add(wx, recur(layer, state.hidden, 0, 4));
    tensor input_gate = peephole_gate(layer, sums, INPUT_GATE, state.cell);
    tensor forget_gate = int_attribute(layer->call, "input_forget", 0)
                             ? complement(input_gate)
                             : peephole_gate(layer, sums, FORGET_GATE, state.cell);
    tensor candidate = activate(layer, 1, gate(layer, sums, CANDIDATE));
    tensor cell = add(multiply(forget_gate, state.cell), multiply(input_gate, candidate));
    tensor output_gate = peephole_gate(layer, sums, OUTPUT_GATE, cell);
    return (struct rnn_state){multiply(output_gate, apply(&layer->activations[2], cell)), cell};
}

static const struct {
    struct rnn_state (*step)(const struct rnn_layer *layer, tensor wx, struct rnn_state state);
    enum recurrent_cell cell;
    size_t activation_count;
    enum activation_function functions[MAX_ACTIVATIONS];
} kinds[] = {
    [RNN] = {rnn_step, CELL_RNN, 1, {HYPERBOLIC_TANGENT}},
    [GRU] = {gru_step, CELL_GRU, 2, {SIGMOID, HYPERBOLIC_TANGENT}},
    [LSTM] = {lstm_step, CELL_LSTM, 3, {SIGMOID, HYPERBOLIC_TANGENT, HYPERBOLIC_TANGENT}},
};

static struct activation activation_named(struct operator_call *call, const char *name) {
    for (size_t i = 0; i < LENGTH(default_activations); i++)
        if (!strcasecmp(name, default_activations[i].name)) return default_activations[i];
    refuse(call, "\"%.*s\" is not an activation function", CLIPPED(name, 50));
}

// Reads the activations: the first direction's, and then the second's. Each function that has
// parameters takes the next values of activation_alpha and activation_beta.
static struct activation *read_activations(struct operator_call *call, int64_t directions) {
    size_t each = kinds[call->variant].activation_count, count = each * directions;
    struct strings names = strings_attribute(call, "activations");
    if (names.count && names.count != count && names.count != 2 * each)
        refuse(call, "there are %zu activations, not %zu", names.count, count);
    struct floats alphas = floats_attribute(call, "activation_alpha");
    struct floats betas = floats_attribute(call, "activation_beta");
    struct activation *list = ARENA_NEW(&call->graph->arena, struct activation, count);
    for (size_t i = 0, alpha = 0, beta = 0; i < count; i++) {
        list[i] = names.count ? activation_named(call, names.items[i])
                              : default_activations[kinds[call->variant].functions[i % each]];
        if (list[i].function >= LEAKY_RELU && alpha < alphas.count)
            list[i].alpha = alphas.items[alpha++];
        if (list[i].function >= AFFINE && beta < betas.count) list[i].beta = betas.items[beta++];
    }
    return list;
}

// An optional input that must have this shape, widened.
static tensor shaped_input(struct operator_call *call, size_t index, struct shape shape) {
    if (!optional_input(call, index)) return NULL;
    tensor x = ranked_input(call, index, shape.rank);
    for (int i = 0; i < shape.rank; i++)
        if (size_of(x, i) != shape.dims[i])
            graph_match(call->graph, size_of(x, i), shape.dims[i],
                        "an input has the first shape and needs the second", x,
                        broadcast(like(x, 0), shape));
    return widen(x);
}

// What both directions of a layer share.
struct rnn_setup {
    bool batch_first, reversed;
    int64_t directions, steps, batch, size;
    int gates;
    tensor sequence; // [steps, batch, features]
    tensor lengths;  // [batch, 1], or NULL.
    const struct activation *activations;
};

// One direction's row of an optional input [directions, parts * size], or NULL.
static tensor row_input(struct operator_call *call, const struct rnn_setup *rnn, size_t index,
                        int direction, int64_t parts) {
    tensor rows = shaped_input(call, index, SHAPE(rnn->directions, parts * rnn->size));
    return rows ? pick(rows, 0, direction) : NULL;
}

// An input [directions, gates * size, columns].
static tensor matrices_input(struct operator_call *call, const struct rnn_setup *rnn, size_t index,
                             int64_t columns) {
    return shaped_input(call, index, SHAPE(rnn->directions, rnn->gates * rnn->size, columns));
}

// [directions, batch, size]
static tensor first_states(struct operator_call *call, const struct rnn_setup *rnn, size_t index) {
    struct shape shape = SHAPE(rnn->batch, rnn->batch, rnn->size);
    shape.dims[rnn->batch_first] = rnn->directions;
    tensor given = shaped_input(call, index, shape);
    return move_axis(given ? given : broadcast(like(rnn->sequence, 0), shape), rnn->batch_first, 0);
}

static bool runs_backwards(const struct rnn_setup *rnn, int direction) {
    return rnn->reversed || direction == 1;
}

// Both ways of running a layer return all hidden states, as [steps, directions, batch, size], and
// set the last state of each direction.

static bool suits_one_kernel(struct operator_call *call, const struct rnn_setup *rnn) {
    size_t each = kinds[call->variant].activation_count;
    for (size_t i = 0; i < each * rnn->directions; i++)
        if (rnn->activations[i].function != kinds[call->variant].functions[i % each]) return false;
    bool is_usual = !has_attribute(call, "clip") && !optional_input(call, PEEPHOLES) &&
                    !int_attribute(call, "input_forget", 0) &&
                    (call->variant != GRU || int_attribute(call, "linear_before_reset", 0));
    return is_usual && rnn->steps && rnn->sequence->type == CLD_F32 &&
           !call->lowering->model->has_gradients && !call->lowering->key->lacks_recurrence &&
           recurrence_suits(kinds[call->variant].cell, rnn->size, rnn->directions * rnn->batch,
                            call->lowering->key->on_gpu);
}

static tensor run_in_one_kernel(struct operator_call *call, const struct rnn_setup *rnn,
                                struct rnn_state *last) {
    int64_t width = rnn->gates * rnn->size;
    struct shape biases = SHAPE(rnn->directions, 2 * width);
    tensor x = rnn->sequence, bias = shaped_input(call, BIAS, biases);
    if (!bias) bias = broadcast(like(x, 0), biases);
    tensor weights = merge_axes(matrices_input(call, rnn, WEIGHTS, size_of(x, 2)), 0, 2);
    tensor wx =
        add(split_axis(matmul(x, transpose(weights)), 2, width), slice(bias, 1, 0, width, 1));
    tensor matrices =
        split_axis(matrices_input(call, rnn, RECURRENT_WEIGHTS, rnn->size), 1, rnn->size);
    tensor lengths = rnn->lengths ? flatten(rnn->lengths) : integer(call->graph, INT64_MAX);
    tensor operands[] = {[RECURRENCE_INPUTS] = move_axis(wx, 2, 1),
                         [RECURRENCE_WEIGHTS] = transpose(matrices),
                         [RECURRENCE_BIAS] = slice(bias, 1, width, width, 1),
                         [RECURRENCE_HIDDEN] = first_states(call, rnn, FIRST_HIDDEN),
                         [RECURRENCE_CELL] = first_states(call, rnn, FIRST_CELL),
                         [RECURRENCE_LENGTHS] = broadcast(lengths, SHAPE(rnn->batch))};
    tensor states = recurrence(kinds[call->variant].cell, rnn->reversed, operands);
    for (int i = 0; i < rnn->directions; i++) {
        tensor own = pick(states, 1, i);
        last[i].hidden = pick(own, 0, runs_backwards(rnn, i) ? 0 : rnn->steps - 1);
        if (call->variant == LSTM) last[i].cell = pick(own, 0, rnn->steps);
    }
    return slice(states, 0, 0, rnn->steps, 1);
}

// One direction of a layer, with what it reads in each step, in the order of the steps.
struct rnn_pass {
    const struct rnn_layer *layer;
    tensor wx;
    tensor is_running; // [steps, batch, 1], or NULL if all sequences are of full length.
};

static void lower_step(const void *context, struct trip *trip) {
    const struct rnn_pass *pass = context;
    enum rnn_kind kind = pass->layer->call->variant;
    struct rnn_state state = {trip->state[0], kind == LSTM ? trip->state[1] : NULL};
    struct rnn_state next = kinds[kind].step(pass->layer, row_at(pass->wx, trip->number), state);
    if (pass->is_running) {
        tensor is_running = row_at(pass->is_running, trip->number);
        next.hidden = where(is_running, next.hidden, state.hidden);
        if (kind == LSTM) next.cell = where(is_running, next.cell, state.cell);
    }
    trip->rows[0] = trip->state[0] = next.hidden;
    if (kind == LSTM) trip->state[1] = next.cell;
}

static tensor in_order_of_steps(const struct rnn_setup *rnn, int direction, tensor x) {
    return runs_backwards(rnn, direction) ? flip(x, 0) : x;
}

// Takes `state` through the sequence. Returns all hidden states, as [steps, 1, batch, size].
static tensor run_direction(struct operator_call *call, const struct rnn_setup *rnn, int direction,
                            struct rnn_state *state) {
    tensor x = rnn->sequence, bias = row_input(call, rnn, BIAS, direction, 2 * (int64_t)rnn->gates);
    tensor weights = pick(matrices_input(call, rnn, WEIGHTS, size_of(x, 2)), 0, direction);
    struct rnn_layer layer = {
        call, rnn->size,
        transpose(pick(matrices_input(call, rnn, RECURRENT_WEIGHTS, rnn->size), 0, direction)),
        .peepholes = row_input(call, rnn, PEEPHOLES, direction, 3),
        .activations = rnn->activations + direction * kinds[call->variant].activation_count};
    tensor wx = matmul(x, transpose(weights));
    if (bias) {
        wx = add(wx, gates(&layer, bias, 0, rnn->gates));
        layer.recurrence_bias = gates(&layer, bias, rnn->gates, rnn->gates);
    }

    struct rnn_pass pass = {&layer, in_order_of_steps(rnn, direction, wx)};
    if (rnn->lengths)
        pass.is_running = in_order_of_steps(
            rnn, direction, less(coordinate(call->graph, wx->shape, 0), rnn->lengths));
    tensor states[] = {state->hidden, state->cell};
    tensor *stacks = iterate(&(struct iteration){
        call, lower_step, &pass, rnn->steps, {states, state->cell ? 2 : 1}, .row_count = 1});
    *state = (struct rnn_state){states[0], states[1]};
    if (stacks) return unsqueeze(in_order_of_steps(rnn, direction, stacks[0]), AXIS(1));
    return literal(call->graph, x->type, SHAPE(0, 1, rnn->batch, rnn->size), NULL);
}

static tensor run_step_by_step(struct operator_call *call, const struct rnn_setup *rnn,
                               struct rnn_state *last) {
    tensor outputs[2];
    for (int i = 0; i < rnn->directions; i++) {
        last[i].hidden = pick(first_states(call, rnn, FIRST_HIDDEN), 0, i);
        if (call->variant == LSTM) last[i].cell = pick(first_states(call, rnn, FIRST_CELL), 0, i);
        outputs[i] = run_direction(call, rnn, i, &last[i]);
    }
    return concat(outputs, rnn->directions, 1);
}

static tensor lengths_input(struct operator_call *call, int64_t batch, int64_t steps) {
    tensor lengths = shaped_input(call, LENGTHS, SHAPE(batch));
    if (!lengths) return NULL;
    return check_count(unsqueeze(cast(lengths, CLD_I64), AXIS(1)), integer(call->graph, steps));
}

static struct rnn_setup read_setup(struct operator_call *call, enum rnn_direction direction) {
    bool batch_first = int_attribute(call, "layout", 0);
    tensor x = move_axis(widen(ranked_input(call, SEQUENCE, 3)), batch_first, 0);
    int64_t directions = direction == BIDIRECTIONAL ? 2 : 1, steps = size_of(x, 0);
    int64_t size = size_of(ranked_input(call, RECURRENT_WEIGHTS, 3), 2);
    if (int_attribute(call, "hidden_size", size) != size)
        refuse(call, "hidden_size is not the %" PRId64 " that the weights have", size);
    return (struct rnn_setup){.batch_first = batch_first,
                              .reversed = direction == REVERSE,
                              .directions = directions,
                              .steps = steps,
                              .batch = size_of(x, 1),
                              .size = size,
                              .gates = gates_of(kinds[call->variant].cell),
                              .sequence = x,
                              .lengths = lengths_input(call, size_of(x, 1), steps),
                              .activations = read_activations(call, directions)};
}

// A sequence of length 0 ends in zeros, whatever its first state.
static tensor last_state(const struct rnn_setup *rnn, tensor x) {
    tensor zero = like(x, 0), lengths = rnn->lengths;
    if (lengths) x = where(equal(lengths, like(lengths, 0)), zero, x);
    return unsqueeze(rnn->steps ? x : broadcast(zero, x->shape), AXIS(rnn->batch_first));
}

static tensor lower_recurrent(struct operator_call *call) {
    enum rnn_direction direction =
        choice_attribute(call, "direction", "forward reverse bidirectional");
    struct rnn_setup rnn = read_setup(call, direction);
    int direction_axis = rnn.batch_first;
    struct rnn_state last[2] = {0};
    tensor y =
        (suits_one_kernel(call, &rnn) ? run_in_one_kernel : run_step_by_step)(call, &rnn, last);
    tensor hidden[2], cell[2];
    for (int i = 0; i < rnn.directions; i++) {
        hidden[i] = last_state(&rnn, last[i].hidden);
        if (last[i].cell) cell[i] = last_state(&rnn, last[i].cell);
    }
    cld_type type = input(call, SEQUENCE)->type;
    set_output(call, 1, cast(concat(hidden, rnn.directions, direction_axis), type));
    if (call->variant == LSTM)
        set_output(call, 2, cast(concat(cell, rnn.directions, direction_axis), type));

    if (rnn.lengths)
        y = where(less(coordinate(call->graph, y->shape, 0), rnn.lengths), y, like(y, 0));
    return cast(rnn.batch_first ? move_axis(y, 2, 0) : y, type);
}

#define RECURRENT                                                                                  \
    "activation_alpha activation_beta activations clip direction hidden_size layout "              \
    "output_sequence"

OPERATOR_FAMILY(recurrent) = {
    {"RNN", lower_recurrent, 3, 6, 2, RECURRENT, RNN},
    {"GRU", lower_recurrent, 3, 6, 2, RECURRENT " linear_before_reset", GRU},
    {"LSTM", lower_recurrent, 3, 8, 3, RECURRENT " input_forget", LSTM},
    {0},
};
