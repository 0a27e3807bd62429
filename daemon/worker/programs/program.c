#include "daemon/worker/programs/program.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "daemon/base/deferred_free.h"
#include "daemon/compiler/codegen/expression_cache.h"
#include "daemon/compiler/interpreter/interpreter.h"
#include "daemon/compiler/onnx/shape_inference.h"
#include "proto/unpack.h"

enum { MAX_SOURCES = 256 };

struct program *program_new(struct programs *programs, Cld__Order *taken, const struct frame *frame,
                            struct error *error) {
    struct program *program = allocate(1, sizeof *program);
    *program = (struct program){programs, .order = taken, .blob_count = frame->fd_count,
                                .setup = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&program->plans);
    program->checkpoints = allocate(1, sizeof *program->checkpoints);
    program->expressions = expression_cache_new();
    for (size_t i = 0; i < frame->fd_count; i++) {
        struct stat status;
        if (!memory_count_mapping(programs->memory, error) || fstat(frame->fds[i], &status) ||
            status.st_size == 0)
            continue;
        // A blob is sealed, so a private mapping shows the same bytes for good.
        void *bytes = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, frame->fds[i], 0);
        if (bytes != MAP_FAILED) program->blobs[i] = (struct blob){bytes, (size_t)status.st_size};
        else error_set(error, CLD_NO_MEMORY, "cannot map the constants: %s", strerror(errno));
    }
    return program;
}

// Hashes the bytes that constants use, and not whole blobs: a sparse blob costs a client nothing.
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
    assert(!graph->n_sources || program->programs->worker->settings->privacy);
    if (graph->n_sources > MAX_SOURCES)
        return error_set(error, CLD_INVALID, "a graph has at most %d sources", MAX_SOURCES);
    program->modules = allocate(graph->n_sources, sizeof *program->modules);
    for (size_t i = 0; i < graph->n_sources && !error->status; i++) {
        program->modules[program->module_count++] =
            module_new(program->programs->worker->device, graph->sources[i], error);
        program->prints |= program->modules[i]->prints;
    }
    return !error->status;
}

bool program_check(struct program *program, size_t limit, struct error *error) {
    const Cld__Load *load = program->order->load;
    struct worker *worker = program->programs->worker;
    if (!build_sources(program, error)) return false;
    if (!program_has_graph(program)) {
        compute_digest(program);
        return true;
    }
    program->target = tested_target(program->programs->self_test);
    // The tuner can change a kernel, and with it the order of summation.
    program->options = (struct compile_options){.target = &program->target,
                                                .precision = load->precision,
                                                .matmul = load->matmul ? (int32_t)load->matmul
                                                                       : worker->settings->matmul,
                                                .choose = load->deterministic ? NULL : tuner_choice,
                                                .context = program->programs->tuner,
                                                .expressions = program->expressions};
    if (worker->settings->interpreter == INTERPRETER_ALWAYS)
        interpret_everything(&program->options);
    if (!model_init(&program->model, load->graph, program->blobs, program->blob_count, error))
        return false;
    if (program->model.weight_bytes > limit)
        return error_set(
            error, CLD_OVER_QUOTA,
            "the program needs %zu bytes of device memory; the device_memory quota is %zu",
            program->model.weight_bytes, limit);
    compute_digest(program);
    program->decoder_cache = find_decoder_cache(&program->model);
    return batching_init(&program->batching, &program->model, load, error) &&
           model_infer_shapes(&program->model, error);
}

void program_free(struct program *program) {
    if (!program) return;
    assert(TAILQ_EMPTY(&program->plans));
    free(program->batch_window);
    checkpoints_deinit(program->checkpoints);
    free(program->checkpoints);
    expression_cache_free(program->expressions);
    model_deinit(&program->model);
    for (size_t i = 0; i < program->module_count; i++) module_free(program->modules[i]);
    free(program->modules);
    for (size_t i = 0; i < program->blob_count; i++)
        deferred_unmap(program->blobs[i].bytes, program->blobs[i].size);
    if (program->offload.state == WEIGHTS_IN_FILE) deferred_close(program->offload.fd);
    program->programs->memory->mappings -= program->blob_count;
    message_free(program->order);
    free(program);
}

struct program *program_ref(struct program *program) {
    if (program->references++) return program;
    program->programs->worker->counters.idle_programs--;
    program->programs->worker->counters.programs++;
    return program;
}

void program_unref(struct program *program) {
    if (!program || --program->references) return;
    program->programs->worker->counters.programs--;
    program->programs->worker->counters.idle_programs++;
    program->idle_since_ns = monotonic_ns();
}
