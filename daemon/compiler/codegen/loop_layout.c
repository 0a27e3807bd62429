#include "daemon/compiler/codegen/loop_layout.h"

#include "daemon/compiler/codegen/lifetimes.h"
#include "daemon/compiler/ir/loop.h"

static struct plan_loop *planned(struct planner *planner, const struct loop *loop) {
    if (!loop) return NULL;
    struct plan *plan = planner->plan;
    if (!planner->loops)
        planner->loops =
            ARENA_NEW(&planner->graph->arena, struct plan_loop *, planner->graph->node_count);
    struct plan_loop **found = &planner->loops[loop->trip->id];
    if (!*found) {
        struct plan_loop *outer = planned(planner, loop->outer);
        *found = ARENA_NEW(&plan->arena, struct plan_loop, 1);
        **found = (struct plan_loop){outer, loop->depth};
        LIST_ADD(&plan->arena, plan->loops, *found);
    }
    return *found;
}

// Returns 1 + the buffer's index, as the planner's `buffers` has it.
static int32_t add_buffer(struct plan *plan, struct buffer buffer) {
    LIST_ADD(&plan->arena, plan->buffers, buffer);
    return (int32_t)plan->buffers.count;
}

static size_t bytes_of(const struct node *node) { return count_of(node) * type_size(node->type); }

static void put_in_part(struct planner *planner, const struct node *node, int32_t whole,
                        size_t offset, struct motion motion) {
    planner->buffers[node->id] =
        add_buffer(planner->plan, (struct buffer){BUFFER_SCRATCH, bytes_of(node), .offset = offset,
                                                  .whole = whole, .motion = motion});
}

// The table has one of a few lengths, so that plans share it.
static void lay_out_trip(struct planner *planner, const struct loop *loop, int64_t trips) {
    int64_t count = 256;
    while (count < trips) count *= 4;
    int64_t *numbers = ARENA_NEW(&planner->plan->arena, int64_t, count);
    for (int64_t i = 0; i < count; i++) numbers[i] = i;
    struct buffer table = {BUFFER_CONSTANT, count * sizeof *numbers, .bytes = numbers,
                           .motion = {sizeof *numbers, loop->depth}};
    digest_add(&table.key, numbers, table.size);
    planner->buffers[loop->trip->id] = add_buffer(planner->plan, table);
}

static void lay_out_loop(struct planner *planner, const struct node *end) {
    struct plan *plan = planner->plan;
    const struct loop *loop = loop_of(end);
    struct plan_loop *range = planned(planner, loop);
    range->trips = end->repeat.trips;
    if (loop->trip->primitive == TRIP) lay_out_trip(planner, loop, range->trips);
    node_list values = loop_values(end);
    for (size_t i = 0; i < end->repeat.carried; i++) {
        int64_t half = (int64_t)ROUND_UP(bytes_of(values.items[i]), BUFFER_ALIGNMENT);
        int32_t halves = add_buffer(plan, (struct buffer){BUFFER_SCRATCH, 2 * half});
        tensor carried = end->operands[i];
        put_in_part(planner, carried->operands[0], halves, 0, (struct motion){0});
        put_in_part(planner, carried, halves, 0, (struct motion){half, loop->depth, true});
        put_in_part(planner, values.items[i], halves, half,
                    (struct motion){-half, loop->depth, true});
    }
    for (size_t i = end->repeat.carried; i < values.count; i++) {
        int64_t row = (int64_t)bytes_of(values.items[i]);
        int32_t stack = add_buffer(plan, (struct buffer){BUFFER_SCRATCH, range->trips * row});
        LIST_ADD(&plan->arena, range->stacks, stack - 1);
        put_in_part(planner, values.items[i], stack, 0, (struct motion){row, loop->depth});
    }
}

static void lay_out_result(struct planner *planner, const struct node *result) {
    const struct node *end = result->operands[0];
    const struct node *value = loop_values(end).items[result->loop_value];
    struct buffer part = planner->plan->buffers.items[planner_buffer(planner, value)];
    put_in_part(planner, result, part.whole, end->repeat.trips % 2 ? part.offset : 0,
                (struct motion){0});
}

void lay_out_loops(struct planner *planner, group_list *groups) {
    size_t kept = 0;
    for (size_t n = 0; n < groups->count; n++) {
        const struct node *result = groups->items[n]->result;
        if (result->primitive == LOOP_END) lay_out_loop(planner, result);
        if (result->primitive == LOOP_RESULT) lay_out_result(planner, result);
        if (!is_loop_primitive(result->primitive)) groups->items[kept++] = groups->items[n];
    }
    groups->count = kept;
}

void add_launches_to_loop(struct planner *planner, const struct loop *loop, size_t first) {
    for (struct plan_loop *range = planned(planner, loop); range; range = range->outer) {
        if (!range->end) range->first = first;
        range->end = planner->plan->launches.count;
    }
}

double group_repeats(struct planner *planner, const struct group *group) {
    return launch_repeats(&(struct launch){.loop = planned(planner, group->result->loop)});
}
