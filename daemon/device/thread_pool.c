// The work-groups of a list are numbered through all of its calls. A thread claims some groups of a
// call once all groups of the calls before it are done. So nobody waits for a thread that holds no
// groups, and a helper may come late or leave early.
#include "daemon/device/thread_pool.h"

#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "daemon/base/allocate.h"
#include "daemon/base/clock.h"

enum { MOST_CALLS = 256, ARGUMENT_WORDS = 8 << 10, SPIN_NS = 100000, CACHE_LINE = 64 };

struct call_list {
    struct thread_pool *pool;
    LIST_ENTRY(call_list) link;
    unsigned users; // Guarded by the pool's lock.
    size_t threads; // The most that any call can use.
    size_t count, groups, used_words;
    struct direct_call calls[MOST_CALLS];
    _Atomic size_t claimed;
    char apart[CACHE_LINE];
    _Atomic size_t done;
    char apart_too[CACHE_LINE];
    uint64_t words[ARGUMENT_WORDS];
};

struct thread_pool {
    pthread_mutex_t lock;
    pthread_cond_t changed, call_ended;
    LIST_HEAD(, call_list) running, spare; // Helpers serve the list that started last.
    size_t size, busy;                     // Threads. `busy` counts the lists' own threads too.
    _Atomic uint64_t starts;               // Of lists. A helper chooses anew after each.
    _Atomic unsigned sleepers;             // On `call_ended`.
    bool is_stopping;
    size_t helper_count;
    pthread_t helpers[];
};

// Running calls

static void await_groups(struct call_list *list, size_t count) {
    struct thread_pool *pool = list->pool;
    if (list->done >= count) return;
    for (uint64_t end = monotonic_ns() + SPIN_NS; monotonic_ns() < end;)
        if (list->done >= count) return;
    pthread_mutex_lock(&pool->lock);
    pool->sleepers++;
    while (list->done < count) pthread_cond_wait(&pool->call_ended, &pool->lock);
    pool->sleepers--;
    pthread_mutex_unlock(&pool->lock);
}

// Claims shrink towards the end of a call, so that the threads end together.
static bool claim_groups(struct call_list *list, size_t end, struct range *claim) {
    size_t first = list->claimed;
    do {
        if (first >= end) return false;
        *claim = (struct range){first, CEIL_DIV(end - first, 2 * list->threads - 1)};
    } while (!atomic_compare_exchange_weak(&list->claimed, &first, first + claim->count));
    return true;
}

// `start` is the number of the call's first group within the list.
static void share_call(struct call_list *list, const struct direct_call *call, size_t start) {
    struct thread_pool *pool = list->pool;
    struct direct_call part = *call;
    size_t end = start + call->groups.count;
    for (struct range claim; claim_groups(list, end, &claim);) {
        part.groups = (struct range){call->groups.first + claim.first - start, claim.count};
        direct_call_run(&part);
        size_t done = atomic_fetch_add(&list->done, claim.count) + claim.count;
        if (done < end || !pool->sleepers) continue;
        pthread_mutex_lock(&pool->lock);
        pthread_cond_broadcast(&pool->call_ended);
        pthread_mutex_unlock(&pool->lock);
    }
}

// Called with the pool's lock, which it lets go meanwhile.
static void work_on(struct call_list *list, bool is_helper) {
    struct thread_pool *pool = list->pool;
    uint64_t starts = pool->starts;
    pool->busy++;
    pthread_mutex_unlock(&pool->lock);
    for (size_t n = 0, start = 0; n < list->count && !(is_helper && pool->starts != starts); n++) {
        share_call(list, &list->calls[n], start);
        await_groups(list, start += list->calls[n].groups.count);
    }
    pthread_mutex_lock(&pool->lock);
    pool->busy--;
}

static void release(struct call_list *list) {
    if (!--list->users) LIST_INSERT_HEAD(&list->pool->spare, list, link);
}

static bool wants_help(const struct call_list *list) {
    return list && list->users < list->threads && list->pool->busy < list->pool->size &&
           list->claimed < list->groups;
}

static void *help(void *argument) {
    struct thread_pool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    while (!pool->is_stopping) {
        struct call_list *list = LIST_FIRST(&pool->running);
        if (!wants_help(list)) {
            pthread_cond_wait(&pool->changed, &pool->lock);
            continue;
        }
        list->users++;
        work_on(list, true);
        release(list);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

static void call_helpers(struct thread_pool *pool) {
    if (wants_help(LIST_FIRST(&pool->running))) pthread_cond_broadcast(&pool->changed);
}

void call_list_run(struct call_list *taken) {
    struct thread_pool *pool = taken->pool;
    pthread_mutex_lock(&pool->lock);
    LIST_INSERT_HEAD(&pool->running, taken, link);
    pool->starts++;
    call_helpers(pool);
    work_on(taken, false);
    LIST_REMOVE(taken, link);
    release(taken);
    call_helpers(pool);
    pthread_mutex_unlock(&pool->lock);
}

// Making lists

struct call_list *call_list_new(struct thread_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    struct call_list *list = LIST_FIRST(&pool->spare);
    if (list) LIST_REMOVE(list, link);
    pthread_mutex_unlock(&pool->lock);
    if (!list) list = allocate(1, sizeof *list);
    list->pool = pool;
    list->users = list->threads = 1;
    list->count = list->used_words = list->groups = 0;
    list->claimed = 0;
    list->done = 0;
    return list;
}

void call_list_free(struct call_list *list) {
    struct thread_pool *pool = list->pool;
    pthread_mutex_lock(&pool->lock);
    release(list);
    pthread_mutex_unlock(&pool->lock);
}

static void *keep(struct call_list *list, const void *bytes, size_t size) {
    void *copy = memcpy(&list->words[list->used_words], bytes, size);
    list->used_words += CEIL_DIV(size, sizeof *list->words);
    return copy;
}

bool call_list_add(struct call_list *list, const struct direct_call *call) {
    size_t words = call->buffer_count + CEIL_DIV(call->numbers_size, sizeof *list->words);
    assert(words <= ARGUMENT_WORDS);
    if (list->count == MOST_CALLS || list->used_words + words > ARGUMENT_WORDS) return false;
    struct direct_call *copy = &list->calls[list->count++];
    *copy = *call;
    copy->buffers = keep(list, call->buffers, call->buffer_count * sizeof *call->buffers);
    copy->numbers = keep(list, call->numbers, call->numbers_size);
    list->groups += call->groups.count;
    if (call->is_shared)
        list->threads = MAX(list->threads, MIN(call->groups.count, list->pool->size));
    return true;
}

// The pool

struct thread_pool *thread_pool_new(size_t size) {
    struct thread_pool *pool = allocate(1, sizeof *pool + size * sizeof(pthread_t));
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->changed, NULL);
    pthread_cond_init(&pool->call_ended, NULL);
    pool->size = size;
    while (pool->helper_count + 1 < size &&
           !pthread_create(&pool->helpers[pool->helper_count], NULL, help, pool))
        pool->helper_count++;
    return pool;
}

void thread_pool_free(struct thread_pool *pool) {
    if (!pool) return;
    pthread_mutex_lock(&pool->lock);
    pool->is_stopping = true;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 0; i < pool->helper_count; i++) pthread_join(pool->helpers[i], NULL);
    for (struct call_list *list; (list = LIST_FIRST(&pool->spare)); free(list))
        LIST_REMOVE(list, link);
    free(pool);
}
