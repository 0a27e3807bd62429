// The launch of a recurrent layer. Its steps go in rounds, so that no work-group runs long.
#include "daemon/compiler/codegen/launches.h"
#include "daemon/compiler/codegen/writer.h"
#include "daemon/compiler/ir/recurrence.h"

enum {
    MOST_ROWS = 4,            // That one work-item of a CPU takes, with the same weights.
    ROUND_PRODUCTS = 1 << 23, // Of a work-group in one round: a millisecond or less.
    STEP_OVERHEAD = 1 << 14,  // What a step costs besides its products, as a number of products.
    GPU_GROUP_SIZE = 256,
};

static void pass_operands(struct writer *writer, const struct node *node) {
    static const char *const names[] = {
        [RECURRENCE_INPUTS] = "x",        [RECURRENCE_WEIGHTS] = "weights",
        [RECURRENCE_BIAS] = "bias",       [RECURRENCE_HIDDEN] = "first_hidden",
        [RECURRENCE_CELL] = "first_cell", [RECURRENCE_LENGTHS] = "lengths"};
    for (int i = 0; i < RECURRENCE_OPERANDS; i++) pass_operand(writer, names[i], node->operands[i]);
    pass_result(writer, 0);
}

void write_recurrence(struct planner *planner, const struct group *group) {
    const struct target *target = planner->target;
    const struct node *node = group->result;
    const int64_t *dims = node->shape.dims;
    int64_t steps = node->operands[RECURRENCE_INPUTS]->shape.dims[RECURRENCE_STEP];
    int64_t rows = dims[RECURRENCE_ROW], size = dims[RECURRENCE_UNIT];
    int64_t layers = dims[RECURRENCE_SLOT] * dims[RECURRENCE_DIRECTION];
    int gates = gates_of(node->recurrence.cell);

    struct writer writer;
    writer_init(&writer, planner, group, primitives[RECURRENCE].name);
    define_number(&writer, "GATES", gates);
    define_number(&writer, "MAX_SIZE", MAX_RECURRENT_SIZE);
    pass_operands(&writer, node);
    int64_t band = 1;
    if (is_cpu(target)) {
        band = MIN(CEIL_DIV(layers * rows, target->compute_units), MIN(rows, MOST_ROWS));
        define_number(&writer, "MOST_ROWS", MOST_ROWS);
        writer.lanes = lanes_for(target, CLD_F32);
        writer.uses_math = true;
    }
    int64_t products = band * gates * size * size + STEP_OVERHEAD; // Of a work-group's step.
    int64_t span = CEIL_DIV(ROUND_PRODUCTS, products);
    pass_index(&writer, "steps", steps);
    pass_index(&writer, "directions", dims[RECURRENCE_DIRECTION]);
    pass_index(&writer, "rows", rows);
    pass_index(&writer, "size", size);
    pass_index(&writer, "reversed", node->recurrence.reversed);
    pass_index(&writer, "band", band);
    pass_index(&writer, "span", span);

    struct launch *launch = &writer.launch;
    launch->groups = layers * CEIL_DIV(rows, band);
    launch->group_size = is_cpu(target) ? 1 : MIN(GPU_GROUP_SIZE, target->max_group_size);
    launch->rounds = CEIL_DIV(steps, span);
    launch->flops = 2.0 * (double)(layers * rows * gates * size * size) * (double)steps;
    // Too few work-groups to fill the device take as long as enough of them would.
    launch->slow_flops = (double)MAX(launch->groups, (size_t)target->compute_units) *
                         (double)products * (double)steps * (is_cpu(target) ? 2 : 8);
    writer_finish(&writer, is_cpu(target) ? "cpu/recurrence_cpu.cl" : "gpu/recurrence_gpu.cl");
}
