// The commands that describe the daemon: status and quotas.
#include <inttypes.h>
#include <string.h>

#include "client/cldctl/commands.h"
#include "client/cldctl/print.h"
#include "client/cldctl/report.h"

cld_report *report_fetch(cld_client *client) {
    cld_report *report = cld_report_new(client);
    if (cld_report_status(report) == CLD_OK) return report;
    complain("%s", cld_report_error(report));
    cld_report_free(report);
    return NULL;
}

static void add_worker(cJSON *object, const cld_worker_info *worker, bool has_counters) {
    ADD_NUMBER(object, worker, device);
    ADD_NUMBER(object, worker, pid);
    ADD_STRING(object, worker, state);
    ADD_NUMBER(object, worker, restarts);
    if (!has_counters) return;
    ADD_NUMBER(object, worker, jobs);
    ADD_NUMBER(object, worker, plans);
    ADD_NUMBER(object, worker, compilations);
    ADD_NUMBER(object, worker, cache_loads);
    ADD_NUMBER(object, worker, measurements);
    ADD_NUMBER(object, worker, unmeasured);
    ADD_NUMBER(object, worker, provisional);
    ADD_NUMBER(object, worker, memory);
    ADD_NUMBER(object, worker, programs);
    ADD_NUMBER(object, worker, tensors);
    ADD_NUMBER(object, worker, queued);
    ADD_NUMBER(object, worker, device_ns);
    ADD_NUMBER(object, worker, batches);
    ADD_NUMBER(object, worker, batched_jobs);
    ADD_NUMBER(object, worker, evictions);
    ADD_NUMBER(object, worker, idle_programs);
}

static void add_client(cJSON *object, const cld_client_info *client) {
    ADD_NUMBER(object, client, id);
    ADD_NUMBER(object, client, pid);
    ADD_NUMBER(object, client, uid);
    ADD_NUMBER(object, client, programs);
    ADD_NUMBER(object, client, tensors);
    ADD_NUMBER(object, client, shared);
    ADD_NUMBER(object, client, jobs);
    ADD_STRING(object, client, label);
    ADD_STRING(object, client, tenant);
    ADD_NUMBER(object, client, weight);
    ADD_NUMBER(object, client, completed);
    ADD_NUMBER(object, client, device_ns);
    ADD_NUMBER(object, client, device_memory);
}

static cJSON *report_to_json(const cld_report *report) {
    cJSON *json = or_die(cJSON_CreateObject());
    ADD_NUMBER(json, cld_report_daemon(report), pid);
    ADD_STRING(json, cld_report_daemon(report), release);
    ADD_NUMBER(json, cld_report_daemon(report), uptime_ms);
    cJSON *workers = or_die(cJSON_AddArrayToObject(json, "workers"));
    for (size_t i = 0; cld_report_worker(report, i); i++)
        add_worker(json_append_object(workers), cld_report_worker(report, i),
                   cld_report_daemon(report)->administrator);
    cJSON *clients = or_die(cJSON_AddArrayToObject(json, "clients"));
    for (size_t i = 0; cld_report_client(report, i); i++)
        add_client(json_append_object(clients), cld_report_client(report, i));
    return json;
}

static void print_counters(const cld_worker_info *worker) {
    char size[SHORT_TEXT];
    printf("  now:    %" PRIu64 " programs, %" PRIu64 " more kept warm, %" PRIu64
           " tensors, %" PRIu64 " jobs queued, %s\n",
           worker->programs, worker->idle_programs, worker->tensors, worker->queued,
           spell_size(size, worker->memory));
    printf("  so far: %" PRIu64 " jobs, %" PRIu64 " of them in %" PRIu64 " batches, %" PRIu64
           " plans, %" PRIu64 " kernels compiled, %" PRIu64 " from the disk cache\n",
           worker->jobs, worker->batched_jobs, worker->batches, worker->plans, worker->compilations,
           worker->cache_loads);
}

static void print_report(cld_client *client, const cld_report *report) {
    const cld_daemon_info *daemon = cld_report_daemon(report);
    print_text("cld %s", daemon->release);
    printf(", pid %u, up for %" PRIu64 " s\n\n", daemon->pid, daemon->uptime_ms / 1000);
    const cld_worker_info *worker;
    for (size_t i = 0; (worker = cld_report_worker(report, i)); i++) {
        const cld_device *device = cld_device_at(client, worker->device);
        print_text("Device %d, %s: %s", worker->device, device ? device->name : "?", worker->state);
        printf(", pid %u, %u restarts\n", worker->pid, worker->restarts);
        if (daemon->administrator) print_counters(worker);
        putchar('\n');
    }
    puts("  CLIENT      PID OWNER            PROGRAMS  TENSORS   SHARED     JOBS LABEL");
    const cld_client_info *peer;
    for (size_t i = 0; (peer = cld_report_client(report, i)); i++) {
        char owner[SHORT_TEXT];
        print_text("%8" PRIu64 " %8u %-16s %8u %8u %8u %8u %s", peer->id, peer->pid,
                   spell_owner(owner, peer->tenant, peer->uid), peer->programs, peer->tensors,
                   peer->shared, peer->jobs, peer->label);
        putchar('\n');
    }
}

bool command_status(cld_client *client, const struct options *options) {
    cld_report *report = report_fetch(client);
    if (!report) return false;
    if (options->json) print_json(report_to_json(report));
    else print_report(client, report);
    cld_report_free(report);
    return true;
}

static const char *priority_name(int32_t priority) {
    return priority == CLD_PRIORITY_HIGH ? "high" : priority == CLD_PRIORITY_LOW ? "low" : "normal";
}

static void add_account(cJSON *object, const cld_account_info *account) {
    if (*account->tenant) ADD_STRING(object, account, tenant);
    else ADD_NUMBER(object, account, uid);
    ADD_NUMBER(object, account, weight);
    cJSON_AddStringToObject(object, "highest_priority", priority_name(account->highest_priority));
    ADD_NUMBER(object, account, completed);
    ADD_NUMBER(object, account, failed);
    ADD_NUMBER(object, account, device_ns);
    for (const cld_quota *quota = account->quotas; quota < account->quotas + account->quota_count;
         quota++) {
        cJSON *pair = cJSON_AddObjectToObject(object, quota->name);
        ADD_NUMBER(pair, quota, used);
        if (quota->limit == CLD_UNLIMITED) cJSON_AddNullToObject(pair, "limit");
        else ADD_NUMBER(pair, quota, limit);
    }
}

static const char *spell_amount(char text[SHORT_TEXT], const cld_quota *quota, uint64_t amount) {
    if (amount == CLD_UNLIMITED) return "unlimited";
    if (strstr(quota->name, "memory")) return spell_size(text, amount);
    snprintf(text, SHORT_TEXT, "%" PRIu64, amount);
    return text;
}

static void print_account(const cld_account_info *account) {
    char owner[SHORT_TEXT], used[SHORT_TEXT], limit[SHORT_TEXT];
    print_text("%s: weight %u, priority up to %s",
               spell_owner(owner, account->tenant, account->uid), account->weight,
               priority_name(account->highest_priority));
    putchar('\n');
    for (const cld_quota *quota = account->quotas; quota < account->quotas + account->quota_count;
         quota++)
        print_lines("  %-14s %10s of %s\n", quota->name, spell_amount(used, quota, quota->used),
                    spell_amount(limit, quota, quota->limit));
}

bool command_quotas(cld_client *client, const struct options *options) {
    cld_report *report = report_fetch(client);
    if (!report) return false;
    cJSON *list = options->json ? or_die(cJSON_CreateArray()) : NULL;
    for (size_t i = 0; cld_report_account(report, i); i++) {
        if (list) add_account(json_append_object(list), cld_report_account(report, i));
        else print_account(cld_report_account(report, i));
    }
    if (list) print_json(list);
    cld_report_free(report);
    return true;
}
