// Waiting for the daemon, from any number of threads and with none of our own.
//
// This is the leader/followers pattern. One of the waiting threads is the reader: it sleeps on the
// socket, handles all that arrives, and wakes the threads whose condition has come true. When it
// leaves, another thread takes over. The followers sleep on semaphores, because a signal interrupts
// a semaphore and not a condition variable.
#pragma once

#include <sys/queue.h>

#include "client/lib/error.h"

struct waiters {
    LIST_HEAD(, waiter) all;
    struct waiter *reader;
    int wakeup_fd;         // An eventfd that wakes the reader.
    int64_t last_sleep_ns; // How long the reader's latest sleep took.

    // The epoll descriptor of cld_fd, made on demand. It watches the socket, and an eventfd that is
    // raised while ended jobs wait for cld_next.
    int public_fd, flag;
    bool flag_raised;
};

// Every condition must come true when the connection is lost.
typedef bool wait_condition(const cld_client *client, const void *subject);

void waiters_init(struct waiters *waiters);
// Closes descriptors, and forgets the waiting threads, which a forked child does not have.
void waiters_deinit(struct waiters *waiters);
bool waiters_watch_socket(struct waiters *waiters, int socket, struct error *error);
void waiters_forget_socket(struct waiters *waiters, int socket);

// Releases the lock until the condition holds (CLD_OK), the time is over (CLD_PENDING) or a
// signal handler has run (CLD_INTERRUPTED). A negative timeout is none.
cld_status wait_interruptibly(cld_client *client, wait_condition *condition, const void *subject,
                              int64_t timeout_ms);
// As wait_interruptibly, but signals do not end the wait. False when the time is over.
bool wait_until(cld_client *client, wait_condition *condition, const void *subject,
                int64_t timeout_ms);

// To be called after any change that a condition or cld_fd depends on.
void wake_waiters(cld_client *client);
// Makes the reader, if there is one, look at the connection afresh.
void wake_reader(struct waiters *waiters);
