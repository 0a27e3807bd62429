#include "daemon/device/compiler_pool.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "daemon/base/clock.h"
#include "daemon/base/headroom.h"
#include "daemon/base/log.h"
#include "daemon/device/compiler_process.h"
#include "daemon/device/scratch.h"
#include "proto/unpack.h"

// How long an idle compiler is kept. A new one spends up to half a second on opening its driver.
#define IDLE_NS (8 * SECOND_NS)
// How long after an urgent job the next one is expected.
#define URGENT_NS (60 * SECOND_NS)
// The least time that counts as a hang: a compiler's processor time stands still while its linker
// runs.
#define SHORTEST_STALL_NS (5 * SECOND_NS)
// The bounds of the memory that one build may take.
#define LEAST_LIMIT_BYTES ((size_t)512 << 20)
#define MOST_LIMIT_BYTES ((size_t)2 << 30)
// PoCL's compiler grows a little with each build, and is replaced when it has grown by this much.
#define MOST_GROWTH_BYTES ((size_t)192 << 20)

struct pooled_compiler {
    struct compiler_process *process;
    bool busy[MOST_COMPILER_THREADS];
    size_t busy_count;
    bool retired;       // It takes no more builds.
    size_t first_bytes; // Its memory after its first build.
    uint64_t idle_since_ns;
    LIST_ENTRY(pooled_compiler) link;
};

struct compiler_pool {
    const struct worker_settings *settings;
    const char *scratch;
    size_t threads;
    bool spreads;
    struct build_limits limits; // For one build.
    pthread_mutex_t retry_lock; // Held while a build is retried in a compiler of its own.

    pthread_mutex_t lock; // Guards the rest, and each compiler's fields.
    uint64_t started;
    uint64_t unavailable_until_ns;
    _Atomic uint64_t urgent_until_ns; // Needs no lock.
    // The most recently used first, so that the others can retire.
    LIST_HEAD(, pooled_compiler) list;
};

struct compiler_pool *compiler_pool_new(const struct worker_settings *settings, const char *scratch,
                                        size_t threads, bool spreads) {
    struct compiler_pool pool = {
        settings,
        scratch,
        MIN(threads, MOST_COMPILER_THREADS),
        spreads,
        {MIN(MAX(host_memory_capacity() / 8, LEAST_LIMIT_BYTES), MOST_LIMIT_BYTES),
         settings->hang_us ? MAX(1000 * settings->hang_us, SHORTEST_STALL_NS) : 0},
        PTHREAD_MUTEX_INITIALIZER,
        PTHREAD_MUTEX_INITIALIZER};
    return duplicate(&pool, sizeof pool);
}

// The pool

// Called with the lock held.
static struct pooled_compiler *start_compiler(struct compiler_pool *pool, struct error *error) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/" COMPILER_FOLDER_PREFIX "%" PRIu64, pool->scratch,
             ++pool->started);
    struct compiler_process *process =
        compiler_process_new(pool->settings, folder, pool->threads, error);
    if (!process) return NULL;
    struct pooled_compiler *compiler =
        duplicate(&(struct pooled_compiler){process}, sizeof *compiler);
    LIST_INSERT_HEAD(&pool->list, compiler, link);
    return compiler;
}

void compiler_pool_note_urgent_job(struct compiler_pool *pool) {
    if (pool) pool->urgent_until_ns = monotonic_ns() + URGENT_NS;
}

static bool expects_urgent_jobs(const struct compiler_pool *pool) {
    return monotonic_ns() < pool->urgent_until_ns;
}

static bool shares_compilers(const struct compiler_pool *pool) {
    return pool->threads > 1 && (!pool->spreads || expects_urgent_jobs(pool));
}

// The least busy compiler that may take another build, or NULL. Called with the lock held.
static struct pooled_compiler *find_with_free_thread(struct compiler_pool *pool) {
    size_t too_busy = shares_compilers(pool) ? pool->threads : 1;
    struct pooled_compiler *compiler, *found = NULL;
    LIST_FOREACH (compiler, &pool->list, link) {
        compiler->retired |= !compiler_process_is_usable(compiler->process);
        if (compiler->retired || compiler->busy_count >= too_busy) continue;
        found = compiler;
        too_busy = compiler->busy_count;
    }
    return found;
}

// One thread of one compiler, taken for one build.
struct compiler_thread {
    struct pooled_compiler *compiler; // NULL if no compiler can run.
    size_t index;
};

static struct compiler_thread take_thread(struct compiler_pool *pool, bool alone,
                                          struct error *error) {
    pthread_mutex_lock(&pool->lock);
    struct compiler_thread taken = {alone ? NULL : find_with_free_thread(pool)};
    if (!taken.compiler && monotonic_ns() >= pool->unavailable_until_ns)
        taken.compiler = start_compiler(pool, error);
    if (taken.compiler) {
        while (taken.compiler->busy[taken.index]) taken.index++;
        taken.compiler->busy[taken.index] = true;
        taken.compiler->busy_count++;
        taken.compiler->retired = alone;
    }
    pthread_mutex_unlock(&pool->lock);
    return taken;
}

// Ends the compilers that have no work, and are retired or have been idle since before `since_ns`.
static void end_idle(struct compiler_pool *pool, uint64_t since_ns) {
    for (;;) {
        struct pooled_compiler *compiler;
        pthread_mutex_lock(&pool->lock);
        LIST_FOREACH (compiler, &pool->list, link)
            if (!compiler->busy_count && (compiler->retired || compiler->idle_since_ns < since_ns))
                break;
        if (compiler) LIST_REMOVE(compiler, link);
        pthread_mutex_unlock(&pool->lock);
        if (!compiler) return;
        compiler_process_free(compiler->process);
        free(compiler);
    }
}

// Whether the compiler has grown too large to leave its next build room within the limit. A
// compiler with threads has twice the limit, and a GPU's context, which is costly to replace.
// Called with the lock held.
static bool has_grown_too_large(const struct compiler_pool *pool, struct pooled_compiler *compiler,
                                size_t bytes) {
    if (pool->threads > 1) return bytes > pool->limits.memory;
    if (!compiler->first_bytes) compiler->first_bytes = bytes;
    return bytes > MIN(compiler->first_bytes + MOST_GROWTH_BYTES, pool->limits.memory / 2);
}

static void release_thread(struct compiler_pool *pool, struct compiler_thread taken,
                           bool has_failed) {
    struct pooled_compiler *compiler = taken.compiler;
    size_t bytes = compiler_process_memory(compiler->process);
    pthread_mutex_lock(&pool->lock);
    compiler->busy[taken.index] = false;
    compiler->busy_count--;
    compiler->retired |=
        has_failed || (!compiler->busy_count && has_grown_too_large(pool, compiler, bytes));
    compiler->idle_since_ns = monotonic_ns();
    LIST_REMOVE(compiler, link);
    LIST_INSERT_HEAD(&pool->list, compiler, link);
    pthread_mutex_unlock(&pool->lock);
    end_idle(pool, 0);
}

void compiler_pool_end_idle(struct compiler_pool *pool, bool would_stall_jobs) {
    if (!pool || (would_stall_jobs && expects_urgent_jobs(pool))) return;
    uint64_t now = monotonic_ns();
    end_idle(pool, now - MIN(now, IDLE_NS));
}

// The lock is never released, so no thread starts another compiler, or builds in its place.
void compiler_pool_abandon(struct compiler_pool *pool) {
    if (!pool) return;
    pthread_mutex_lock(&pool->lock);
    struct pooled_compiler *compiler;
    LIST_FOREACH (compiler, &pool->list, link) compiler_process_kill(compiler->process);
}

void compiler_pool_free(struct compiler_pool *pool) {
    if (pool) end_idle(pool, UINT64_MAX);
    free(pool);
}

// Building

// Starts no compiler for a while after one could not start. Every kernel of a plan would otherwise
// wait for another such failure.
static void pause_starting(struct compiler_pool *pool, const char *cause) {
    uint64_t now = monotonic_ns();
    pthread_mutex_lock(&pool->lock);
    bool is_first = now >= pool->unavailable_until_ns;
    if (is_first) pool->unavailable_until_ns = now + IDLE_NS;
    pthread_mutex_unlock(&pool->lock);
    if (is_first) log_warning("compiling in the worker, which holds up jobs: %s", cause);
}

// NULL if the compiler has failed, or, with no error, if no compiler can run.
static Cld__CompileResult *try_build(struct compiler_pool *pool, const Cld__CompileOrder *order,
                                     bool alone, struct error *error) {
    struct build_limits limits = pool->limits;
    // Builds that share a process share its limit, and are seldom all large.
    if (!alone && shares_compilers(pool)) limits.memory *= 2;
    struct error start_error = {0};
    Cld__CompileResult *result = NULL;
    struct compiler_thread taken = take_thread(pool, alone, &start_error);
    if (taken.compiler) {
        struct compiler_process *process = taken.compiler->process;
        if (compiler_process_await_ready(process, taken.index, limits, &start_error))
            result = compiler_process_build(process, taken.index, order, limits, error);
        release_thread(pool, taken, !result);
    }
    if (start_error.status) pause_starting(pool, start_error.message);
    return result;
}

struct text compiler_pool_build(struct compiler_pool *pool, const Cld__CompileOrder *order,
                                struct error *error) {
    struct error failure = {0};
    Cld__CompileResult *result = try_build(pool, order, false, &failure);
    // Another build in the same process may be to blame, so retry alone. Retries take turns, to
    // keep GPU contexts few.
    if (failure.status && pool->threads > 1) {
        pthread_mutex_lock(&pool->retry_lock);
        result = try_build(pool, order, true, error);
        pthread_mutex_unlock(&pool->retry_lock);
    }
    struct text binary = {0};
    if (!result && failure.status) error_set(error, failure.status, "%s", failure.message);
    if (!result) return binary;
    if (result->status) error_set(error, (cld_status)result->status, "%s", result->message);
    else if (result->binary.len) text_add_bytes(&binary, result->binary.data, result->binary.len);
    message_free(result);
    return binary;
}
