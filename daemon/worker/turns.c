// The order of jobs on a tensor.
//
// Each tensor has a line of claims, and one account's jobs always keep their order in it. On a
// published tensor, a job cannot wait without bound for those of another account:
//
// - Readers do not wait for readers.
// - A writer leaves the readers ahead of it a snapshot: they keep the tensor's block, and the
//   writer gets a new one. So they still see what they would have seen in their turn.
// - Any other job that has yet to start is passed: at once if it is stalled by something in its own
//   client's hands, and otherwise after PATIENCE_NS.
// - Any other job that has started is waited for, and in the end aborted.
//
// A job takes all its turns at once, and its claims then move to the head of their lines. So all
// lines agree on one order, and no two jobs can wait for each other.
#include "daemon/worker/admission.h"
#include "daemon/worker/operands.h"

#define PATIENCE_NS UINT64_C(10000000000)

static struct account *account_of(const struct claim *claim) { return claim->job->client->account; }

static struct claim *earlier_of_account(struct claim *claim) {
    struct claim *other = TAILQ_PREV(claim, claim_line, link);
    while (other && account_of(other) != account_of(claim))
        other = TAILQ_PREV(other, claim_line, link);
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

static bool is_loading(const struct job *job) { return job->lease && job->lease->loading; }

// The worker's jobs are in the order of their arrival, so one pass follows every chain.
static void mark_stalled(struct worker *worker) {
    struct job *job;
    TAILQ_FOREACH (job, &worker->jobs, link) {
        job->turns.stalled = job->held || is_loading(job);
        for (size_t i = 0; i < job->claims.count && !job->turns.taken && !job->gave_up_turns; i++) {
            const struct claim *earlier = earlier_of_account(job->claims.items[i]);
            job->turns.stalled |= earlier && earlier->job->turns.stalled;
        }
    }
}

// Snapshots

// An account's receipt for the tensor covers its oldest snapshot. It pays for further ones, and
// gets them only while memory is plentiful.
static bool take_snapshot(struct claim *reader) {
    const struct resident *resident = reader->resident;
    const struct claim *earlier = earlier_of_account(reader);
    struct account *account = account_of(reader);
    struct block *block = resident->block;
    if (resident->share || (earlier && !earlier->has_snapshot)) return false;
    if (block) {
        size_t room = device_room(resident->worker), cost = earlier ? resident->size : 0;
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

// A quick reader is waited for, about as long as the writer would need to copy the tensor.
static uint64_t grace_ns(const struct resident *resident) {
    enum { LEAST_NS = 1000000, BYTES_PER_NS = 4 };
    return LEAST_NS + resident->size / BYTES_PER_NS;
}

// Waiting for other accounts

struct attempt {
    struct job *job;
    uint64_t waited_ns;
    bool has_marked; // The stalled jobs.
};

// These give how long the job waits in all before it looks again, or 0 if it need not wait.

static uint64_t wait_for_started(const struct attempt *attempt, struct claim *other) {
    uint64_t limit_ns =
        other->writes ? 1000 * other->job->worker->settings->job_time_us : PATIENCE_NS;
    if (limit_ns && attempt->waited_ns < limit_ns) return limit_ns;
    if (limit_ns)
        job_abort(other->job, CLD_BUSY,
                  "the job kept another user or tenant waiting too long for a published tensor");
    return attempt->waited_ns + PATIENCE_NS;
}

static uint64_t wait_for(struct attempt *attempt, struct claim *other) {
    if (!other->writes && attempt->waited_ns < grace_ns(other->resident))
        return grace_ns(other->resident);
    if (!other->writes && take_snapshot(other)) return 0;
    if (other->job->started_ns) return wait_for_started(attempt, other);
    if (attempt->waited_ns >= PATIENCE_NS) return 0;
    if (!attempt->has_marked) mark_stalled(attempt->job->worker);
    attempt->has_marked = true;
    return other->job->turns.stalled ? 0 : PATIENCE_NS;
}

static uint64_t wait_for_others(struct attempt *attempt) {
    const struct job *job = attempt->job;
    uint64_t wait_ns = 0;
    for (size_t i = 0; i < job->claims.count; i++) {
        const struct claim *claim = job->claims.items[i];
        for (struct claim *other = TAILQ_FIRST(&claim->resident->claims); other != claim;
             other = TAILQ_NEXT(other, link))
            if (conflict(claim, other) && (wait_ns = wait_for(attempt, other))) return wait_ns;
    }
    return 0;
}

static void stop_waiting(struct job *job) {
    if (job->turns.since_ns) TAILQ_REMOVE(&job->worker->blocked, job, turns.link);
    job->turns.since_ns = 0;
}

static bool is_blocked(struct job *job) {
    struct turns *turns = &job->turns;
    uint64_t now = turns->since_ns ? monotonic_ns() : 0;
    uint64_t wait_ns = wait_for_others(&(struct attempt){job, now - turns->since_ns});
    if (!wait_ns) return false;
    if (!turns->since_ns) {
        turns->since_ns = monotonic_ns();
        TAILQ_INSERT_TAIL(&job->worker->blocked, job, turns.link);
    }
    turns->due_ns = turns->since_ns + wait_ns;
    return true;
}

uint64_t turns_expire(struct worker *worker, uint64_t now) {
    uint64_t next = 0;
    struct job *job;
    TAILQ_FOREACH (job, &worker->blocked, turns.link) {
        if (job->turns.due_ns <= now) job_wake(job);
        next = min_deadline(next, job->turns.due_ns);
    }
    return next;
}

// Taking and giving up

static void move_to_head(struct claim *claim) {
    struct claim_line *line = &claim->resident->claims;
    for (struct claim *other = TAILQ_FIRST(line); other != claim; other = TAILQ_NEXT(other, link)) {
        if (!conflict(claim, other) || !other->job->turns.taken) continue;
        other->job->turns.taken = false;
        admission_withdraw(other->job);
        job_wake(other->job);
    }
    TAILQ_REMOVE(line, claim, link);
    TAILQ_INSERT_HEAD(line, claim, link);
}

bool operands_have_turns(struct job *job) {
    if (job->turns.taken) return true;
    for (size_t i = 0; i < job->claims.count; i++)
        if (earlier_of_account(job->claims.items[i])) return false;
    if (is_loading(job)) return true; // It goes on to wait for its program, and asks again then.
    if (is_blocked(job)) return false;
    stop_waiting(job);
    for (size_t i = 0; i < job->claims.count; i++) move_to_head(job->claims.items[i]);
    return job->turns.taken = true;
}

void operands_give_up_turns(struct job *job) {
    if (job->gave_up_turns || !job->claims.count) return;
    job->gave_up_turns = true;
    stop_waiting(job);
    for (size_t i = 0; i < job->claims.count; i++) {
        struct claim *claim = job->claims.items[i], *next = later_of_account(claim);
        TAILQ_REMOVE(&claim->resident->claims, claim, link);
        if (next) job_wake(next->job);
    }
    struct job *blocked;
    TAILQ_FOREACH (blocked, &job->worker->blocked, turns.link) job_wake(blocked);
}
