#include "daemon/base/headroom.h"

#include <inttypes.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/resource.h>

#include "daemon/base/allocate.h"
#include "daemon/base/clock.h"
#include "daemon/base/deferred_free.h"
#include "daemon/base/meminfo.h"

enum { PAGES, ADDRESS, DATA, KIND_COUNT };
enum { MIB = 1 << 20, STALE_MS = 100, TIDY_MS = 1000 };
// The most that is kept back. An rlimit also counts the untouched stacks of threads.
enum { PAGES_MARGIN = 256 * MIB, RLIMIT_MARGIN = 384 * MIB };

static struct {
    pthread_mutex_t lock;
    uint32_t sharers;
    uint64_t committed, promised, booked;
    struct supply supplies[KIND_COUNT];
    uint64_t measured_ms, spent;
    uint64_t tidied_ms, released, free_heap; // Of the heap, as of its last tidying.
} state = {PTHREAD_MUTEX_INITIALIZER, 1};

static uint64_t less(uint64_t a, uint64_t b) { return a - MIN(a, b); }

static uint64_t milliseconds(void) { return monotonic_ns() / (SECOND_NS / 1000); }

static struct supply under_rlimit(int resource, uint64_t used) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) || limit.rlim_cur == RLIM_INFINITY)
        return (struct supply){UINT64_MAX, UINT64_MAX};
    uint64_t capacity = limit.rlim_cur - MIN(limit.rlim_cur / 3, RLIMIT_MARGIN);
    return (struct supply){capacity, less(capacity, used)};
}

static bool is_limited(const struct supply *supply) { return supply->capacity != UINT64_MAX; }

static void measure(void) {
    struct process_memory own = meminfo_process();
    struct supply pages = meminfo_physical("");
    uint64_t margin = MIN(pages.capacity / 4, PAGES_MARGIN) + pages.capacity / 64;
    // A buffer takes its pages only when a kernel first writes it. Those of running jobs that have
    // yet to do so can be no more than what is untouched of the data segment.
    uint64_t untouched = less(own.data, own.anonymous + own.stacks + state.free_heap);
    uint64_t to_come = MIN(untouched, state.committed);
    state.supplies[PAGES] = (struct supply){
        pages.capacity - margin, less(less(pages.free, margin) / state.sharers, to_come)};
    state.supplies[ADDRESS] = under_rlimit(RLIMIT_AS, own.address);
    state.supplies[DATA] = under_rlimit(RLIMIT_DATA, own.data);
    state.measured_ms = milliseconds();
    state.spent = 0;
}

// What has been freed in the middle of the heap keeps its pages until it is trimmed, and its
// addresses for good, which only malloc can then use.
static void tidy(void) {
    malloc_trim(0);
    state.free_heap = mallinfo2().fordblks;
    state.tidied_ms = milliseconds();
    state.released = 0;
    measure();
}

static struct supply scarcest(unsigned kinds) {
    struct supply least = {UINT64_MAX, UINT64_MAX};
    for (int kind = 0; kind < KIND_COUNT; kind++) {
        struct supply supply = state.supplies[kind];
        if (!(kinds & 1U << kind) || !is_limited(&supply)) continue;
        if (kind != PAGES && kinds == HOST_HEAP) supply.free += state.free_heap;
        supply.free =
            less(supply.free, state.spent + state.booked + (kind == PAGES ? state.promised : 0));
        if (supply.free < least.free) least = supply;
    }
    return least;
}

static struct supply look(unsigned kinds, uint64_t wanted) {
    uint64_t now = milliseconds(), free = scarcest(kinds).free, drawn = state.spent + wanted;
    if (!state.measured_ms || drawn > free / 8 ||
        (now - state.measured_ms > STALE_MS && (drawn >= MIB || state.released >= MIB)))
        measure();
    if (wanted > scarcest(kinds).free / 2 && deferred_free_wait()) measure();
    if (wanted > scarcest(kinds).free && (state.released >= MIB || now - state.tidied_ms > TIDY_MS))
        tidy();
    return scarcest(kinds);
}

static void spend(uint64_t size) {
    state.spent += size;
    state.free_heap = less(state.free_heap, size);
}

// Each further arena of malloc would take 64 MiB of addresses, and only what is mapped by itself
// gives its addresses back. Past M_MMAP_MAX the heap serves, which leaves mappings for clients.
void headroom_init(uint32_t sharers) {
    state.sharers = MAX(sharers, 1);
    measure();
    if (!is_limited(&state.supplies[ADDRESS]) && !is_limited(&state.supplies[DATA])) return;
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, MIB / 4);
    mallopt(M_MMAP_MAX, 8192);
}

struct supply headroom(unsigned kinds, uint64_t wanted) {
    pthread_mutex_lock(&state.lock);
    struct supply supply = look(kinds, wanted);
    pthread_mutex_unlock(&state.lock);
    return supply;
}

uint64_t host_memory_capacity(void) {
    pthread_mutex_lock(&state.lock);
    if (!state.measured_ms) measure();
    uint64_t least = UINT64_MAX;
    for (int kind = 0; kind < KIND_COUNT; kind++) least = MIN(least, state.supplies[kind].capacity);
    pthread_mutex_unlock(&state.lock);
    return least;
}

bool headroom_take(unsigned kinds, uint64_t size, const struct holder *holder, const char *what,
                   struct error *error) {
    if (error->status) return false;
    pthread_mutex_lock(&state.lock);
    bool is_modest = MIN(holder->is_job ? holder->jobs : holder->account, GUARANTEED_BYTES) + size <
                     GUARANTEED_BYTES;
    struct supply supply = look(kinds, is_modest ? 0 : size);
    if (!is_modest && !supply_allows(supply, size, holder))
        supply = look(kinds, size + reserve_for(supply, size, holder));
    bool allowed = is_modest || supply_allows(supply, size, holder);
    if (allowed) spend(size);
    pthread_mutex_unlock(&state.lock);
    return allowed ||
           error_set(error, CLD_NO_MEMORY,
                     "%s needs %" PRIu64 " bytes of host memory; the daemon can have %" PRIu64
                     " more, and keeps %" PRIu64 " for other clients",
                     what, size, supply.free, reserve_for(supply, size, holder));
}

bool headroom_set_aside(uint64_t size) {
    pthread_mutex_lock(&state.lock);
    uint64_t wanted = size + (state.booked + size) / 4;
    bool allowed = wanted <= look(HOST_HEAP, wanted).free;
    if (allowed) state.booked += size;
    pthread_mutex_unlock(&state.lock);
    return allowed;
}

void headroom_put_back(uint64_t size) {
    pthread_mutex_lock(&state.lock);
    state.booked -= size;
    pthread_mutex_unlock(&state.lock);
}

// All processes share the pages, but under an rlimit only its margin is known of another process.
uint64_t headroom_max_transient(void) {
    pthread_mutex_lock(&state.lock);
    uint64_t pages = look(HOST_PAGES, MIB).free + PAGES_MARGIN,
             limit = MIN(state.supplies[ADDRESS].capacity, state.supplies[DATA].capacity);
    pthread_mutex_unlock(&state.lock);
    return MIN(pages, limit == UINT64_MAX ? limit : MIN(limit / 2, RLIMIT_MARGIN)) / 4;
}

void headroom_note_allocated(uint64_t size) {
    pthread_mutex_lock(&state.lock);
    spend(size);
    pthread_mutex_unlock(&state.lock);
}

bool headroom_fits_thread(void) {
    pthread_mutex_lock(&state.lock);
    if (scarcest(HOST_ADDRESS | HOST_DATA).capacity != UINT64_MAX) measure();
    bool fits = scarcest(HOST_ADDRESS | HOST_DATA).free >= meminfo_stack();
    pthread_mutex_unlock(&state.lock);
    return fits;
}

// Only an allocation that counted on the free heap can have eaten into a margin, so only then is it
// worth a measurement.
bool headroom_has_margins(void) {
    pthread_mutex_lock(&state.lock);
    if (!scarcest(HOST_ADDRESS | HOST_DATA).free) measure();
    bool intact = scarcest(HOST_ADDRESS | HOST_DATA).free;
    pthread_mutex_unlock(&state.lock);
    return intact;
}

void headroom_note_freed(uint64_t size) {
    pthread_mutex_lock(&state.lock);
    state.released += size;
    pthread_mutex_unlock(&state.lock);
}

void headroom_add_untouched_buffers(int64_t buffer_bytes) {
    pthread_mutex_lock(&state.lock);
    state.committed += (uint64_t)buffer_bytes;
    pthread_mutex_unlock(&state.lock);
}

void headroom_add_untouched_shared(int64_t shared_bytes) {
    pthread_mutex_lock(&state.lock);
    state.promised += (uint64_t)shared_bytes;
    pthread_mutex_unlock(&state.lock);
}
