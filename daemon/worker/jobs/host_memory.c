#include "daemon/worker/jobs/host_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include "daemon/base/headroom.h"
#include "daemon/worker/memory/pressure.h"

enum { JOB_BYTES = 12 << 10 }; // An estimate of what a job's own structures take.

void job_admit_order(struct job *job, size_t size) {
    struct worker_client *client = job->client;
    if (!pressure_admit(job->jobs->memory, HOST_HEAP, JOB_BYTES + size, holder_of(client, true),
                        "the job", &job->error))
        return;
    job->charges.order = JOB_BYTES + size;
    client->held += job->charges.order;
    client->account->queued += job->charges.order;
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

// A view counts as its whole mapped tensor, since it may lie anywhere in that tensor.
static size_t shared_bytes(const struct operand *operands, size_t count, bool only_absent) {
    size_t total = 0;
    for (const struct operand *operand = operands; operand < operands + count; operand++) {
        const struct resident *whole = operand->view ? operand->claim->resident : NULL;
        if (!(whole ? whole->shared : operand->shared)) continue;
        size_t size = whole ? whole->size : operand->size;
        total +=
            only_absent ? absent_bytes(whole ? whole->shared->bytes : operand->host, size) : size;
    }
    return total;
}

static void add_untouched_shared(struct job *job, size_t size) {
    job->charges.untouched_shared += size;
    headroom_add_untouched_shared((int64_t)size);
}

static bool admit_pages(struct job *job, size_t size, const char *what) {
    if (!pressure_admit_pages(job->jobs->memory, job->client, size, what, &job->error))
        return false;
    add_untouched_shared(job, size);
    return true;
}

bool job_admit_shared_pages(struct job *job, const struct operand *operands, size_t count) {
    size_t size = shared_bytes(operands, count, false);
    if (!size) return true;
    if (!pressure_is_low_after(size))
        return admit_pages(job, shared_bytes(operands, count, true), "the job's shared memory");
    add_untouched_shared(job, size);
    return true;
}

bool job_admit_overflow(struct job *job, size_t size) {
    const char *what = "the job's result";
    return pressure_admit(job->jobs->memory, HOST_ADDRESS, size, holder_of(job->client, true), what,
                          &job->error) &&
           admit_pages(job, size, what);
}

void job_set_untouched_buffers(struct job *job, size_t size) {
    if (size == job->charges.untouched_buffers || !job_device(job)->shares_host_memory) return;
    headroom_add_untouched_buffers((int64_t)size - (int64_t)job->charges.untouched_buffers);
    job->charges.untouched_buffers = size;
}

void job_refund_host_memory(struct job *job) {
    job_set_untouched_buffers(job, 0);
    job->client->held -= job->charges.order;
    job->client->account->queued -= job->charges.order;
    if (job->charges.untouched_shared)
        headroom_add_untouched_shared(-(int64_t)job->charges.untouched_shared);
}
