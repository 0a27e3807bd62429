#include "daemon/worker/program.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "daemon/base/deferred_free.h"
#include "daemon/base/headroom.h"
#include "daemon/compiler/onnx/shape_inference.h"
#include "daemon/worker/stages.h"
#include "daemon/worker/tuner.h"
#include "proto/unpack.h"

// Idle programs keep their constants in host memory, for which nobody is charged.
enum { MOST_IDLE = 16, IDLE_SHARE = 8 };
enum { MAX_SOURCES = 256 };

// Loading

struct program *program_new(struct worker *worker, Cld__Order *taken, const struct frame *frame,
                            struct error *error) {
    struct program *program = allocate(1, sizeof *program);
    *program = (struct program){worker, .order = taken, .blob_count = frame->fd_count,
                                .setup = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&program->stages);
    TAILQ_INIT(&program->gathering.jobs);
    for (size_t i = 0; i < frame->fd_count; i++) {
        struct stat status;
        if (!worker_add_mapping(worker, error) || fstat(frame->fds[i], &status) ||
            status.st_size == 0)
            continue;
        // A blob is sealed, so a private mapping shows the same bytes for good.
        void *bytes = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, frame->fds[i], 0);
        if (bytes != MAP_FAILED) program->blobs[i] = (struct blob){bytes, (size_t)status.st_size};
        else error_set(error, CLD_NO_MEMORY, "cannot map the constants: %s", strerror(errno));
    }
    return program;
}

// Covers the bytes that constants use, and not the blobs, whose size costs a client nothing.
static void compute_digest(struct program *program) {
    Cld__Load load = *program->order->load;
    load.handle = load.device = load.n_more_devices = 0;
    uint8_t *bytes = allocate(cld__load__get_packed_size(&load), 1);
    program->digest = digest_of(bytes, cld__load__pack(&load, bytes));
    free(bytes);
    if (program_has_graph(program)) model_hash(&program->model, &program->digest);
}

static bool build_sources(struct program *program, struct error *error) {
    const Cld__Graph *graph = program->order->load->graph;
    assert(!graph->n_sources || program->worker->settings->privacy);
    if (graph->n_sources > MAX_SOURCES)
        return error_set(error, CLD_INVALID, "a graph has at most %d sources", MAX_SOURCES);
    program->modules = allocate(graph->n_sources, sizeof *program->modules);
    for (size_t i = 0; i < graph->n_sources && !error->status; i++) {
        program->modules[program->module_count++] =
            module_new(program->worker->device, graph->sources[i], error);
        program->prints |= program->modules[i]->prints;
    }
    return !error->status;
}

bool program_check(struct program *program, size_t limit, struct error *error) {
    const Cld__Load *load = program->order->load;
    struct worker *worker = program->worker;
    if (!build_sources(program, error)) return false;
    if (!program_has_graph(program)) {
        compute_digest(program);
        return true;
    }
    // A measurement can change the kernel, and with it the order of summation.
    program->options = (struct compile_options){.target = worker_target(worker),
                                                .precision = load->precision,
                                                .matmul = load->matmul ? (int32_t)load->matmul
                                                                       : worker->settings->matmul,
                                                .choose = load->deterministic ? NULL : tuner_choice,
                                                .context = worker->tuner};
    if (!model_init(&program->model, load->graph, program->blobs, program->blob_count, error))
        return false;
    if (program->model.weight_bytes > limit)
        return error_set(
            error, CLD_OVER_QUOTA,
            "the program needs %zu bytes of device memory; the device_memory quota is %zu",
            program->model.weight_bytes, limit);
    compute_digest(program);
    return batching_init(&program->batching, &program->model, load, error) &&
           model_infer_shapes(&program->model, error);
}

void program_free(struct program *program) {
    if (!program) return;
    stages_evict(program);
    model_deinit(&program->model);
    for (size_t i = 0; i < program->module_count; i++) module_free(program->modules[i]);
    free(program->modules);
    for (size_t i = 0; i < program->blob_count; i++)
        deferred_unmap(program->blobs[i].bytes, program->blobs[i].size);
    program->worker->mappings -= program->blob_count;
    message_free(program->order);
    free(program);
}

// The worker's list

struct program *program_find(struct worker *worker, const struct digest *digest) {
    struct program *program;
    TAILQ_FOREACH (program, &worker->programs, link)
        if (digest_equal(&program->digest, digest)) return program_ref(program);
    return NULL;
}

struct program *program_list(struct program *taken) {
    struct worker *worker = taken->worker;
    struct program *equal = program_find(worker, &taken->digest);
    if (equal) {
        program_free(taken);
        return equal;
    }
    TAILQ_INSERT_HEAD(&worker->programs, taken, link);
    worker->counters.idle_programs++;
    return program_ref(taken);
}

struct program *program_ref(struct program *program) {
    if (program->references++) return program;
    program->worker->counters.idle_programs--;
    program->worker->counters.programs++;
    return program;
}

void program_unref(struct program *program) {
    if (!program || --program->references) return;
    program->worker->counters.programs--;
    program->worker->counters.idle_programs++;
    program->idle_since_ns = monotonic_ns();
}

void program_touch(struct program *program) {
    TAILQ_REMOVE(&program->worker->programs, program, link);
    TAILQ_INSERT_HEAD(&program->worker->programs, program, link);
}

uint64_t programs_expire(struct worker *worker, uint64_t now) {
    if (!worker->counters.idle_programs) return 0;
    uint64_t soonest = 0;
    size_t count = 0, bytes = 0;
    for (struct program *program = TAILQ_FIRST(&worker->programs), *older; program;
         program = older) {
        older = TAILQ_NEXT(program, link);
        if (program->references) continue;
        uint64_t end = program->idle_since_ns + 1000 * worker->settings->keep_warm_us;
        size_t size = 0;
        for (size_t i = 0; i < program->blob_count; i++) size += program->blobs[i].size;
        if (end > now && count < MOST_IDLE && bytes + size <= host_memory_capacity() / IDLE_SHARE) {
            count++;
            bytes += size;
            soonest = soonest ? MIN(soonest, end) : end;
            continue;
        }
        TAILQ_REMOVE(&worker->programs, program, link);
        worker->counters.idle_programs--;
        program_free(program);
    }
    return soonest;
}

bool programs_evict(struct worker *worker) {
    struct program *program;
    for (int idle = 1; idle >= 0; idle--)
        TAILQ_FOREACH_REVERSE (program, &worker->programs, program_list, link) {
            if ((program->references == 0) != idle || !stages_evict(program)) continue;
            worker->counters.evictions++;
            return true;
        }
    return false;
}
