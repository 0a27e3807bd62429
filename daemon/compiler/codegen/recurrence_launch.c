// The launch of a recurrent layer. Its steps go in rounds, so that no work-group runs long.
#include "daemon/compiler/codegen/recurrence_launch.h"

#include "daemon/compiler/codegen/writer.h"
#include "daemon/compiler/ir/recurrence.h"

enum {
    ROUND_PRODUCTS = 1 << 23, // Of a work-group in one round: a millisecond or less.
    STEP_OVERHEAD = 1 << 14,  // What a step costs besides its products, as a number of products.
};

struct layer {
    int64_t steps, rows, size, panel;
    int64_t count; // Of the directions, in all slots.
    int gates;
};

static int64_t group_size(const struct target *target) {
    return is_cpu(target) ? 1 : MIN(256, target->max_group_size);
}

// A CPU takes panels that are two vectors wide. A GPU's work-group takes a narrow layer whole.
// Otherwise it takes as many units as leave each work-item a short part of their sums.
int64_t recurrence_panel(const struct target *target, int64_t size) {
    enum { WIDEST_NARROW = 128, SHORT_PART = 32, FEWEST_UNITS = 8 };
    if (is_cpu(target)) return 2 * (int64_t)lanes_for(target, CLD_F32);
    int64_t items = group_size(target), units = MIN(FEWEST_UNITS, items);
    bool is_narrow = size <= MIN(WIDEST_NARROW, items);
    while (is_narrow ? units < size : 2 * units * size <= SHORT_PART * items) units *= 2;
    return units;
}

static void pass_operands(struct writer *writer, const struct node *node) {
    static const char *const names[] = {
        [RECURRENCE_INPUTS] = "x",        [RECURRENCE_WEIGHTS] = "weights",
        [RECURRENCE_BIAS] = "bias",       [RECURRENCE_HIDDEN] = "first_hidden",
        [RECURRENCE_CELL] = "first_cell", [RECURRENCE_LENGTHS] = "lengths"};
    for (int i = 0; i < RECURRENCE_OPERANDS; i++) pass_operand(writer, names[i], node->operands[i]);
    pass_result(writer, 0);
}

static int64_t products_of_step(int gates, int64_t size, int64_t rows) {
    return rows * gates * size * size + STEP_OVERHEAD;
}

int64_t most_steps_of_round(struct recurrence_form form) {
    return CEIL_DIV(ROUND_PRODUCTS, products_of_step(gates_of(form.cell), form.size, 1));
}

// Each work-group takes all units of `band` rows through a round of steps.
static void launch_sequences(struct writer *writer, const struct layer *layer, int64_t band) {
    const struct target *target = writer->planner->target;
    int64_t products = products_of_step(layer->gates, layer->size, band);
    int64_t span = CEIL_DIV(ROUND_PRODUCTS, products);
    pass_index(writer, "band", band);
    pass_index(writer, "span", span);
    struct launch *launch = &writer->launch;
    launch->groups = layer->count * CEIL_DIV(layer->rows, band);
    launch->rounds = CEIL_DIV(layer->steps, span);
    // Too few work-groups to fill the device take as long as enough of them would.
    launch->slow_flops = (double)MAX(launch->groups, (size_t)target->compute_units) *
                         (double)products * (double)layer->steps * (is_cpu(target) ? 2 : 8);
}

static void write_for_cpu(struct writer *writer, const struct layer *layer) {
    enum { MOST_ROWS = 4 }; // That one work-item takes, with the same weights.
    const struct target *target = writer->planner->target;
    int64_t share = CEIL_DIV(layer->count * layer->rows, target->compute_units);
    define_number(writer, "MAX_SIZE", MAX_RECURRENT_SIZE);
    define_number(writer, "MOST_ROWS", MOST_ROWS);
    writer->lanes = lanes_for(target, CLD_F32);
    writer->uses_math = true;
    launch_sequences(writer, layer, MIN(share, MIN(layer->rows, MOST_ROWS)));
    writer_finish(writer, "cpu/recurrence_cpu.cl");
}

// The width of a layer belongs to its model and not to a job, so a kernel may depend on it.
static void define_panel(struct writer *writer, const struct layer *layer) {
    const struct target *target = writer->planner->target;
    int64_t items = group_size(target), parts = items / layer->panel;
    int64_t registers = target->has_few_registers ? 32 : 192; // That may hold weights.
    int64_t depth = CEIL_DIV(layer->size, 4 * parts) * 4;
    define_number(writer, "SIZE", layer->size);
    define_number(writer, "UNITS", layer->panel);
    define_number(writer, "ITEMS", items);
    define_number(writer, "HELD", MIN(depth, registers / layer->gates / 4 * 4));
}

static void write_narrow(struct writer *writer, const struct layer *layer) {
    define_panel(writer, layer);
    launch_sequences(writer, layer, 1);
    writer_finish(writer, "gpu/recurrence_narrow.cl");
}

static void write_pending_marks(struct planner *planner, const struct group *group) {
    struct writer writer;
    writer_init(&writer, planner, group, "fill");
    pass_result(&writer, 0);
    pass_index(&writer, "count", count_of(group->result));
    launch_items(&writer, count_of(group->result));
    writer_finish(&writer, "gpu/mark_pending.cl");
}

// Each band reads all the weights, so there are only as many as fill half of the device.
// In the other half, the next step loads its weights.
static void write_wide(struct writer *writer, const struct layer *layer) {
    enum { MOST_ROWS = 4, STEP_FLOPS = 1 << 20 /* of latency, on each unit */ };
    const struct target *target = writer->planner->target;
    bool is_chained = has_features(target, FEATURE_ORDERED_GROUPS);
    int64_t panels = layer->count * CEIL_DIV(layer->size, layer->panel);
    int64_t parts = group_size(target) / layer->panel;
    int64_t bands = MAX(target->compute_units / 2 / panels, 1);
    int64_t band = MIN(CEIL_DIV(layer->rows, bands), parts);
    int64_t step_groups = panels * CEIL_DIV(layer->rows, band);
    define_panel(writer, layer);
    define_number(writer, "ROWS", MIN(MOST_ROWS, parts));
    define_number(writer, "CHAINED", is_chained);
    pass_index(writer, "band", band);
    pass_index(writer, "span", 1);
    pass_index(writer, "step_groups", step_groups);
    writer->launch.groups = step_groups * (is_chained ? layer->steps : 1);
    writer->launch.rounds = is_chained ? 1 : layer->steps;
    writer->launch.slow_flops = (double)STEP_FLOPS * target->compute_units * (double)layer->steps;
    if (is_chained) write_pending_marks(writer->planner, writer->group);
    writer_finish(writer, "gpu/recurrence_wide.cl");
}

void write_recurrence(struct planner *planner, const struct group *group) {
    const struct node *node = group->result;
    const int64_t *dims = node->shape.dims;
    struct layer layer = {.steps = node->operands[RECURRENCE_INPUTS]->shape.dims[RECURRENCE_STEP],
                          .rows = dims[RECURRENCE_ROW],
                          .size = dims[RECURRENCE_UNIT],
                          .panel = node->recurrence.panel,
                          .count = dims[RECURRENCE_SLOT] * dims[RECURRENCE_DIRECTION],
                          .gates = gates_of(node->recurrence.cell)};
    struct writer writer;
    writer_init(&writer, planner, group, primitives[RECURRENCE].name);
    define_number(&writer, "GATES", layer.gates);
    pass_operands(&writer, node);
    pass_index(&writer, "steps", layer.steps);
    pass_index(&writer, "directions", dims[RECURRENCE_DIRECTION]);
    pass_index(&writer, "rows", layer.rows);
    pass_index(&writer, "size", layer.size);
    pass_index(&writer, "reversed", node->recurrence.reversed);
    writer.launch.group_size = group_size(planner->target);
    writer.launch.flops =
        2.0 * (double)count_of(node->operands[RECURRENCE_INPUTS]) * (double)layer.size;
    bool is_narrow = !is_cpu(planner->target) && layer.size <= layer.panel;
    struct recurrence_form form = {node->recurrence.cell, is_narrow ? (int)layer.size : TESTED_SIZE,
                                   node->recurrence.reversed};
    LIST_ADD(&planner->plan->arena, planner->plan->recurrences, form);
    if (is_cpu(planner->target)) write_for_cpu(&writer, &layer);
    else if (is_narrow) write_narrow(&writer, &layer);
    else write_wide(&writer, &layer);
}
