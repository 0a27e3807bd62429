#include "daemon/worker/programs/offloading.h"

#include "daemon/worker/programs/weight_file.h"

enum { FEWEST_BYTES = 4 << 20 };

static void write_file(struct task *task) {
    struct program *program = CONTAINER(task, struct program, offload.task);
    task_end_planning();
    program->offload.fd = weight_file_create(program->programs->worker->settings->cache_dir,
                                             &program->model, program->blobs[0]);
}

static void finish_writing(struct task *task) {
    struct program *program = CONTAINER(task, struct program, offload.task);
    program->offload.state = program->offload.fd >= 0 ? WEIGHTS_IN_FILE : WEIGHTS_STAY;
    program_unref(program);
}

static void begin_writing(struct program *program) {
    program->offload.state = WEIGHTS_MOVING;
    program->offload.task = (struct task){.run = write_file, .finish = finish_writing};
    tasks_add(program->programs->worker->tasks, &program_ref(program)->offload.task, NULL);
}

static void send_file(const struct lease *lease, const struct program *program) {
    Cld__WeightFile file = CLD__WEIGHT_FILE__INIT;
    file.program = lease->handle;
    file.digest = (ProtobufCBinaryData){sizeof program->digest, (uint8_t *)&program->digest};
    Cld__Reply reply = CLD__REPLY__INIT;
    reply.body_case = CLD__REPLY__BODY_WEIGHT_FILE;
    reply.weight_file = &file;
    worker_reply(lease->programs->worker, lease->client->id, &reply, program->offload.fd);
}

static bool is_worth_moving(const struct program *program) {
    return program->blob_count == 1 && program->blobs[0].size >= FEWEST_BYTES &&
           program->model.weight_bytes >= FEWEST_BYTES;
}

// The later leases wait behind one that is loading or being written, and the end of that task wakes
// the worker. So one file is written at a time.
uint64_t offloading_advance(struct programs *programs, uint64_t now) {
    for (struct lease *lease; (lease = TAILQ_FIRST(&programs->to_offload));) {
        if (lease->offload_ns > now) return lease->offload_ns;
        if (lease->loading) return 0;
        struct program *program = lease->program;
        if (program && is_worth_moving(program)) {
            if (program->offload.state == WEIGHTS_IN_MEMORY) {
                begin_writing(program);
                return now;
            }
            if (program->offload.state == WEIGHTS_MOVING) return 0;
            if (program->offload.state == WEIGHTS_IN_FILE) send_file(lease, program);
        }
        lease_leave_offload_queue(lease);
    }
    return 0;
}
