#include "daemon/worker/scheduling/admission.h"

#include <inttypes.h>

#include "daemon/worker/jobs/demand.h"
#include "daemon/worker/jobs/host_memory.h"
#include "daemon/worker/memory/pressure.h"
#include "daemon/worker/programs/program_cache.h"

void admission_charge(struct job *job, size_t size) {
    job->client->running += size - job->charges.device;
    job->client->account->running += size - job->charges.device;
    job->charges.device = size;
    client_note_usage(job->client, 0);
}

// Waiting

static struct job_list *memory_queue_of(const struct job *job) {
    return &job->client->account->queues->memory_queue;
}

void admission_wake(struct admission *admission) {
    if (admission->precedent) {
        job_wake(admission->precedent);
        return;
    }
    const struct worker_account *account;
    TAILQ_FOREACH (account, &admission->clients->accounts, link) {
        struct job *first = TAILQ_FIRST(&account->queues->memory_queue);
        if (first) job_wake(first);
    }
}

static void stop_waiting(struct admission *admission, struct job *job) {
    if (!job->scheduling.in_memory_queue) return;
    TAILQ_REMOVE(memory_queue_of(job), job, scheduling.memory_link);
    job->scheduling.in_memory_queue = false;
    if (admission->precedent == job) admission->precedent = NULL;
    admission_wake(admission);
}

void admission_withdraw(struct admission *admission, struct job *job) {
    stop_waiting(admission, job);
    admission_wake(admission);
}

static void start_waiting(struct admission *admission, struct job *job) {
    bool was_waiting = job->scheduling.in_memory_queue, had_plan = job->plan;
    run_queue_remove(admission->queues, job, JOB_AWAITING_MEMORY);
    job_release_plan(job);
    if (!was_waiting) TAILQ_INSERT_TAIL(memory_queue_of(job), job, scheduling.memory_link);
    job->scheduling.in_memory_queue = true;
    // The first waiting job may have been counting on this job to end.
    struct job *first =
        admission->precedent ? admission->precedent : TAILQ_FIRST(memory_queue_of(job));
    if ((had_plan || !was_waiting) && first != job) job_wake(first);
}

// Whether a job is sure to end or to start waiting, and so to give memory back to the device.
static bool will_free_memory(const struct job *job) {
    return !job->scheduling.in_memory_queue && (job->charges.device || job->plan) &&
           (!job->operands.claims.count || job->scheduling.locks != LOCKS_WANTED);
}

// What other jobs will give back.
struct coming_memory {
    bool own_quota; // Memory that the job's account is charged for.
    bool any;
    bool from_other_accounts;
};

static struct coming_memory coming_memory(const struct job *job) {
    struct coming_memory coming = {0};
    const struct job *other;
    TAILQ_FOREACH (other, &job->jobs->all, link) {
        if (other == job || !will_free_memory(other)) continue;
        coming.any = true;
        if (other->client->account != job->client->account) coming.from_other_accounts = true;
        else if (other->charges.device) coming.own_quota = true;
    }
    return coming;
}

// False if there is nothing to wait for. Other accounts are held back only while their own jobs are
// in the way, or one account could stop them all with a long job and a large one.
static bool wait_for_device(struct admission *admission, struct job *job) {
    struct coming_memory coming = coming_memory(job);
    if (!coming.any) return false;
    start_waiting(admission, job);
    if (coming.from_other_accounts) {
        if (!admission->precedent) admission->precedent = job;
    } else if (admission->precedent == job) {
        admission->precedent = NULL;
        admission_wake(admission);
    }
    return true;
}

static bool yields_to(const struct job *job, const struct job *other) {
    return other && other != job && other->scheduling.class >= job->scheduling.class &&
           !job->charges.device;
}

// A job that needs only a small part of the reserve is in nobody's way on the device. `blocks` is 0
// until the job has a plan.
static bool is_behind_others(const struct admission *admission, const struct job *job,
                             size_t blocks) {
    enum { SMALL_SHARE = 64 };
    size_t capacity = job_device(job)->capacity;
    size_t weights = job->program ? job->program->model.weight_bytes : 0;
    bool small = !job->scheduling.in_memory_queue && blocks + weights <= capacity / SMALL_SHARE;
    if (job == admission->precedent) return false;
    return (!small && yields_to(job, admission->precedent)) ||
           ((!small || job->client->account->limit < capacity) &&
            yields_to(job, TAILQ_FIRST(memory_queue_of(job))));
}

static bool defers(struct admission *admission, struct job *job, size_t blocks) {
    if (!is_behind_others(admission, job, blocks)) return false;
    start_waiting(admission, job);
    return true;
}

bool admission_defers(struct admission *admission, struct job *job) {
    return defers(admission, job, 0);
}

// Making room

// False if so many bytes cannot be had now.
static bool evict_for(struct programs *programs, size_t size) {
    size_t wanted = MIN(size, device_info(programs->worker->device)->capacity);
    while (memory_supply(programs->memory, wanted).free < size)
        if (!program_cache_evict(programs)) return false;
    return true;
}

bool admission_retry(struct admission *admission, struct job *job) {
    enum { MAX_REBUILDS = 2 };
    const struct cached_plan *plan = job->plan;
    bool built_for_smaller_quota = plan->error.status == CLD_OVER_QUOTA &&
                                   plan->constant_bytes > plan->limit &&
                                   plan->constant_bytes <= job->client->account->limit;
    if (!built_for_smaller_quota) {
        if (plan->error.status != CLD_NO_MEMORY || plan->constant_bytes > job_device(job)->capacity)
            return false;
        // Packing holds a constant twice for a while. A second failure gets all the room there is.
        size_t wanted = job->scheduling.rebuilds ? SIZE_MAX : plan->constant_bytes * 3 / 2;
        bool has_room = evict_for(admission->programs, wanted);
        pool_trim(admission->programs->memory->pool);
        if (!has_room && wait_for_device(admission, job)) return true;
        if (job->scheduling.rebuilds++ == MAX_REBUILDS) return false;
    }
    job_release_plan(job);
    job_enter(job, JOB_AWAITING_PLAN);
    job_wake(job);
    return true;
}

// Granting. Each of the three checks is false if the job now waits, or has its error.

static bool fits_account(const struct job *job, size_t need) {
    const struct worker_account *account = job->client->account;
    return account->standing + account->running + need <= account->limit;
}

static bool check_quota(struct admission *admission, struct job *job, size_t need) {
    const struct worker_account *account = job->client->account;
    if (fits_account(job, need)) return true;
    if (account_has_room(account, job->charges.device + need, "the job", &job->error) &&
        coming_memory(job).own_quota)
        start_waiting(admission, job);
    else
        account_has_room(account, account->running + need,
                         "the job, with others that are half done,", &job->error);
    return false;
}

// The job's constants count as the job's, since the job keeps them on the device.
static struct holder holder_for(const struct job *job, const struct demand *demand) {
    struct holder holder = holder_of(job->client, !demand->lasts);
    holder.jobs = job->client->account->running + (job->plan ? job->plan->constant_bytes : 0);
    return holder;
}

// The job's blocks must leave the reserve that its client owes to others.
static bool check_device(struct admission *admission, struct job *job,
                         const struct demand *demand) {
    const struct memory_manager *memory = admission->programs->memory;
    size_t size = demand->blocks;
    // With no hope of room the job goes on, and the allocation that fails says why.
    if (!size || size > job_device(job)->capacity) return true;
    struct holder holder = holder_for(job, demand);
    struct supply supply = memory_supply(memory, size);
    while (!supply_allows(supply, size, &holder)) {
        supply = memory_supply(memory, size + reserve_for(supply, size, &holder));
        if (supply_allows(supply, size, &holder)) break;
        if (program_cache_evict(admission->programs)) continue;
        if (wait_for_device(admission, job)) return false;
        return error_set(&job->error, CLD_NO_MEMORY,
                         "the job needs %zu bytes; %" PRIu64 " of the %" PRIu64
                         " on %s are free, and %" PRIu64 " are kept for other clients",
                         size, supply.free, supply.capacity, job_device(job)->description->name,
                         reserve_for(supply, size, &holder));
    }
    return true;
}

static bool check_shared_pages(struct job *job) {
    const struct job_operands *operands = &job->operands;
    return job->started_ns ||
           (job_admit_shared_pages(job, operands->inputs, operands->input_count) &&
            job_admit_shared_pages(job, operands->outputs, operands->output_count));
}

bool admission_grant(struct admission *admission, struct job *job) {
    struct demand demand = job_demand(job);
    if (defers(admission, job, demand.blocks)) return false;
    program_cache_bound_plans(admission->programs);
    if (!check_quota(admission, job, demand.charged) || !check_device(admission, job, &demand) ||
        !check_shared_pages(job)) {
        if (job->state == JOB_READY) job_wake(job);
        return false;
    }
    stop_waiting(admission, job);
    job_set_untouched_buffers(job, demand.blocks);
    job->charges.kept = job->charges.device + demand.kept;
    admission_charge(job, job->charges.device + demand.charged);
    return true;
}

bool admission_is_immediate(const struct admission *admission, const struct job *job, size_t need) {
    return !job->scheduling.in_memory_queue && !is_behind_others(admission, job, need) &&
           fits_account(job, need) && pressure_is_low_after(need);
}

void admission_end_stage(struct admission *admission, struct job *job) {
    job_set_untouched_buffers(job, 0);
    admission_charge(job, job->charges.kept);
    admission_wake(admission);
}

void admission_end_job(struct admission *admission, struct job *job) {
    job_refund_host_memory(job);
    admission_charge(job, 0);
    admission_withdraw(admission, job);
}
