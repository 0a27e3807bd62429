#include "daemon/server/requests/reports.h"

#include <unistd.h>

#include "daemon/base/headroom.h"
#include "daemon/server/clients/names.h"
#include "daemon/server/io/child.h"
#include "daemon/server/workers/private_workers.h"

void reports_send_welcome(struct connection *connection, uint32_t version) {
    struct server *server = connection->server;
    Cld__Device *devices[MAX_DEVICES];
    for (uint32_t i = 0; i < server->device_count; i++)
        devices[i] = server->inventory->entries[i]->device;

    Cld__Welcome welcome = CLD__WELCOME__INIT;
    welcome.version = version;
    char *own_kernels = OWN_KERNELS;
    welcome.capabilities = &own_kernels;
    welcome.n_capabilities = connection->identity.own != NULL;
    welcome.instance = (ProtobufCBinaryData){sizeof server->instance, server->instance};
    welcome.release = CLD_RELEASE;
    welcome.n_devices = server->device_count;
    welcome.devices = devices;
    connection_reply(connection, REPLY(connection->request_id, WELCOME, .welcome = &welcome), NULL,
                     0);
}

static Cld__WorkerReport *describe_worker(struct arena *arena, struct supervisor *supervisor,
                                          bool with_counters) {
    static char *const states[] = {
        [WORKER_DOWN] = "down", [WORKER_STARTING] = "starting", [WORKER_READY] = "ready"};
    Cld__WorkerReport *worker = ARENA_NEW(arena, Cld__WorkerReport, 1);
    cld__worker_report__init(worker);
    worker->device = supervisor->device;
    worker->pid = child_pid(supervisor->worker);
    worker->state = states[supervisor->state];
    worker->restarts = supervisor->restarts;
    // They would show whether others hold the same constants.
    if (with_counters) worker->counters = &supervisor->counters;
    return worker;
}

static Cld__ClientReport *describe_client(struct arena *arena,
                                          const struct connection *connection) {
    const struct objects *objects = &connection->objects;
    Cld__ClientReport *client = ARENA_NEW(arena, Cld__ClientReport, 1);
    cld__client_report__init(client);
    client->id = connection->identity.id;
    client->pid = (uint32_t)connection->peer.pid;
    client->uid = connection->peer.uid;
    client->programs = objects->counts[OBJECT_PROGRAM];
    client->tensors = objects->counts[OBJECT_TENSOR];
    client->shared = objects->counts[OBJECT_SHARED];
    client->jobs = objects->unanswered_counts[OBJECT_JOB];
    client->label = (char *)connection->label;
    client->tenant = (char *)connection->identity.account->tenant;
    client->weight = connection->identity.weight;
    client->completed = connection->completed;
    client->device_ns = connection->device_ns;
    for (uint32_t device = 0; device < connection->server->device_count; device++)
        client->device_memory += connection->devices[device].memory;
    struct private_workers *own = connection->identity.own;
    client->n_workers = own ? connection->server->device_count : 0;
    client->workers = ARENA_NEW(arena, Cld__WorkerReport *, client->n_workers);
    for (size_t i = 0; i < client->n_workers; i++)
        client->workers[i] = describe_worker(arena, &own->supervisors[i], true);
    return client;
}

// What an account that is alone can have of the largest device.
static uint64_t default_device_memory(const struct server *server) {
    uint64_t most = 0;
    for (uint32_t device = 0; device < server->device_count; device++) {
        const Cld__Inventory__Entry *entry = server->inventory->entries[device];
        uint64_t capacity = MIN(entry->device->memory, server->config->cld.workers.device_memory);
        if (entry->shares_host_memory) capacity = MIN(capacity, host_memory_capacity());
        most = MAX(most, supply_max_per_account(capacity));
    }
    return most;
}

static Cld__AccountReport *describe_account(struct arena *arena, const struct server *server,
                                            const struct account *account) {
    Cld__AccountReport *report = ARENA_NEW(arena, Cld__AccountReport, 1);
    cld__account_report__init(report);
    report->uid = account->uid;
    report->tenant = (char *)account->tenant;
    report->weight = account->policy.weight;
    report->highest_priority = (Cld__Priority)account->policy.highest_priority;
    report->completed = account->completed;
    report->failed = account->failed;
    report->device_ns = account->device_ns;
    report->quotas = ARENA_NEW(arena, Cld__Quota *, RESOURCE_COUNT);
    for (int resource = 0; resource < RESOURCE_COUNT; resource++) {
        Cld__Quota *quota = report->quotas[report->n_quotas++] = ARENA_NEW(arena, Cld__Quota, 1);
        cld__quota__init(quota);
        quota->name = (char *)resource_names[resource];
        quota->used = account->used[resource];
        quota->limit = account->policy.limits[resource];
        if (quota->limit == LIMIT_AUTO) quota->limit = default_device_memory(server);
        for (int device = 0; resource == RESOURCE_DEVICE_MEMORY && device < MAX_DEVICES; device++)
            quota->used =
                MAX(quota->used, account->device_memory[device] + account->private_memory[device]);
    }
    return report;
}

static void add_entries(Cld__Report *report, struct arena *arena, const struct connection *asker) {
    LIST(Cld__Entry *) entries = {0};
    const struct entry *entry;
    TAILQ_FOREACH (entry, &asker->server->entries, link)
        if (entry_is_open_to(entry, asker)) LIST_ADD(arena, entries, entry_describe(entry, arena));
    report->entries = entries.items;
    report->n_entries = entries.count;
}

void reports_send_report(struct connection *connection) {
    struct server *server = connection->server;
    const struct account *asker = connection->identity.account;
    struct arena arena = {0};
    Cld__Report report = CLD__REPORT__INIT;
    report.pid = (uint32_t)getpid();
    report.uptime_ms = uv_now(&server->loop) - server->started_ms;
    report.administrator = connection_is_administrator(connection);
    if (report.administrator && server->feed.address) report.feed = server->feed.address;

    report.workers = ARENA_NEW(&arena, Cld__WorkerReport *, server->device_count);
    for (uint32_t i = 0; i < server->device_count; i++)
        report.workers[report.n_workers++] =
            describe_worker(&arena, &server->supervisors[i], report.administrator);
    report.clients = ARENA_NEW(&arena, Cld__ClientReport *, server->connection_count);
    for (size_t i = 0; i < server->connection_count; i++) {
        const struct connection *other = server->connections[i];
        if (other->welcomed && (report.administrator || other->identity.account == asker))
            report.clients[report.n_clients++] = describe_client(&arena, other);
    }
    report.accounts = ARENA_NEW(&arena, Cld__AccountReport *, server->accounts.all.count);
    for (size_t i = 0; i < server->accounts.all.count; i++) {
        const struct account *account = server->accounts.all.items[i];
        if (report.administrator || account == asker)
            report.accounts[report.n_accounts++] = describe_account(&arena, server, account);
    }
    add_entries(&report, &arena, connection);
    connection_reply(connection, REPLY(connection->request_id, REPORT, .report = &report), NULL, 0);
    arena_deinit(&arena);
}
