#include "daemon/compiler/codegen/planner.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/compiler/codegen/lifetimes.h"

static size_t stored_size(const struct node *node) {
    return count_of(node) * type_size(node->stored);
}

static int32_t add_buffer(struct planner *planner, const struct node *node, struct buffer buffer) {
    buffer.size = stored_size(node);
    LIST_ADD(&planner->graph->arena, planner->plan->buffers, buffer);
    planner->buffers[node->id] = (int32_t)planner->plan->buffers.count;
    return planner->buffers[node->id] - 1;
}

void planner_init(struct planner *planner, struct plan *plan, struct graph *graph,
                  const node_list *results, const struct compile_options *options) {
    *planner = (struct planner){plan, graph, options->target, options,
                                ARENA_NEW(&graph->arena, int32_t, graph->node_count)};
    for (size_t i = 0; i < results->count; i++) {
        const struct node *node = results->items[i];
        LIST_ADD(&plan->arena, plan->results, {node->type, node->shape, stored_size(node)});
        add_buffer(planner, node, (struct buffer){BUFFER_RESULT, .index = i});
    }
}

static struct buffer literal_buffer(struct plan *plan, const struct node *node) {
    void *bytes = arena_allocate(&plan->arena, 1, stored_size(node));
    if (node->data.bytes) memcpy(bytes, node->data.bytes, stored_size(node));
    else
        for (int64_t i = 0; i < count_of(node); i++)
            scalar_write(node->type, node->known[i], bytes, i);
    struct buffer buffer = {BUFFER_CONSTANT, .bytes = bytes};
    digest_add(&buffer.key, bytes, stored_size(node));
    return buffer;
}

int32_t planner_buffer(struct planner *planner, const struct node *node) {
    if (planner->buffers[node->id]) return planner->buffers[node->id] - 1;
    struct buffer buffer = {node->constant ? BUFFER_CONSTANT : BUFFER_SCRATCH};
    if (node->primitive == INPUT) buffer = (struct buffer){BUFFER_VALUE, .index = node->input};
    if (node->primitive == LITERAL) buffer = literal_buffer(planner->plan, node);
    if (node->primitive == RANGE) {
        struct layout zeros;
        buffer.whole = 1 + planner_buffer(planner, memory_of(node->operands[0], &zeros));
        buffer.offset = zeros.offset * sizeof(float);
    }
    if (node->primitive == NONCE)
        buffer = (struct buffer){BUFFER_HEADER, .offset = offsetof(struct job_header, nonce)};
    if (node->primitive == WEIGHT) {
        buffer.bytes = node->data.bytes;
        buffer.bytes_outlive_plan = true;
        buffer.key = *node->data.digest;
    }
    return add_buffer(planner, node, buffer);
}

// Setup runs outside any job, and so has no scratch block. What a setup launch needs for itself is
// a constant that no job reads, which is freed after the launch.
static void allocate_setup_scratch(struct plan *plan) {
    for (size_t n = 0; n < plan->setup.count; n++) {
        const struct launch *launch = &plan->setup.items[n];
        for (size_t i = 0; i < launch->arguments.count; i++) {
            int32_t index = launch->arguments.items[i].buffer;
            if (index != NOT_A_BUFFER && plan->buffers.items[index].kind == BUFFER_SCRATCH)
                plan->buffers.items[index].kind = BUFFER_CONSTANT;
        }
    }
}

// Most setup launches share a few kernels, whose sources are long.
struct hashed_source {
    const char *source;
    struct digest digest;
};

static struct digest kernel_digest(const struct launch *launch, struct hashed_source *known,
                                   size_t count) {
    if (!launch->source) return digest_of(launch->library, sizeof *launch->library);
    struct hashed_source *found = known;
    while (found + 1 < known + count && found->source && found->source != launch->source) found++;
    if (found->source != launch->source)
        *found = (struct hashed_source){launch->source,
                                        digest_of(launch->source, strlen(launch->source))};
    return found->digest;
}

// A computed constant is known by the launches that compute it, whichever plan they are part of.
static void derive_keys(struct plan *plan) {
    // Given bytes are hashed without this prefix. Otherwise a client could send a recipe as a
    // weight, and so take the key of that recipe's result.
    static const char computed[] = "computed";
    const struct digest prefix = digest_of(computed, sizeof computed);
    struct hashed_source known[16] = {0};
    struct text recipe = {0};
    for (size_t n = 0; n < plan->setup.count; n++) {
        const struct launch *launch = &plan->setup.items[n];
        const struct digest kernel = kernel_digest(launch, known, LENGTH(known));
        const size_t sizes[] = {launch->groups, plan->buffers.items[launch->writes].size};
        recipe.length = 0;
        text_add_bytes(&recipe, &kernel, sizeof kernel);
        text_add_bytes(&recipe, sizes, sizeof sizes);
        for (size_t i = 0; i < launch->arguments.count; i++) {
            const struct argument *argument = &launch->arguments.items[i];
            text_add_bytes(&recipe, &argument->value, sizeof argument->value);
            if (argument->buffer != NOT_A_BUFFER)
                text_add_bytes(&recipe, &plan->buffers.items[argument->buffer].key,
                               sizeof(struct digest));
        }
        struct digest *key = &plan->buffers.items[launch->writes].key;
        *key = prefix;
        digest_add(key, recipe.characters, recipe.length);
    }
    text_deinit(&recipe);
}

static void mark_repeated_launches(struct plan *plan) {
    for (size_t i = 0; i < plan->loops.count; i++)
        for (size_t n = plan->loops.items[i]->first; n < plan->loops.items[i]->end; n++)
            plan->launches.items[n].loop = plan->loops.items[i];
}

// The lifetimes of the scratch buffers, in the order of their first use.
struct scratch_uses {
    struct lifetime *lifetimes, **by_buffer;
    size_t count;
};

// A buffer from before a loop lives through all its trips.
static void use_scratch(struct scratch_uses *uses, const struct plan *plan, int32_t index,
                        size_t launch) {
    if (plan->buffers.items[index].whole) index = plan->buffers.items[index].whole - 1;
    if (!uses->by_buffer[index]) {
        uses->by_buffer[index] = &uses->lifetimes[uses->count++];
        *uses->by_buffer[index] = (struct lifetime){plan->buffers.items[index].size, launch};
    }
    struct lifetime *lifetime = uses->by_buffer[index];
    lifetime->last = MAX(lifetime->last, launch);
    for (const struct plan_loop *loop = plan->launches.items[launch].loop;
         loop && lifetime->first <= loop->first; loop = loop->outer)
        lifetime->last = MAX(lifetime->last, loop->end - 1);
}

// What does not fit the blocks goes into the last, which the driver then refuses.
static void cut_scratch(struct plan *plan, const struct scratch_uses *uses, size_t block_size) {
    for (size_t i = 0; i < plan->buffers.count; i++) {
        struct buffer *buffer = &plan->buffers.items[i];
        const struct lifetime *lifetime =
            uses->by_buffer[buffer->whole ? buffer->whole - 1 : (int32_t)i];
        if (!lifetime) continue;
        buffer->index = MIN(lifetime->offset / block_size, MOST_SCRATCH_BLOCKS - 1);
        size_t start = lifetime->offset - buffer->index * block_size;
        size_t *size = &plan->scratch_blocks[buffer->index];
        buffer->offset += start;
        *size = MAX(*size, start + ROUND_UP(lifetime->size, BUFFER_ALIGNMENT));
    }
    for (size_t i = 0; i < MOST_SCRATCH_BLOCKS; i++) plan->scratch_size += plan->scratch_blocks[i];
}

static void place_buffers(struct plan *plan, const struct target *target, struct arena *temporary) {
    struct scratch_uses uses = {ARENA_NEW(temporary, struct lifetime, plan->buffers.count),
                                ARENA_NEW(temporary, struct lifetime *, plan->buffers.count)};
    bool *counted = ARENA_NEW(temporary, bool, plan->buffers.count);
    for (size_t n = 0; n < plan->launches.count; n++) {
        const struct launch *launch = &plan->launches.items[n];
        for (const struct plan_loop *loop = launch->loop; loop && loop->first == n;
             loop = loop->outer)
            for (size_t i = 0; i < loop->stacks.count; i++)
                use_scratch(&uses, plan, loop->stacks.items[i], n);
        for (size_t i = 0; i < launch->arguments.count; i++) {
            int32_t index = launch->arguments.items[i].buffer;
            if (index == NOT_A_BUFFER) continue;
            const struct buffer *buffer = &plan->buffers.items[index];
            plan->uses_header |= buffer->kind == BUFFER_HEADER;
            if (buffer->kind == BUFFER_CONSTANT && !counted[index])
                plan->constant_bytes += buffer->size;
            counted[index] = true;
            if (buffer->kind == BUFFER_SCRATCH) use_scratch(&uses, plan, index, n);
        }
    }
    size_t block_size = target->max_allocation ? target->max_allocation : SIZE_MAX / 2;
    block_size -= block_size % BUFFER_ALIGNMENT;
    place_lifetimes(uses.lifetimes, uses.count, block_size);
    cut_scratch(plan, &uses, block_size);
}

static void finish_table(struct planner *planner) {
    struct text *bytes = &planner->table_bytes;
    struct buffer *buffer = &planner->plan->buffers.items[planner->table - 1];
    buffer->size = bytes->length;
    buffer->bytes = arena_duplicate(&planner->plan->arena, bytes->characters, bytes->length);
    digest_add(&buffer->key, buffer->bytes, buffer->size);
    text_deinit(bytes);
}

// These lists have grown in the graph's arena, which spares the plan their earlier copies.
static void move_lists(struct plan *plan) {
#define MOVE(arena, list)                                                                          \
    (list).items = arena_duplicate(arena, (list).items, (list).count * sizeof *(list).items)
    MOVE(&plan->arena, plan->buffers);
    MOVE(&plan->arena, plan->launches);
    MOVE(&plan->setup_arena, plan->setup);
#undef MOVE
}

void planner_finish(struct planner *planner) {
    for (size_t i = 0; i < LENGTH(planner->spare_texts); i++) text_deinit(&planner->spare_texts[i]);
    move_lists(planner->plan);
    if (planner->table) finish_table(planner);
    allocate_setup_scratch(planner->plan);
    derive_keys(planner->plan);
    mark_repeated_launches(planner->plan);
    place_buffers(planner->plan, planner->target, &planner->graph->arena);
}
