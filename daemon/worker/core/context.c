#include "daemon/worker/core/context.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/compiler/templates/template_use.h"
#include "daemon/worker/core/sandbox.h"

void worker_wake(struct worker *worker) { eventfd_write(worker->wakeup, 1); }

void worker_start_thread(struct worker *worker, pthread_t *thread, void *(*run)(void *),
                         void *argument) {
    if (pthread_create(thread, NULL, run, argument))
        worker_give_up_because(worker, "cannot start a thread");
}

static void refresh_counters(struct worker *worker) {
    struct device_counters device = device_counters(worker->device);
    worker->counters.compilations = device.compilations;
    worker->counters.cache_loads = device.cache_loads;
    worker->counters.memory = device.memory;
    worker->counters.cache_error = (uint32_t)device.cache_error;
    worker->counters.unmeasured = worker->untuned_kinds;
}

static char *name_failed_self_tests(const struct worker *worker, struct arena *arena) {
    use_set uses = worker->rejected_templates;
    char *names = uses & RECURRENCE_USE ? RECURRENCE_NAME : "";
    uses &= ~RECURRENCE_USE;
    for (struct template_use use; next_use(&uses, &use);)
        names = arena_format(arena, "%s%s%s", names, *names ? ", " : "", use_name(arena, use));
    return names;
}

void worker_notify(struct worker *worker, Cld__Notice *notice, int fd) {
    refresh_counters(worker);
    worker->counters.device_ns = worker->busy_ns;
    memcpy(&worker->reported, &worker->counters, sizeof worker->counters);
    notice->counters = &worker->counters;
    if (worker->suspect.program) {
        notice->suspect =
            (ProtobufCBinaryData){sizeof(struct digest), worker->suspect.program->bytes};
        notice->suspect_account = worker->suspect.account;
    }
    struct arena arena = {0};
    notice->failed_self_tests = name_failed_self_tests(worker, &arena);
    worker->notified_ns = monotonic_ns();
    if (!channel_queue(&worker->link, &notice->base, &fd, fd >= 0))
        worker_give_up_because(worker, "no memory or descriptors are left for a reply");
    arena_deinit(&arena);
}

void worker_reply(struct worker *worker, uint64_t client, Cld__Reply *reply, int fd) {
    Cld__Notice notice = CLD__NOTICE__INIT;
    notice.client = client;
    notice.reply = reply;
    worker_notify(worker, &notice, fd);
}

void worker_heartbeat(struct worker *worker) { worker_reply(worker, 0, NULL, -1); }

bool worker_counters_changed(struct worker *worker) {
    refresh_counters(worker);
    return memcmp((char *)&worker->reported, (char *)&worker->counters, sizeof worker->counters) !=
           0;
}

void worker_give_up(struct worker *worker, const struct error *error) {
    log_error("%s", error->message);
    if (worker->device) device_remove_scratch(worker->device);
    if (worker->settings->privacy) sandbox_report_exit(&worker->link, error->message);
    _exit(EXIT_FAILURE);
}

void worker_give_up_because(struct worker *worker, const char *cause) {
    struct error error = {0};
    error_set(&error, CLD_INTERNAL, "%s", cause);
    worker_give_up(worker, &error);
}
