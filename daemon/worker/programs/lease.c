#include "daemon/worker/programs/lease.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/headroom.h"
#include "daemon/worker/memory/pressure.h"
#include "daemon/worker/programs/program_cache.h"
#include "proto/unpack.h"

// `program` is the program that was checked, even if the check failed.
static void answer(const struct lease *lease, const struct program *program) {
    Cld__Notice notice = CLD__NOTICE__INIT;
    notice.client = lease->client->id;
    if (lease->answered) {
        notice.failed_load = lease->handle;
        if (lease->error.status) worker_notify(lease->programs->worker, &notice, -1);
        return;
    }
    const Cld__Graph *graph = program->order->load->graph;
    Cld__Loaded loaded = CLD__LOADED__INIT;
    loaded.handle = lease->handle;
    loaded.status = (Cld__Status)lease->error.status;
    loaded.message = (char *)lease->error.message;
    if (!loaded.status)
        loaded.digest = (ProtobufCBinaryData){sizeof program->digest, (uint8_t *)&program->digest};
    if (graph->n_blocks) {
        loaded.inputs = graph->blocks[0]->inputs;
        loaded.n_inputs = graph->blocks[0]->n_inputs;
        loaded.outputs =
            program->model.outputs ? program->model.outputs : graph->blocks[0]->outputs;
        loaded.n_outputs = graph->blocks[0]->n_outputs;
        loaded.metadata = graph->metadata;
        loaded.n_metadata = graph->n_metadata;
    }
    if (program->module_count) {
        const Cld__Build *build = program->modules[0]->build;
        loaded.build_log = build->log;
        loaded.kernels = build->kernels;
        loaded.n_kernels = build->n_kernels;
    }
    Cld__Reply reply = CLD__REPLY__INIT;
    reply.body_case = CLD__REPLY__BODY_LOADED;
    reply.loaded = &loaded;
    worker_reply(lease->programs->worker, notice.client, &reply, -1);
}

// Takes a reference to the program.
static void pay(struct lease *lease, struct program *program) {
    lease->receipt = receipt_take(&program->receipts, lease->client->account,
                                  program->model.weight_bytes, "the program", &lease->error);
    client_note_usage(lease->client, 0);
    answer(lease, program);
    if (lease->receipt) lease->program = program;
    else program_unref(program);
}

static void check(struct task *task) {
    struct lease *lease = CONTAINER(task, struct lease, task);
    if (!lease->candidate_error.status)
        program_check(lease->candidate, lease->client->account->limit, &lease->candidate_error);
}

static void finish_loading(struct task *task) {
    struct lease *lease = CONTAINER(task, struct lease, task);
    lease->loading = false;
    lease->error = lease->candidate_error;
    if (lease->error.status) {
        answer(lease, lease->candidate);
        program_free(lease->candidate);
    } else {
        pay(lease, program_cache_add(lease->candidate));
    }
    wait_queue_wake_all(&lease->waiters);
    lease_unref(lease);
}

// The worker holds the graph unpacked and its model too, which take EXPANSION times the frame.
static bool admit(struct lease *lease, const struct frame *frame) {
    enum { MAX_BLOBS = 16384, EXPANSION = 4 };
    struct worker_account *account = lease->client->account;
    struct memory_manager *memory = lease->programs->memory;
    struct error *error = &lease->candidate_error;
    size_t bytes = 0;
    if (account->blobs + frame->fd_count > MAX_BLOBS)
        error_set(error, CLD_OVER_QUOTA,
                  "a user or tenant may have %d blobs of constants on a device", MAX_BLOBS);
    if (!pressure_admit(memory, HOST_HEAP, EXPANSION * frame->size, holder_of(lease->client, false),
                        "the program", error) ||
        !pressure_admit_blobs(memory, lease->client, frame, &bytes, error))
        return false;
    account->blobs += lease->blob_count = frame->fd_count;
    account->mapped += lease->blob_bytes = bytes + EXPANSION * frame->size;
    return true;
}

static void join_offload_queue(struct lease *lease, const struct frame *frame) {
    const struct worker_settings *settings = lease->programs->worker->settings;
    bool has_memfd = frame->fd_count == 1 && fcntl(frame->fds[0], F_GET_SEALS) >= 0;
    if (!has_memfd || !settings->weights_to_disk_us || settings->privacy) return;
    lease->offload_ns = monotonic_ns() + 1000 * settings->weights_to_disk_us;
    TAILQ_INSERT_TAIL(&lease->programs->to_offload, lease, offload_link);
}

void lease_leave_offload_queue(struct lease *lease) {
    if (lease->offload_ns) TAILQ_REMOVE(&lease->programs->to_offload, lease, offload_link);
    lease->offload_ns = 0;
}

struct lease *lease_new(struct programs *programs, struct worker_client *client, Cld__Order *taken,
                        const struct frame *frame) {
    struct lease *lease = allocate(1, sizeof *lease);
    *lease = (struct lease){programs, client_ref(client), taken->load->handle, 1,
                            .answered = taken->digest.len == sizeof(struct digest)};
    TAILQ_INIT(&lease->waiters);
    join_offload_queue(lease, frame);
    struct program *known =
        lease->answered ? program_cache_find(programs, (const struct digest *)taken->digest.data)
                        : NULL;
    if (known) {
        message_free(taken);
        pay(lease, known);
        return lease;
    }
    lease->loading = true;
    static const struct frame no_blobs;
    if (!admit(lease, frame)) frame = &no_blobs;
    lease->candidate = program_new(programs, taken, frame, &lease->candidate_error);
    lease->task = (struct task){.run = check, .finish = finish_loading};
    tasks_add(programs->worker->tasks, &lease_ref(lease)->task, client);
    return lease;
}

struct lease *lease_ref(struct lease *lease) {
    lease->references++;
    return lease;
}

void lease_unref(struct lease *lease) {
    if (!lease || --lease->references) return;
    lease_leave_offload_queue(lease);
    lease->client->account->blobs -= lease->blob_count;
    lease->client->account->mapped -= lease->blob_bytes;
    receipt_unref(lease->receipt);
    program_unref(lease->program);
    client_unref(lease->client);
    free(lease);
}
