#include "daemon/worker/programs/program_cache.h"

#include "daemon/base/headroom.h"
#include "daemon/worker/programs/plan_cache.h"

// Idle programs keep their constants in host memory, for which nobody is charged. So they are few,
// and take at most one part in IDLE_SHARE of that memory.
enum { MAX_IDLE = 16, IDLE_SHARE = 8 };
enum { PLAN_BYTES = 256 << 10 }; // An estimate of the host memory that a plan takes.

static void free_idle_programs(struct programs *programs) {
    program_cache_expire(programs, UINT64_MAX);
}

static void shrink(struct shrinker *shrinker) {
    free_idle_programs(CONTAINER(shrinker, struct programs, shrinker));
}

void programs_init(struct programs *programs, struct memory_manager *memory,
                   struct side_stream *side_stream) {
    struct self_test *self_test = self_test_new(side_stream);
    *programs = (struct programs){memory->worker,
                                  memory,
                                  side_stream,
                                  self_test,
                                  tuner_new(side_stream, self_test),
                                  .general = {memory->worker, self_test},
                                  .shrinker = {shrink}};
    TAILQ_INIT(&programs->cached);
    TAILQ_INIT(&programs->to_offload);
    memory->host_shrinker = &programs->shrinker;
}

void programs_deinit(struct programs *programs) {
    free_idle_programs(programs);
    general_kernel_deinit(&programs->general);
    tuner_free(programs->tuner);
    self_test_free(programs->self_test);
}

struct program *program_cache_find(struct programs *programs, const struct digest *digest) {
    struct program *program;
    TAILQ_FOREACH (program, &programs->cached, link)
        if (digest_equal(&program->digest, digest)) return program_ref(program);
    return NULL;
}

struct program *program_cache_add(struct program *taken) {
    struct programs *programs = taken->programs;
    struct program *equal = program_cache_find(programs, &taken->digest);
    if (equal) {
        program_free(taken);
        return equal;
    }
    TAILQ_INSERT_HEAD(&programs->cached, taken, link);
    programs->worker->counters.idle_programs++;
    return program_ref(taken);
}

void program_cache_touch(struct program *program) {
    TAILQ_REMOVE(&program->programs->cached, program, link);
    TAILQ_INSERT_HEAD(&program->programs->cached, program, link);
}

uint64_t program_cache_expire(struct programs *programs, uint64_t now) {
    struct worker *worker = programs->worker;
    if (!worker->counters.idle_programs) return 0;
    uint64_t soonest = 0;
    size_t count = 0, bytes = 0;
    for (struct program *program = TAILQ_FIRST(&programs->cached), *older; program;
         program = older) {
        older = TAILQ_NEXT(program, link);
        if (program->references) continue;
        uint64_t end = program->idle_since_ns + 1000 * worker->settings->keep_warm_us;
        size_t size = 0;
        for (size_t i = 0; i < program->blob_count; i++) size += program->blobs[i].size;
        if (end > now && count < MAX_IDLE && bytes + size <= host_memory_capacity() / IDLE_SHARE) {
            count++;
            bytes += size;
            soonest = min_deadline(soonest, end);
            continue;
        }
        TAILQ_REMOVE(&programs->cached, program, link);
        worker->counters.idle_programs--;
        plan_cache_evict(program);
        program_free(program);
    }
    return soonest;
}

// Evicts the unused plans of the least recently used program that has any. Idle programs go first.
static bool evict_plans(struct programs *programs) {
    struct program *program;
    for (int idle = 1; idle >= 0; idle--)
        TAILQ_FOREACH_REVERSE (program, &programs->cached, program_list, link) {
            if ((program->references == 0) != idle || !plan_cache_evict(program)) continue;
            programs->worker->counters.evictions++;
            return true;
        }
    return false;
}

bool program_cache_evict(struct programs *programs) {
    struct worker *worker = programs->worker;
    if (evict_plans(programs)) return true;
    if (!worker->counters.idle_programs || !device_info(worker->device)->shares_host_memory)
        return false;
    free_idle_programs(programs);
    return true;
}

void program_cache_bound_plans(struct programs *programs) {
    uint64_t plans = programs->worker->counters.plans;
    if (programs->plans_counted == plans) return;
    headroom_note_allocated(PLAN_BYTES * (plans - programs->plans_counted));
    programs->plans_counted = plans;
    while (!headroom(HOST_HEAP, 1).free && evict_plans(programs)) pool_trim(programs->memory->pool);
}
