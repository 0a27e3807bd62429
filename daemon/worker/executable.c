#include "daemon/worker/executable.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/codegen/source.h"
#include "daemon/graph/fold.h"

struct bound_launch {
    struct kernel *kernel;
    struct bound_buffer {
        const struct argument *argument;
        unsigned index;
        uint64_t memory_id, start; // As last set.
    } * buffers;
    size_t buffer_count;
};

// One kernel for each source, to copy the others from.
struct originals {
    struct arena arena;
    LIST(struct original {
        const char *source;
        struct kernel *kernel;
    })
    list;
};

static struct kernel *make_kernel(struct device *device, struct originals *originals,
                                  const char *source, struct error *error) {
    for (size_t i = 0; i < originals->list.count; i++)
        if (originals->list.items[i].source == source)
            return kernel_copy(originals->list.items[i].kernel, KERNEL_NAME, error);
    struct text whole = {0};
    source_expand(&whole, source);
    struct kernel *kernel = kernel_new(device, text_string(&whole), KERNEL_NAME, error);
    text_deinit(&whole);
    LIST_ADD(&originals->arena, originals->list, {source, kernel});
    return kernel;
}

// Makes the kernels of the launches that are `wanted`, or of all, and sets their plain values.
static struct bound_launch *bind_launches(struct device *device, struct plan *plan,
                                          const launch_list *launches, const bool *wanted,
                                          struct error *error) {
    struct bound_launch *all = ARENA_NEW(&plan->arena, struct bound_launch, launches->count);
    struct originals originals = {0};
    for (size_t n = 0; n < launches->count && !error->status; n++) {
        const struct launch *launch = &launches->items[n];
        struct bound_launch *bound = &all[n];
        if (!launch->source || (wanted && !wanted[launch->writes])) continue;
        bound->kernel = make_kernel(device, &originals, launch->source, error);
        for (unsigned i = 0, index = 0; i < launch->arguments.count; i++, index++) {
            const struct argument *argument = &launch->arguments.items[i];
            if (argument->buffer == NOT_A_BUFFER) {
                kernel_set_value(bound->kernel, index, &argument->value, argument->size, error);
                continue;
            }
            bound->buffers = arena_grow(&plan->arena, bound->buffers, bound->buffer_count,
                                        sizeof *bound->buffers);
            bound->buffers[bound->buffer_count++] = (struct bound_buffer){argument, index++};
        }
    }
    arena_deinit(&originals.arena);
    return all;
}

static void free_kernels(struct bound_launch *launches, size_t count) {
    for (size_t n = 0; launches && n < count; n++) kernel_free(launches[n].kernel);
}

static struct place locate(const struct executable *executable, const struct bindings *bindings,
                           const struct argument *argument) {
    const struct buffer *buffer = &executable->plan.buffers.items[argument->buffer];
    struct place place = {0};
    switch (buffer->space) {
    case SPACE_VALUE: place = bindings->values[buffer->index]; break;
    case SPACE_RESULT: place = bindings->results[buffer->index]; break;
    case SPACE_SCRATCH: place = bindings->scratch; break;
    case SPACE_HEADER: place = bindings->header; break;
    case SPACE_FIXED: place.memory = executable->constants[argument->buffer]->memory; break;
    }
    place.offset += buffer->offset + argument->value * argument->size;
    return place;
}

static struct gemm gemm_of(const struct library_product *call, const struct place *places) {
    return (struct gemm){call->type,
                         call->batches,
                         call->rows,
                         call->columns,
                         call->depth,
                         {places[0], call->a.transposed, call->a.line_stride, call->a.batch_stride},
                         {places[1], call->b.transposed, call->b.line_stride, call->b.batch_stride},
                         places[2]};
}

static void enqueue(const struct executable *executable, struct queue *queue,
                    const struct launch *launch, struct bound_launch *bound,
                    const struct bindings *bindings, struct error *error) {
    if (error->status) return;
    if (launch->library) {
        struct place places[3];
        for (size_t i = 0; i < LENGTH(places); i++)
            places[i] = locate(executable, bindings, &launch->arguments.items[i]);
        struct gemm gemm = gemm_of(launch->library, places);
        queue_gemm(queue, &gemm, error);
        return;
    }
    for (size_t i = 0; i < bound->buffer_count; i++) {
        struct bound_buffer *buffer = &bound->buffers[i];
        struct place place = locate(executable, bindings, buffer->argument);
        uint64_t start = place.offset / buffer->argument->size, id = memory_id(place.memory);
        if (id != buffer->memory_id)
            kernel_set_memory(bound->kernel, buffer->index, place.memory, error);
        if (start != buffer->start || !buffer->memory_id)
            kernel_set_value(bound->kernel, buffer->index + 1, &start, sizeof start, error);
        buffer->memory_id = error->status ? 0 : id;
        buffer->start = start;
    }
    queue_launch(queue, bound->kernel, launch->groups, launch->group_size, error);
}

void executable_launch(struct executable *executable, struct queue *queue, size_t index,
                       const struct bindings *bindings, struct error *error) {
    enqueue(executable, queue, &executable->plan.launches.items[index],
            &executable->launches[index], bindings, error);
}

void plan_check_header(const struct plan *plan, const struct job_header *header,
                       struct error *error) {
    if (header->failed_check && header->failed_check <= plan->checks.count)
        error_set(error, CLD_INVALID, "%s: " INDEX_OUT_OF_RANGE,
                  plan->checks.items[header->failed_check - 1], header->index, header->size);
}

// Making the constants. Only those that the store lacks are made, and what was needed merely to
// make them, such as weights before packing, is let go as soon as it has served.
struct setup {
    struct executable *executable;
    struct device *device;
    struct constants *store;
    struct error *error;
    unsigned *readers; // By buffer: launches still to come, plus one if jobs read it.
    bool *missing;
};

static void count_readers(struct setup *setup, const struct launch *launch) {
    struct executable *executable = setup->executable;
    for (size_t i = 0; i < launch->arguments.count; i++) {
        int32_t index = launch->arguments.items[i].buffer;
        if (index == NOT_A_BUFFER || index == launch->writes) continue;
        const struct buffer *buffer = &executable->plan.buffers.items[index];
        if (buffer->space != SPACE_FIXED || setup->readers[index]++) continue;
        executable->constants[index] = constant_find(setup->store, &buffer->key);
        setup->missing[index] = !executable->constants[index];
    }
}

static void make_buffer(struct setup *setup, int32_t index) {
    struct executable *executable = setup->executable;
    const struct buffer *buffer = &executable->plan.buffers.items[index];
    if (executable->constants[index] || !setup->missing[index]) return;
    // Equal literals are separate buffers of a plan.
    if (buffer->bytes && (executable->constants[index] = constant_find(setup->store, &buffer->key)))
        return;
    bool in_place = buffer->bytes_outlive_plan && (uintptr_t)buffer->bytes % 8 == 0 &&
                    device_facts(setup->device)->works_in_host_memory;
    struct memory *memory =
        in_place ? memory_wrap(setup->device, (void *)buffer->bytes, buffer->size, setup->error)
                 : memory_new(setup->device, buffer->size, setup->error);
    if (!memory) return;
    if (buffer->bytes && !in_place)
        queue_write(device_side_queue(setup->device), (struct place){memory}, buffer->bytes,
                    buffer->size, setup->error);
    executable->constants[index] = constant_add(setup->store, &buffer->key, memory);
}

static void make_buffers_of(struct setup *setup, const struct launch *launch) {
    for (size_t i = 0; i < launch->arguments.count; i++)
        if (launch->arguments.items[i].buffer != NOT_A_BUFFER)
            make_buffer(setup, launch->arguments.items[i].buffer);
}

// The driver keeps memory alive until the commands that use it are done.
static void release_inputs_of(struct setup *setup, const struct launch *launch) {
    for (size_t i = 0; i < launch->arguments.count; i++) {
        int32_t index = launch->arguments.items[i].buffer;
        if (index == NOT_A_BUFFER || index == launch->writes || --setup->readers[index]) continue;
        constant_unref(setup->executable->constants[index]);
        setup->executable->constants[index] = NULL;
    }
}

static void run_setup(struct setup *setup) {
    struct plan *plan = &setup->executable->plan;
    struct queue *queue = device_side_queue(setup->device);
    struct error *error = setup->error;
    struct bound_launch *bound =
        bind_launches(setup->device, plan, &plan->setup, setup->missing, error);
    struct job_header header = {0};
    struct bindings bindings = {0};
    if (plan->checks.count) {
        bindings.header.memory = memory_new(setup->device, sizeof header, error);
        queue_zero(queue, bindings.header, sizeof header, error);
    }
    for (size_t n = 0; n < plan->setup.count && !error->status; n++) {
        const struct launch *launch = &plan->setup.items[n];
        if (!setup->missing[launch->writes]) continue;
        make_buffers_of(setup, launch);
        enqueue(setup->executable, queue, launch, &bound[n], &bindings, error);
        release_inputs_of(setup, launch);
    }
    for (size_t n = 0; n < plan->launches.count; n++)
        make_buffers_of(setup, &plan->launches.items[n]);
    if (plan->checks.count) queue_read(queue, &header, bindings.header, sizeof header, error);
    queue_finish(queue, error);
    plan_check_header(plan, &header, error);
    memory_free(bindings.header.memory);
    free_kernels(bound, plan->setup.count);
}

static void release_constants(struct executable *executable) {
    for (size_t i = 0; i < executable->plan.buffers.count; i++) {
        constant_unref(executable->constants[i]);
        executable->constants[i] = NULL;
    }
}

static void make_constants(struct executable *executable, struct device *device,
                           struct constants *store, struct error *error) {
    struct plan *plan = &executable->plan;
    struct setup setup = {executable,
                          device,
                          store,
                          error,
                          ARENA_NEW(&plan->arena, unsigned, plan->buffers.count),
                          ARENA_NEW(&plan->arena, bool, plan->buffers.count)};
    pthread_mutex_lock(&store->setup);
    for (size_t n = 0; n < plan->launches.count; n++)
        count_readers(&setup, &plan->launches.items[n]);
    for (size_t n = plan->setup.count; n--;)
        if (setup.missing[plan->setup.items[n].writes])
            count_readers(&setup, &plan->setup.items[n]);
    run_setup(&setup);
    // What a failure left half made must be gone before another plan can find it.
    if (error->status) release_constants(executable);
    pthread_mutex_unlock(&store->setup);
}

// CLBlast compiles at first use, which must not happen on the thread that runs jobs.
static void rehearse(struct device *device, const struct plan *plan, const struct launch *launch,
                     struct error *error) {
    struct place places[3];
    for (size_t i = 0; i < LENGTH(places); i++) {
        size_t size = plan->buffers.items[launch->arguments.items[i].buffer].size;
        places[i] = (struct place){memory_new(device, size, error)};
        queue_zero(device_side_queue(device), places[i], size, error);
    }
    struct gemm gemm = gemm_of(launch->library, places);
    queue_gemm(device_side_queue(device), &gemm, error);
    queue_finish(device_side_queue(device), error);
    for (size_t i = 0; i < LENGTH(places); i++) memory_free(places[i].memory);
}

struct executable *executable_new(struct device *device, struct plan *taken,
                                  struct constants *store, struct error *error) {
    struct executable *executable = allocate(1, sizeof *executable);
    struct plan *plan = &executable->plan;
    *plan = *taken;
    *taken = (struct plan){0};
    executable->constants = ARENA_NEW(&plan->arena, struct constant *, plan->buffers.count);
    executable->launches = bind_launches(device, plan, &plan->launches, NULL, error);
    for (size_t n = 0; n < plan->launches.count; n++)
        if (plan->launches.items[n].library)
            rehearse(device, plan, &plan->launches.items[n], error);
    if (!error->status) make_constants(executable, device, store, error);
    if (!error->status) return executable;
    executable_free(executable);
    return NULL;
}

void executable_free(struct executable *executable) {
    if (!executable) return;
    free_kernels(executable->launches, executable->plan.launches.count);
    release_constants(executable);
    plan_deinit(&executable->plan);
    free(executable);
}
