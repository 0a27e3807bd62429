// Launches for groups of elementwise work and reductions.
#include <stdlib.h>

#include "daemon/compiler/codegen/expression.h"
#include "daemon/compiler/codegen/launches.h"
#include "daemon/compiler/codegen/vectorization.h"

enum {
    SHORTEST_SHARED_ROW = 8,
    CPU_ITEM_ELEMENTS = 8192, // Enough to hide the cost of starting a work-item.
    CPU_SPAN = 2048,
    STEPS_AT_ONCE = 8, // Of a GPU's work-item through a long reduction.
};

// Work-items do well to share a row when memory runs along it. Otherwise neighbours should take
// different rows.
static bool memory_runs_along_rows(const struct group *group) {
    int inner = last_with_role(group, ROLE_INNER);
    if (last_with_role(group, ROLE_OUTER) < 0) return true;
    if (group->domain.dims[inner] < SHORTEST_SHARED_ROW) return false;
    for (size_t i = 0; i < group->terms.count; i++) {
        const struct term *term = group->terms.items[i];
        // Positions that reach beyond a row are those of a table, and no mere coordinates.
        bool reads =
            term->kind == TERM_LOAD ||
            (term->kind == TERM_POSITION && count_of(term->node) > group_count(group, ROLE_INNER));
        if (reads && llabs(term->access.strides[inner]) == 1) return true;
    }
    return false;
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

// Teams combine their totals in a tree, in a fixed amount of local memory.
static int64_t largest_team(const struct target *target) {
    int64_t size = 256;
    while (size > target->max_group_size) size /= 2;
    return size;
}

// A team is as small as can hold its row, and small teams share a work-group.
static void launch_teams(struct writer *writer, int lane_axis, int64_t rows, int64_t length) {
    enum { STEPS = 4, USUAL_GROUP = 128, FEW_TERMS = 48, FEW_ITEMS_PER_UNIT = 768 };
    const struct target *target = writer->planner->target;
    int64_t limit = largest_team(target), team = 1, each = (int64_t)STEPS * writer->lanes;
    while (team < limit && team * each < length) team *= 2;
    bool is_long = team * each < length;
    bool is_eager = !target->has_few_registers && writer->group->terms.count <= FEW_TERMS &&
                    rows * team <= (int64_t)FEW_ITEMS_PER_UNIT * target->compute_units;
    write_expression(writer,
                     is_long    ? BY_LONG_ROW
                     : is_eager ? BY_EAGER_ROW
                                : BY_SHORT_ROW,
                     lane_axis);
    define_number(writer, "STEPS", is_long ? STEPS_AT_ONCE : STEPS);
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

// The work-items that share a reduction across memory: enough to keep a GPU busy, as long as a
// work-group still reads whole sectors, and always enough to keep it short.
static int64_t team_for_columns(const struct group *group, int64_t vectors,
                                const struct target *target) {
    enum { LEAST_LENGTH = 32, FEWEST_STEPS = 4, ITEMS_PER_UNIT = 1024, LEAST_WIDTH = 4 };
    int64_t length = group_count(group, ROLE_INNER), limit = largest_team(target), team = 1;
    if (is_cpu(target) || length < LEAST_LENGTH) return 1;
    while (2 * team * MIN(vectors, LEAST_WIDTH) <= limit && 2 * team * FEWEST_STEPS <= length &&
           team * vectors < (int64_t)ITEMS_PER_UNIT * target->compute_units)
        team *= 2;
    while (team < limit && team * LONGEST_COLUMN < length) team *= 2;
    return team;
}

static void write_columns(struct writer *writer, int lane_axis, int64_t team) {
    const struct group *group = writer->group;
    int64_t points = group_count(group, ROLE_OUTER), size = largest_team(writer->planner->target);
    write_expression(writer, BY_COLUMN, lane_axis);
    define_number(writer, "STEPS", STEPS_AT_ONCE);
    define(writer, "TEAM_SIZE", pass_index(writer, "team", team));
    pass_index(writer, "columns", group->domain.dims[lane_axis]);
    pass_index(writer, "points", points);
    pass_index(writer, "length", group_count(group, ROLE_INNER));
    writer->launch.group_size = size;
    writer->launch.groups = CEIL_DIV(points / writer->lanes, size / team);
    writer_finish(writer, "gpu/columns.cl");
}

static void write_points(struct writer *writer, int last) {
    const struct group *group = writer->group;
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
    if (group->reduces && memory_runs_along_rows(group)) {
        write_rows(&writer);
        return;
    }
    int last = choose_lanes(&writer, ROLE_OUTER);
    int64_t vectors = group_count(group, ROLE_OUTER) / writer.lanes;
    int64_t team = team_for_columns(group, vectors, planner->target);
    if (team > 1) write_columns(&writer, last, team);
    else write_points(&writer, last);
}
