// Launches for the primitives that work along lines: the middle axis of [outer, length, inner].
#include <math.h>

#include "daemon/compiler/codegen/formula.h"
#include "daemon/compiler/codegen/launches.h"

// The most updates of a scatter that are simply compared, to find those with equal indices.
enum { FEW_UPDATES = 32 };

static void define_combine(struct writer *writer, const struct node *node) {
    const char *operands[] = {"(a)", "(b)"};
    define(writer, "COMBINE(a, b)",
           node->combine.by == COPY
               ? "(b)"
               : format(writer, "(%s)",
                        formula_text(writer, node->combine.by, node->type, 1, operands)));
}

// A work-item takes `span` of its `steps` in each round.
static void pass_rounds(struct writer *writer, int64_t steps, int64_t span) {
    pass_index(writer, "span", span);
    writer->launch.rounds = MAX(CEIL_DIV(steps, span), 1);
    writer->launch.varies = writer->launch.rounds > 1;
}

// About a millisecond's steps on a CPU, and less on a GPU, if each must wait for memory.
static int64_t steps_per_round(const struct target *target) {
    return is_cpu(target) ? 1 << 15 : 1 << 10;
}

// Starting a work-item costs a CPU as much as dozens of simple steps.
static int64_t points_per_item(const struct target *target) { return is_cpu(target) ? 1024 : 1; }

// A work-item takes `items_each` items, and an item about `steps` steps.
static void launch_lines(struct writer *writer, int64_t items, int64_t items_each, int64_t steps) {
    const struct target *target = writer->planner->target;
    const struct shape *shape = &writer->group->result->shape;
    pass_result(writer, 0);
    pass_index(writer, "length", shape->dims[1]);
    pass_index(writer, "inner", shape->dims[2]);
    pass_index(writer, "items", items);
    pass_index(writer, "items_each", items_each);
    launch_items(writer, CEIL_DIV(items, items_each));
    // Too few work-items to fill the device take as long as enough of them would.
    int64_t ample = (int64_t)target->compute_units * (is_cpu(target) ? 1 : 256);
    writer->launch.slow_flops = (double)MAX(items, ample) * (double)steps * SLOW_OPERATION;
}

// Finishes the launch with `each` work-items for every line.
static void finish_lines(struct writer *writer, int64_t each, int64_t steps, const char *file) {
    const struct shape *shape = &writer->group->result->shape;
    launch_lines(writer, shape->dims[0] * each * shape->dims[2], 1, steps);
    writer_finish(writer, file);
}

static void launch_replacing(struct writer *writer, bool shares_indices) {
    enum { VOTING_ROUNDS = 3, LONGEST_RUN = 1024, STEP = 64 };
    const struct node *node = writer->group->result;
    int64_t count = node->operands[2]->shape.dims[1], inner = node->shape.dims[2];
    // On a GPU, a short run spares many updates most of their index arithmetic.
    int64_t longest = is_cpu(writer->planner->target) ? LONGEST_RUN : count > FEW_UPDATES ? 8 : 1;
    int64_t run = shares_indices ? MIN(inner, longest) : 1;
    bool votes = !node->combine.has_unique_indices && count > MAX(FEW_UPDATES, run);
    pass_index(writer, "run", run);
    pass_index(writer, "votes", votes);
    pass_index(writer, "rivals", node->combine.has_unique_indices ? 0 : count);
    pass_scratch(writer, "winners", votes ? count_of(node) / (shares_indices ? inner : 1) : 1);
    if (votes) writer->launch.rounds = VOTING_ROUNDS;
    launch_lines(writer, node->shape.dims[0] * count * CEIL_DIV(inner, run),
                 CEIL_DIV(points_per_item(writer->planner->target), votes ? run : run + count),
                 (int64_t)writer->launch.rounds * CEIL_DIV(run, STEP));
}

// See updates.h.
static void write_copy(struct planner *planner, const struct group *group) {
    const struct node *node = group->result, *source = under_reshapes(node->operands[0]);
    struct layout layout;
    struct writer writer;
    writer_init(&writer, planner, group, "copy");
    pass_operand(&writer, "x", node->operands[0]);
    writer.launch.is_plain_copy = !node->loop && source->stored == node->stored &&
                                  source == memory_of(node->operands[0], &layout);
    planner->has_copies |= writer.launch.is_plain_copy;
    launch_lines(&writer, count_of(node), points_per_item(planner->target), 1);
    writer_finish(&writer, "common/copy_lines.cl");
}

// A bad index has become 0, which must not spoil a tensor that is updated in place.
static void define_failure(struct writer *writer) {
    bool is_checked = writer->planner->plan->checks.count && !writer->group->result->constant;
    define(writer, "HAS_FAILED",
           is_checked ? format(writer, "%s->failed_check", pass_header(writer)) : "0");
}

void write_scatter_epilogue(struct writer *writer) {
    const struct node *node = writer->group->scatter->result;
    struct layout updates = layout_in_memory(node->operands[2]);
    int64_t count = updates.shape.dims[1], length = updates.shape.dims[2];
    write_copy(writer->planner, writer->group->scatter);
    define(writer, "Update", value_type(node->type));
    define_failure(writer);
    pass_target(writer, "target", node);
    pass_operand(writer, "indices", node->operands[1]);
    pass_index(writer, "target_rows", node->shape.dims[1]);
    pass_index(writer, "row_length", length);
    pass_index(writer, "update_count", count);
    int64_t first = updates.offset - writer->group->store.offset;
    int64_t pitch = count > 1 ? updates.strides[1] : length;
    pass_index(writer, "first_update", first);
    pass_index(writer, "update_pitch", pitch);
    define_number(writer, "ROWS_OF_VECTORS", (first | pitch | length) % 4 == 0);
    TEXT_ADD_ALL(&writer->body, "#include \"gpu/scatter_epilogue.cl\"\n");
}

static void write_scatter(struct planner *planner, const struct group *group) {
    const struct node *node = group->result, *updates = node->operands[2];
    int64_t count = updates->shape.dims[1];
    write_copy(planner, group);

    struct writer writer;
    writer_init(&writer, planner, group, "scatter");
    define(&writer, "Value", value_type(node->type));
    struct layout indices = pass_operand(&writer, "indices", node->operands[1]);
    pass_operand(&writer, "updates", node->operands[2]);
    pass_index(&writer, "count", count);
    define_failure(&writer);
    bool replaces = node->combine.by == COPY && count <= INT32_MAX;
    if (replaces) {
        launch_replacing(&writer, indices.strides[2] == 0);
    } else {
        define_combine(&writer, node);
        pass_rounds(&writer, count, steps_per_round(planner->target));
        launch_lines(&writer, count_of(updates) / count, 1, count);
    }
    writer.launch.bytes = (double)count_of(updates) * (double)(2 * type_size(node->type));
    writer_finish(&writer, replaces ? "common/replace.cl" : "common/scatter.cl");
}

static void write_merge(struct writer *writer, const struct node *node) {
    int64_t length = node->shape.dims[1], width = node->merge.width;
    pass_operand(writer, "order", node->operands[1]);
    pass_index(writer, "width", width);
    pass_index(writer, "descending", node->merge.descending);
    if (node->merge.by_radix) {
        cld_type type = node->operands[0]->type;
        define(writer, "Bits", type_size(type) > sizeof(uint32_t) ? "ulong" : "uint");
        define_number(writer, "IS_REAL", type_is_float(type));
        define_number(writer, "LONGEST_RUN", LONGEST_RADIX_RUN);
        finish_lines(writer, CEIL_DIV(length, 2 * width), 4 * width, "cpu/radix_sort.cl");
        return;
    }
    int64_t span = points_per_item(writer->planner->target);
    pass_index(writer, "span", span);
    finish_lines(writer, CEIL_DIV(length, span), ilogb((double)width) + span, "common/merge.cl");
}

void write_line_kernel(struct planner *planner, const struct group *group) {
    const struct node *node = group->result;
    if (node->primitive == SCATTER) {
        write_scatter(planner, group);
        return;
    }
    int64_t length = node->shape.dims[1];
    struct writer writer;
    writer_init(&writer, planner, group, primitives[node->primitive].name);
    define(&writer, "Value", value_type(node->operands[0]->type));
    pass_operand(&writer, "x", node->operands[0]);
    if (node->primitive == SCAN) {
        define_combine(&writer, node);
        pass_rounds(&writer, length, steps_per_round(planner->target));
        finish_lines(&writer, 1, length, "common/scan.cl");
    } else if (node->primitive == MERGE) {
        write_merge(&writer, node);
    } else {
        pass_operand(&writer, "eligible", node->operands[1]);
        pass_operand(&writer, "overlap", node->operands[2]);
        pass_operand(&writer, "limit", node->operands[3]);
        int64_t block = is_cpu(planner->target) ? 512 : 32;
        pass_rounds(&writer, length, block);
        finish_lines(&writer, CEIL_DIV(length, block), length * MIN(length, block),
                     "common/suppress.cl");
    }
}
