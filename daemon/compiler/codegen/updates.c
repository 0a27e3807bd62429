#include "daemon/compiler/codegen/updates.h"

void lay_out_updates(struct planner *planner, group_list *groups) {
    size_t kept = 0;
    for (size_t n = 0; n < groups->count; n++) {
        struct node *result = groups->items[n]->result, *scatter = under_reshapes(result);
        if (result->is_result && scatter->primitive == SCATTER && !scatter->constant &&
            !planner->buffers[scatter->id])
            planner->buffers[scatter->id] = planner->buffers[result->id];
        else groups->items[kept++] = groups->items[n];
    }
    groups->count = kept;
}

// What the launches after the present one do with a buffer.
struct later_use {
    bool is_used;
    int32_t moved_to; // 1 + the buffer that takes its place, or 0.
};

static void follow_move(const struct later_use *uses, int32_t *buffer) {
    if (*buffer != NOT_A_BUFFER && uses[*buffer].moved_to) *buffer = uses[*buffer].moved_to - 1;
}

static bool elide(struct plan *plan, struct later_use *uses, const struct launch *copy) {
    int32_t source = copy->arguments.items[0].buffer;
    const struct buffer *from = &plan->buffers.items[source];
    const struct buffer *to = &plan->buffers.items[copy->writes];
    if (uses[source].is_used || from->whole || to->whole) return false;
    if (from->kind == BUFFER_SCRATCH) uses[source].moved_to = copy->writes + 1;
    else if (from->kind == BUFFER_VALUE && to->kind == BUFFER_RESULT)
        plan->results.items[to->index].origin = from->index + 1;
    else return false;
    return uses[source].is_used = true;
}

static void remove_launches(struct plan *plan, const bool *removed, struct arena *temporary) {
    size_t *places = ARENA_NEW(temporary, size_t, plan->launches.count + 1), kept = 0;
    for (size_t n = 0; n < plan->launches.count; n++) {
        if (!removed[n]) plan->launches.items[kept++] = plan->launches.items[n];
        places[n + 1] = kept;
    }
    plan->launches.count = kept;
    for (size_t i = 0; i < plan->loops.count; i++) {
        struct plan_loop *loop = plan->loops.items[i];
        loop->first = places[loop->first];
        loop->end = places[loop->end];
    }
}

// It walks backwards, so a chain of scatters ends up in the buffer of the last.
void elide_copies(struct planner *planner) {
    struct plan *plan = planner->plan;
    struct arena *temporary = &planner->graph->arena;
    if (!planner->has_copies) return;
    struct later_use *uses = ARENA_NEW(temporary, struct later_use, plan->buffers.count);
    bool *removed = ARENA_NEW(temporary, bool, plan->launches.count);
    for (size_t n = plan->launches.count; n--;) {
        struct launch *launch = &plan->launches.items[n];
        follow_move(uses, &launch->writes);
        if (launch->is_plain_copy && (removed[n] = elide(plan, uses, launch))) continue;
        for (size_t i = 0; i < launch->arguments.count; i++) {
            int32_t *buffer = &launch->arguments.items[i].buffer;
            if (*buffer != NOT_A_BUFFER) uses[*buffer].is_used = true;
            follow_move(uses, buffer);
        }
    }
    remove_launches(plan, removed, temporary);
}
