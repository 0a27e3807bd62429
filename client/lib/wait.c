#include "client/lib/wait.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "client/lib/client.h"

#define MILLISECOND INT64_C(1000000)
#define SECOND (1000 * MILLISECOND)
// Even an endless wait sleeps with a timeout, because SA_RESTART would resume a sleep without one.
#define LONGEST_SLEEP (3600 * SECOND)

struct waiter {
    LIST_ENTRY(waiter) link;
    wait_condition *condition;
    const void *subject;
    sem_t wakeup;
};

void waiters_init(struct waiters *waiters) {
    *waiters = (struct waiters){.wakeup_fd = -1, .public_fd = -1, .flag = -1};
}

static void close_if_open(int *fd) {
    if (*fd >= 0) close(*fd);
    *fd = -1;
}

void waiters_deinit(struct waiters *waiters) {
    close_if_open(&waiters->wakeup_fd);
    close_if_open(&waiters->public_fd);
    close_if_open(&waiters->flag);
    waiters_init(waiters);
}

static int event_new(void) { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); }

static void event_set(int fd, bool raised) {
    eventfd_t count;
    if (raised) eventfd_write(fd, 1);
    else eventfd_read(fd, &count);
}

static bool add_to_public_fd(struct waiters *waiters, int fd) {
    struct epoll_event readable = {.events = EPOLLIN};
    return epoll_ctl(waiters->public_fd, EPOLL_CTL_ADD, fd, &readable) == 0;
}

bool waiters_watch_socket(struct waiters *waiters, int socket, struct error *error) {
    if (waiters->wakeup_fd < 0) waiters->wakeup_fd = event_new();
    if (waiters->wakeup_fd >= 0 && (waiters->public_fd < 0 || add_to_public_fd(waiters, socket)))
        return true;
    return error_from_system(error, "watch the daemon's socket");
}

void waiters_forget_socket(struct waiters *waiters, int socket) {
    if (waiters->public_fd >= 0) epoll_ctl(waiters->public_fd, EPOLL_CTL_DEL, socket, NULL);
    wake_reader(waiters);
}

void wake_reader(struct waiters *waiters) {
    if (waiters->reader) event_set(waiters->wakeup_fd, true);
}

void wake_waiters(cld_client *client) {
    struct waiters *waiters = &client->waiters;
    struct waiter *waiter;
    LIST_FOREACH (waiter, &waiters->all, link) {
        if (!waiter->condition(client, waiter->subject)) continue;
        if (waiter == waiters->reader) wake_reader(waiters);
        else sem_post(&waiter->wakeup);
    }
    bool any_ended = !TAILQ_EMPTY(&client->jobs.ended);
    if (waiters->flag >= 0 && waiters->flag_raised != any_ended) {
        event_set(waiters->flag, any_ended);
        waiters->flag_raised = any_ended;
    }
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static struct timespec to_timespec(int64_t nanoseconds) {
    return (struct timespec){nanoseconds / SECOND, nanoseconds % SECOND};
}

// As ppoll, but it does not sleep for the first `busy` nanoseconds. Signals are let in only within
// ppoll, so that none goes unnoticed.
static int poll_busily(struct pollfd *watched, nfds_t count, int64_t busy, int64_t duration) {
    sigset_t all, usual;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &usual);
    int ready = 0;
    for (int64_t start = now(), spent = 0; !ready && spent <= duration; spent = now() - start) {
        struct timespec timeout = to_timespec(spent < busy ? 0 : duration - spent);
        ready = ppoll(watched, count, &timeout, &usual);
        if (!ready) sched_yield();
    }
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    return ready;
}

// sleep_as_reader and sleep_as_follower return whether a signal interrupted them.
static bool sleep_as_reader(cld_client *client, struct waiter *waiter, int64_t duration) {
    const struct channel *channel = &client->connection.channel;
    struct pollfd watched[] = {{channel->fd, channel->backlog ? POLLIN | POLLOUT : POLLIN},
                               {client->waiters.wakeup_fd, POLLIN}};
    struct timespec timeout = to_timespec(duration);
    // Busy waiting is worth a processor only if the last reply came within the time allowed for it.
    int64_t busy = client->devices.busy_wait_ns, start = now();
    bool soon = duration && client->waiters.last_sleep_ns < busy;
    client->waiters.reader = waiter;
    client_unlock(client);
    int ready = soon ? poll_busily(watched, 2, busy, duration) : ppoll(watched, 2, &timeout, NULL);
    bool interrupted = ready < 0 && errno == EINTR;
    client_lock(client);
    client->waiters.last_sleep_ns = now() - start;
    client->waiters.reader = NULL;

    if (watched[1].revents) event_set(client->waiters.wakeup_fd, false);
    if (watched[0].revents) connection_exchange(client);
    return interrupted;
}

static bool sleep_as_follower(cld_client *client, struct waiter *waiter, int64_t duration) {
    struct timespec end = to_timespec(now() + duration);
    client_unlock(client);
    bool interrupted = sem_clockwait(&waiter->wakeup, CLOCK_MONOTONIC, &end) < 0 && errno == EINTR;
    client_lock(client);
    return interrupted;
}

static int64_t deadline_after(int64_t timeout_ms) {
    int64_t start = now();
    bool endless = timeout_ms < 0 || timeout_ms >= (INT64_MAX - start) / MILLISECOND;
    return endless ? INT64_MAX : start + timeout_ms * MILLISECOND;
}

static cld_status wait_for(cld_client *client, wait_condition *condition, const void *subject,
                           int64_t deadline) {
    if (condition(client, subject)) return CLD_OK;
    struct waiters *waiters = &client->waiters;
    struct waiter waiter = {.condition = condition, .subject = subject};
    sem_init(&waiter.wakeup, 0, 0);
    LIST_INSERT_HEAD(&waiters->all, &waiter, link);

    cld_status outcome = CLD_PENDING;
    do {
        int64_t left = deadline - now();
        int64_t duration = left < 0 ? 0 : MIN(left, LONGEST_SLEEP);
        bool interrupted = waiters->reader ? sleep_as_follower(client, &waiter, duration)
                                           : sleep_as_reader(client, &waiter, duration);
        if (condition(client, subject)) outcome = CLD_OK;
        else if (interrupted) outcome = CLD_INTERRUPTED;
    } while (outcome == CLD_PENDING && now() < deadline);

    LIST_REMOVE(&waiter, link);
    sem_destroy(&waiter.wakeup);
    struct waiter *successor = LIST_FIRST(&waiters->all);
    if (successor && !waiters->reader) sem_post(&successor->wakeup);
    return outcome;
}

cld_status wait_interruptibly(cld_client *client, wait_condition *condition, const void *subject,
                              int64_t timeout_ms) {
    return wait_for(client, condition, subject, deadline_after(timeout_ms));
}

bool wait_until(cld_client *client, wait_condition *condition, const void *subject,
                int64_t timeout_ms) {
    int64_t deadline = deadline_after(timeout_ms);
    cld_status outcome;
    do outcome = wait_for(client, condition, subject, deadline);
    while (outcome == CLD_INTERRUPTED);
    return outcome == CLD_OK;
}

static void open_public_fd(cld_client *client) {
    struct waiters *waiters = &client->waiters;
    int socket = client->connection.channel.fd;
    waiters->public_fd = epoll_create1(EPOLL_CLOEXEC);
    waiters->flag = event_new();
    if (add_to_public_fd(waiters, waiters->flag) &&
        (socket < 0 || add_to_public_fd(waiters, socket))) {
        wake_waiters(client);
    } else {
        close_if_open(&waiters->public_fd);
        close_if_open(&waiters->flag);
    }
}

int cld_fd(cld_client *client) {
    if (!client) return -1;
    client_lock(client);
    if (client->waiters.public_fd < 0) open_public_fd(client);
    int fd = client->waiters.public_fd;
    client_unlock(client);
    return fd;
}
