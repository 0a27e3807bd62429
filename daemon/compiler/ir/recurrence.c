#include "daemon/compiler/ir/recurrence.h"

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
