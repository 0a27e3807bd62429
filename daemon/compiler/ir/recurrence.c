#include "daemon/compiler/ir/recurrence.h"

#include <math.h>
#include <string.h>

#include "daemon/compiler/ir/validator.h"

// Over many sequences, a matrix product for each step does better, since it shares each weight
// among more of them. A CPU's core takes a sequence alone, so it needs the weights in its cache.
bool recurrence_suits(enum recurrent_cell cell, int64_t size, int64_t sequences, bool on_gpu) {
    enum { MOST_ON_GPU = 1 << 29, MOST_ON_CPU = 1 << 24 }; // Multiplications in a step.
    enum { MOST_CACHED_WEIGHTS = 1 << 19 };
    if (size <= 0 || size > MAX_RECURRENT_SIZE || sequences <= 0) return false;
    int64_t weights = gates_of(cell) * size * size;
    if (on_gpu) return sequences <= MOST_ON_GPU / weights;
    return weights <= MOST_CACHED_WEIGHTS && sequences <= MOST_ON_CPU / weights;
}

tensor recurrence(enum recurrent_cell cell, bool reversed,
                  const tensor operands[RECURRENCE_OPERANDS]) {
    tensor with_slot[RECURRENCE_OPERANDS], inputs = operands[RECURRENCE_INPUTS];
    for (int i = 0; i < RECURRENCE_OPERANDS; i++) {
        if (i != RECURRENCE_LENGTHS && operands[i]->type != CLD_F32)
            graph_refute(inputs->graph, "types differ, %s and %s", type_name(CLD_F32),
                         type_name(operands[i]->type));
        with_slot[i] = unsqueeze(operands[i], AXIS(0));
    }
    struct node draft = {.primitive = RECURRENCE,
                         CLD_F32,
                         .shape = with_slot[RECURRENCE_INPUTS]->shape,
                         with_slot,
                         RECURRENCE_OPERANDS,
                         .recurrence = {cell, reversed}};
    draft.shape.dims[RECURRENCE_STEP] += cell == CELL_LSTM;
    draft.shape.dims[RECURRENCE_UNIT] /= gates_of(cell);
    return squeeze(graph_add(inputs->graph, &draft), AXIS(0));
}

const char *check_recurrence(const struct node *node) {
    const int64_t *dims = node->shape.dims;
    int64_t slots = dims[RECURRENCE_SLOT], directions = dims[RECURRENCE_DIRECTION];
    int64_t rows = dims[RECURRENCE_ROW], size = dims[RECURRENCE_UNIT];
    int64_t steps = dims[RECURRENCE_STEP] - (node->recurrence.cell == CELL_LSTM);
    int64_t gates = gates_of(node->recurrence.cell), panel = node->recurrence.panel;
    REQUIRE(node->type == CLD_F32 && node->shape.rank == RECURRENCE_UNIT + 1 && steps > 0 &&
                size <= MAX_RECURRENT_SIZE,
            "its type or its shape is beyond its kernel");
    const struct shape shapes[] = {
        [RECURRENCE_INPUTS] = SHAPE(slots, steps, directions, rows, gates * size),
        [RECURRENCE_WEIGHTS] = SHAPE(slots, directions, gates, panel ? CEIL_DIV(size, panel) : size,
                                     panel ? size * panel : size),
        [RECURRENCE_BIAS] = SHAPE(slots, directions, gates * size),
        [RECURRENCE_HIDDEN] = SHAPE(slots, directions, rows, size),
        [RECURRENCE_CELL] = SHAPE(slots, directions, rows, size),
        [RECURRENCE_LENGTHS] = SHAPE(slots, rows)};
    for (int i = 0; i < RECURRENCE_OPERANDS; i++)
        REQUIRE(shape_equal(&node->operands[i]->shape, &shapes[i]) &&
                    node->operands[i]->type == (i == RECURRENCE_LENGTHS ? CLD_I64 : CLD_F32),
                "an operand has the wrong type or shape");
    return NULL;
}

// On the host

static double logistic(double x) { return 1 / (1 + exp(-x)); }

// As next_hidden in kernels/common/recurrence.cl.
static double next_hidden(enum recurrent_cell kind, const double *wx, const double *rh,
                          double hidden, double *cell) {
    enum { INPUT_GATE, OUTPUT_GATE, FORGET_GATE, CELL_CANDIDATE };
    enum { UPDATE, RESET, CANDIDATE };
    if (kind == CELL_RNN) return tanh(wx[0] + rh[0]);
    if (kind == CELL_GRU) {
        double update = logistic(wx[UPDATE] + rh[UPDATE]), reset = logistic(wx[RESET] + rh[RESET]);
        return (1 - update) * tanh(wx[CANDIDATE] + reset * rh[CANDIDATE]) + update * hidden;
    }
    *cell =
        logistic(wx[FORGET_GATE] + rh[FORGET_GATE]) * *cell +
        logistic(wx[INPUT_GATE] + rh[INPUT_GATE]) * tanh(wx[CELL_CANDIDATE] + rh[CELL_CANDIDATE]);
    return logistic(wx[OUTPUT_GATE] + rh[OUTPUT_GATE]) * tanh(*cell);
}

// Takes one row of one direction through all steps.
static void run_sequence(const struct node *node, int64_t direction, int64_t row,
                         union scalar *states) {
    tensor *operands = node->operands;
    int64_t size = node->shape.dims[RECURRENCE_UNIT], gates = gates_of(node->recurrence.cell);
    int64_t steps = size_of(operands[RECURRENCE_INPUTS], RECURRENCE_STEP);
    int64_t rows = node->shape.dims[RECURRENCE_ROW], own = direction * rows + row;
    int64_t sequences = node->shape.dims[RECURRENCE_DIRECTION] * rows;
    const union scalar *weights =
        operands[RECURRENCE_WEIGHTS]->known + direction * gates * size * size;
    const union scalar *bias = operands[RECURRENCE_BIAS]->known + direction * gates * size;
    const union scalar *hidden = operands[RECURRENCE_HIDDEN]->known + own * size;
    double cells[MAX_RECURRENT_SIZE];
    for (int64_t unit = 0; unit < size; unit++)
        cells[unit] = operands[RECURRENCE_CELL]->known[own * size + unit].real;

    for (int64_t step = 0; step < steps; step++) {
        int64_t time = direction || node->recurrence.reversed ? steps - 1 - step : step;
        const union scalar *x =
            operands[RECURRENCE_INPUTS]->known + (time * sequences + own) * gates * size;
        union scalar *next = states + (time * sequences + own) * size;
        bool has_ended = time >= operands[RECURRENCE_LENGTHS]->known[row].whole;
        if (has_ended) memcpy(next, hidden, size * sizeof *next);
        for (int64_t unit = 0; !has_ended && unit < size; unit++) {
            double wx[4] = {0}, rh[4] = {0};
            for (int64_t gate = 0; gate < gates; gate++) {
                wx[gate] = x[gate * size + unit].real, rh[gate] = bias[gate * size + unit].real;
                for (int64_t k = 0; k < size; k++)
                    rh[gate] += hidden[k].real * weights[(gate * size + k) * size + unit].real;
            }
            next[unit].real =
                next_hidden(node->recurrence.cell, wx, rh, hidden[unit].real, &cells[unit]);
        }
        hidden = next;
    }
    for (int64_t unit = 0; node->recurrence.cell == CELL_LSTM && unit < size; unit++)
        states[(steps * sequences + own) * size + unit].real = cells[unit];
}

void recur_on_host(const struct node *node, union scalar *states) {
    for (int64_t direction = 0; direction < node->shape.dims[RECURRENCE_DIRECTION]; direction++)
        for (int64_t row = 0; row < node->shape.dims[RECURRENCE_ROW]; row++)
            run_sequence(node, direction, row, states);
}
