#include "daemon/compiler/codegen/expression_cost.h"

#include <stdlib.h>

bool may_be_slow(const struct term *term, int lane_axis) {
    enum primitive primitive = term->node->primitive;
    if (term->kind == TERM_LOAD) return lane_axis < 0 || llabs(term->access.strides[lane_axis]) > 1;
    return term->kind == TERM_COMPUTE &&
           ((primitive >= SQRT && primitive <= ERF) ||
            (primitive >= DIVIDE && primitive <= POWER) || primitive == GATHER);
}

// The remainder of floats takes a step for each bit by which their exponents differ.
static bool loops_on_data(const struct term *term) {
    return term->kind == TERM_COMPUTE && term->node->primitive == REMAINDER &&
           type_is_float(term->node->type);
}

void count_expression_flops(struct launch *launch, const struct group *group, int lane_axis) {
    enum { QUICK_OPERATION = 8, LOOP = 128 * SLOW_OPERATION };
    double each = 0;
    for (size_t i = 0; i < group->terms.count; i++) {
        const struct term *term = group->terms.items[i];
        launch->varies |= loops_on_data(term);
        if (loops_on_data(term)) each += LOOP;
        else if (may_be_slow(term, lane_axis)) each += SLOW_OPERATION;
        else if (term->kind == TERM_LOAD || term->kind == TERM_COMPUTE) each += QUICK_OPERATION;
    }
    double points = (double)shape_count(&group->domain);
    launch->flops += points * (double)group->terms.count / 2;
    launch->slow_flops += points * each;
}
