// Headroom: the host memory that this process can still have. Asking first lets a request be
// refused before an allocation fails or the OOM killer acts. Any thread may call these functions.
//
// Headroom is measured and not counted, since drivers, compilers and other processes draw on it
// too. A margin is kept back for what is allocated without asking: small plans, compilations and
// threads. A measurement takes about 0.1 ms, and is used again while little has been taken since.
#pragma once

#include "daemon/base/error.h"
#include "daemon/base/reserve.h"

// The limits that an allocation counts against, as bits.
enum {
    HOST_PAGES = 1 << 0,   // The machine's memory, and the control group's.
    HOST_ADDRESS = 1 << 1, // RLIMIT_AS.
    HOST_DATA = 1 << 2,    // RLIMIT_DATA.
    HOST_HEAP = HOST_PAGES | HOST_ADDRESS | HOST_DATA,
};

// Each account, and each device, may have this much from the margin, so that the daemon still
// answers on a machine that other processes have filled.
enum { GUARANTEED_BYTES = 4 << 20 };

// A worker calls this before it starts threads. `sharers` is the count of workers whose devices use
// host memory: none sees what another has allocated and not yet touched, so each counts on a part
// only.
void headroom_init(uint32_t sharers);

// The supply under the tightest of the limits in `kinds`. It is measured afresh unless `wanted` is
// small beside what is free.
struct supply headroom(unsigned kinds, uint64_t wanted);
// The most heap that this process could have on an idle machine.
uint64_t host_memory_capacity(void);

// Whether `size` bytes can be had, beside the reserve that the holder must leave. If so, they count
// as taken until the next measurement. `what` names their purpose in the error.
bool headroom_take(unsigned kinds, uint64_t size, const struct holder *holder, const char *what,
                   struct error *error);
// Sets heap aside for a plan that is being made, until headroom_put_back. False if too little is
// left: all such plans together must leave free a quarter of what they have set aside.
bool headroom_set_aside(uint64_t size);
void headroom_put_back(uint64_t size);
// The most that any process of the daemon can safely allocate for a moment, without asking first.
uint64_t headroom_max_transient(void);
// Counts heap that was taken without headroom_take, until the next measurement.
void headroom_note_allocated(uint64_t size);
// Counts a buffer that has gone back to the heap, where trimming could free its pages.
void headroom_note_freed(uint64_t size);
// Whether the rlimits leave room for one more thread's stack, beside the margin.
bool headroom_fits_thread(void);
// Whether the margins under the rlimits are still whole. Call it after a large allocation.
bool headroom_has_margins(void);

// Some memory takes its pages only when it is touched, and so escapes a measurement: the buffers of
// running jobs, and shared memory that a job is about to fill. These two functions keep count of
// it. A negative size takes off what was added before.
void headroom_add_untouched_buffers(int64_t buffer_bytes);
void headroom_add_untouched_shared(int64_t shared_bytes);
