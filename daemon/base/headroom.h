// The host memory that this process can still have, so that a request is refused before an
// allocation fails or the kernel kills. For any thread.
//
// It is measured and not counted, since drivers, compilers and other processes draw on it too. A
// margin is kept back for what is allocated without asking: small plans, compilations and threads.
// A measurement takes about 0.1 ms, and is used again while little has been taken since.
#pragma once

#include "daemon/base/error.h"
#include "daemon/base/reserve.h"

// What a need draws on, as bits.
enum {
    HOST_PAGES = 1 << 0,   // The machine's memory, and the control group's.
    HOST_ADDRESS = 1 << 1, // RLIMIT_AS.
    HOST_DATA = 1 << 2,    // RLIMIT_DATA.
    HOST_HEAP = HOST_PAGES | HOST_ADDRESS | HOST_DATA,
};

// So much is served from the margin, to each account and to a device, so that a machine which other
// processes have filled still answers.
enum { GUARANTEED_BYTES = 4 << 20 };

// For a worker, before it starts threads. `sharers` is the count of workers whose devices use host
// memory: none sees what another has allocated and not yet touched, so each counts on a part only.
void headroom_init(uint32_t sharers);

// The scarcest of `kinds`. It is measured afresh unless `wanted` is small beside what is free.
struct supply headroom(unsigned kinds, uint64_t wanted);
// The most heap that this process could have on an idle machine.
uint64_t host_memory_capacity(void);

// Whether `size` can be had, with the reserve that the holder must leave. If so, it counts as taken
// until the next measurement. `what` needs it.
bool headroom_take(unsigned kinds, uint64_t size, const struct holder *holder, const char *what,
                   struct error *error);
// Sets heap aside for a plan in the making, until headroom_put_back. False if too little is left:
// all such plans together leave a quarter of what they have booked.
bool headroom_set_aside(uint64_t size);
void headroom_put_back(uint64_t size);
// The most that any process of the daemon can allocate for a moment, with no way to ask it first.
uint64_t headroom_max_transient(void);
// For heap that was taken without asking.
void headroom_note_allocated(uint64_t size);
// For a buffer that has gone back to the heap.
void headroom_note_freed(uint64_t size);
// Whether the rlimits leave room for one more thread's stack, beside the margin.
bool headroom_fits_thread(void);
// After an allocation: whether it has left the margins under the rlimits.
bool headroom_has_margins(void);

// These add to, or take from, memory that takes its pages only when it is touched, and so escapes a
// measurement: the buffers of running jobs, and shared memory that a job is about to fill.
void headroom_add_untouched_buffers(int64_t buffer_bytes);
void headroom_add_untouched_shared(int64_t shared_bytes);
