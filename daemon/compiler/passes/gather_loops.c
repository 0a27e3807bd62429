// Makes the groups of each loop's body consecutive, so that a plan can repeat them as one range.
// They move to just before the loop's end, which is behind all that they read.
#include "daemon/compiler/ir/loop.h"
#include "daemon/compiler/passes/pipeline.h"

bool gather_loop_bodies(struct compilation *compilation) {
    struct graph *graph = compilation->graph;
    bool has_loops = false;
    for (size_t n = 0; n < compilation->groups.count; n++)
        has_loops |= compilation->groups.items[n]->result->primitive == LOOP_END;
    if (!has_loops) return false;

    group_list outermost = {0};
    group_list *bodies = ARENA_NEW(&graph->arena, group_list, graph->node_count); // By TRIP node.
    for (size_t n = 0; n < compilation->groups.count; n++) {
        struct group *group = compilation->groups.items[n];
        const struct node *result = group->result;
        group_list *list = result->loop ? &bodies[result->loop->trip->id] : &outermost;
        group_list body = {0};
        if (result->primitive == LOOP_END) body = bodies[loop_of(result)->trip->id];
        for (size_t i = 0; i < body.count; i++) LIST_ADD(&graph->arena, *list, body.items[i]);
        LIST_ADD(&graph->arena, *list, group);
    }
    compilation->groups = outermost;
    return true;
}
