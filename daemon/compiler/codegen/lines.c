// Launches for the primitives that work along lines: the middle axis of [outer, length, inner].
#include <math.h>

#include "daemon/compiler/codegen/expression.h"
#include "daemon/compiler/codegen/launches.h"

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

// Finishes the launch with `each` work-items for every line. A work-item takes about `steps` steps.
static void finish_lines(struct writer *writer, int64_t each, int64_t steps, const char *file) {
    const struct target *target = writer->planner->target;
    const struct shape *shape = &writer->group->result->shape;
    pass_result(writer, 0);
    pass_index(writer, "length", shape->dims[1]);
    pass_index(writer, "inner", shape->dims[2]);
    int64_t items = shape->dims[0] * each * shape->dims[2];
    pass_index(writer, "items", items);
    launch_items(writer, items);
    // Too few work-items to fill the device take as long as enough of them would.
    int64_t ample = (int64_t)target->compute_units * (is_cpu(target) ? 1 : 256);
    writer->launch.slow_flops = (double)MAX(items, ample) * (double)steps * SLOW_OPERATION;
    writer_finish(writer, file);
}

static void finish_replacing(struct writer *writer, int64_t count) {
    enum { FEW = 32, VOTING_ROUNDS = 3 };
    bool votes = count > FEW;
    pass_index(writer, "votes", votes);
    pass_scratch(writer, "winners", votes ? (size_t)count_of(writer->group->result) : 1);
    if (votes) writer->launch.rounds = VOTING_ROUNDS;
    finish_lines(writer, count, votes ? VOTING_ROUNDS : 1, "common/replace.cl");
}

static void write_scatter(struct planner *planner, const struct group *group) {
    const struct node *node = group->result;
    struct writer writer;
    writer_init(&writer, planner, group, "copy");
    pass_operand(&writer, "x", node->operands[0]);
    finish_lines(&writer, node->shape.dims[1], 1, "common/copy_lines.cl");

    int64_t count = node->operands[2]->shape.dims[1];
    writer_init(&writer, planner, group, "scatter");
    define(&writer, "Value", value_type(node->type));
    pass_operand(&writer, "indices", node->operands[1]);
    pass_operand(&writer, "updates", node->operands[2]);
    pass_index(&writer, "count", count);
    if (node->combine.by == COPY && count <= INT32_MAX) {
        finish_replacing(&writer, count);
        return;
    }
    define_combine(&writer, node);
    pass_rounds(&writer, count, steps_per_round(planner->target));
    finish_lines(&writer, 1, count, "common/scatter.cl");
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
        pass_operand(&writer, "order", node->operands[1]);
        pass_index(&writer, "width", node->merge.width);
        pass_index(&writer, "descending", node->merge.descending);
        finish_lines(&writer, length, ilogb((double)node->merge.width) + 1, "common/merge.cl");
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
