// Launches for groups of elementwise work and reductions.
#include <stdlib.h>

#include "daemon/compiler/codegen/expression.h"
#include "daemon/compiler/codegen/launches.h"

enum {
    SHORTEST_SHARED_ROW = 8,
    LONG_ROW = 96,
    ROWS_PER_UNIT = 4,
    CPU_ITEM_ELEMENTS = 8192, // Enough to hide the cost of starting a work-item.
    CPU_SPAN = 2048,
};

// Work-items do well to share a row when memory runs along it. Otherwise neighbours should take
// different rows.
static bool memory_runs_along_rows(const struct group *group) {
    int inner = last_with_role(group, ROLE_INNER);
    if (last_with_role(group, ROLE_OUTER) < 0) return true;
    if (group->domain.dims[inner] < SHORTEST_SHARED_ROW) return false;
    for (size_t i = 0; i < group->terms.count; i++) {
        const struct term *term = group->terms.items[i];
        if (has_address(term) && llabs(term->access.strides[inner]) == 1) return true;
    }
    return false;
}

// Whether a GPU's work-items would take too long over a row each, or a handful of them would do all
// the work. Such rows are mostly the totals of parts, which lie in the GPU's cache.
static bool has_long_rows(const struct group *group, const struct target *target) {
    int64_t length = group_count(group, ROLE_INNER);
    bool are_few = group_count(group, ROLE_OUTER) <= (int64_t)ROWS_PER_UNIT * target->compute_units;
    return !is_cpu(target) && (length > LONGEST_COLUMN || (are_few && length >= LONG_ROW));
}

// A CPU's work-item takes several units of work if they are small.
static void launch_units(struct writer *writer, int64_t units, int64_t elements_each) {
    int64_t each = CEIL_DIV(CPU_ITEM_ELEMENTS, elements_each);
    pass_index(writer, "units", units);
    pass_index(writer, "units_each", each);
    launch_items(writer, CEIL_DIV(units, each));
}

// A GPU falls back to scalars. On a CPU the kernels step by vectors whatever the expression does.
static int choose_lanes(struct writer *writer, enum role role) {
    const struct target *target = writer->planner->target;
    int axis = last_with_role(writer->group, role);
    writer->lanes = lanes_for(target, CLD_F32);
    if (!is_cpu(target) && !suits_vectors(writer->group, target, axis, writer->lanes))
        writer->lanes = 1;
    return axis;
}

// A team is as small as can hold its row, and small teams share a work-group.
static void launch_teams(struct writer *writer, int lane_axis, int64_t rows, int64_t length) {
    enum { STEPS = 4, USUAL_GROUP = 128, LARGEST_GROUP = 256 };
    int64_t limit = LARGEST_GROUP, team = 1, each = (int64_t)STEPS * writer->lanes;
    while (limit > writer->planner->target->max_group_size) limit /= 2;
    while (team < limit && team * each < length) team *= 2;
    write_expression(writer, team * each < length ? BY_LONG_ROW : BY_SHORT_ROW, lane_axis);
    define_number(writer, "STEPS", STEPS);
    define(writer, "TEAM_SIZE", pass_index(writer, "team", team));
    pass_index(writer, "rows", rows);
    pass_index(writer, "length", length);
    writer->launch.group_size = MAX(team, MIN(USUAL_GROUP, limit));
    writer->launch.groups = CEIL_DIV(rows, writer->launch.group_size / team);
}

static void write_rows(struct writer *writer) {
    int64_t rows = group_count(writer->group, ROLE_OUTER);
    int64_t length = group_count(writer->group, ROLE_INNER);
    int lane_axis = choose_lanes(writer, ROLE_INNER);
    if (is_cpu(writer->planner->target)) {
        write_expression(writer, BY_ROW, lane_axis);
        launch_units(writer, rows, length);
    } else {
        launch_teams(writer, lane_axis, rows, length);
    }
    writer_finish(writer, "common/rows.cl");
}

static void write_points(struct writer *writer) {
    const struct group *group = writer->group;
    int last = choose_lanes(writer, ROLE_OUTER);
    int64_t points = group_count(group, ROLE_OUTER),
            columns = last < 0 ? 1 : group->domain.dims[last];
    write_expression(writer, BY_POINT, last);
    pass_index(writer, "columns", columns);
    if (is_cpu(writer->planner->target)) {
        int64_t depth = group_count(group, ROLE_INNER);
        int64_t span = ROUND_UP(CEIL_DIV(CPU_SPAN, depth), writer->lanes);
        pass_index(writer, "span", span);
        launch_units(writer, points / columns * CEIL_DIV(columns, span),
                     MIN(columns, span) * depth);
    } else {
        pass_index(writer, "points", points);
        launch_items(writer, points / writer->lanes);
    }
    writer_finish(writer, "common/points.cl");
}

void write_fused(struct planner *planner, const struct group *group) {
    struct writer writer;
    writer_init(&writer, planner, group, group->reduces ? "reduce" : "map");
    if (group->scatter) write_scatter_epilogue(&writer);
    if (group->reduces && (memory_runs_along_rows(group) || has_long_rows(group, planner->target)))
        write_rows(&writer);
    else write_points(&writer);
}
