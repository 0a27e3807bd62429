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
enum { MIB = 1 << 20, STALE_MS = 100, TRIM_MS = 1000 };
// The largest margins. An rlimit needs more, since it also counts the untouched stacks of threads.
enum { PAGES_MARGIN = 256 * MIB, RLIMIT_MARGIN = 384 * MIB };

static struct {
    pthread_mutex_t lock;
    uint32_t sharers;
    uint64_t untouched_buffers, untouched_shared, set_aside; // See headroom.h.
    struct supply supplies[KIND_COUNT];
    uint64_t measured_ms, allocated;       // The latest measurement, and the bytes taken since.
    uint64_t trimmed_ms, freed, free_heap; // The heap, as of its last trimming.
} state = {PTHREAD_MUTEX_INITIALIZER, 1};

// a - b, or 0.
static uint64_t minus(uint64_t a, uint64_t b) { return a - MIN(a, b); }

static uint64_t milliseconds(void) { return monotonic_ns() / (SECOND_NS / 1000); }

static struct supply under_rlimit(int resource, uint64_t used) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) || limit.rlim_cur == RLIM_INFINITY)
        return (struct supply){UINT64_MAX, UINT64_MAX};
    uint64_t capacity = limit.rlim_cur - MIN(limit.rlim_cur / 3, RLIMIT_MARGIN);
    return (struct supply){capacity, minus(capacity, used)};
}

static bool is_limited(const struct supply *supply) { return supply->capacity != UINT64_MAX; }

// The capacity under the tighter rlimit, or UINT64_MAX.
static uint64_t rlimit_capacity(void) {
    return MIN(state.supplies[ADDRESS].capacity, state.supplies[DATA].capacity);
}

static void measure(void) {
    struct process_memory own = meminfo_process();
    struct supply pages = meminfo_physical("");
    uint64_t margin = MIN(pages.capacity / 4, PAGES_MARGIN) + pages.capacity / 64;
    // A buffer takes its pages only when a kernel first writes it. The running jobs' buffers that
    // are still unwritten can be no more than the untouched part of the data segment.
    uint64_t untouched = minus(own.data, own.anonymous + own.stacks + state.free_heap);
    uint64_t to_come = MIN(untouched, state.untouched_buffers);
    state.supplies[PAGES] = (struct supply){
        pages.capacity - margin, minus(minus(pages.free, margin) / state.sharers, to_come)};
    state.supplies[ADDRESS] = under_rlimit(RLIMIT_AS, own.address);
    state.supplies[DATA] = under_rlimit(RLIMIT_DATA, own.data);
    state.measured_ms = milliseconds();
    state.allocated = 0;
}

// Memory freed in the middle of the heap keeps its pages until it is trimmed. It keeps its
// addresses for good, and only malloc can use them again.
static void trim_heap(void) {
    malloc_trim(0);
    state.free_heap = mallinfo2().fordblks;
    state.trimmed_ms = milliseconds();
    state.freed = 0;
    measure();
}

static struct supply tightest(unsigned kinds) {
    struct supply least = {UINT64_MAX, UINT64_MAX};
    for (int kind = 0; kind < KIND_COUNT; kind++) {
        struct supply supply = state.supplies[kind];
        if (!(kinds & 1U << kind) || !is_limited(&supply)) continue;
        if (kind != PAGES && kinds == HOST_HEAP) supply.free += state.free_heap;
        supply.free = minus(supply.free, state.allocated + state.set_aside +
                                             (kind == PAGES ? state.untouched_shared : 0));
        if (supply.free < least.free) least = supply;
    }
    return least;
}

// The supply, after as much work as `wanted` calls for: measuring again, waiting for deferred
// frees, and trimming the heap.
static struct supply refreshed_supply(unsigned kinds, uint64_t wanted) {
    uint64_t now = milliseconds(), free = tightest(kinds).free, drawn = state.allocated + wanted;
    if (!state.measured_ms || drawn > free / 8 ||
        (now - state.measured_ms > STALE_MS && (drawn >= MIB || state.freed >= MIB)))
        measure();
    if (wanted > tightest(kinds).free / 2 && deferred_free_wait()) measure();
    if (wanted > tightest(kinds).free && (state.freed >= MIB || now - state.trimmed_ms > TRIM_MS))
        trim_heap();
    return tightest(kinds);
}

static void count_allocated(uint64_t size) {
    state.allocated += size;
    state.free_heap = minus(state.free_heap, size);
}

// Tunes malloc to spare addresses. Each further arena would take 64 MiB of them. Only a block with
// its own mapping gives them back: the heap's stay, cut into pieces by small blocks that live on.
// So buffers get mappings, as many as leave enough for clients, and find no padding in the heap.
static void spare_addresses(uint64_t capacity) {
    enum { MAX_MAPPINGS = 8192 };
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_MAX, MAX_MAPPINGS);
    mallopt(M_MMAP_THRESHOLD, (int)MIN(capacity / 2 / MAX_MAPPINGS, MIB / 4));
    mallopt(M_TOP_PAD, 0);
}

void headroom_init(uint32_t sharers) {
    state.sharers = MAX(sharers, 1);
    measure();
    uint64_t capacity = rlimit_capacity();
    if (capacity != UINT64_MAX) spare_addresses(capacity);
}

struct supply headroom(unsigned kinds, uint64_t wanted) {
    pthread_mutex_lock(&state.lock);
    struct supply supply = refreshed_supply(kinds, wanted);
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
    bool is_guaranteed =
        MIN(holder->is_job ? holder->jobs : holder->account, GUARANTEED_BYTES) + size <
        GUARANTEED_BYTES;
    struct supply supply = refreshed_supply(kinds, is_guaranteed ? 0 : size);
    if (!is_guaranteed && !supply_allows(supply, size, holder))
        supply = refreshed_supply(kinds, size + reserve_for(supply, size, holder));
    bool allowed = is_guaranteed || supply_allows(supply, size, holder);
    if (allowed) count_allocated(size);
    pthread_mutex_unlock(&state.lock);
    return allowed ||
           error_set(error, CLD_NO_MEMORY,
                     "%s needs %" PRIu64 " bytes of host memory; the daemon can have %" PRIu64
                     " more, and keeps %" PRIu64 " for other clients",
                     what, size, supply.free, reserve_for(supply, size, holder));
}

bool headroom_set_aside(uint64_t size) {
    pthread_mutex_lock(&state.lock);
    uint64_t wanted = size + (state.set_aside + size) / 4;
    bool allowed = wanted <= refreshed_supply(HOST_HEAP, wanted).free;
    if (allowed) state.set_aside += size;
    pthread_mutex_unlock(&state.lock);
    return allowed;
}

void headroom_put_back(uint64_t size) {
    pthread_mutex_lock(&state.lock);
    state.set_aside -= size;
    pthread_mutex_unlock(&state.lock);
}

// All processes share the pages, but under an rlimit only its margin is known of another process.
uint64_t headroom_max_transient(void) {
    pthread_mutex_lock(&state.lock);
    uint64_t pages = refreshed_supply(HOST_PAGES, MIB).free + PAGES_MARGIN,
             limit = rlimit_capacity();
    pthread_mutex_unlock(&state.lock);
    return MIN(pages, limit == UINT64_MAX ? limit : MIN(limit / 2, RLIMIT_MARGIN)) / 4;
}

void headroom_note_allocated(uint64_t size) {
    pthread_mutex_lock(&state.lock);
    count_allocated(size);
    pthread_mutex_unlock(&state.lock);
}

bool headroom_fits_thread(void) {
    pthread_mutex_lock(&state.lock);
    if (tightest(HOST_ADDRESS | HOST_DATA).capacity != UINT64_MAX) measure();
    bool fits = tightest(HOST_ADDRESS | HOST_DATA).free >= meminfo_stack();
    pthread_mutex_unlock(&state.lock);
    return fits;
}

// Only an allocation that counted on the free heap can have eaten into a margin, so a measurement
// is needed only when nothing else was free.
bool headroom_has_margins(void) {
    pthread_mutex_lock(&state.lock);
    if (!tightest(HOST_ADDRESS | HOST_DATA).free) measure();
    bool intact = tightest(HOST_ADDRESS | HOST_DATA).free;
    pthread_mutex_unlock(&state.lock);
    return intact;
}

void headroom_note_freed(uint64_t size) {
    pthread_mutex_lock(&state.lock);
    state.freed += size;
    pthread_mutex_unlock(&state.lock);
}

void headroom_add_untouched_buffers(int64_t buffer_bytes) {
    pthread_mutex_lock(&state.lock);
    state.untouched_buffers += (uint64_t)buffer_bytes;
    pthread_mutex_unlock(&state.lock);
}

void headroom_add_untouched_shared(int64_t shared_bytes) {
    pthread_mutex_lock(&state.lock);
    state.untouched_shared += (uint64_t)shared_bytes;
    pthread_mutex_unlock(&state.lock);
}
