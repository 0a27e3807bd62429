// A fair counting semaphore, for slow work on the host: planning, and compiling.
//
// A free permit goes to the account that holds the fewest for its weight, then to that account's
// client that holds the fewest, and then to whoever asked first. A permit is never taken back, so a
// few spare permits admit an account or a client that holds none, and the system shares the
// processors with it. Background work goes last, but gets a permit whenever it has had none for too
// long.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

// The kernels that some work has lacked, and how many of them it has by now.
struct build_counts {
    _Atomic uint32_t wanted, done;
};

// The account and client that some work is for. Another thread may change the fields meanwhile.
struct requester {
    _Atomic uint64_t account, client;
    _Atomic uint32_t weight;     // The account's.
    _Atomic bool background;     // Nobody waits for the work.
    _Atomic bool cancelled;      // Nobody will use its result.
    struct build_counts *builds; // May be NULL.
};

// The requester of this thread's work. Until one is set, it is the daemon itself.
const struct requester *requester_current(void);
void requester_set_current(const struct requester *requester);

// A request for one permit, and later the permit itself.
struct ticket {
    const struct requester *requester;
    uint64_t since_ns;
    _Atomic bool granted;
    pthread_cond_t wakeup;
    TAILQ_ENTRY(ticket) link;
};

// The most permits that are held beyond the usual number.
enum { SPARE_PERMITS = 3 };

struct fair_semaphore {
    size_t usual, held;     // Counts of permits.
    uint64_t patience_ns;   // How long background work may go without a permit.
    uint64_t background_ns; // When background work last released a permit.
    pthread_mutex_t lock;
    TAILQ_HEAD(, ticket) waiting, holding;
};

void semaphore_init(struct fair_semaphore *semaphore, size_t usual);

// Does not wait: the ticket is `granted` now or later. The requester must outlive it.
void semaphore_request(struct fair_semaphore *semaphore, struct ticket *ticket,
                       const struct requester *requester);
// Requests a permit for this thread's requester, and waits for it.
void semaphore_acquire(struct fair_semaphore *semaphore, struct ticket *ticket);
// Gives back the permit of a ticket that has been granted.
void semaphore_release(struct fair_semaphore *semaphore, struct ticket *ticket);
// Ranks the waiting tickets again. Call it when a requester's fields have changed.
void semaphore_reconsider(struct fair_semaphore *semaphore);
