#include "daemon/compiler/compile.h"

#include "daemon/compiler/codegen/block_launches.h"
#include "daemon/compiler/codegen/launches.h"
#include "daemon/compiler/codegen/loop_layout.h"
#include "daemon/compiler/codegen/recurrence_launch.h"
#include "daemon/compiler/codegen/updates.h"
#include "daemon/compiler/interpreter/interpreter.h"
#include "daemon/compiler/templates/template.h"

static void write_group(struct planner *planner, const struct group *group) {
    size_t first = planner->plan->launches.count;
    if (group->product || is_product(group->result->primitive)) write_product(planner, group);
    else if (group->root) write_fused(planner, group);
    else if (group->result->primitive == PACK) write_pack(planner, group);
    else if (group->result->primitive == PACK_BLOCKS) write_pack_blocks(planner, group);
    else if (group->result->primitive == DEQUANTIZE) write_dequantize(planner, group);
    else if (group->result->primitive == RECURRENCE) write_recurrence(planner, group);
    else write_line_kernel(planner, group);
    add_launches_to_loop(planner, group->result->loop, first);
}

bool plan_init(struct plan *plan, struct graph *graph, const node_list *results,
               const struct compile_options *options, const struct listing *listing) {
    *plan = (struct plan){0};
    struct compilation compilation = {graph, results, options};
    if (!run_passes(&compilation, listing)) return false;

    struct planner planner;
    planner_init(&planner, plan, graph, results, options);
    lay_out_loops(&planner, &compilation.groups);
    lay_out_updates(&planner, &compilation.groups);
    size_t count = 0;
    struct group_launch *launches =
        ARENA_NEW(&graph->arena, struct group_launch, compilation.groups.count);
    for (size_t i = 0; i < compilation.groups.count; i++) {
        const struct group *group = compilation.groups.items[i];
        if (group->is_absorbed) continue;
        launch_list *list = group->result->constant ? &plan->setup : &plan->launches;
        write_group(&planner, group);
        launches[count++] = (struct group_launch){group, list, list->count - 1};
    }
    if (options->is_compiled) interpret_missing_kernels(&planner, launches, count, options);
    elide_copies(&planner);
    planner_finish(&planner);
    return true;
}
