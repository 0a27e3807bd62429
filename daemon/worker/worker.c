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

#include "daemon/base/deferred_free.h"
#include "daemon/base/headroom.h"
#include "daemon/base/log.h"
#include "daemon/worker/admission.h"
#include "daemon/worker/operands.h"
#include "daemon/worker/pressure.h"
#include "daemon/worker/scheduler.h"
#include "daemon/worker/seclusion.h"
#include "daemon/worker/tuner.h"
#include "daemon/worker/usage.h"
#include "daemon/worker/vetting.h"
#include "proto/unpack.h"

void worker_wake(struct worker *worker) { eventfd_write(worker->wakeup, 1); }

bool worker_add_mapping(struct worker *worker, struct error *error) {
    enum { MAX_MAPPINGS = 48 << 10 };
    return ++worker->mappings <= MAX_MAPPINGS ||
           error_set(error, CLD_BUSY,
                     "the device's worker has too many pieces of shared memory and of constants");
}

void worker_give_up(struct worker *worker, const struct error *error) {
    log_error("%s", error->message);
    if (worker->device) device_remove_scratch(worker->device);
    if (worker->settings->privacy) seclusion_say_last_words(&worker->link, error->message);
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

// The verdict is for all clients, so vetting goes on even if this task's client leaves.
const struct target *worker_target(struct worker *worker) {
    static const struct requester everyone;
    const struct requester *own = requester_current();
    requester_set_current(&everyone);
    pthread_mutex_lock(&worker->vetting);
    if (!worker->vetted) worker->target.nvidia_capability = vetted_capability(worker);
    worker->vetted = true;
    pthread_mutex_unlock(&worker->vetting);
    requester_set_current(own);
    return &worker->target;
}

static void refresh_counters(struct worker *worker) {
    struct device_counters device = device_counters(worker->device);
    worker->counters.compilations = device.compilations;
    worker->counters.cache_loads = device.cache_loads;
    worker->counters.memory = device.memory;
    worker->counters.cache_error = (uint32_t)device.cache_error;
    worker->counters.unmeasured = (uint32_t)tuner_backlog(worker->tuner);
}

void worker_notify(struct worker *worker, Cld__Notice *notice, int fd) {
    refresh_counters(worker);
    worker->counters.device_ns = worker->busy_ns;
    memcpy(&worker->reported, &worker->counters, sizeof worker->counters);
    notice->counters = &worker->counters;
    if (worker->suspect) {
        notice->suspect =
            (ProtobufCBinaryData){sizeof(struct digest), worker->suspect->program->digest.bytes};
        notice->suspect_account = worker->suspect->client->account->id;
    }
    worker->notified_ns = monotonic_ns();
    if (!channel_queue(&worker->link, &notice->base, &fd, fd >= 0))
        give_up_because(worker, "no memory or descriptors are left for a reply");
}

void worker_reply(struct worker *worker, uint64_t client, Cld__Reply *reply, int fd) {
    Cld__Notice notice = CLD__NOTICE__INIT;
    notice.client = client;
    notice.reply = reply;
    worker_notify(worker, &notice, fd);
}

static bool counters_changed(struct worker *worker) {
    refresh_counters(worker);
    return memcmp((char *)&worker->reported, (char *)&worker->counters, sizeof worker->counters) !=
           0;
}

static struct job *job_at(struct client *client, uint32_t handle) {
    return client_handle(client, handle)->job;
}

// True if the order has been taken.
static bool obey(struct client *client, Cld__Order *order, struct frame *frame) {
    int fd = frame->fd_count ? frame->fds[0] : -1;
    struct job *job;
    switch (order->body_case) {
    case CLD__ORDER__BODY_SUBMIT:
        job_submit(client, order);
        pressure_admit_job(job_at(client, order->submit->handle), frame->size);
        return true;
    case CLD__ORDER__BODY_LOAD: {
        struct handle *handle = client_use_handle(client, order->load->handle);
        handle->lease = lease_new(client, order, frame);
        client_weigh_handle(client, handle, handle->lease->blob_bytes);
        return true;
    }
    case CLD__ORDER__BODY_NEW_TENSOR: resident_create(client, order->new_tensor); break;
    case CLD__ORDER__BODY_ADOPT: resident_adopt(client, order->adopt); break;
    case CLD__ORDER__BODY_SHARE: share_create(client, order->share, fd); break;
    case CLD__ORDER__BODY_RESUME:
        if ((job = job_at(client, order->resume))) job_resume(job);
        break;
    case CLD__ORDER__BODY_SUPPLY:
        if ((job = job_at(client, order->supply->job))) job_supply(job, order, fd);
        return job;
    case CLD__ORDER__BODY_ABORT:
        if ((job = job_at(client, order->abort->job)))
            job_abort(job, (cld_status)order->abort->status, order->abort->message);
        break;
    case CLD__ORDER__BODY_RELEASE: client_release(client, order->release); break;
    default: client_leave(client); return false;
    }
    client_touch(client, 0);
    return false;
}

static void take_terms(struct worker *worker, const Cld__Join *terms) {
    account_unref(account_get(worker, terms));
    admission_wake(worker);
}

static enum channel_result obey_frames(struct worker *worker) {
    enum channel_result result;
    struct frame frame;
    while ((result = channel_next(&worker->link, &frame)) == CHANNEL_OK) {
        // The server has unpacked the same request within a budget.
        Cld__Order *order = cld__order__unpack(NULL, frame.size, frame.bytes);
        if (!order) give_up_because(worker, "an order could not be read");
        bool taken = false;
        if (order->body_case == CLD__ORDER__BODY_JOIN)
            client_join(worker, order->client, order->join);
        else if (order->body_case == CLD__ORDER__BODY_TERMS) take_terms(worker, order->terms);
        else taken = obey(client_find(worker, order->client), order, &frame);
        if (!taken) message_free(order);
        frame_close_fds(&frame);
    }
    return result;
}

// Jobs that came together are read together, so that they can form a batch. False once the server
// has gone.
static bool read_orders(struct worker *worker) {
    enum { MOST_READS = 8 };
    enum channel_result result = CHANNEL_AGAIN;
    bool has_more = true;
    for (int reads = 0; reads < MOST_READS && has_more && result == CHANNEL_AGAIN; reads++) {
        if ((result = channel_fill(&worker->link)) != CHANNEL_OK) break;
        has_more = worker->link.input_end == worker->link.input_capacity;
        result = obey_frames(worker);
    }
    if (result == CHANNEL_BROKEN) give_up_because(worker, worker->link.problem);
    return result != CHANNEL_CLOSED;
}

static void settle(struct worker *worker) {
    scheduler_collect(worker->scheduler);
    for (tasks_advance(worker->tasks); !TAILQ_EMPTY(&worker->woken); tasks_advance(worker->tasks))
        jobs_advance(worker);
    // A completion leaves before the next slice is enqueued, which takes a while.
    channel_flush(&worker->link);
}

// While it has jobs, the server takes a worker's silence for a hang.
static uint64_t show_life(struct worker *worker, uint64_t now) {
    uint64_t period = 1000 * worker->settings->hang_us / 4;
    if (!period || TAILQ_EMPTY(&worker->jobs)) return 0;
    if (now >= MAX(worker->notified_ns, TAILQ_FIRST(&worker->jobs)->queued_ns) + period)
        worker_reply(worker, 0, NULL, -1);
    return MAX(worker->notified_ns, TAILQ_FIRST(&worker->jobs)->queued_ns) + period;
}

// Starts at most one slice, so that orders are read between any two. Returns when there is more to
// do unprompted, or 0.
static uint64_t advance(struct worker *worker) {
    uint64_t now = monotonic_ns(), retry_ns, next = jobs_expire(worker, now);
    tuner_work(worker->tuner);
    settle(worker);
    if (scheduler_feed(worker->scheduler, &retry_ns)) {
        settle(worker);
        retry_ns = now;
    }
    next = min_deadline(min_deadline(next, retry_ns), programs_expire(worker, monotonic_ns()));
    next = min_deadline(
        next, min_deadline(show_life(worker, now), scheduler_watch(worker->scheduler, now)));
    next = min_deadline(next, turns_expire(worker, now));
    worker->usage_changed |= counters_changed(worker);
    return min_deadline(next, usage_report(worker, now));
}

static void await_wakeup(struct worker *worker) {
    eventfd_t count;
    eventfd_read(worker->wakeup, &count);
}

// Until a source is ready or the time has come, which is never for 0.
static void await(const struct worker *worker, struct pollfd *sources, size_t count,
                  uint64_t time) {
    uint64_t now = monotonic_ns();
    uint64_t busy_until =
        min_deadline(time, now + busy_wait_ns(worker->settings, !TAILQ_EMPTY(&worker->jobs)));
    for (; now < busy_until; sched_yield(), now = monotonic_ns())
        if (poll(sources, count, 0)) return;
    uint64_t left = time - MIN(time, now);
    struct timespec timeout = {(time_t)(left / 1000000000), (long)(left % 1000000000)};
    ppoll(sources, count, time ? &timeout : NULL, NULL);
}

static void serve(struct worker *worker) {
    worker_reply(worker, 0, NULL, -1);
    uint64_t next = 0;
    while (channel_flush(&worker->link) != CHANNEL_CLOSED) {
        // A long compilation moves the counters, and wakes nobody until it is over.
        if (!tasks_idle(worker->tasks)) next = min_deadline(next, monotonic_ns() + SECOND_NS / 2);

        struct pollfd sources[] = {{worker->link.fd, POLLIN | (worker->link.backlog ? POLLOUT : 0)},
                                   {worker->wakeup, POLLIN}};
        await(worker, sources, LENGTH(sources), next);
        if (sources[1].revents) await_wakeup(worker);
        if (sources[0].revents & ~POLLOUT && !read_orders(worker)) return;
        next = advance(worker);
    }
}

// Neither a compiler nor a kernel can be stopped, so a worker that is busy just leaves.
static void shut_down(struct worker *worker) {
    while (!TAILQ_EMPTY(&worker->clients)) client_leave(TAILQ_FIRST(&worker->clients));
    settle(worker);
    if (!tasks_idle(worker->tasks) || !TAILQ_EMPTY(&worker->jobs)) {
        device_remove_scratch(worker->device);
        _exit(EXIT_SUCCESS);
    }
    programs_expire(worker, UINT64_MAX);
    usage_flush(worker);
    scheduler_free(worker->scheduler);
    tuner_free(worker->tuner);
    tasks_free(worker->tasks);
    pool_free(worker->pool);
    staging_deinit(&worker->staging);
    constants_free(worker->constants);
    deferred_free_wait();
    device_close(worker->device);
    channel_deinit(&worker->link);
    close(worker->wakeup);
}

static struct target target_of(const struct device_info *info, enum kernel_family family) {
    const int capabilities[] = {[KERNELS_AUTO] = info->nvidia_capability, [KERNELS_SM80] = 80};
    return (struct target){.name = info->description->name,
                           .vector_bytes = wants_gpu_kernels(family) ? 0 : info->vector_bytes,
                           .compute_units = MAX((int)info->description->compute_units, 1),
                           .max_group_size = info->max_group_size,
                           .nvidia_capability = capabilities[family],
                           .has_f64 = info->has_f64};
}

// Every plan takes and drops a few megabytes. Faulting them in afresh would double its cost.
static void keep_freed_memory(void) {
    mallopt(M_MMAP_THRESHOLD, 4 << 20);
    mallopt(M_TRIM_THRESHOLD, 32 << 20);
    mallopt(M_TOP_PAD, 16 << 20);
}

int worker_main(int link, const struct worker_settings *settings) {
    keep_freed_memory();
    headroom_init(settings->host_sharers);
    struct error error = {0};
    struct worker worker = {settings, .vetting = PTHREAD_MUTEX_INITIALIZER,
                            .counters = CLD__COUNTERS__INIT};
    channel_init(&worker.link, link);
    worker.link.max_size = UINT32_MAX;
    if (*settings->icd_file) setenv("OCL_ICD_VENDORS", settings->icd_file, true);
    if (device_make_folders(settings, &error) &&
        (!settings->privacy || seclusion_enter(link, settings, &error)))
        worker.device = device_open(settings, &error);
    if (!worker.device) worker_give_up(&worker, &error);
    if (settings->privacy && device_info(worker.device)->is_simulator) seclusion_capture_errors();
    worker.target = target_of(device_info(worker.device), settings->kernels);
    worker.wakeup = eventfd(0, EFD_CLOEXEC);
    if (worker.wakeup < 0 || getentropy(&worker.nonce, sizeof worker.nonce))
        give_up_because(&worker, "cannot get an eventfd and random numbers");
    TAILQ_INIT(&worker.accounts);
    TAILQ_INIT(&worker.blocked);
    TAILQ_INIT(&worker.deadlines);
    TAILQ_INIT(&worker.clients);
    TAILQ_INIT(&worker.programs);
    TAILQ_INIT(&worker.jobs);
    TAILQ_INIT(&worker.woken);
    worker.pool = pool_new(worker.device);
    worker.constants = constants_new();
    staging_init(&worker.staging, worker.device);
    worker.tasks = tasks_new(&worker);
    worker.tuner = tuner_new(&worker);
    worker.scheduler = scheduler_new(&worker);
    serve(&worker);
    shut_down(&worker);
    return EXIT_SUCCESS;
}
