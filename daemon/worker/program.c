#include "daemon/worker/program.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/ops/trial.h"
#include "daemon/worker/job.h"
#include "daemon/worker/stages.h"
#include "daemon/worker/tuner.h"
#include "proto/unpack.h"

static bool map_blobs(struct program *program) {
    for (size_t i = 0; i < program->blob_count; i++) {
        struct stat status;
        if (fstat(program->fds[i], &status) || status.st_size == 0) continue;
        // A blob is sealed, so a private mapping shows the same bytes for good.
        void *bytes = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, program->fds[i], 0);
        if (bytes == MAP_FAILED)
            return error_set(&program->error, CLD_NO_MEMORY, "cannot map the constants: %s",
                             strerror(errno));
        program->blobs[i] = (struct blob){bytes, (size_t)status.st_size};
    }
    return true;
}

// Covers the bytes that constants use, and not the blobs, whose size costs a client nothing.
static void compute_digest(struct program *program) {
    Cld__Load load = *program->order->load;
    load.handle = load.device = 0;
    uint8_t *bytes = allocate(cld__load__get_packed_size(&load), 1);
    program->digest = digest_of(bytes, cld__load__pack(&load, bytes));
    free(bytes);
    for (size_t i = 0; i < load.graph->n_constants; i++) {
        const Cld__Constant *constant = load.graph->constants[i];
        size_t size;
        if (constant->blob && tensor_bytes(constant->type, constant->n_dims, constant->dims, &size))
            digest_add(&program->digest, program->model.values[constant->value].bytes, size);
    }
}

static bool choose_options(struct program *program) {
    const Cld__Load *load = program->order->load;
    struct worker *worker = program->worker;
    if ((unsigned)load->precision > CLD_PRECISION_F16 ||
        (unsigned)load->matmul > CLD_MATMUL_CLBLAST)
        return error_set(&program->error, CLD_UNSUPPORTED, "an option has an unknown value");
    // A measurement can change the kernel, and with it the order of summation.
    program->options = (struct compile_options){.target = worker_target(worker),
                                                .precision = load->precision,
                                                .matmul = load->matmul ? (int32_t)load->matmul
                                                                       : worker->settings->matmul,
                                                .choose = load->deterministic ? NULL : tuner_choice,
                                                .context = worker->tuner};
    return true;
}

static void check(struct task *task) {
    struct program *program = CONTAINER(task, struct program, task);
    if (!choose_options(program) || !map_blobs(program) ||
        !model_init(&program->model, program->order->load->graph, program->blobs,
                    program->blob_count, &program->error))
        return;
    compute_digest(program);
    model_try(&program->model, &program->error);
}

static void answer(struct program *program) {
    const Cld__Graph *graph = program->order->load->graph;
    Cld__Loaded loaded = CLD__LOADED__INIT;
    loaded.handle = program->order->load->handle;
    loaded.status = (Cld__Status)program->error.status;
    loaded.message = program->error.message;
    if (!loaded.status)
        loaded.digest = (ProtobufCBinaryData){sizeof program->digest, program->digest.bytes};
    if (graph && graph->n_blocks) {
        loaded.inputs = graph->blocks[0]->inputs;
        loaded.n_inputs = graph->blocks[0]->n_inputs;
        loaded.outputs =
            program->model.outputs ? program->model.outputs : graph->blocks[0]->outputs;
        loaded.n_outputs = graph->blocks[0]->n_outputs;
        loaded.metadata = graph->metadata;
        loaded.n_metadata = graph->n_metadata;
    }
    Cld__Reply reply = CLD__REPLY__INIT;
    reply.body_case = CLD__REPLY__BODY_LOADED;
    reply.loaded = &loaded;
    worker_reply(program->worker, program->order->client, &reply, -1);
}

static void close_descriptors(struct program *program) {
    for (size_t i = 0; i < program->blob_count; i++) close(program->fds[i]);
}

static void drop_graph(struct program *program) {
    model_deinit(&program->model);
    for (; program->blob_count; program->blob_count--) {
        const struct blob *blob = &program->blobs[program->blob_count - 1];
        if (blob->bytes) munmap((void *)blob->bytes, blob->size);
    }
    message_free(program->order);
    program->order = NULL;
}

static void list_or_share(struct program *program) {
    struct worker *worker = program->worker;
    struct program *other;
    TAILQ_FOREACH (other, &worker->programs, link)
        if (digest_equal(&other->digest, &program->digest)) {
            program->twin = program_ref(other);
            return;
        }
    TAILQ_INSERT_TAIL(&worker->programs, program, link);
    program->listed = true;
    worker->counters.programs++;
}

static void finish_loading(struct task *task) {
    struct program *program = CONTAINER(task, struct program, task);
    program->loading = false;
    close_descriptors(program);
    if (!program->error.status) list_or_share(program);
    answer(program);
    if (!program->listed) drop_graph(program);
    jobs_wake(program->worker, program);
    program_unref(program);
}

struct program *program_load(struct worker *worker, Cld__Order *taken, struct frame *frame) {
    struct program *program = allocate(1, sizeof *program);
    program->worker = worker;
    program->references = 2; // The caller's and the task's.
    program->loading = true;
    program->order = taken;
    memcpy(program->fds, frame->fds, sizeof frame->fds);
    program->blob_count = frame->fd_count;
    frame->fd_count = 0;
    constants_init(&program->constants);
    TAILQ_INIT(&program->stages);
    program->task = (struct task){taken->client, .run = check, .finish = finish_loading};
    tasks_add(worker->tasks, &program->task);
    return program;
}

struct program *program_ref(struct program *program) {
    program->references++;
    return program;
}

void program_unref(struct program *program) {
    if (!program || --program->references) return;
    if (program->listed) {
        TAILQ_REMOVE(&program->worker->programs, program, link);
        program->worker->counters.programs--;
    }
    stages_clear(program);
    drop_graph(program);
    program_unref(program->twin);
    free(program);
}
