#include "daemon/server/workers/supervisor.h"

#include <inttypes.h>
#include <sched.h>
#include <string.h>

#include "daemon/base/allocate.h"
#include "daemon/base/log.h"
#include "daemon/base/text.h"
#include "daemon/server/io/child_roles.h"
#include "proto/unpack.h"

enum {
    FIRST_DELAY_MS = 25,
    LONGEST_DELAY_MS = 5000,
    HEALTHY_MS = 10000, // A worker that lived this long resets the delay before restarts.
    LOST_GRACE_MS = 500,
    STOP_GRACE_MS = 10000,
    // A private worker that leaves so many orders unread is killed. Backpressure on its client
    // keeps an honest worker far below this limit.
    MAX_UNREAD_BYTES = 4 * FRAME_MAX_SIZE,
};

static void open_link(struct supervisor *supervisor);
static void start_worker(struct supervisor *supervisor);

static void lose_worker(struct supervisor *supervisor) {
    if (supervisor->state == SUPERVISOR_DOWN) return;
    uint64_t lifetime = uv_now(supervisor->restart.loop) - supervisor->started_ms;
    bool healthy = supervisor_is_private(supervisor) || supervisor->counters.jobs > 0 ||
                   lifetime >= HEALTHY_MS;
    supervisor->delay_ms = healthy ? 0 : supervisor->delay_ms;
    supervisor->delay_ms = MIN(MAX(2 * supervisor->delay_ms, FIRST_DELAY_MS), LONGEST_DELAY_MS);

    supervisor->state = SUPERVISOR_DOWN;
    endpoint_free(supervisor->link);
    open_link(supervisor);
    supervisor->handlers->drained(supervisor);
    supervisor->handlers->lost(supervisor);
    supervisor->cause.status = CLD_OK;
    child_set_deadline(supervisor->worker, LOST_GRACE_MS);
}

// A driver may take as long to start as the probe did, so only a ready worker is held to the limit.
static void on_watchdog(uv_timer_t *timer) {
    struct supervisor *supervisor = timer->data;
    if (supervisor->paused) supervisor->last_notice_ms = uv_now(timer->loop);
    uint64_t silence_ms = uv_now(timer->loop) - supervisor->last_notice_ms;
    if (!supervisor->jobs) {
        uv_timer_stop(timer);
    } else if (supervisor->state == SUPERVISOR_READY &&
               silence_ms > supervisor->settings.hang_us / 1000) {
        log_error("the worker of device %" PRIu32 " has been silent for %" PRIu64 " ms",
                  supervisor->device, silence_ms);
        error_set(&supervisor->cause, CLD_DEVICE_LOST,
                  "a kernel or its compiler was still busy at the daemon's hang limit of %" PRIu64
                  " ms",
                  supervisor->settings.hang_us / 1000);
        lose_worker(supervisor);
        child_set_deadline(supervisor->worker, 0);
    }
}

void supervisor_add_job(struct supervisor *supervisor) {
    uint64_t step_ms = supervisor->settings.hang_us / 4000 + 1;
    if (!supervisor->jobs) supervisor->last_notice_ms = uv_now(supervisor->watchdog.loop);
    if (supervisor->settings.hang_us && !uv_is_active((uv_handle_t *)&supervisor->watchdog))
        uv_timer_start(&supervisor->watchdog, on_watchdog, step_ms, step_ms);
    supervisor->jobs++;
}

void supervisor_pause(struct supervisor *supervisor, bool paused) {
    supervisor->paused = paused;
    endpoint_pause(supervisor->link, paused);
}

static void on_busy_wait(uv_idle_t *idle) {
    struct supervisor *supervisor = idle->data;
    if (uv_hrtime() < supervisor->busy_wait_until_ns) sched_yield();
    else uv_idle_stop(idle);
}

void supervisor_busy_wait(struct supervisor *supervisor, bool has_jobs) {
    if (!supervisor->settings.busy_wait_us) return;
    supervisor->busy_wait_until_ns = uv_hrtime() + busy_wait_ns(&supervisor->settings, has_jobs);
    uv_idle_start(&supervisor->busy_wait, on_busy_wait);
}

static void on_ended(void *owner, const char *problem) {
    struct supervisor *supervisor = owner;
    if (problem) log_error("the worker of device %" PRIu32 ": %s", supervisor->device, problem);
    if (!supervisor_is_private(supervisor)) {
        lose_worker(supervisor);
        return;
    }
    // The client is told why its worker ended, which only the exit status shows. Until the process
    // exits, orders queue on a fresh link.
    endpoint_free(supervisor->link);
    open_link(supervisor);
    child_set_deadline(supervisor->worker, LOST_GRACE_MS);
}

static void on_frame(void *owner, struct frame *frame) {
    struct supervisor *supervisor = owner;
    Cld__Notice *notice =
        supervisor_is_private(supervisor)
            ? message_unpack(&cld__notice__descriptor, frame->bytes, frame->size)
            : message_unpack_trusted(&cld__notice__descriptor, frame->bytes, frame->size);
    if (!notice || *notice->fatal_error) {
        error_set(&supervisor->cause, CLD_DEVICE_LOST, "%s",
                  notice ? notice->fatal_error : "it sent a malformed notice");
        sanitize_line(supervisor->cause.message);
        on_ended(supervisor, notice ? NULL : "a malformed notice");
        child_set_deadline(supervisor->worker, 0);
        message_free(notice);
        return;
    }
    supervisor->last_notice_ms = uv_now(supervisor->watchdog.loop);
    supervisor->has_suspect = notice->suspect.len == sizeof supervisor->suspect;
    if (supervisor->has_suspect)
        memcpy(&supervisor->suspect, notice->suspect.data, notice->suspect.len);
    supervisor->suspect_account = notice->suspect_account;
    bool first = supervisor->state != SUPERVISOR_READY;
    supervisor->state = SUPERVISOR_READY;
    if (first && supervisor->handlers->ready) supervisor->handlers->ready(supervisor);
    if (notice->counters) {
        // The copy keeps its own base, since the notice's base may point into the notice.
        ProtobufCMessage base = supervisor->counters.base;
        supervisor->counters = *notice->counters;
        supervisor->counters.base = base;
        snprintf(supervisor->failed_self_tests, sizeof supervisor->failed_self_tests, "%s",
                 notice->failed_self_tests);
    }
    if (notice->reply) supervisor_busy_wait(supervisor, supervisor->counters.queued);
    supervisor->handlers->notice(supervisor, notice, frame);
    message_free(notice);
}

static void on_drained(void *owner) {
    struct supervisor *supervisor = owner;
    supervisor->handlers->drained(supervisor);
}

static void open_link(struct supervisor *supervisor) {
    static const struct endpoint_handlers handlers = {on_frame, on_drained, on_ended};
    supervisor->link = endpoint_new(supervisor->restart.loop, &handlers, supervisor);
    cld__counters__init(&supervisor->counters);
}

static void on_restart(uv_timer_t *timer) {
    struct supervisor *supervisor = timer->data;
    supervisor->restarts += supervisor->started_ms != 0;
    start_worker(supervisor);
}

// The next worker starts only after this exit, which is what frees the device's memory.
static void on_worker_exit(void *owner, const char *how) {
    struct supervisor *supervisor = owner;
    bool suspect_faulted = supervisor->has_suspect && !child_was_killed(supervisor->worker);
    supervisor->worker = NULL;
    supervisor->has_suspect = false;
    if (!supervisor->link) return;
    error_set(&supervisor->cause, CLD_DEVICE_LOST, "its process %s", how);
    lose_worker(supervisor);
    supervisor->cause.status = CLD_OK;
    if (supervisor_is_private(supervisor)) {
        if (endpoint_backlog(supervisor->link)) supervisor_start_on_demand(supervisor);
        return;
    }
    if (suspect_faulted)
        supervisor->handlers->faulted(supervisor, &supervisor->suspect,
                                      supervisor->suspect_account);
    log_warning("the worker of device %" PRIu32 " %s; another starts in %" PRIu64 " ms",
                supervisor->device, how, supervisor->delay_ms);
    uv_timer_start(&supervisor->restart, on_restart, supervisor->delay_ms, 0);
}

static void start_worker(struct supervisor *supervisor) {
    uv_loop_t *loop = supervisor->restart.loop;
    struct error error = {0};
    supervisor->state = SUPERVISOR_STARTING;
    supervisor->started_ms = uv_now(loop);
    struct arena arena = {0};
    supervisor->worker = child_start(loop, worker_command(&arena, &supervisor->settings),
                                     supervisor->link, on_worker_exit, supervisor, &error);
    arena_deinit(&arena);
    if (!supervisor->worker) on_worker_exit(supervisor, error.message);
    else if (supervisor_is_private(supervisor))
        endpoint_set_frame_limit(supervisor->link, (size_t)2 * FRAME_MAX_SIZE);
}

void supervisor_start(struct supervisor *supervisor, uv_loop_t *loop) {
    uv_timer_init(loop, &supervisor->restart);
    uv_idle_init(loop, &supervisor->busy_wait);
    uv_timer_init(loop, &supervisor->watchdog);
    supervisor->restart.data = supervisor->watchdog.data = supervisor->busy_wait.data = supervisor;
    open_link(supervisor);
    if (!supervisor_is_private(supervisor)) start_worker(supervisor);
}

void supervisor_start_on_demand(struct supervisor *supervisor) {
    if (!supervisor_is_private(supervisor)) return;
    if (endpoint_backlog(supervisor->link) > MAX_UNREAD_BYTES)
        child_set_deadline(supervisor->worker, 0);
    if (!supervisor->worker && !uv_is_active((uv_handle_t *)&supervisor->restart))
        uv_timer_start(&supervisor->restart, on_restart, supervisor->delay_ms, 0);
}

static void on_closed(uv_handle_t *handle) {
    enum { HANDLES = 3 };
    struct supervisor *supervisor = handle->data;
    if (++supervisor->closed_handles == HANDLES && supervisor->handlers->stopped)
        supervisor->handlers->stopped(supervisor);
}

void supervisor_stop(struct supervisor *supervisor) {
    endpoint_free(supervisor->link);
    supervisor->link = NULL;
    if (supervisor_is_private(supervisor)) child_abandon(supervisor->worker);
    else child_set_deadline(supervisor->worker, STOP_GRACE_MS);
    uv_close((uv_handle_t *)&supervisor->restart, on_closed);
    uv_close((uv_handle_t *)&supervisor->watchdog, on_closed);
    uv_close((uv_handle_t *)&supervisor->busy_wait, on_closed);
}
