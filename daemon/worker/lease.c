#include "daemon/worker/lease.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/headroom.h"
#include "daemon/worker/pressure.h"
#include "proto/unpack.h"

// `program` is the one that was checked, even if that failed.
static void answer(const struct lease *lease, const struct program *program) {
    Cld__Notice notice = CLD__NOTICE__INIT;
    notice.client = lease->client->id;
    if (lease->quiet) {
        notice.failed_load = lease->handle;
        if (lease->error.status) worker_notify(program->worker, &notice, -1);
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
    worker_reply(program->worker, notice.client, &reply, -1);
}

// Takes a reference to the program.
static void pay(struct lease *lease, struct program *program) {
    lease->receipt = receipt_take(&program->receipts, lease->client->account,
                                  program->model.weight_bytes, "the program", &lease->error);
    client_touch(lease->client, 0);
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
        pay(lease, program_list(lease->candidate));
    }
    jobs_wake(lease->client->account->worker, lease);
    lease_unref(lease);
}

// The graph is held unpacked, and its model beside it.
static bool admit(struct lease *lease, const struct frame *frame) {
    enum { MAX_BLOBS = 16384, EXPANSION = 4 };
    struct account *account = lease->client->account;
    struct error *error = &lease->candidate_error;
    size_t bytes = 0;
    if (account->blobs + frame->fd_count > MAX_BLOBS)
        error_set(error, CLD_OVER_QUOTA,
                  "a user or tenant may have %d blobs of constants on a device", MAX_BLOBS);
    if (!pressure_admit(lease->client, HOST_HEAP, EXPANSION * frame->size, "the program", error) ||
        !pressure_admit_blobs(lease->client, frame, &bytes, error))
        return false;
    account->blobs += lease->blob_count = frame->fd_count;
    account->mapped += lease->blob_bytes = bytes + EXPANSION * frame->size;
    return true;
}

struct lease *lease_new(struct client *client, Cld__Order *taken, const struct frame *frame) {
    struct worker *worker = client->account->worker;
    struct lease *lease = allocate(1, sizeof *lease);
    *lease = (struct lease){client_ref(client), taken->load->handle, 1,
                            .quiet = taken->digest.len == sizeof(struct digest)};
    struct program *known =
        lease->quiet ? program_find(worker, (const struct digest *)taken->digest.data) : NULL;
    if (known) {
        message_free(taken);
        pay(lease, known);
        return lease;
    }
    lease->loading = true;
    static const struct frame no_blobs;
    if (!admit(lease, frame)) frame = &no_blobs;
    lease->candidate = program_new(worker, taken, frame, &lease->candidate_error);
    lease->task = (struct task){client->id, .run = check, .finish = finish_loading};
    tasks_add(worker->tasks, &lease_ref(lease)->task);
    return lease;
}

struct lease *lease_ref(struct lease *lease) {
    lease->references++;
    return lease;
}

void lease_unref(struct lease *lease) {
    if (!lease || --lease->references) return;
    lease->client->account->blobs -= lease->blob_count;
    lease->client->account->mapped -= lease->blob_bytes;
    receipt_unref(lease->receipt);
    program_unref(lease->program);
    client_unref(lease->client);
    free(lease);
}
