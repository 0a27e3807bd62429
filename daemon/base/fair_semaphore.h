// A fair counting semaphore, for slow work on the host: planning, and compiling.
//
// A free slot goes to the account that holds the fewest for its weight, then to its client that
// holds the fewest, and then to whoever asked first. Slots are never taken back, so a few spare
// ones let in an account or a client that holds none, and the system shares the processors with it.
// Work that nobody waits for goes last, but gets a slot whenever it has had none for too long.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

// Whom some work is for. Another thread may change it while the work goes on.
struct requester {
    _Atomic uint64_t account, client;
    _Atomic uint32_t weight; // The account's.
    _Atomic bool background; // Nobody waits for the work.
    _Atomic bool cancelled;  // Nobody will use its result.
};

// The requester of this thread's work. Until one is set, it is the daemon itself.
const struct requester *requester_current(void);
void requester_set_current(const struct requester *requester);

// A request for one slot.
struct ticket {
    const struct requester *requester;
    uint64_t since_ns;
    _Atomic bool granted;
    pthread_cond_t wakeup;
    TAILQ_ENTRY(ticket) link;
};

// The most slots that are held beyond the usual number.
enum { SPARE_PERMITS = 3 };

struct fair_semaphore {
    size_t usual, held;
    uint64_t patience_ns;   // How long background work may go without a slot.
    uint64_t background_ns; // When such work last gave one back.
    pthread_mutex_t lock;
    TAILQ_HEAD(, ticket) waiting, holding;
};

void semaphore_init(struct fair_semaphore *slots, size_t usual);

// Does not wait: the ticket is `granted` now or later. The requester must outlive it.
void semaphore_request(struct fair_semaphore *slots, struct ticket *ticket,
                       const struct requester *requester);
// Requests a slot for this thread's requester, and waits for it.
void semaphore_acquire(struct fair_semaphore *slots, struct ticket *ticket);
// Takes a ticket that has been granted.
void semaphore_release(struct fair_semaphore *slots, struct ticket *ticket);
// To be called when a requester has changed.
void semaphore_reconsider(struct fair_semaphore *slots);
