// The worker's main loop, and its end of the link to the server.
#include "daemon/worker/worker.h"

#include <malloc.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/worker/job.h"
#include "daemon/worker/scheduler.h"
#include "daemon/worker/tuner.h"
#include "daemon/worker/vetting.h"
#include "proto/unpack.h"

enum { QUIET_MS = 500 }; // Without a job, before the tuner may use the device.

uint64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

void worker_wake(struct worker *worker) { eventfd_write(worker->wakeup, 1); }

void worker_give_up(struct worker *worker, const struct error *error) {
    log_error("%s", error->message);
    device_abandon(worker->device);
    _exit(EXIT_FAILURE);
}

static _Noreturn void give_up_because(struct worker *worker, const char *cause) {
    struct error error = {0};
    error_set(&error, CLD_INTERNAL, "%s", cause);
    worker_give_up(worker, &error);
}

void start_thread(struct worker *worker, pthread_t *thread, void *(*run)(void *), void *argument) {
    if (pthread_create(thread, NULL, run, argument))
        give_up_because(worker, "cannot start a thread");
}

const struct target *worker_target(struct worker *worker) {
    pthread_mutex_lock(&worker->vetting);
    if (!worker->vetted)
        worker->target.nvidia_capability = vetted_capability(worker->device, &worker->target);
    worker->vetted = true;
    pthread_mutex_unlock(&worker->vetting);
    return &worker->target;
}

static void refresh_counters(struct worker *worker) {
    struct device_counters device = device_counters(worker->device);
    worker->counters.compilations = device.compilations;
    worker->counters.cache_loads = device.cache_loads;
    worker->counters.memory = device.memory;
    worker->counters.unmeasured = (uint32_t)tuner_backlog(worker->tuner);
}

void worker_reply(struct worker *worker, uint64_t client, Cld__Reply *reply, int fd) {
    refresh_counters(worker);
    memcpy(&worker->reported, &worker->counters, sizeof worker->counters);
    Cld__Notice notice = CLD__NOTICE__INIT;
    notice.client = client;
    notice.reply = reply;
    notice.counters = &worker->counters;
    if (!channel_queue(&worker->link, &notice.base, &fd, fd >= 0))
        give_up_because(worker, "no memory or descriptors are left for a reply");
}

static void report_changes(struct worker *worker) {
    refresh_counters(worker);
    size_t start = offsetof(Cld__Counters, jobs), end = offsetof(Cld__Counters, unmeasured) + 4;
    if (memcmp((char *)&worker->reported + start, (char *)&worker->counters + start, end - start) !=
        0)
        worker_reply(worker, 0, NULL, -1);
}

// True if the order has been taken.
static bool obey(struct worker *worker, Cld__Order *order, struct frame *frame) {
    struct client *client = client_get(worker, order->client);
    struct job *job;
    switch (order->body_case) {
    case CLD__ORDER__BODY_SUBMIT: job_submit(worker, client, order); return true;
    case CLD__ORDER__BODY_LOAD:
        client_handle(client, order->load->handle)->program = program_load(worker, order, frame);
        return true;
    case CLD__ORDER__BODY_NEW_TENSOR:
        client_handle(client, order->new_tensor->handle)->resident =
            resident_new(worker, order->new_tensor);
        break;
    case CLD__ORDER__BODY_SHARE:
        client_handle(client, order->share->handle)->share =
            share_new(worker, frame->fd_count ? frame->fds[0] : -1, order->share->size);
        break;
    case CLD__ORDER__BODY_RESUME:
        if ((job = client_handle(client, order->resume)->job)) job_resume(job);
        break;
    case CLD__ORDER__BODY_ABORT:
        if ((job = client_handle(client, order->abort->job)->job))
            job_abort(job, order->abort->message);
        break;
    case CLD__ORDER__BODY_RELEASE: handle_release(client_handle(client, order->release)); break;
    default: client_free(worker, client); pool_trim(worker->pool);
    }
    return false;
}

// False once the server has gone.
static bool read_orders(struct worker *worker) {
    enum channel_result result = channel_fill(&worker->link);
    struct frame frame;
    while (result == CHANNEL_OK && (result = channel_next(&worker->link, &frame)) == CHANNEL_OK) {
        // The server has unpacked the same request within a budget.
        Cld__Order *order = cld__order__unpack(NULL, frame.size, frame.bytes);
        if (!order) give_up_because(worker, "an order could not be read");
        if (!obey(worker, order, &frame)) message_free(order);
        frame_close_fds(&frame);
    }
    if (result == CHANNEL_BROKEN) give_up_because(worker, worker->link.problem);
    return result != CHANNEL_CLOSED;
}

static void advance(struct worker *worker) {
    scheduler_collect(worker->scheduler);
    do {
        tasks_advance(worker->tasks);
        if (!TAILQ_EMPTY(&worker->woken)) jobs_advance(worker);
        else if (!scheduler_feed(worker->scheduler)) break;
        // A completion leaves before the next slice is enqueued, which takes a while.
    } while (channel_flush(&worker->link) != CHANNEL_CLOSED || !TAILQ_EMPTY(&worker->woken));
    report_changes(worker);
}

static void await_wakeup(struct worker *worker) {
    eventfd_t count;
    eventfd_read(worker->wakeup, &count);
}

// True if a source became ready meanwhile.
static bool poll_busily(const struct worker *worker, struct pollfd *sources, size_t count) {
    uint64_t end = nanoseconds() + busy_wait_ns(worker->settings, !TAILQ_EMPTY(&worker->jobs));
    for (; nanoseconds() < end; sched_yield())
        if (poll(sources, count, 0)) return true;
    return false;
}

static void serve(struct worker *worker) {
    worker_reply(worker, 0, NULL, -1);
    while (channel_flush(&worker->link) != CHANNEL_CLOSED) {
        struct pollfd sources[] = {{worker->link.fd, POLLIN | (worker->link.backlog ? POLLOUT : 0)},
                                   {worker->wakeup, POLLIN}};
        bool may_tune = TAILQ_EMPTY(&worker->jobs) && tuner_backlog(worker->tuner);
        // A long compilation moves the counters, and wakes nobody until it is over.
        int timeout = may_tune || !tasks_idle(worker->tasks) ? QUIET_MS : -1;
        bool quiet = !poll_busily(worker, sources, LENGTH(sources)) &&
                     poll(sources, LENGTH(sources), timeout) == 0;
        if (quiet && may_tune) tuner_work(worker->tuner);
        if (sources[1].revents) await_wakeup(worker);
        if (sources[0].revents & ~POLLOUT && !read_orders(worker)) return;
        advance(worker);
    }
}

// Neither a compiler nor a kernel can be stopped, so a worker that is busy just leaves.
static void shut_down(struct worker *worker) {
    while (!TAILQ_EMPTY(&worker->clients)) client_free(worker, TAILQ_FIRST(&worker->clients));
    advance(worker);
    if (!tasks_idle(worker->tasks) || !TAILQ_EMPTY(&worker->jobs)) {
        device_abandon(worker->device);
        _exit(EXIT_SUCCESS);
    }
    scheduler_free(worker->scheduler);
    tuner_free(worker->tuner);
    tasks_free(worker->tasks);
    queue_finish(device_job_queue(worker->device), &(struct error){0});
    pool_free(worker->pool);
    device_close(worker->device);
    channel_deinit(&worker->link);
    close(worker->wakeup);
}

static struct target target_of(const struct device_facts *facts, enum kernel_family family) {
    const int capabilities[] = {[KERNELS_AUTO] = facts->nvidia_capability, [KERNELS_SM80] = 80};
    return (struct target){.name = facts->description->name,
                           .vector_bytes = wants_gpu_kernels(family) ? 0 : facts->vector_bytes,
                           .compute_units = MAX((int)facts->description->compute_units, 1),
                           .max_group_size = facts->max_group_size,
                           .nvidia_capability = capabilities[family],
                           .has_f64 = facts->has_f64};
}

// Every plan takes and drops a few megabytes. Faulting them in afresh would double its cost.
static void keep_freed_memory(void) {
    mallopt(M_MMAP_THRESHOLD, 4 << 20);
    mallopt(M_TRIM_THRESHOLD, 32 << 20);
    mallopt(M_TOP_PAD, 16 << 20);
}

int worker_main(int link, const struct worker_settings *settings) {
    keep_freed_memory();
    struct error error = {0};
    struct worker worker = {settings, device_open(settings, &error),
                            .vetting = PTHREAD_MUTEX_INITIALIZER, .counters = CLD__COUNTERS__INIT};
    if (!worker.device) {
        log_error("%s", error.message);
        return EXIT_FAILURE;
    }
    worker.target = target_of(device_facts(worker.device), settings->kernels);
    channel_init(&worker.link, link);
    worker.link.max_size = UINT32_MAX;
    worker.wakeup = eventfd(0, EFD_CLOEXEC);
    if (worker.wakeup < 0 || getentropy(&worker.nonce, sizeof worker.nonce))
        give_up_because(&worker, "cannot get an eventfd and random numbers");
    TAILQ_INIT(&worker.clients);
    TAILQ_INIT(&worker.programs);
    TAILQ_INIT(&worker.jobs);
    TAILQ_INIT(&worker.woken);
    worker.pool = pool_new(worker.device);
    staging_init(&worker.staging, worker.device);
    worker.tasks = tasks_new(&worker);
    worker.tuner = tuner_new(&worker);
    worker.scheduler = scheduler_new(&worker);
    serve(&worker);
    shut_down(&worker);
    return EXIT_SUCCESS;
}
