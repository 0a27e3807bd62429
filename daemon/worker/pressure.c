#include "daemon/worker/pressure.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/base/headroom.h"

// Estimates of what the worker's own structures take.
enum { JOB_BYTES = 12 << 10, PLAN_BYTES = 256 << 10 };

struct holder holder_of(const struct client *client, bool is_job) {
    const struct account *account = client->account;
    size_t jobs = account->running + account->queued;
    return (struct holder){client->held + client->running,
                           account->standing + account->mapped + jobs, jobs, is_job,
                           account->limit == SIZE_MAX};
}

static bool take(struct worker *worker, unsigned kinds, size_t size, struct holder holder,
                 const char *what, struct error *error) {
    if (error->status) return false;
    if (headroom_take(kinds, size, &holder, what, &(struct error){0})) return true;
    programs_expire(worker, UINT64_MAX);
    pool_trim(worker->pool);
    return headroom_take(kinds, size, &holder, what, error);
}

bool pressure_admit(struct client *client, unsigned kinds, size_t size, const char *what,
                    struct error *error) {
    return take(client->account->worker, kinds, size, holder_of(client, false), what, error);
}

// A page of a memfd is charged to whoever first touches it, even by reading, and stays so for as
// long as the client keeps the memfd. No holding shows that, so whoever asks leaves what an
// account would that held all the memory in use. For a few pages it leaves half of that.
static bool take_pages(struct client *client, size_t size, const char *what, struct error *error) {
    enum { FEW_BYTES = 1 << 20 };
    struct holder holder = {UINT64_MAX / 2, UINT64_MAX / 2,
                            .unlimited = holder_of(client, false).unlimited};
    holder.jobs =
        reserve_for(headroom(HOST_PAGES, size), size, &holder) / (size <= FEW_BYTES ? 4 : 2);
    holder.is_job = !holder.unlimited;
    return !size || take(client->account->worker, HOST_PAGES, size, holder, what, error);
}

bool pressure_admit_blobs(struct client *client, const struct frame *frame, size_t *bytes,
                          struct error *error) {
    enum { BLOCK_BYTES = 512 };
    size_t holes = 0;
    for (size_t i = 0; i < frame->fd_count; i++) {
        struct stat file = {0};
        fstat(frame->fds[i], &file);
        size_t size = MIN((size_t)file.st_size, SIZE_MAX / (4 * FRAME_MAX_FDS));
        *bytes += size;
        holes += size - MIN(size, (size_t)file.st_blocks * BLOCK_BYTES);
    }
    return pressure_admit(client, HOST_ADDRESS, *bytes, "the program", error) &&
           take_pages(client, holes, "the program", error);
}

void pressure_admit_job(struct job *job, size_t size) {
    struct client *client = job->client;
    if (!take(job->worker, HOST_HEAP, JOB_BYTES + size, holder_of(client, true), "the job",
              &job->error))
        return;
    job->order_bytes = JOB_BYTES + size;
    client->held += job->order_bytes;
    client->account->queued += job->order_bytes;
}

bool pressure_is_low(size_t size) {
    headroom_note_allocated(size);
    return size <= headroom(HOST_PAGES, 0).free / 16;
}

static size_t absent_bytes(const char *bytes, size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), absent = 0;
    unsigned char present[4096];
    for (const char *at = bytes - (uintptr_t)bytes % page; at < bytes + size;
         at += sizeof present * page) {
        size_t count = MIN(sizeof present, CEIL_DIV((size_t)(bytes + size - at), page));
        bool known = !mincore((void *)at, count * page, present);
        for (size_t i = 0; i < count; i++) absent += !known || !(present[i] & 1);
    }
    return absent * page;
}

static bool promise(struct job *job, size_t size) {
    job->promised_bytes += size;
    headroom_add_untouched_shared((int64_t)size);
    return true;
}

// A view may lie anywhere in its mapped tensor.
static size_t shared_bytes(const struct operand *operands, size_t count, bool only_absent) {
    size_t total = 0;
    for (const struct operand *operand = operands; operand < operands + count; operand++) {
        const struct resident *whole = operand->view ? operand->claim->resident : NULL;
        if (!(whole ? whole->share : operand->share)) continue;
        size_t size = whole ? whole->size : operand->size;
        total +=
            only_absent ? absent_bytes(whole ? whole->share->bytes : operand->host, size) : size;
    }
    return total;
}

bool pressure_admit_operands(struct job *job, const struct operand *operands, size_t count) {
    size_t size = shared_bytes(operands, count, false);
    if (!size) return true;
    if (pressure_is_low(size)) return promise(job, size);
    size = shared_bytes(operands, count, true);
    return take_pages(job->client, size, "the job's shared memory", &job->error) &&
           promise(job, size);
}

bool pressure_admit_overflow(struct job *job, size_t size) {
    const char *what = "the job's result";
    return take(job->worker, HOST_ADDRESS, size, holder_of(job->client, true), what, &job->error) &&
           take_pages(job->client, size, what, &job->error) && promise(job, size);
}

void pressure_commit(struct job *job, size_t size) {
    if (size == job->committed_bytes || !device_info(job->worker->device)->shares_host_memory)
        return;
    headroom_add_untouched_buffers((int64_t)size - (int64_t)job->committed_bytes);
    job->committed_bytes = size;
}

void pressure_leave(struct job *job) {
    pressure_commit(job, 0);
    job->client->held -= job->order_bytes;
    job->client->account->queued -= job->order_bytes;
    if (job->promised_bytes) headroom_add_untouched_shared(-(int64_t)job->promised_bytes);
}

bool pressure_evict(struct worker *worker) {
    if (programs_evict(worker)) return true;
    if (!worker->counters.idle_programs || !device_info(worker->device)->shares_host_memory)
        return false;
    programs_expire(worker, UINT64_MAX);
    return true;
}

void pressure_check_plans(struct worker *worker) {
    if (worker->plans_checked == worker->counters.plans) return;
    headroom_note_allocated(PLAN_BYTES * (worker->counters.plans - worker->plans_checked));
    worker->plans_checked = worker->counters.plans;
    while (!headroom(HOST_HEAP, 1).free && programs_evict(worker)) pool_trim(worker->pool);
}
