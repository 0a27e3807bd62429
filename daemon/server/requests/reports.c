#include "daemon/server/requests/reports.h"

#include <unistd.h>

#include "daemon/base/headroom.h"

static Cld__WorkerReport *describe_worker(struct arena *arena, struct supervisor *supervisor,
                                          bool with_counters) {
    static char *const states[] = {[SUPERVISOR_DOWN] = "down",
                                   [SUPERVISOR_STARTING] = "starting",
                                   [SUPERVISOR_READY] = "ready"};
    Cld__WorkerReport *worker = ARENA_NEW(arena, Cld__WorkerReport, 1);
    cld__worker_report__init(worker);
    worker->device = supervisor->device;
    worker->pid = child_pid(supervisor->worker);
    worker->state = states[supervisor->state];
    worker->restarts = supervisor->restarts;
    worker->failed_self_tests = supervisor->failed_self_tests;
    // A shared worker's counters would show a client whether others hold the same constants.
    if (with_counters) worker->counters = &supervisor->counters;
    return worker;
}

static Cld__ClientReport *describe_client(struct arena *arena,
                                          const struct connection *connection) {
    const struct handle_table *handles = &connection->handles;
    Cld__ClientReport *client = ARENA_NEW(arena, Cld__ClientReport, 1);
    cld__client_report__init(client);
    client->id = connection->identity.id;
    client->pid = (uint32_t)connection->peer.pid;
    client->uid = connection->peer.uid;
    client->programs = handles->counts[OBJECT_PROGRAM];
    client->tensors = handles->counts[OBJECT_TENSOR];
    client->shared = handles->counts[OBJECT_SHARED];
    client->jobs = handles->pending_counts[OBJECT_JOB];
    client->label = (char *)connection->label;
    client->tenant = (char *)connection->identity.account->tenant;
    client->weight = connection->identity.weight;
    client->completed = connection->completed;
    client->device_ns = connection->device_ns;
    uint32_t device_count = connection->clients->workers->device_count;
    struct supervisor *supervisors = connection->identity.supervisors;
    for (uint32_t device = 0; device < device_count; device++)
        client->device_memory += connection->private_workers ? supervisors[device].private_memory
                                                             : connection->devices[device].memory;
    client->n_workers = connection->private_workers ? device_count : 0;
    client->workers = ARENA_NEW(arena, Cld__WorkerReport *, client->n_workers);
    for (size_t i = 0; i < client->n_workers; i++)
        client->workers[i] = describe_worker(arena, &supervisors[i], true);
    return client;
}

// What `device_memory = auto` amounts to: the most that an account can have of the largest device.
static uint64_t default_device_memory(const struct worker_pool *workers) {
    uint64_t most = 0;
    for (uint32_t device = 0; device < workers->device_count; device++) {
        const Cld__Inventory__Entry *entry = workers->inventory->entries[device];
        uint64_t capacity =
            MIN(entry->device->memory, workers->supervisors[device].settings.device_memory);
        if (entry->shares_host_memory) capacity = MIN(capacity, host_memory_capacity());
        most = MAX(most, supply_max_per_account(capacity));
    }
    return most;
}

static Cld__AccountReport *describe_account(struct arena *arena, const struct worker_pool *workers,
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
        if (quota->limit == LIMIT_AUTO) quota->limit = default_device_memory(workers);
        for (int device = 0; resource == RESOURCE_DEVICE_MEMORY && device < MAX_DEVICES; device++)
            quota->used =
                MAX(quota->used, account->device_memory[device] + account->private_memory[device]);
    }
    return report;
}

static void add_entries(Cld__Report *report, struct arena *arena, const struct connection *asker) {
    LIST(Cld__Entry *) entries = {0};
    const struct name_entry *entry;
    TAILQ_FOREACH (entry, &asker->clients->names.entries, link)
        if (name_entry_is_open_to(entry, &asker->identity))
            LIST_ADD(arena, entries, name_entry_describe(entry, arena));
    report->entries = entries.items;
    report->n_entries = entries.count;
}

void serve_query(struct connection *connection, Cld__Request *request, struct frame *frame) {
    (void)request, (void)frame;
    const struct client_set *clients = connection->clients;
    const struct worker_pool *workers = clients->workers;
    const struct account *asker = connection->identity.account;
    struct arena arena = {0};
    Cld__Report report = CLD__REPORT__INIT;
    report.pid = (uint32_t)getpid();
    report.uptime_ms = uv_now(clients->loop) - clients->started_ms;
    report.administrator = connection->identity.is_administrator;
    if (report.administrator && clients->feed->address) report.feed = clients->feed->address;

    report.workers = ARENA_NEW(&arena, Cld__WorkerReport *, workers->device_count);
    for (uint32_t i = 0; i < workers->device_count; i++)
        report.workers[report.n_workers++] =
            describe_worker(&arena, &workers->supervisors[i], report.administrator);
    report.clients = ARENA_NEW(&arena, Cld__ClientReport *, clients->connection_count);
    for (size_t i = 0; i < clients->connection_count; i++) {
        const struct connection *other = clients->connections[i];
        if (other->welcomed && (report.administrator || other->identity.account == asker))
            report.clients[report.n_clients++] = describe_client(&arena, other);
    }
    report.accounts = ARENA_NEW(&arena, Cld__AccountReport *, clients->accounts.all.count);
    for (size_t i = 0; i < clients->accounts.all.count; i++) {
        const struct account *account = clients->accounts.all.items[i];
        if (report.administrator || account == asker)
            report.accounts[report.n_accounts++] = describe_account(&arena, workers, account);
    }
    add_entries(&report, &arena, connection);
    connection_reply(connection, REPLY(connection->request_id, REPORT, .report = &report), NULL, 0);
    arena_deinit(&arena);
}
