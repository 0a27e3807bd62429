#include "daemon/device/compilers.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "daemon/base/clock.h"
#include "daemon/base/headroom.h"
#include "daemon/base/log.h"
#include "daemon/device/helper.h"
#include "daemon/device/scratch.h"
#include "proto/unpack.h"

// A new helper spends up to half a second on opening its driver, which a busy one has done already.
#define IDLE_NS (8 * SECOND_NS)
// A helper's own time stands still while its linker runs.
#define SHORTEST_STALL_NS (5 * SECOND_NS)
#define LEAST_LIMIT_BYTES ((size_t)512 << 20)
#define MOST_LIMIT_BYTES ((size_t)2 << 30)
// PoCL's helper grows a little with each build, and is replaced when it has grown by this much.
#define MOST_GROWTH_BYTES ((size_t)192 << 20)

struct compiler {
    struct helper *helper;
    bool busy[MOST_HELPER_THREADS];
    size_t busy_count;
    bool retired;       // It takes no more builds.
    size_t first_bytes; // Its memory after its first build.
    uint64_t idle_since_ns;
    LIST_ENTRY(compiler) link;
};

struct compilers {
    const struct worker_settings *settings;
    const char *scratch;
    size_t threads;
    struct helper_limits limits; // For one build.
    pthread_mutex_t isolation;   // Held for a build that is tried again in a helper of its own.

    pthread_mutex_t lock; // Guards the rest, and each compiler's fields.
    uint64_t started;
    uint64_t unavailable_until_ns;
    LIST_HEAD(, compiler) list; // The most recently used first, so that the others can retire.
};

struct compilers *compilers_new(const struct worker_settings *settings, const char *scratch,
                                size_t threads) {
    struct compilers compilers = {
        settings,
        scratch,
        MIN(threads, MOST_HELPER_THREADS),
        {MIN(MAX(host_memory_capacity() / 8, LEAST_LIMIT_BYTES), MOST_LIMIT_BYTES),
         settings->hang_us ? MAX(1000 * settings->hang_us, SHORTEST_STALL_NS) : 0},
        PTHREAD_MUTEX_INITIALIZER,
        PTHREAD_MUTEX_INITIALIZER};
    return duplicate(&compilers, sizeof compilers);
}

// The pool

// Called with the lock held.
static struct compiler *start_compiler(struct compilers *compilers, struct error *error) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/" HELPER_FOLDER_PREFIX "%" PRIu64, compilers->scratch,
             ++compilers->started);
    struct helper *helper = helper_new(compilers->settings, folder, compilers->threads, error);
    if (!helper) return NULL;
    struct compiler *compiler = duplicate(&(struct compiler){helper}, sizeof *compiler);
    LIST_INSERT_HEAD(&compilers->list, compiler, link);
    return compiler;
}

// Called with the lock held.
static struct compiler *find_vacancy(struct compilers *compilers) {
    struct compiler *compiler;
    LIST_FOREACH (compiler, &compilers->list, link) {
        compiler->retired |= !helper_is_usable(compiler->helper);
        if (!compiler->retired && compiler->busy_count < compilers->threads) break;
    }
    return compiler;
}

// One thread of one helper.
struct lease {
    struct compiler *compiler; // NULL if no helper can run.
    size_t thread;
};

static struct lease take_lease(struct compilers *compilers, bool alone, struct error *error) {
    pthread_mutex_lock(&compilers->lock);
    struct lease lease = {alone ? NULL : find_vacancy(compilers)};
    if (!lease.compiler && monotonic_ns() >= compilers->unavailable_until_ns)
        lease.compiler = start_compiler(compilers, error);
    if (lease.compiler) {
        while (lease.compiler->busy[lease.thread]) lease.thread++;
        lease.compiler->busy[lease.thread] = true;
        lease.compiler->busy_count++;
        lease.compiler->retired = alone;
    }
    pthread_mutex_unlock(&compilers->lock);
    return lease;
}

// Ends the helpers that have no work, and are retired or have been idle since that time.
static void end_idle(struct compilers *compilers, uint64_t since_ns) {
    for (;;) {
        struct compiler *compiler;
        pthread_mutex_lock(&compilers->lock);
        LIST_FOREACH (compiler, &compilers->list, link)
            if (!compiler->busy_count && (compiler->retired || compiler->idle_since_ns < since_ns))
                break;
        if (compiler) LIST_REMOVE(compiler, link);
        pthread_mutex_unlock(&compilers->lock);
        if (!compiler) return;
        helper_free(compiler->helper);
        free(compiler);
    }
}

// Called with the lock held. A helper that is kept must leave its next build room within the limit.
// One with threads has twice that limit, and a GPU's context, which is dear to replace.
static bool is_worn(const struct compilers *compilers, struct compiler *compiler, size_t bytes) {
    if (compilers->threads > 1) return bytes > compilers->limits.memory;
    if (!compiler->first_bytes) compiler->first_bytes = bytes;
    return bytes > MIN(compiler->first_bytes + MOST_GROWTH_BYTES, compilers->limits.memory / 2);
}

static void end_lease(struct compilers *compilers, struct lease lease, bool has_failed) {
    struct compiler *compiler = lease.compiler;
    size_t bytes = helper_memory(compiler->helper);
    pthread_mutex_lock(&compilers->lock);
    compiler->busy[lease.thread] = false;
    compiler->busy_count--;
    compiler->retired |=
        has_failed || (!compiler->busy_count && is_worn(compilers, compiler, bytes));
    compiler->idle_since_ns = monotonic_ns();
    LIST_REMOVE(compiler, link);
    LIST_INSERT_HEAD(&compilers->list, compiler, link);
    pthread_mutex_unlock(&compilers->lock);
    end_idle(compilers, 0);
}

void compilers_retire(struct compilers *compilers) {
    uint64_t now = monotonic_ns();
    if (compilers) end_idle(compilers, now - MIN(now, IDLE_NS));
}

void compilers_free(struct compilers *compilers) {
    if (compilers) end_idle(compilers, UINT64_MAX);
    free(compilers);
}

// Building

// Every kernel of a plan would otherwise wait for another helper to fail.
static void pause_starting(struct compilers *compilers, const char *cause) {
    uint64_t now = monotonic_ns();
    pthread_mutex_lock(&compilers->lock);
    bool is_news = now >= compilers->unavailable_until_ns;
    if (is_news) compilers->unavailable_until_ns = now + IDLE_NS;
    pthread_mutex_unlock(&compilers->lock);
    if (is_news) log_warning("compiling in the worker, which holds up jobs: %s", cause);
}

// NULL if the helper has failed, or, with no error, if no helper can run.
static Cld__CompileResult *try_build(struct compilers *compilers, const Cld__CompileOrder *order,
                                     bool alone, struct error *error) {
    struct helper_limits limits = compilers->limits;
    // Builds that share a process share its limit, and are seldom all large.
    if (!alone && compilers->threads > 1) limits.memory *= 2;
    struct error obstacle = {0};
    Cld__CompileResult *result = NULL;
    struct lease lease = take_lease(compilers, alone, &obstacle);
    if (lease.compiler) {
        struct helper *helper = lease.compiler->helper;
        if (helper_await_ready(helper, lease.thread, limits, &obstacle))
            result = helper_build(helper, lease.thread, order, limits, error);
        end_lease(compilers, lease, !result);
    }
    if (obstacle.status) pause_starting(compilers, obstacle.message);
    return result;
}

struct text compilers_build(struct compilers *compilers, const Cld__CompileOrder *order,
                            struct error *error) {
    struct error failure = {0};
    Cld__CompileResult *result = try_build(compilers, order, false, &failure);
    // Another build in the same helper may be to blame. These take turns, to keep contexts few.
    if (failure.status && compilers->threads > 1) {
        pthread_mutex_lock(&compilers->isolation);
        result = try_build(compilers, order, true, error);
        pthread_mutex_unlock(&compilers->isolation);
    }
    struct text binary = {0};
    if (!result && failure.status) error_set(error, failure.status, "%s", failure.message);
    if (!result) return binary;
    if (result->status) error_set(error, (cld_status)result->status, "%s", result->message);
    else if (result->binary.len) text_add_bytes(&binary, result->binary.data, result->binary.len);
    message_free(result);
    return binary;
}
