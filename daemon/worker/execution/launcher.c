#include "daemon/worker/execution/launcher.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/compiler/codegen/kernel_source.h"

struct bound_launch {
    const struct launch *launch;
    struct kernel *shared, *own;
    struct direct_kernel **direct; // Where the plan's kernels keep it.
    bool has_run;
    struct bound_buffer {
        const struct argument *argument;
        uint64_t memory_id, *start; // As last set on `own`. `start` points into `numbers`.
    } * buffers;
    unsigned buffer_count;
    void *numbers;
    size_t numbers_size;
};

// Returns the count of sources if this source is not among them.
static size_t index_of(const source_list *sources, const char *source) {
    size_t index = 0;
    while (index < sources->count && sources->items[index] != source) index++;
    return index;
}

// Counts the launches of the setup after the others. NULL past the last.
static const struct launch *nth_launch(const struct plan *plan, size_t n) {
    if (n < plan->launches.count) return &plan->launches.items[n];
    n -= plan->launches.count;
    return n < plan->setup.count ? &plan->setup.items[n] : NULL;
}

void plan_list_sources(const struct plan *plan, struct arena *arena, source_list *sources) {
    const struct launch *launch;
    for (size_t n = 0; (launch = nth_launch(plan, n)); n++)
        if (launch->source && index_of(sources, launch->source) == sources->count)
            LIST_ADD(arena, *sources, launch->source);
}

static void compile(struct device *device, const source_list *sources, struct kernel **kernels,
                    struct error *error) {
    struct kernel_sources texts = {sources->items, sources->count, source_expand, KERNEL_NAME};
    kernels_new(device, &texts, kernels, error);
}

void kernels_precompile(struct device *device, const source_list *sources, struct error *error) {
    struct kernel **kernels = allocate(sources->count, sizeof(struct kernel *));
    compile(device, sources, kernels, error);
    for (size_t i = 0; i < sources->count; i++) kernel_free(kernels[i]);
    free(kernels);
}

bool list_locator_source(struct device *device, struct arena *arena, source_list *sources) {
    if (!device_needs_locator(device)) return false;
    LIST_ADD(arena, *sources, "#include \"gpu/locate.cl\"\n");
    return true;
}

void plan_kernels_init(struct plan_kernels *kernels, struct device *device, struct plan *plan,
                       struct error *error) {
    *kernels = (struct plan_kernels){0};
    const struct launch *launch;
    for (size_t n = 0; (launch = nth_launch(plan, n)); n++)
        if (launch->library) blas_prepare(device, GEMM, launch->library->type, error);
    bool has_locator = list_locator_source(device, &plan->arena, &kernels->sources);
    plan_list_sources(plan, &plan->arena, &kernels->sources);
    kernels->kernels = ARENA_NEW(&plan->arena, struct kernel *, kernels->sources.count);
    kernels->direct = ARENA_NEW(&plan->arena, struct direct_kernel *, kernels->sources.count);
    compile(device, &kernels->sources, kernels->kernels, error);
    if (has_locator && !error->status) device_set_locator(device, kernels->kernels[0], KERNEL_NAME);
}

size_t exceeded_group_limit(const struct plan_kernels *kernels, const struct device *device,
                            const struct plan *plan) {
    size_t least = 0;
    const struct launch *launch;
    for (size_t n = 0; (launch = nth_launch(plan, n)); n++) {
        if (launch->group_size <= 1) continue;
        size_t index = index_of(&kernels->sources, launch->source);
        size_t limit = kernel_group_limit(device, kernels->kernels[index]);
        if (launch->group_size > limit && (!least || limit < least)) least = limit;
    }
    return least;
}

void plan_kernels_deinit(struct plan_kernels *kernels) {
    for (size_t i = 0; i < kernels->sources.count; i++) {
        direct_kernel_free(kernels->direct[i]);
        kernel_free(kernels->kernels[i]);
    }
}

// As OpenCL C lays out a struct: each field at a multiple of its size. The prelude adds a last one.
static void lay_out_numbers(struct arena *arena, const struct launch *launch,
                            struct bound_launch *bound) {
    char *numbers = bound->numbers = ARENA_NEW(arena, uint64_t, launch->arguments.count + 1);
    size_t end = 0;
    for (size_t i = 0; i < launch->arguments.count; i++) {
        const struct argument *argument = &launch->arguments.items[i];
        size_t size = argument->buffer == NOT_A_BUFFER ? argument->size : sizeof(uint64_t),
               at = ROUND_UP(end, size);
        memcpy(numbers + at, &argument->value, size);
        end = at + size;
        if (argument->buffer == NOT_A_BUFFER) continue;
        bound->buffers =
            arena_grow(arena, bound->buffers, bound->buffer_count, sizeof *bound->buffers);
        bound->buffers[bound->buffer_count++] =
            (struct bound_buffer){argument, .start = (uint64_t *)(numbers + at)};
    }
    bound->numbers_size = ROUND_UP(end, sizeof(uint64_t)) + sizeof(uint64_t);
}

void launcher_init(struct launcher *launcher, struct arena *arena, const launch_list *launches,
                   const struct plan_kernels *kernels) {
    *launcher = (struct launcher){launches, ARENA_NEW(arena, struct bound_launch, launches->count)};
    for (size_t n = 0; n < launches->count; n++) {
        const struct launch *launch = &launches->items[n];
        struct bound_launch *bound = &launcher->launches[n];
        bound->launch = launch;
        if (!launch->source) continue;
        size_t index = index_of(&kernels->sources, launch->source);
        bound->shared = kernels->kernels[index];
        bound->direct = &kernels->direct[index];
        lay_out_numbers(arena, launch, bound);
    }
}

void launcher_deinit(struct launcher *launcher) {
    for (size_t n = 0; n < launcher->list->count; n++) kernel_free(launcher->launches[n].own);
}

static struct gemm gemm_of(const struct library_product *call, const struct place *places) {
    return (struct gemm){call->type,
                         call->rows,
                         call->columns,
                         call->depth,
                         {call->block_rows, call->block_columns, call->block_depth},
                         {places[0], call->a.transposed, call->a.line_stride, call->a.batch_stride},
                         {places[1], call->b.transposed, call->b.line_stride, call->b.batch_stride},
                         places[2]};
}

static void set_arguments(struct bound_launch *bound, struct kernel *kernel,
                          const struct place *places, struct error *error) {
    const uint64_t no_memory = UINT64_MAX;
    bool moved = false;
    for (unsigned i = 0; i < bound->buffer_count; i++) {
        struct bound_buffer *buffer = &bound->buffers[i];
        uint64_t start = places[i].offset / buffer->argument->size,
                 id = places[i].memory ? memory_id(places[i].memory) : no_memory;
        if (id != buffer->memory_id) kernel_set_memory(kernel, i, places[i].memory, error);
        moved |= start != *buffer->start || !buffer->memory_id;
        *buffer->start = start;
        buffer->memory_id = id;
    }
    if (moved)
        kernel_set_value(kernel, bound->buffer_count, bound->numbers, bound->numbers_size, error);
    if (bound->own && !error->status) return;
    for (unsigned i = 0; i < bound->buffer_count; i++) bound->buffers[i].memory_id = 0;
}

void launcher_enqueue(struct launcher *launcher, struct queue *queue, size_t index,
                      struct range part, const struct place *places, struct event **timed,
                      struct error *error) {
    struct bound_launch *bound = &launcher->launches[index];
    const struct launch *launch = bound->launch;
    if (launch->library) {
        struct gemm gemm = gemm_of(launch->library, places);
        queue_gemm(queue, &gemm, part.first, timed, error);
        return;
    }
    if (bound->has_run && !bound->own) bound->own = kernel_copy(bound->shared, KERNEL_NAME, error);
    bound->has_run = true;
    struct kernel *kernel = bound->own ? bound->own : bound->shared;
    set_arguments(bound, kernel, places, error);
    struct range groups = {part.first % launch->groups, part.count};
    queue_launch(queue, kernel, groups, part.first / launch->groups, launch->group_size, timed,
                 error);
}

bool launcher_allow_calls(struct launcher *launcher, struct device *device) {
    if (!device_info(device)->takes_direct_calls) return false;
    for (size_t n = 0; n < launcher->list->count; n++) {
        struct bound_launch *bound = &launcher->launches[n];
        if (!bound->shared || bound->launch->group_size != 1) return false;
        if (!*bound->direct) *bound->direct = direct_kernel_new(device, bound->shared, KERNEL_NAME);
        if (!*bound->direct) return false;
    }
    return true;
}

struct direct_call launcher_call(struct launcher *launcher, size_t index, struct range part,
                                 const struct place *places, char **addresses) {
    struct bound_launch *bound = &launcher->launches[index];
    for (unsigned i = 0; i < bound->buffer_count; i++) {
        struct bound_buffer *buffer = &bound->buffers[i];
        addresses[i] = memory_bytes(places[i].memory);
        *buffer->start = places[i].offset / buffer->argument->size;
        buffer->memory_id = 0; // The numbers are no longer those that `own` has.
    }
    size_t groups = bound->launch->groups;
    return (struct direct_call){*bound->direct,      addresses,
                                bound->numbers,      bound->buffer_count,
                                bound->numbers_size, {part.first % groups, part.count},
                                part.first / groups};
}
