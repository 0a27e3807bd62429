#include "daemon/worker/gathering.h"

#include "daemon/worker/batch.h"

enum { MOMENT_NS = 150000, MOMENT_EACH_NS = 15000, REST_BATCHES = 16 };

void gathering_add(struct gathering *gathering, struct job *job) {
    TAILQ_INSERT_TAIL(&gathering->jobs, job, batchable_link);
    gathering->count++;
    gathering->returned++;
}

void gathering_remove(struct gathering *gathering, struct job *job) {
    TAILQ_REMOVE(&gathering->jobs, job, batchable_link);
    gathering->count--;
}

void gathering_expect(struct gathering *gathering, size_t members, uint64_t now) {
    gathering->expected = gathering->rest ? 0 : members;
    gathering->rest -= gathering->rest > 0;
    gathering->returned = 0;
    gathering->until_ns = now + MOMENT_NS + members * MOMENT_EACH_NS;
}

static bool is_thin(const struct gathering *gathering) {
    if (gathering->count >= MAX_MEMBERS) return false;
    double work = 0;
    const struct job *job;
    TAILQ_FOREACH (job, &gathering->jobs, batchable_link) work += job->stage->cost.work;
    return work < TAILQ_FIRST(&gathering->jobs)->stage->cost.overhead;
}

bool gathering_goes_on(struct gathering *gathering, unsigned runs, uint64_t now,
                       uint64_t *retry_ns) {
    if (!is_thin(gathering)) return false;
    if (runs) return true;
    if (gathering->returned < gathering->expected && now < gathering->until_ns) {
        *retry_ns = gathering->until_ns;
        return true;
    }
    if (2 * gathering->returned < gathering->expected) gathering->rest = REST_BATCHES;
    gathering->expected = 0;
    return false;
}
