#include "daemon/worker/scheduling/tensor_locks.h"

#define TIMEOUT_NS (10 * SECOND_NS)

void tensor_locks_init(struct tensor_locks *locks, struct admission *admission) {
    locks->admission = admission;
    TAILQ_INIT(&locks->blocked);
}

static struct worker_account *account_of(const struct claim *claim) {
    return claim->job->client->account;
}

static struct claim *earlier_of_account(struct claim *claim) {
    struct claim *other = TAILQ_PREV(claim, claim_queue, link);
    while (other && account_of(other) != account_of(claim))
        other = TAILQ_PREV(other, claim_queue, link);
    return other;
}

static struct claim *later_of_account(struct claim *claim) {
    struct claim *other = TAILQ_NEXT(claim, link);
    while (other && account_of(other) != account_of(claim)) other = TAILQ_NEXT(other, link);
    return other;
}

static bool conflict(const struct claim *a, const struct claim *b) {
    return (a->writes || b->writes) && !a->has_snapshot && !b->has_snapshot;
}

// A job that waits behind a stalled job of its own account is stalled too. The list of jobs is in
// the order of their arrival, so one pass follows every chain.
static void mark_stalled(struct jobs *jobs) {
    struct job *job;
    TAILQ_FOREACH (job, &jobs->all, link) {
        struct job_scheduling *scheduling = &job->scheduling;
        scheduling->stalled = job->state == JOB_HELD || (job->lease && job->lease->loading);
        for (size_t i = 0; i < job->operands.claims.count && scheduling->locks == LOCKS_WANTED;
             i++) {
            const struct claim *earlier = earlier_of_account(job->operands.claims.items[i]);
            scheduling->stalled |= earlier && earlier->job->scheduling.stalled;
        }
    }
}

// Snapshots

// An account's receipt for the tensor covers its oldest snapshot. The account pays for further
// snapshots, and gets them only while memory is plentiful.
static bool take_snapshot(struct claim *reader) {
    const struct resident *resident = reader->resident;
    const struct claim *earlier = earlier_of_account(reader);
    struct worker_account *account = account_of(reader);
    struct block *block = resident->block;
    if (resident->shared || (earlier && !earlier->has_snapshot)) return false;
    if (block) {
        size_t room = memory_available(reader->job->jobs->memory);
        size_t cost = earlier ? resident->size : 0;
        bool is_covered = earlier && earlier->snapshot == block;
        if (!is_covered && (room < block->size + block->size / 4 ||
                            (cost && account->standing + cost > MIN(account->limit / 2, room))))
            return false;
        reader->snapshot_receipt =
            receipt_take(&block->snapshots, account, cost, "", &(struct error){0});
        if (!reader->snapshot_receipt) return false;
        reader->snapshot = block_ref(block);
    }
    return reader->has_snapshot = true;
}

// A writer waits for a quick reader, about as long as it would need to copy the tensor.
static uint64_t grace_ns(const struct resident *resident) {
    enum { LEAST_NS = 1000000, BYTES_PER_NS = 4 };
    return LEAST_NS + resident->size / BYTES_PER_NS;
}

// Waiting for other accounts

struct lock_attempt {
    struct job *job;
    uint64_t waited_ns;
    bool has_marked_stalled;
};

// These three return the total wait after which the job is to look again, or 0 if it need not wait.

static uint64_t wait_for_started(const struct lock_attempt *attempt, struct claim *other) {
    uint64_t limit_ns =
        other->writes ? 1000 * other->job->jobs->worker->settings->job_time_us : TIMEOUT_NS;
    if (limit_ns && attempt->waited_ns < limit_ns) return limit_ns;
    if (limit_ns)
        job_abort(other->job, CLD_BUSY,
                  "the job kept another user or tenant waiting too long for a published tensor");
    return attempt->waited_ns + TIMEOUT_NS;
}

static uint64_t wait_for(struct lock_attempt *attempt, struct claim *other) {
    if (!other->writes && attempt->waited_ns < grace_ns(other->resident))
        return grace_ns(other->resident);
    if (!other->writes && take_snapshot(other)) return 0;
    if (other->job->started_ns) return wait_for_started(attempt, other);
    if (attempt->waited_ns >= TIMEOUT_NS) return 0;
    if (!attempt->has_marked_stalled) mark_stalled(attempt->job->jobs);
    attempt->has_marked_stalled = true;
    return other->job->scheduling.stalled ? 0 : TIMEOUT_NS;
}

static uint64_t wait_for_others(struct lock_attempt *attempt) {
    const struct job *job = attempt->job;
    uint64_t wait_ns = 0;
    for (size_t i = 0; i < job->operands.claims.count; i++) {
        const struct claim *claim = job->operands.claims.items[i];
        for (struct claim *other = TAILQ_FIRST(&claim->resident->claims); other != claim;
             other = TAILQ_NEXT(other, link))
            if (conflict(claim, other) && (wait_ns = wait_for(attempt, other))) return wait_ns;
    }
    return 0;
}

static void unblock(struct tensor_locks *locks, struct job *job) {
    if (job->scheduling.blocked_ns) TAILQ_REMOVE(&locks->blocked, job, scheduling.blocked_link);
    job->scheduling.blocked_ns = 0;
}

static bool is_blocked(struct tensor_locks *locks, struct job *job) {
    struct job_scheduling *scheduling = &job->scheduling;
    uint64_t waited_ns = scheduling->blocked_ns ? monotonic_ns() - scheduling->blocked_ns : 0;
    uint64_t wait_ns = wait_for_others(&(struct lock_attempt){job, waited_ns});
    if (!wait_ns) return false;
    if (!scheduling->blocked_ns) {
        scheduling->blocked_ns = monotonic_ns();
        TAILQ_INSERT_TAIL(&locks->blocked, job, scheduling.blocked_link);
    }
    scheduling->retry_ns = scheduling->blocked_ns + wait_ns;
    return true;
}

uint64_t tensor_locks_expire(struct tensor_locks *locks, uint64_t now) {
    uint64_t next = 0;
    struct job *job;
    TAILQ_FOREACH (job, &locks->blocked, scheduling.blocked_link) {
        if (job->scheduling.retry_ns <= now) job_wake(job);
        next = min_deadline(next, job->scheduling.retry_ns);
    }
    return next;
}

// Acquiring and releasing

// A job that is not READY finds that it has lost its locks when it next moves.
static void overtake(struct tensor_locks *locks, struct job *job) {
    job->scheduling.locks = LOCKS_WANTED;
    if (job->state == JOB_READY) run_queue_remove(locks->admission->queues, job, JOB_OVERTAKEN);
    admission_withdraw(locks->admission, job);
    job_wake(job);
}

static void move_to_head(struct tensor_locks *locks, struct claim *claim) {
    struct claim_queue *queue = &claim->resident->claims;
    for (struct claim *other = TAILQ_FIRST(queue); other != claim; other = TAILQ_NEXT(other, link))
        if (conflict(claim, other) && other->job->scheduling.locks == LOCKS_HELD)
            overtake(locks, other->job);
    TAILQ_REMOVE(queue, claim, link);
    TAILQ_INSERT_HEAD(queue, claim, link);
}

bool tensor_locks_acquire(struct tensor_locks *locks, struct job *job) {
    struct claim **claims = job->operands.claims.items;
    size_t count = job->operands.claims.count;
    if (job->scheduling.locks == LOCKS_HELD) return true;
    for (size_t i = 0; i < count; i++)
        if (earlier_of_account(claims[i])) return false;
    if (is_blocked(locks, job)) return false;
    unblock(locks, job);
    for (size_t i = 0; i < count; i++) move_to_head(locks, claims[i]);
    job->scheduling.locks = LOCKS_HELD;
    return true;
}

void tensor_locks_release(struct tensor_locks *locks, struct job *job) {
    if (job->scheduling.locks == LOCKS_RELEASED || !job->operands.claims.count) return;
    job->scheduling.locks = LOCKS_RELEASED;
    unblock(locks, job);
    for (size_t i = 0; i < job->operands.claims.count; i++) {
        struct claim *claim = job->operands.claims.items[i], *next = later_of_account(claim);
        TAILQ_REMOVE(&claim->resident->claims, claim, link);
        if (next) job_wake(next->job);
    }
    struct job *blocked;
    TAILQ_FOREACH (blocked, &locks->blocked, scheduling.blocked_link) job_wake(blocked);
}
