#include "daemon/compiler/onnx/staged_sequence.h"

#include "daemon/compiler/onnx/lower.h"

enum { ITEMS_STACK, SHAPES_STACK };
// The totals: of items, of the elements in each stack, and of runs that are unlike the sample.
enum { ITEMS, ELEMENTS, SHAPE_WORDS, UNLIKE_RUNS, TOTALS };

// Each item is padded to a GPU's vectors, which must be aligned wherever a trip's piece begins.
static int64_t padded(int64_t elements) {
    enum { VECTOR = 4 };
    return ROUND_UP(elements, VECTOR);
}

static int64_t item_elements(const struct shape *run) {
    return shape_count_over(run, AXES(1, run->rank));
}

// Writing

struct sequence_state first_sequence_state(struct graph *graph) {
    return (struct sequence_state){broadcast(integer(graph, 0), SHAPE(TOTALS)), integer(graph, 0)};
}

static tensor padded_items(tensor run) {
    int64_t elements = item_elements(&run->shape);
    tensor rows = merge_axes(run, 1, rank_of(run));
    return flatten(pad_axis(rows, 1, 0, padded(elements) - elements, like(run, 0)));
}

// The rank, and then the dimensions.
static tensor shape_words(tensor run) {
    int64_t words[MAX_RANK + 4] = {rank_of(run)};
    for (int i = 0; i < rank_of(run); i++) words[1 + i] = size_of(run, i);
    return literal(run->graph, CLD_I64, SHAPE(padded(1 + rank_of(run))), words);
}

struct sequence_state sequence_after_trip(const struct staged_sequence *staged, tensor next,
                                          tensor pieces[SEQUENCE_STACKS]) {
    struct graph *graph = next->graph;
    node_list runs = runs_of(next), stacks[SEQUENCE_STACKS] = {0};
    tensor sample = staged->state.sample;
    int64_t added[TOTALS] = {[ITEMS] = next->container->length};
    for (size_t i = 0; i < runs.count; i++) {
        tensor run = runs.items[i];
        if (!rank_of(sample)) sample = slice(run, 0, 0, 0, 1);
        if (run->type != sample->type)
            graph_refute(graph, "a sequence of %s cannot hold %s", type_name(sample->type),
                         type_name(run->type));
        added[UNLIKE_RUNS] += !has_like_items(sample, run);
        LIST_ADD(&graph->arena, stacks[ITEMS_STACK], padded_items(run));
        LIST_ADD(&graph->arena, stacks[SHAPES_STACK], shape_words(run));
    }
    for (int i = 0; i < SEQUENCE_STACKS; i++)
        pieces[i] = runs.count ? concat(stacks[i].items, runs.count, 0) : iota(graph, 0);
    added[ELEMENTS] = count_of(pieces[ITEMS_STACK]);
    added[SHAPE_WORDS] = count_of(pieces[SHAPES_STACK]);
    return (struct sequence_state){
        add(staged->state.totals, literal(graph, CLD_I64, SHAPE(TOTALS), added)), sample};
}

// Reading

// Takes a run of this shape from the stack at `*start`, and moves that on.
static tensor take_run(tensor stack, int64_t *start, struct shape shape) {
    graph_check_shape(stack->graph, stack->type, &shape);
    int64_t elements = item_elements(&shape), pitch = padded(elements);
    tensor rows = view(stack, (struct layout){SHAPE(shape.dims[0], elements), {pitch, 1}, *start});
    *start += shape.dims[0] * pitch;
    return reshape(rows, shape);
}

static tensor with_unlike_runs(const struct staged_sequence *staged, tensor stack, int64_t count) {
    struct graph *graph = stack->graph;
    if (count > MAX_READBACK)
        graph_fail(graph, CLD_OVER_QUOTA, "it appends too many tensors of different shapes");
    const union scalar *words =
        lowering_elements(staged->lowering, graph_input(graph, staged->first_stack + SHAPES_STACK,
                                                        CLD_I64, SHAPE(count)));
    tensor sequence = staged->first;
    for (int64_t at = 0, start = 0; at < count;) {
        struct shape shape = {0};
        while (shape.rank < words[at].whole && at + 1 + shape.rank < count)
            append_dim(graph, &shape, words[at + 1 + shape.rank].whole);
        sequence = with_run(sequence, take_run(stack, &start, shape));
        at += padded(1 + shape.rank);
    }
    return sequence;
}

tensor sequence_so_far(const struct staged_sequence *staged) {
    tensor sample = staged->state.sample;
    if (!rank_of(sample)) return staged->first;
    const union scalar *totals = lowering_elements(staged->lowering, staged->state.totals);
    tensor stack = graph_input(sample->graph, staged->first_stack + ITEMS_STACK, sample->type,
                               SHAPE(totals[ELEMENTS].whole));
    if (totals[UNLIKE_RUNS].whole)
        return with_unlike_runs(staged, stack, totals[SHAPE_WORDS].whole);
    struct shape shape = sample->shape;
    shape.dims[0] = totals[ITEMS].whole;
    return with_run(staged->first, take_run(stack, &(int64_t){0}, shape));
}

static tensor reveal(const struct hidden_items *hidden) {
    return revealed(sequence_so_far((const struct staged_sequence *)hidden));
}

tensor sequence_in_trip(struct staged_sequence *staged) {
    tensor count = add(sequence_length(staged->first), pick(staged->state.totals, 0, ITEMS));
    staged->hidden = (struct hidden_items){count, .reveal = reveal};
    return sequence_new(count->graph, &staged->hidden);
}
