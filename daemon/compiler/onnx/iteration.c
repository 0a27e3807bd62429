#include "daemon/compiler/onnx/iteration.h"

#include "daemon/compiler/onnx/container.h"
#include "daemon/compiler/onnx/lower.h"
#include "daemon/compiler/onnx/operator.h"
#include "daemon/compiler/onnx/staged_sequence.h"
#include "daemon/compiler/onnx/trip_count.h"

enum { FEW_TRIPS = 4 }; // So few are unrolled, which lets them fuse and fold.

// How far an iteration has been lowered.
struct progress {
    const struct iteration *iteration;
    struct graph *graph;
    struct lowering *lowering;
    int64_t done;        // Trips.
    tensor goes_on;      // After those trips.
    node_list *pieces;   // For each row: the pieces of its stack so far.
    bool prefers_stages; // To further unrolling.
};

tensor row_at(tensor x, tensor number) {
    return number->known ? pick(x, 0, number->known->whole) : gather(x, number, 0);
}

// Stands where a loop has nothing to carry or to stack.
static tensor nothing(const struct progress *progress) { return iota(progress->graph, 0); }

// Whether the state's value of this number is a sequence to which the trips append.
static bool is_extended(const struct iteration *iteration, size_t index) {
    return iteration->state.items[index]->container && iteration->uses[index] == SEQUENCE_EXTENDED;
}

static struct trip lower_trip(const struct progress *progress, tensor index, const tensor *state) {
    const struct iteration *iteration = progress->iteration;
    struct arena *arena = &progress->graph->arena;
    struct trip trip = {
        index, arena_duplicate(arena, state, iteration->state.count * sizeof(tensor)),
        ARENA_NEW(arena, tensor, iteration->row_count), number(progress->graph, CLD_BOOL, 1)};
    struct lowering *lowering = progress->lowering;
    tensor outer = lowering->trip_key;
    tensor spread = integer(progress->graph, 0x2545F4914F6CDD1D); // Odd, so it loses no bits.
    if (!index->known) lowering->trip_key = outer ? add(multiply(outer, spread), index) : index;
    iteration->body(iteration->context, &trip);
    lowering->trip_key = outer;

    for (size_t i = 0; i < iteration->row_count; i++) expect_tensor(trip.rows[i], "a scan output");
    if (count_of(expect_tensor(trip.goes_on, "its condition")) != 1)
        refuse(iteration->call, "its condition is %s, not one number", shape_of(trip.goes_on));
    trip.goes_on = reshape(cast(trip.goes_on, CLD_BOOL), SCALAR);
    return trip;
}

// Unrolled

// Whether to unroll is decided as early as can be, since each stage's plan lowers the unrolled
// trips again. Exporters give a loop that only its condition ends the largest integer as its limit.
static bool unrolls_too_far(const struct progress *progress, size_t nodes_each) {
    int64_t limit = progress->iteration->trips;
    int64_t trips = limit < INT32_MAX ? limit : progress->done + 1;
    size_t nodes = progress->graph->node_count + (trips - progress->done) * nodes_each;
    return trips > MAX_REPEATS || nodes > (size_t)MAX_NODES / 4 * 3;
}

static void unroll_trip(struct progress *progress) {
    const struct iteration *iteration = progress->iteration;
    struct graph *graph = progress->graph;
    check_repeats(iteration->call, progress->done + 1, "unrolled trips");
    size_t nodes = graph->node_count, stages = progress->lowering->stages;
    struct trip trip =
        lower_trip(progress, integer(graph, progress->done++), iteration->state.items);
    for (size_t i = 0; i < iteration->state.count; i++) iteration->state.items[i] = trip.state[i];
    for (size_t i = 0; i < iteration->row_count; i++)
        LIST_ADD(&graph->arena, progress->pieces[i], unsqueeze(trip.rows[i], AXIS(0)));
    progress->goes_on = trip.goes_on;
    progress->prefers_stages |= !trip.goes_on->known || progress->lowering->stages != stages ||
                                unrolls_too_far(progress, graph->node_count - nodes);
}

// In the plan

static bool is_like(tensor a, tensor b) {
    return !a->container && a->type == b->type && shape_equal(&a->shape, &b->shape);
}

// The trips that are left, or 0 if the plan cannot repeat them.
static int64_t trips_in_plan(struct progress *progress, const struct loop_body *body) {
    for (size_t i = 0; i < body->first.count; i++)
        if (!is_like(body->next.items[i], body->first.items[i])) return 0;
    int64_t most = progress->iteration->trips - progress->done;
    if (body->goes_on->known) return body->goes_on->known->whole ? most : 1;
    int64_t trips = count_trips(progress->lowering, body, most);
    progress->prefers_stages |= !trips;
    return trips;
}

// Adds a value of the state to those that the loop carries, and returns it as the body gets it. Of
// a sequence that grows, the loop carries the length.
static tensor carry_into_body(const struct progress *progress, struct loop_body *body,
                              size_t index) {
    struct graph *graph = progress->graph;
    tensor x = progress->iteration->state.items[index];
    bool grows = is_extended(progress->iteration, index);
    tensor first = grows ? sequence_length(x) : x->container ? nothing(progress) : x;
    tensor carried = loop_carry(body->loop, first);
    LIST_ADD(&graph->arena, body->first, first);
    LIST_ADD(&graph->arena, body->carried, carried);
    if (!grows) return x->container ? x : carried;
    struct hidden_items hidden = {carried};
    return sequence_new(graph, arena_duplicate(&graph->arena, &hidden, sizeof hidden));
}

// Adds the next value of the state. What a trip appends to a sequence becomes one more of the
// `rows`. False if it cannot.
static bool carry_out_of_body(const struct progress *progress, struct loop_body *body, size_t index,
                              tensor next, node_list *rows) {
    struct arena *arena = &progress->graph->arena;
    if (is_extended(progress->iteration, index)) {
        tensor run = runs_of(next).count ? one_run_of(next) : nothing(progress);
        if (!run) return false;
        LIST_ADD(arena, *rows, run);
        if (next->container->hidden->is_counted) next = sequence_length(next);
        else next = body->first.items[index] = body->carried.items[index] = nothing(progress);
    } else if (progress->iteration->state.items[index]->container) {
        next = nothing(progress);
    }
    LIST_ADD(arena, body->next, next);
    return true;
}

// Lowers all trips that are left, or else changes nothing but to add nodes that nothing reads.
static void repeat_in_plan(void *context, const struct loop *loop) {
    struct progress *progress = context;
    const struct iteration *iteration = progress->iteration;
    struct arena *arena = &progress->graph->arena;
    size_t count = iteration->state.count;
    struct loop_body body = {loop};
    tensor *state = ARENA_NEW(arena, tensor, count);
    for (size_t i = 0; i < count; i++) state[i] = carry_into_body(progress, &body, i);
    tensor number = progress->done ? plus(loop->trip, (double)progress->done) : loop->trip;
    struct trip trip = lower_trip(progress, number, state);
    node_list rows = {0};
    for (size_t i = 0; i < iteration->row_count; i++) LIST_ADD(arena, rows, trip.rows[i]);
    for (size_t i = 0; i < count; i++)
        if (!carry_out_of_body(progress, &body, i, trip.state[i], &rows)) return;
    body.goes_on = trip.goes_on;
    int64_t trips = trips_in_plan(progress, &body);
    if (trips <= FEW_TRIPS) return;

    node_list values = {0};
    for (size_t i = 0; i < count + rows.count; i++)
        LIST_ADD(arena, values, i < count ? body.next.items[i] : rows.items[i - count]);
    tensor *results = loop_end(loop, trips, &body.carried, &values);
    tensor *appended = results + count + iteration->row_count;
    for (size_t i = 0; i < count; i++) {
        tensor before = iteration->state.items[i];
        if (is_extended(iteration, i)) results[i] = with_run(before, merge_axes(*appended++, 0, 2));
        else if (before->container) results[i] = before;
    }
    for (size_t i = 0; i < count; i++) iteration->state.items[i] = results[i];
    for (size_t i = 0; i < iteration->row_count; i++)
        LIST_ADD(arena, progress->pieces[i], results[count + i]);
    progress->done = iteration->trips;
}

// In stages

// What the job keeps from trip to trip: these two, and then the iteration's state. A sequence that
// grows takes two places there, and has its stacks behind those of the rows.
enum { STATUS, NUMBER, OWN_STATE };
// The status, which is read back, is this or else the length of the stacks. Without stacks the
// length is 0, so that the plans after the loop are the same for any number of trips.
enum { GOES_ON = -1 };

// `sequences` has an entry for each value of the state, which counts if that value is extended.
static node_list staged_state(const struct progress *progress, tensor done, tensor goes_on,
                              const tensor *state, const struct staged_sequence *sequences) {
    const struct iteration *iteration = progress->iteration;
    struct graph *graph = progress->graph;
    goes_on = binary(AND, goes_on, less(done, integer(graph, iteration->trips)));
    node_list all = {0};
    LIST_ADD(&graph->arena, all,
             where(goes_on, like(done, GOES_ON), iteration->row_count ? done : like(done, 0)));
    LIST_ADD(&graph->arena, all, done);
    for (size_t i = 0; i < iteration->state.count; i++) {
        if (is_extended(iteration, i)) {
            LIST_ADD(&graph->arena, all, sequences[i].state.totals);
            LIST_ADD(&graph->arena, all, sequences[i].state.sample);
        } else if (!iteration->state.items[i]->container) {
            if (state[i]->container || state[i]->type != iteration->state.items[i]->type)
                refuse(iteration->call, "a value that it carries changes its type");
            LIST_ADD(&graph->arena, all, state[i]);
        }
    }
    return all;
}

// The reverse of staged_state. Containers stay as they were before the loop.
static void take_staged_state(const struct progress *progress, const struct staged_loop *loop,
                              struct staged_sequence *sequences) {
    const struct iteration *iteration = progress->iteration;
    const tensor *next = loop->state.items + OWN_STATE;
    size_t stack = loop->first_value + iteration->row_count;
    for (size_t i = 0; i < iteration->state.count; i++) {
        tensor *x = &iteration->state.items[i];
        if (!(*x)->container) *x = *next++;
        if (!is_extended(iteration, i)) continue;
        sequences[i] =
            (struct staged_sequence){.lowering = progress->lowering, *x, stack, {next[0], next[1]}};
        next += 2;
        stack += SEQUENCE_STACKS;
    }
}

static _Noreturn void stage_trip(const struct progress *progress, const struct staged_loop *loop,
                                 struct staged_sequence *sequences) {
    const struct iteration *iteration = progress->iteration;
    struct arena *arena = &progress->graph->arena;
    tensor number = loop->state.items[NUMBER];
    tensor *state = ARENA_NEW(arena, tensor, iteration->state.count);
    for (size_t i = 0; i < iteration->state.count; i++)
        state[i] =
            is_extended(iteration, i) ? sequence_in_trip(&sequences[i]) : iteration->state.items[i];
    struct trip trip = lower_trip(progress, number, state);

    tensor *pieces = ARENA_NEW(arena, tensor, loop->stacks.count), *piece = pieces;
    for (size_t i = 0; i < iteration->row_count; i++) {
        if (!is_like(trip.rows[i], pick(loop->stacks.items[i], 0, 0)))
            refuse(iteration->call, "a scan output changes its type or its shape, to %s %s",
                   type_name(trip.rows[i]->type), shape_of(trip.rows[i]));
        *piece++ = trip.rows[i];
    }
    for (size_t i = 0; i < iteration->state.count; i++) {
        if (!is_extended(iteration, i)) continue;
        sequences[i].state = sequence_after_trip(&sequences[i], trip.state[i], piece);
        piece += SEQUENCE_STACKS;
    }
    node_list next = staged_state(progress, plus(number, 1), trip.goes_on, trip.state, sequences);
    lowering_end_trip(progress->lowering, loop, pieces, &next);
}

// At least one trip has been unrolled, which gives the rows their shapes.
static void repeat_in_stages(struct progress *progress) {
    const struct iteration *iteration = progress->iteration;
    struct graph *graph = progress->graph;
    node_list *pieces = progress->pieces;
    struct staged_sequence *sequences =
        ARENA_NEW(&graph->arena, struct staged_sequence, iteration->state.count);
    struct staged_loop loop = {0};
    for (size_t i = 0; i < iteration->row_count; i++)
        LIST_ADD(&graph->arena, loop.stacks, concat(pieces[i].items, pieces[i].count, 0));
    for (size_t i = 0; i < iteration->state.count; i++) {
        if (!is_extended(iteration, i)) continue;
        sequences[i].state = first_sequence_state(graph);
        for (int j = 0; j < SEQUENCE_STACKS; j++)
            LIST_ADD(&graph->arena, loop.stacks, nothing(progress));
    }
    loop.state = staged_state(progress, integer(graph, progress->done), progress->goes_on,
                              iteration->state.items, sequences);
    int64_t status = lowering_enter_loop(progress->lowering, &loop);
    take_staged_state(progress, &loop, sequences);
    if (status == GOES_ON) stage_trip(progress, &loop, sequences);

    for (size_t i = 0; i < iteration->state.count; i++)
        if (is_extended(iteration, i)) iteration->state.items[i] = sequence_so_far(&sequences[i]);
    for (size_t i = 0; i < iteration->row_count; i++) {
        struct shape shape = loop.stacks.items[i]->shape;
        shape.dims[0] = status;
        pieces[i].items[0] =
            graph_input(graph, loop.first_value + i, loop.stacks.items[i]->type, shape);
        pieces[i].count = 1;
    }
    progress->done = iteration->trips;
}

// The choice

static bool must_unroll(const struct progress *progress) {
    const struct iteration *iteration = progress->iteration;
    for (size_t i = 0; i < iteration->state.count; i++) {
        const struct container *container = iteration->state.items[i]->container;
        if (container && (!container->is_sequence || !iteration->uses ||
                          iteration->uses[i] == SEQUENCE_REPLACED))
            return true;
    }
    return progress->lowering->model->has_gradients;
}

// Lowers at least one trip. False if there is none left. The plan gets a second chance, since the
// first trip often broadcasts a state to its lasting shape.
static bool advance(struct progress *progress) {
    int64_t left = progress->iteration->trips - progress->done, done = progress->done;
    const union scalar *goes_on = progress->goes_on->known;
    if (left <= 0 || (goes_on && !goes_on->whole)) return false;
    bool may_repeat = !must_unroll(progress);
    if (may_repeat && goes_on && done < 2 && left > FEW_TRIPS)
        lowering_try_loop(progress->lowering, repeat_in_plan, progress);
    if (progress->done > done) return false;

    if (may_repeat && done && progress->prefers_stages) repeat_in_stages(progress);
    else if (lowering_elements(progress->lowering, progress->goes_on)->whole) unroll_trip(progress);
    return progress->done > done;
}

tensor *iterate(const struct iteration *iteration) {
    struct graph *graph = iteration->call->graph;
    struct progress progress = {iteration, graph, iteration->call->lowering,
                                .goes_on = number(graph, CLD_BOOL, 1),
                                ARENA_NEW(&graph->arena, node_list, iteration->row_count)};
    while (advance(&progress)) continue;
    if (!progress.done) return NULL;
    tensor *stacks = ARENA_NEW(&graph->arena, tensor, iteration->row_count);
    for (size_t i = 0; i < iteration->row_count; i++)
        stacks[i] = concat(progress.pieces[i].items, progress.pieces[i].count, 0);
    return stacks;
}
