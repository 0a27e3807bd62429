// The daemon's state at one moment.
#include <stdlib.h>

#include "client/lib/client.h"
#include "client/lib/program.h"
#include "proto/unpack.h"

struct cld_report {
    struct error error;
    struct arena arena;
    Cld__Report *answer;
    cld_daemon_info daemon;
    cld_worker_info *workers;
    cld_client_info *clients;
    cld_account_info *accounts;
    cld_name_info *names;
};

static void ask(cld_client *client, cld_report *report) {
    Cld__Query query = CLD__QUERY__INIT;
    Cld__Request request = CLD__REQUEST__INIT;
    request.body_case = CLD__REQUEST__BODY_QUERY;
    request.query = &query;
    if (!connection_open(client, &report->error) ||
        !connection_queue(client, &request, -1, &report->error))
        return;
    report->daemon.release = arena_text(&report->arena, client->devices.release);
    report->answer = question_await(client, &cld__report__descriptor, &report->error);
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
                             .provisional = counters->provisional,
                             .memory = counters->memory,
                             .programs = counters->programs,
                             .tensors = counters->tensors,
                             .queued = counters->queued,
                             .device_ns = counters->device_ns,
                             .batches = counters->batches,
                             .batched_jobs = counters->batched_jobs,
                             .evictions = counters->evictions,
                             .idle_programs = counters->idle_programs,
                             .cache_error = counters->cache_error,
                             .failed_self_tests = worker->failed_self_tests};
}

static cld_client_info describe_client(const Cld__ClientReport *client) {
    return (cld_client_info){.size = sizeof(cld_client_info),
                             .pid = client->pid,
                             .uid = client->uid,
                             .programs = client->programs,
                             .tensors = client->tensors,
                             .shared = client->shared,
                             .jobs = client->jobs,
                             .id = client->id,
                             .label = client->label,
                             .tenant = client->tenant,
                             .weight = client->weight,
                             .completed = client->completed,
                             .device_ns = client->device_ns,
                             .device_memory = client->device_memory};
}

static cld_account_info describe_account(struct arena *arena, const Cld__AccountReport *account) {
    cld_quota *quotas = ARENA_NEW(arena, cld_quota, account->n_quotas);
    for (size_t i = 0; quotas && i < account->n_quotas; i++)
        quotas[i] = (cld_quota){account->quotas[i]->name, account->quotas[i]->used,
                                account->quotas[i]->limit};
    return (cld_account_info){.size = sizeof(cld_account_info),
                              .uid = account->uid,
                              .tenant = account->tenant,
                              .weight = account->weight,
                              .highest_priority = (int32_t)account->highest_priority,
                              .completed = account->completed,
                              .failed = account->failed,
                              .device_ns = account->device_ns,
                              .quota_count = account->n_quotas,
                              .quotas = quotas};
}

static cld_name_info describe_name(struct arena *arena, const Cld__Entry *entry) {
    char *digest = ARENA_NEW(arena, char, DIGEST_TEXT_SIZE);
    if (digest) spell_digest(digest, entry->digest);
    return (cld_name_info){.size = sizeof(cld_name_info),
                           .uid = entry->uid,
                           .tenant = entry->tenant,
                           .name = entry->name,
                           .digest = digest,
                           .access = (int32_t)entry->access,
                           .type = (cld_type)entry->type,
                           .shape = {(int32_t)entry->n_dims, entry->dims},
                           .bytes = entry->bytes,
                           .device_count = entry->n_devices,
                           .devices = entry->devices};
}

static void describe(cld_report *report) {
    const Cld__Report *answer = report->answer;
    report->daemon.size = sizeof(cld_daemon_info);
    report->daemon.pid = answer->pid;
    report->daemon.uptime_ms = answer->uptime_ms;
    report->daemon.feed = answer->feed;
    report->daemon.administrator = answer->administrator;
    report->workers = ARENA_NEW(&report->arena, cld_worker_info, answer->n_workers);
    report->clients = ARENA_NEW(&report->arena, cld_client_info, answer->n_clients);
    report->accounts = ARENA_NEW(&report->arena, cld_account_info, answer->n_accounts);
    report->names = ARENA_NEW(&report->arena, cld_name_info, answer->n_entries);
    if (report->error.status != CLD_OK) return;
    for (size_t i = 0; i < answer->n_workers; i++)
        report->workers[i] = describe_worker(answer->workers[i]);
    for (size_t i = 0; i < answer->n_clients; i++)
        report->clients[i] = describe_client(answer->clients[i]);
    for (size_t i = 0; i < answer->n_accounts; i++)
        report->accounts[i] = describe_account(&report->arena, answer->accounts[i]);
    for (size_t i = 0; i < answer->n_entries; i++)
        report->names[i] = describe_name(&report->arena, answer->entries[i]);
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

const cld_account_info *cld_report_account(const cld_report *report, size_t index) {
    return succeeded(report) && index < report->answer->n_accounts ? &report->accounts[index]
                                                                   : NULL;
}

const cld_name_info *cld_report_name(const cld_report *report, size_t index) {
    return succeeded(report) && index < report->answer->n_entries ? &report->names[index] : NULL;
}
