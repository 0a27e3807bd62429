#include "daemon/compiler/codegen/expression_arguments.h"

#include "daemon/compiler/ir/fold.h"

static const char *pass_check(struct writer *writer, const char *name, const char *label) {
    struct plan *plan = writer->planner->plan;
    LIST_ADD(&plan->arena, plan->checks, arena_format(&plan->arena, "%s", label ? label : ""));
    return pass_index(writer, name, (int64_t)plan->checks.count);
}

// A GPU's driver spends time on each buffer of every launch, so a node that is loaded again gets
// only its distance from the first load.
static const char *pass_load(struct writer *writer, struct load_argument load) {
    for (size_t i = 0; i < writer->loads.count; i++) {
        const struct load_argument *first = &writer->loads.items[i];
        if (first->node != load.node) continue;
        const char *distance =
            pass_index(writer, format(writer, "%s_distance", load.name), load.start - first->start);
        define(writer, load.name, format(writer, "(%s + %s)", first->name, distance));
        return load.name;
    }
    if (!is_cpu(writer->planner->target))
        LIST_ADD(&writer->planner->graph->arena, writer->loads, load);
    return pass_buffer(writer, load.name, load.node, load.start);
}

const char *pass_expression_argument(struct writer *writer,
                                     const struct expression_argument *argument) {
    const struct group *group = writer->group;
    const char *name = argument->name;
    const struct term *term =
        argument->term == OF_STORE ? NULL : group->terms.items[argument->term];
    const struct node *node = term ? term->node : group->result;
    const struct access *access = term ? &term->access : &group->store;
    switch (argument->kind) {
    case ARGUMENT_SIZE: return pass_index(writer, name, group->domain.dims[argument->axis]);
    case ARGUMENT_STRIDE: return pass_index(writer, name, access->strides[argument->axis]);
    case ARGUMENT_LOAD:
        return pass_load(writer, (struct load_argument){node, name, access->offset});
    case ARGUMENT_POSITION:
        writer->wide |= count_of(node) >= INT32_MAX / 2;
        return pass_index(writer, name, access->offset);
    case ARGUMENT_SCALAR: return pass_scalar(writer, name, node->type, *node->known);
    case ARGUMENT_IDENTITY:
        return pass_scalar(writer, name, node->type, identity_of(node->combine.by, node->type));
    case ARGUMENT_TABLE: return pass_buffer(writer, name, node->operands[0], 0);
    case ARGUMENT_LAST_INDEX: return pass_index(writer, name, node->gather.extent - 1);
    case ARGUMENT_STEP: return pass_index(writer, name, node->gather.step);
    case ARGUMENT_CHECK: return pass_check(writer, name, node->label);
    case ARGUMENT_HEADER: return pass_header(writer);
    default: return pass_result(writer, access->offset);
    }
}
