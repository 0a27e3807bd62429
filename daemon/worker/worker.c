// The worker's main loop.
#include "daemon/worker/worker.h"

#include <malloc.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#include "daemon/base/deferred_free.h"
#include "daemon/base/headroom.h"
#include "daemon/worker/core/sandbox.h"
#include "daemon/worker/jobs/deadlines.h"
#include "daemon/worker/lifecycle.h"
#include "daemon/worker/orders.h"
#include "daemon/worker/programs/instruction_sets.h"
#include "daemon/worker/programs/offloading.h"
#include "daemon/worker/programs/program_cache.h"
#include "daemon/worker/progress.h"
#include "daemon/worker/usage.h"

static void free_unused_clients(struct worker_process *process) {
    for (struct worker_client *client; (client = TAILQ_FIRST(&process->clients.unused));) {
        run_queues_remove_client(&process->scheduler.queues, client);
        client_free(client);
        if (TAILQ_EMPTY(&process->jobs.all)) pool_trim(process->memory.pool);
    }
}

// Does all that follows from finished slices, finished tasks and new orders, short of using the
// device.
static void settle(struct worker_process *process) {
    scheduler_collect(&process->scheduler);
    for (;;) {
        tasks_advance(process->worker.tasks, !TAILQ_EMPTY(&process->jobs.all));
        if (process->memory.may_have_freed) admission_wake(&process->scheduler.admission);
        process->memory.may_have_freed = false;
        if (TAILQ_EMPTY(&process->jobs.woken)) break;
        jobs_advance(&process->jobs, &process->scheduler);
    }
    free_unused_clients(process);
    // A completion leaves before the next slice is enqueued, which takes a while.
    channel_flush(&process->worker.link);
}

// While a worker has jobs, the server takes its silence for a hang.
static uint64_t send_heartbeat(struct worker_process *process, uint64_t now) {
    struct worker *worker = &process->worker;
    const struct job *oldest = TAILQ_FIRST(&process->jobs.all);
    uint64_t period = 1000 * worker->settings->hang_us / 4;
    if (!period || !oldest) return 0;
    if (now >= MAX(worker->notified_ns, oldest->queued_ns) + period) worker_heartbeat(worker);
    return MAX(worker->notified_ns, oldest->queued_ns) + period;
}

// Starts at most one slice, so that orders are read between any two. Returns when there is more to
// do unprompted, or 0.
static uint64_t advance(struct worker_process *process) {
    struct scheduler *scheduler = &process->scheduler;
    uint64_t now = monotonic_ns(), retry_ns, next = deadlines_expire(&process->jobs, now);
    tuner_work(process->programs.tuner);
    settle(process);
    if (scheduler_feed(scheduler, &retry_ns)) {
        settle(process);
        retry_ns = now;
    }
    next = min_deadline(next, retry_ns);
    next = min_deadline(next, program_cache_expire(&process->programs, monotonic_ns()));
    next = min_deadline(next, offloading_advance(&process->programs, now));
    next = min_deadline(next, send_heartbeat(process, now));
    next = min_deadline(next, scheduler_watch(scheduler, now));
    next = min_deadline(next, tensor_locks_expire(&scheduler->locks, now));
    next = min_deadline(next, progress_report(process, now));
    return min_deadline(next, usage_report(process, now));
}

// A plan takes far longer than waking up does, and its thread may need this processor.
static bool only_awaits_plans(const struct jobs *jobs) {
    const struct job *job;
    TAILQ_FOREACH (job, &jobs->all, link)
        if (job->state != JOB_AWAITING_PLAN) return false;
    return !TAILQ_EMPTY(&jobs->all);
}

// Waits until a source is ready or the time has come, which is never for 0.
static void await(const struct worker_process *process, struct pollfd *sources, size_t count,
                  uint64_t time) {
    uint64_t now = monotonic_ns();
    uint64_t busy_until = min_deadline(
        time, now + busy_wait_ns(process->worker.settings, !TAILQ_EMPTY(&process->jobs.all)));
    if (only_awaits_plans(&process->jobs)) busy_until = now;
    for (; now < busy_until; sched_yield(), now = monotonic_ns())
        if (poll(sources, count, 0)) return;
    uint64_t left = time - MIN(time, now);
    struct timespec timeout = {(time_t)(left / SECOND_NS), (long)(left % SECOND_NS)};
    ppoll(sources, count, time ? &timeout : NULL, NULL);
}

// The first notice tells the server that the worker is ready.
static void serve(struct worker_process *process) {
    struct worker *worker = &process->worker;
    worker_heartbeat(worker);
    uint64_t next = 0;
    while (channel_flush(&worker->link) != CHANNEL_CLOSED) {
        struct pollfd sources[] = {{worker->link.fd, POLLIN | (worker->link.backlog ? POLLOUT : 0)},
                                   {worker->wakeup, POLLIN}};
        await(process, sources, LENGTH(sources), next);
        if (sources[1].revents) eventfd_read(worker->wakeup, &(eventfd_t){0});
        if (sources[0].revents & ~POLLOUT && !orders_read(process)) return;
        next = advance(process);
    }
}

// Neither a compiler nor a kernel can be stopped, so a worker that is busy just exits.
static void shut_down(struct worker_process *process) {
    struct worker *worker = &process->worker;
    while (!TAILQ_EMPTY(&process->clients.connected))
        client_leave(TAILQ_FIRST(&process->clients.connected));
    settle(process);
    if (!tasks_idle(worker->tasks) || !TAILQ_EMPTY(&process->jobs.all)) {
        device_remove_scratch(worker->device);
        _exit(EXIT_SUCCESS);
    }
    scheduler_deinit(&process->scheduler);
    programs_deinit(&process->programs);
    usage_flush(process);
    tasks_free(worker->tasks);
    memory_manager_deinit(&process->memory);
    deferred_free_wait();
    device_close(worker->device);
    channel_deinit(&worker->link);
    close(worker->wakeup);
}

static struct target target_of(const struct device_info *info, enum kernel_family family) {
    return (struct target){.name = info->description->name,
                           .vector_bytes = wants_gpu_kernels(family) ? 0 : info->vector_bytes,
                           .compute_units = info->multiprocessors,
                           .max_group_size = info->max_group_size,
                           .features = template_features_of(info, family),
                           .has_f64 = info->has_f64,
                           .max_allocation = info->description->max_allocation,
                           .has_few_registers = has_few_registers(info),
                           .prefers_challengers = family == KERNELS_COOPERATIVE};
}

// Every plan takes and drops a few megabytes. Faulting them in afresh would double its cost.
static void keep_freed_memory(void) {
    mallopt(M_MMAP_THRESHOLD, 4 << 20);
    mallopt(M_TRIM_THRESHOLD, 32 << 20);
    mallopt(M_TOP_PAD, 16 << 20);
}

// Opens the device, inside the sandbox if the worker is private. Exits on failure.
static void open_worker(struct worker *worker, int link, const struct worker_settings *settings) {
    struct error error = {0};
    *worker = (struct worker){settings, .counters = CLD__COUNTERS__INIT};
    channel_init(&worker->link, link);
    worker->link.max_size = UINT32_MAX;
    if (*settings->icd_file) setenv("OCL_ICD_VENDORS", settings->icd_file, true);
    if (device_make_folders(settings, &error) &&
        (!settings->privacy || sandbox_enter(link, settings, &error)))
        worker->device = device_open(settings, &error);
    if (!worker->device) worker_give_up(worker, &error);
    if (settings->privacy && device_info(worker->device)->is_simulator) sandbox_capture_errors();
    worker->target = target_of(device_info(worker->device), settings->kernels);
    worker->wakeup = eventfd(0, EFD_CLOEXEC);
    if (worker->wakeup < 0 || getentropy(&worker->nonce, sizeof worker->nonce))
        worker_give_up_because(worker, "cannot get an eventfd and random numbers");
    worker->tasks = tasks_new(worker);
}

int worker_main(int link, const struct worker_settings *settings) {
    keep_freed_memory();
    headroom_init(settings->host_sharers);
    struct worker_process process = {0};
    open_worker(&process.worker, link, settings);
    client_list_init(&process.clients);
    memory_manager_init(&process.memory, &process.worker);
    side_stream_init(&process.side_stream, &process.worker, time_limits_of(&process.worker).slice);
    programs_init(&process.programs, &process.memory, &process.side_stream);
    jobs_init(&process.jobs, &process.memory);
    scheduler_init(&process.scheduler, &process.jobs, &process.programs, &process.clients);
    serve(&process);
    shut_down(&process);
    return EXIT_SUCCESS;
}
