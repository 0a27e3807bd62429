// Launches for the primitives that work along lines: the middle axis of [outer, length, inner].
#include "daemon/codegen/expression.h"

static void define_combine(struct writer *writer, const struct node *node) {
    const char *operands[] = {"(a)", "(b)"};
    define(writer, "COMBINE(a, b)",
           node->combine.by == COPY
               ? "(b)"
               : format(writer, "(%s)",
                        formula_text(writer, node->combine.by, node->type, 1, operands)));
}

// `each` work-items for every line.
static void finish_lines(struct writer *writer, int64_t each, const char *template) {
    const struct shape *shape = &writer->group->result->shape;
    pass_result(writer, 0);
    pass_index(writer, "length", shape->dims[1]);
    pass_index(writer, "inner", shape->dims[2]);
    int64_t items = shape->dims[0] * each * shape->dims[2];
    pass_index(writer, "items", items);
    launch_items(writer, items);
    writer_finish(writer, template);
}

static void write_scatter(struct planner *planner, const struct group *group) {
    const struct node *node = group->result;
    struct writer writer;
    writer_init(&writer, planner, group, "copy");
    pass_operand(&writer, "x", node->operands[0]);
    finish_lines(&writer, node->shape.dims[1], "copy_lines.cl");

    // Replacements go to different places, so they need no order and can run side by side.
    int64_t count = node->operands[2]->shape.dims[1], teams = node->combine.by == COPY ? count : 1;
    writer_init(&writer, planner, group, "scatter");
    define(&writer, "Value", value_type(node->type));
    define_combine(&writer, node);
    pass_operand(&writer, "indices", node->operands[1]);
    pass_operand(&writer, "updates", node->operands[2]);
    pass_index(&writer, "count", count);
    pass_index(&writer, "teams", teams);
    finish_lines(&writer, teams, "scatter.cl");
}

void write_line_kernel(struct planner *planner, const struct group *group) {
    const struct node *node = group->result;
    if (node->primitive == SCATTER) {
        write_scatter(planner, group);
        return;
    }
    struct writer writer;
    writer_init(&writer, planner, group, primitives[node->primitive].name);
    define(&writer, "Value", value_type(node->operands[0]->type));
    pass_operand(&writer, "x", node->operands[0]);
    if (node->primitive == SCAN) {
        define_combine(&writer, node);
        finish_lines(&writer, 1, "scan.cl");
    } else if (node->primitive == MERGE) {
        pass_operand(&writer, "order", node->operands[1]);
        pass_index(&writer, "width", node->merge.width);
        pass_index(&writer, "descending", node->merge.descending);
        finish_lines(&writer, node->shape.dims[1], "merge.cl");
    } else {
        pass_operand(&writer, "eligible", node->operands[1]);
        pass_operand(&writer, "overlap", node->operands[2]);
        pass_operand(&writer, "limit", node->operands[3]);
        finish_lines(&writer, 1, "suppress.cl");
    }
}
