#include "daemon/worker/jobs/deadlines.h"

#include <inttypes.h>

void deadline_start(struct job *job) {
    struct job_list *deadlines = &job->jobs->deadlines;
    uint64_t microseconds = job->submit->deadline_us;
    if (!microseconds || microseconds > (UINT64_MAX - job->queued_ns) / 1000) return;
    job->deadline_ns = job->queued_ns + 1000 * microseconds;
    struct job *earlier;
    TAILQ_FOREACH_REVERSE (earlier, deadlines, job_list, deadline_link)
        if (earlier->deadline_ns <= job->deadline_ns) break;
    if (earlier) TAILQ_INSERT_AFTER(deadlines, earlier, job, deadline_link);
    else TAILQ_INSERT_HEAD(deadlines, job, deadline_link);
}

void deadline_stop(struct job *job) {
    if (job->deadline_ns) TAILQ_REMOVE(&job->jobs->deadlines, job, deadline_link);
    job->deadline_ns = 0;
}

uint64_t deadlines_expire(struct jobs *jobs, uint64_t now) {
    for (struct job *job; (job = TAILQ_FIRST(&jobs->deadlines));) {
        if (job->deadline_ns > now) return job->deadline_ns;
        deadline_stop(job);
        job_abort(job, CLD_DEADLINE,
                  arena_format(&job->arena,
                               "the deadline of %" PRIu64 " microseconds passed while the job %s",
                               job->submit->deadline_us, job->started_ns ? "ran" : "waited"));
    }
    return 0;
}
