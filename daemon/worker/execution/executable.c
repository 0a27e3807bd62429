#include "daemon/worker/execution/executable.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "daemon/compiler/ir/fold.h"

static struct place locate(const struct executable *executable, const struct bindings *bindings,
                           const struct argument *argument) {
    const struct buffer *buffer = &executable->plan.buffers.items[argument->buffer];
    struct place place = {0};
    // Setup launches have neither values nor results.
    assert(buffer->kind != BUFFER_VALUE || bindings->values);
    assert(buffer->kind != BUFFER_RESULT || bindings->results);
    switch (buffer->kind) {
    case BUFFER_VALUE: place = bindings->values[buffer->index]; break;
    case BUFFER_RESULT: place = bindings->results[buffer->index]; break;
    case BUFFER_SCRATCH: place.memory = bindings->scratch[buffer->index]; break;
    case BUFFER_HEADER: place = bindings->header; break;
    case BUFFER_CONSTANT: place.memory = executable->constants[argument->buffer]->memory; break;
    }
    int64_t trip = bindings->trips[buffer->motion.depth];
    place.offset += buffer->motion.step * (buffer->motion.alternates ? trip % 2 : trip);
    place.offset += buffer->offset + bindings->stream * buffer->stream_stride +
                    argument->value * argument->size;
    return place;
}

// The driver takes longer over a launch that names its buffers. Kernels count a place in elements.
static struct place by_address(struct place place, const struct argument *argument) {
    uint64_t address = memory_address(place.memory);
    return address && address % argument->size == 0 ? (struct place){NULL, address + place.offset}
                                                    : place;
}

static void enqueue(const struct executable *executable, struct launcher *launcher, size_t index,
                    struct range part, const struct bindings *bindings, struct event **timed,
                    struct error *error) {
    if (error->status) return;
    const struct launch *launch = &launcher->list->items[index];
    // A job keeps its memory until its slices have ended. A task leaves that to the driver.
    bool takes_addresses = bindings->stream != SIDE_STREAM && !launch->library;
    struct place places[MAX_KERNEL_BUFFERS];
    for (size_t i = 0, count = 0; i < launch->arguments.count; i++) {
        const struct argument *argument = &launch->arguments.items[i];
        if (argument->buffer == NOT_A_BUFFER) continue;
        assert(count < MAX_KERNEL_BUFFERS);
        struct place place = locate(executable, bindings, argument);
        places[count++] = takes_addresses ? by_address(place, argument) : place;
    }
    struct queue *queue = device_queue(executable->device, bindings->stream);
    if (bindings->way == BY_DRIVER) {
        launcher_enqueue(launcher, queue, index, part, places, timed, error);
        return;
    }
    char *addresses[MAX_KERNEL_BUFFERS];
    struct direct_call call = launcher_call(launcher, index, part, places, addresses);
    call.is_shared = !executable->suits_one_thread;
    if (bindings->way == BY_QUEUED_CALLS) queue_call(queue, &call, error);
    else direct_call_run(&call);
}

void executable_launch(struct executable *executable, size_t index, struct range part,
                       const struct bindings *bindings, struct event **timed, struct error *error) {
    enqueue(executable, &executable->launcher, index, part, bindings, timed, error);
}

// Many plans run only once, so the first run is left to the driver.
bool executable_takes_calls(struct executable *executable) {
    if (executable->calls == CALLS_UNDECIDED && executable->latency_ns)
        executable->calls = launcher_allow_calls(&executable->launcher, executable->device)
                                ? CALLS_ALLOWED
                                : CALLS_REFUSED;
    return executable->calls == CALLS_ALLOWED;
}

static void enqueue_in_slices(const struct executable *executable, struct launcher *launcher,
                              size_t index, struct side_work *work, const struct bindings *bindings,
                              struct error *error) {
    const struct launch *launch = &launcher->list->items[index];
    const struct target *target = &work->stream->worker->target;
    struct step step = launch_step(target, launch, first_estimate(target, launch));
    for (struct range part = {0}; side_next_part(work, &step, &part, error);)
        enqueue(executable, launcher, index, part, bindings, NULL, error);
}

void executable_run(struct executable *executable, struct side_work *work,
                    const struct bindings *bindings, struct error *error) {
    for (size_t n = 0; n < executable->plan.launches.count; n++)
        enqueue_in_slices(executable, &executable->launcher, n, work, bindings, error);
}

void plan_check_header(const struct plan *plan, const struct job_header *header,
                       struct error *error) {
    if (header->failed_check && header->failed_check <= plan->checks.count)
        error_set(error, CLD_INVALID, "%s: " INDEX_OUT_OF_RANGE,
                  plan->checks.items[header->failed_check - 1], header->index, header->size);
}

// Makes the constants that the store lacks. A buffer that is needed only to make others, such as a
// weight before packing, is let go as soon as its last reader is enqueued.
struct constant_setup {
    struct executable *executable;
    struct device *device;
    struct constants *store;
    struct error *error;
    struct side_work work;
    struct arena arena;
    unsigned *readers; // By buffer: launches still to come, plus one if jobs read it.
    bool *missing;
};

static bool stays_on_host(const struct constant_setup *setup, const struct buffer *buffer) {
    return buffer->bytes_outlive_plan && (uintptr_t)buffer->bytes % 8 == 0 &&
           device_info(setup->device)->works_in_host_memory;
}

// Bytes that are used in place are unmapped with their program, so no other program may find them.
static struct digest key_of(const struct constant_setup *setup, const struct buffer *buffer) {
    struct digest key = buffer->key;
    uintptr_t address = stays_on_host(setup, buffer) ? (uintptr_t)buffer->bytes : 0;
    for (size_t i = 0; address; i++, address >>= 8) key.bytes[i] ^= (uint8_t)address;
    return key;
}

static void count_readers(struct constant_setup *setup, const struct launch *launch) {
    struct executable *executable = setup->executable;
    for (size_t i = 0; i < launch->arguments.count; i++) {
        int32_t index = launch->arguments.items[i].buffer;
        if (index == NOT_A_BUFFER || index == launch->writes) continue;
        const struct buffer *buffer = &executable->plan.buffers.items[index];
        if (buffer->kind != BUFFER_CONSTANT || setup->readers[index]++) continue;
        struct digest key = key_of(setup, buffer);
        executable->constants[index] = constant_find(setup->store, &key);
        setup->missing[index] = !executable->constants[index];
    }
}

static void make_buffer(struct constant_setup *setup, int32_t index) {
    struct executable *executable = setup->executable;
    const struct buffer *buffer = &executable->plan.buffers.items[index];
    if (executable->constants[index] || !setup->missing[index]) return;
    bool in_place = stays_on_host(setup, buffer);
    struct memory *memory =
        in_place ? memory_wrap(setup->device, (void *)buffer->bytes, buffer->size, setup->error)
                 : memory_new(setup->device, buffer->size, setup->error);
    if (!memory) return;
    if (buffer->bytes && !in_place)
        side_write(&setup->work, memory, buffer->bytes, buffer->size, setup->error);
    struct digest key = key_of(setup, buffer);
    executable->constants[index] = constant_new(&key, memory, buffer->size);
}

static void make_buffers_of(struct constant_setup *setup, const struct launch *launch) {
    for (size_t i = 0; i < launch->arguments.count; i++)
        if (launch->arguments.items[i].buffer != NOT_A_BUFFER)
            make_buffer(setup, launch->arguments.items[i].buffer);
}

// The driver keeps memory alive until the commands that use it are done.
static void release_inputs_of(struct constant_setup *setup, const struct launch *launch) {
    for (size_t i = 0; i < launch->arguments.count; i++) {
        int32_t index = launch->arguments.items[i].buffer;
        if (index == NOT_A_BUFFER || index == launch->writes || --setup->readers[index]) continue;
        constant_unref(setup->executable->constants[index]);
        setup->executable->constants[index] = NULL;
    }
}

static void run_setup(struct constant_setup *setup) {
    struct plan *plan = &setup->executable->plan;
    struct queue *queue = setup->work.stream->queue;
    struct error *error = setup->error;
    bool computes = false;
    for (size_t n = 0; n < plan->setup.count; n++)
        computes |= setup->missing[plan->setup.items[n].writes];
    if (!computes) plan->setup.count = 0;
    struct launcher launcher;
    launcher_init(&launcher, &setup->arena, &plan->setup, &setup->executable->kernels);
    struct job_header header = {0};
    struct bindings bindings = {.stream = SIDE_STREAM};
    // Freeing device memory stalls the jobs, so a plan that computes nothing here allocates none.
    bool checks = computes && plan->checks.count;
    if (checks) {
        bindings.header.memory = memory_new(setup->device, sizeof header, error);
        queue_zero(queue, bindings.header, sizeof header, error);
    }
    for (size_t n = 0; n < plan->setup.count && !error->status; n++) {
        const struct launch *launch = &plan->setup.items[n];
        if (!setup->missing[launch->writes]) continue;
        make_buffers_of(setup, launch);
        enqueue_in_slices(setup->executable, &launcher, n, &setup->work, &bindings, error);
        release_inputs_of(setup, launch);
    }
    for (size_t n = 0; n < plan->launches.count; n++)
        make_buffers_of(setup, &plan->launches.items[n]);
    side_finish(&setup->work, error);
    if (checks) {
        queue_read(queue, &header, bindings.header, sizeof header, error);
        queue_finish(queue, error);
    }
    plan_check_header(plan, &header, error);
    memory_free(bindings.header.memory);
    launcher_deinit(&launcher);
}

static void make_constants(struct executable *executable, struct side_stream *side_stream,
                           struct constants *store, struct error *error) {
    struct plan *plan = &executable->plan;
    struct constant_setup setup = {executable, executable->device, store, error, {side_stream}};
    setup.readers = ARENA_NEW(&setup.arena, unsigned, plan->buffers.count);
    setup.missing = ARENA_NEW(&setup.arena, bool, plan->buffers.count);
    for (size_t n = 0; n < plan->launches.count; n++)
        count_readers(&setup, &plan->launches.items[n]);
    for (size_t n = plan->setup.count; n--;)
        if (setup.missing[plan->setup.items[n].writes])
            count_readers(&setup, &plan->setup.items[n]);
    run_setup(&setup);
    arena_deinit(&setup.arena);
    arena_deinit(&plan->setup_arena);
    plan->setup = (launch_list){0};
    for (size_t i = 0; i < plan->buffers.count && !error->status; i++)
        if (executable->constants[i])
            executable->constants[i] = constant_offer(store, executable->constants[i]);
}

// The limit holds for all later plans. It is a power of 2, as the kernels' groups are.
static void check_group_sizes(struct worker *worker, const struct executable *executable,
                              struct error *error) {
    size_t limit = exceeded_group_limit(&executable->kernels, worker->device, &executable->plan);
    if (!limit) return;
    int size = 1 << ilogb((double)limit);
    if (!worker->group_size_limit || size < worker->group_size_limit)
        worker->group_size_limit = size;
    error_set(error, CLD_UNSUPPORTED, "a kernel takes only %zu work-items to a group on %s", limit,
              worker->target.name);
}

struct executable *executable_new(struct side_stream *side_stream, struct plan *taken,
                                  struct constants *store, pthread_mutex_t *setup,
                                  struct error *error) {
    task_end_planning();
    struct worker *worker = side_stream->worker;
    struct executable *executable = allocate(1, sizeof *executable);
    struct plan *plan = &executable->plan;
    executable->device = worker->device;
    *plan = *taken;
    *taken = (struct plan){0};
    executable->constants = ARENA_NEW(&plan->arena, struct constant *, plan->buffers.count);
    executable->cost = plan_cost(&worker->target, plan);
    executable->suits_one_thread = suits_one_thread(&worker->target, plan);
    executable->estimates =
        estimates_new(&plan->arena, &worker->target, plan->launches.items, plan->launches.count);
    plan_kernels_init(&executable->kernels, worker->device, plan, error);
    if (!error->status) check_group_sizes(worker, executable, error);
    launcher_init(&executable->launcher, &plan->arena, &plan->launches, &executable->kernels);
    if (setup) pthread_mutex_lock(setup);
    if (!error->status) make_constants(executable, side_stream, store, error);
    if (setup) pthread_mutex_unlock(setup);
    if (!error->status) return executable;
    executable_free(executable);
    return NULL;
}

void executable_free(struct executable *executable) {
    if (!executable) return;
    launcher_deinit(&executable->launcher);
    plan_kernels_deinit(&executable->kernels);
    for (size_t i = 0; i < executable->plan.buffers.count; i++)
        constant_unref(executable->constants[i]);
    plan_deinit(&executable->plan);
    free(executable);
}
