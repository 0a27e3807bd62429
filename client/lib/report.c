#include "client/lib/report.h"

#include <stdlib.h>

#include "client/lib/client.h"
#include "proto/unpack.h"

struct cld_report {
    struct error error;
    STAILQ_ENTRY(cld_report) link;
    struct arena arena;
    Cld__Report *answer;
    cld_daemon_info daemon;
    cld_worker_info *workers;
    cld_client_info *clients;
};

static cld_report *take_oldest(cld_client *client) {
    cld_report *report = STAILQ_FIRST(&client->reports);
    if (report) STAILQ_REMOVE_HEAD(&client->reports, link);
    return report;
}

bool report_take_answer(cld_client *client, Cld__Report **answer) {
    cld_report *report = take_oldest(client);
    if (!report) return false;
    report->daemon.release = arena_text(&report->arena, client->devices.release);
    report->answer = *answer;
    *answer = NULL;
    return true;
}

void reports_abandon(cld_client *client) {
    for (cld_report *report; (report = take_oldest(client));)
        connection_lost(client, &report->error);
}

static bool is_settled(const cld_client *client, const void *subject) {
    (void)client;
    const cld_report *report = subject;
    return report->answer || report->error.status != CLD_OK;
}

static void ask(cld_client *client, cld_report *report) {
    Cld__Query query = CLD__QUERY__INIT;
    Cld__Request request = CLD__REQUEST__INIT;
    request.body_case = CLD__REQUEST__BODY_QUERY;
    request.query = &query;
    if (!connection_open(client, &report->error) ||
        !connection_queue(client, &request, -1, &report->error))
        return;
    STAILQ_INSERT_TAIL(&client->reports, report, link);
    connection_flush(client);
    wait_until(client, is_settled, report, CLD_FOREVER);
}

static cld_worker_info describe_worker(const Cld__WorkerReport *worker) {
    static const Cld__Counters none = CLD__COUNTERS__INIT;
    const Cld__Counters *counters = worker->counters ? worker->counters : &none;
    return (cld_worker_info){.size = sizeof(cld_worker_info),
                             .device = (int32_t)worker->device,
                             .pid = worker->pid,
                             .restarts = worker->restarts,
                             .state = worker->state,
                             .jobs = counters->jobs,
                             .plans = counters->plans,
                             .compilations = counters->compilations,
                             .cache_loads = counters->cache_loads,
                             .measurements = counters->measurements,
                             .unmeasured = counters->unmeasured,
                             .memory = counters->memory,
                             .programs = counters->programs,
                             .tensors = counters->tensors,
                             .queued = counters->queued};
}

static cld_client_info describe_client(const Cld__ClientReport *client) {
    return (cld_client_info){.size = sizeof(cld_client_info),
                             .pid = client->pid,
                             .uid = client->uid,
                             .programs = client->programs,
                             .tensors = client->tensors,
                             .shared = client->shared,
                             .jobs = client->jobs,
                             .id = client->id};
}

static void describe(cld_report *report) {
    const Cld__Report *answer = report->answer;
    report->daemon.size = sizeof(cld_daemon_info);
    report->daemon.pid = answer->pid;
    report->daemon.uptime_ms = answer->uptime_ms;
    report->workers = ARENA_NEW(&report->arena, cld_worker_info, answer->n_workers);
    report->clients = ARENA_NEW(&report->arena, cld_client_info, answer->n_clients);
    if (!report->workers || !report->clients) return;
    for (size_t i = 0; i < answer->n_workers; i++)
        report->workers[i] = describe_worker(answer->workers[i]);
    for (size_t i = 0; i < answer->n_clients; i++)
        report->clients[i] = describe_client(answer->clients[i]);
}

cld_report *cld_report_new(cld_client *client) {
    cld_report *report = client ? malloc(sizeof *report) : NULL;
    if (!report) return NULL;
    *report = (cld_report){.arena.error = &report->error};
    client_lock(client);
    ask(client, report);
    client_unlock(client);
    if (report->answer) describe(report);
    return report;
}

void cld_report_free(cld_report *report) {
    if (!report) return;
    message_free(report->answer);
    arena_deinit(&report->arena);
    error_deinit(&report->error);
    free(report);
}

cld_status cld_report_status(const cld_report *report) { return error_status(ERROR_OF(report)); }

const char *cld_report_error(const cld_report *report) { return error_message(ERROR_OF(report)); }

static bool succeeded(const cld_report *report) { return report && report->error.status == CLD_OK; }

const cld_daemon_info *cld_report_daemon(const cld_report *report) {
    return succeeded(report) ? &report->daemon : NULL;
}

const cld_worker_info *cld_report_worker(const cld_report *report, size_t index) {
    return succeeded(report) && index < report->answer->n_workers ? &report->workers[index] : NULL;
}

const cld_client_info *cld_report_client(const cld_report *report, size_t index) {
    return succeeded(report) && index < report->answer->n_clients ? &report->clients[index] : NULL;
}
