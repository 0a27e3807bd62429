#include "daemon/compiler/codegen/plan.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/compiler/codegen/writer.h"
#include "daemon/compiler/ir/print.h"
#include "daemon/compiler/passes/fuse.h"
#include "daemon/compiler/passes/lifetimes.h"
#include "daemon/compiler/passes/products.h"
#include "daemon/compiler/passes/projections.h"
#include "daemon/compiler/passes/reductions.h"
#include "daemon/compiler/passes/share.h"

static size_t stored_size(const struct node *node) {
    return count_of(node) * type_size(node->stored);
}

static int32_t add_buffer(struct planner *planner, const struct node *node, struct buffer buffer) {
    buffer.size = stored_size(node);
    LIST_ADD(&planner->plan->arena, planner->plan->buffers, buffer);
    planner->buffers[node->id] = (int32_t)planner->plan->buffers.count;
    return planner->buffers[node->id] - 1;
}

static struct buffer literal_buffer(struct plan *plan, const struct node *node) {
    void *bytes = arena_allocate(&plan->arena, 1, stored_size(node));
    if (node->data.bytes) memcpy(bytes, node->data.bytes, stored_size(node));
    else
        for (int64_t i = 0; i < count_of(node); i++)
            scalar_write(node->type, node->known[i], bytes, i);
    struct buffer buffer = {SPACE_FIXED, .bytes = bytes};
    digest_add(&buffer.key, bytes, stored_size(node));
    return buffer;
}

int32_t planner_buffer(struct planner *planner, const struct node *node) {
    if (planner->buffers[node->id]) return planner->buffers[node->id] - 1;
    struct buffer buffer = {node->constant ? SPACE_FIXED : SPACE_SCRATCH};
    if (node->primitive == INPUT) buffer = (struct buffer){SPACE_VALUE, .index = node->input};
    if (node->primitive == LITERAL) buffer = literal_buffer(planner->plan, node);
    if (node->primitive == NONCE)
        buffer = (struct buffer){SPACE_HEADER, .offset = offsetof(struct job_header, nonce)};
    if (node->primitive == WEIGHT) {
        buffer.bytes = node->data.bytes;
        buffer.bytes_outlive_plan = true;
        buffer.key = *node->data.digest;
    }
    return add_buffer(planner, node, buffer);
}

// A computed constant is known by the launches that compute it, whichever plan they are part of.
static void derive_keys(struct plan *plan) {
    // Given bytes are hashed from another start, or a client could pass a recipe off as its result.
    static const char computed[] = "computed";
    for (size_t n = 0; n < plan->setup.count; n++) {
        const struct launch *launch = &plan->setup.items[n];
        struct text recipe = {0};
        if (launch->source) text_add(&recipe, "%s", launch->source);
        else text_add_bytes(&recipe, launch->library, sizeof *launch->library);
        text_add(&recipe, "%zu %zu", launch->groups, plan->buffers.items[launch->writes].size);
        for (size_t i = 0; i < launch->arguments.count; i++) {
            const struct argument *argument = &launch->arguments.items[i];
            text_add_bytes(&recipe, &argument->value, sizeof argument->value);
            if (argument->buffer != NOT_A_BUFFER)
                text_add_bytes(&recipe, &plan->buffers.items[argument->buffer].key,
                               sizeof(struct digest));
        }
        struct digest *key = &plan->buffers.items[launch->writes].key;
        *key = digest_of(computed, sizeof computed);
        digest_add(key, recipe.characters, recipe.length);
        text_deinit(&recipe);
    }
}

static void place_buffers(struct plan *plan, struct arena *temporary) {
    struct lifetime *lifetimes = ARENA_NEW(temporary, struct lifetime, plan->buffers.count);
    struct lifetime **by_buffer = ARENA_NEW(temporary, struct lifetime *, plan->buffers.count);
    bool *counted = ARENA_NEW(temporary, bool, plan->buffers.count);
    size_t count = 0;
    for (size_t n = 0; n < plan->launches.count; n++) {
        const struct launch *launch = &plan->launches.items[n];
        for (size_t i = 0; i < launch->arguments.count; i++) {
            int32_t index = launch->arguments.items[i].buffer;
            if (index == NOT_A_BUFFER) continue;
            const struct buffer *buffer = &plan->buffers.items[index];
            plan->uses_header |= buffer->space == SPACE_HEADER;
            if (buffer->space == SPACE_FIXED && !counted[index]) plan->fixed_size += buffer->size;
            counted[index] = true;
            if (buffer->space != SPACE_SCRATCH) continue;
            if (!by_buffer[index]) {
                by_buffer[index] = &lifetimes[count++];
                *by_buffer[index] = (struct lifetime){buffer->size, n};
            }
            by_buffer[index]->last = n;
        }
    }
    plan->scratch_size = place_lifetimes(lifetimes, count);
    for (size_t i = 0; i < plan->buffers.count; i++)
        if (by_buffer[i]) plan->buffers.items[i].offset = by_buffer[i]->offset;
}

static void write_group(struct planner *planner, const struct group *group) {
    if (group->product) write_product(planner, group);
    else if (group->root) write_fused(planner, group);
    else if (group->result->primitive == MATMUL) write_library_product(planner, group);
    else if (group->result->primitive == PACK) write_pack(planner, group);
    else write_line_kernel(planner, group);
}

// Where f32 operands were narrowed, the result is too. Batched products are left out: they are
// mostly attention scores, whose masks lie beyond the range of f16.
static void narrow_result(const struct group *group) {
    const struct node *product = group->product;
    struct node *result = group->result;
    if (product && on_tensor_cores(product) && product->type == CLD_F32 &&
        batch_count(product) == 1 && result->stored == CLD_F32 && !result->is_result)
        result->stored = CLD_F16;
}

struct preparation {
    struct graph *graph;
    const node_list *results;
    const struct compile_options *options;
    node_list order;
};

// The passes that can fail.
static void prepare(void *context) {
    struct preparation *preparation = context;
    struct graph *graph = preparation->graph;
    const struct target *target = preparation->options->target;
    node_list order = graph_order(graph, preparation->results);
    for (size_t n = 0; n < order.count && !target->has_f64; n++) {
        if (order.items[n]->type != CLD_F64) continue;
        graph->label = order.items[n]->label;
        graph_fail(graph, CLD_UNSUPPORTED, "f64 needs the extension cl_khr_fp64, which %s lacks",
                   target->name);
    }
    share_equal_nodes(graph, &order);
    order = graph_order(graph, preparation->results);
    merge_projections(graph, &order);
    choose_product_kernels(graph, preparation->results, preparation->options);
    order = graph_order(graph, preparation->results);
    split_long_reductions(graph, &order, target);
    preparation->order = graph_order(graph, preparation->results);
}

bool plan_init(struct plan *plan, struct graph *graph, const node_list *results,
               const struct compile_options *options, struct text *listing) {
    *plan = (struct plan){0};
    struct preparation preparation = {graph, results, options};
    if (!graph_attempt(graph, prepare, &preparation)) return false;
    if (listing) graph_print(listing, &preparation.order);

    struct planner planner = {plan, graph, options->target,
                              ARENA_NEW(&graph->arena, int32_t, graph->node_count)};
    for (size_t i = 0; i < results->count; i++) {
        const struct node *node = results->items[i];
        LIST_ADD(&plan->arena, plan->results, {node->type, node->shape, stored_size(node)});
        add_buffer(&planner, node, (struct buffer){SPACE_RESULT, .index = i});
    }
    group_list groups = fuse(graph, &preparation.order);
    for (size_t i = 0; i < groups.count; i++) narrow_result(groups.items[i]);
    for (size_t i = 0; i < groups.count && !options->target->vector_bytes; i++)
        group_block_transposition(groups.items[i]);
    for (size_t i = 0; i < groups.count; i++) write_group(&planner, groups.items[i]);
    derive_keys(plan);
    place_buffers(plan, &graph->arena);
    return true;
}

void plan_deinit(struct plan *plan) { arena_deinit(&plan->arena); }
