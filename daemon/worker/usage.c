#include "daemon/worker/usage.h"

#include "daemon/worker/jobs/handles.h"

enum { PERIOD_NS = 100000000 };

typedef LIST(Cld__Usage *) usage_list;

static void add_usage(struct arena *arena, usage_list *list, struct usage *usage, uint64_t id,
                      size_t memory) {
    Cld__Usage *message = ARENA_NEW(arena, Cld__Usage, 1);
    cld__usage__init(message);
    message->id = id;
    message->device_ns = usage->device_ns;
    message->memory = memory;
    LIST_ADD(arena, *list, message);
    *usage = (struct usage){0};
}

static size_t memory_held_by(const struct worker_client *client) {
    size_t memory = client->running;
    ID_MAP_FOREACH(const struct handle, handle, &client->handles) {
        const struct receipt *receipt = handle->lease ? handle->lease->receipt : handle->receipt;
        if (receipt) memory += receipt->size;
    }
    return memory;
}

void usage_flush(struct worker_process *process) {
    struct arena arena = {0};
    usage_list clients = {0}, accounts = {0};
    struct worker_client *client;
    TAILQ_FOREACH (client, &process->clients.connected, link)
        if (client->usage.changed)
            add_usage(&arena, &clients, &client->usage, client->id, memory_held_by(client));
    for (struct worker_account *account = TAILQ_FIRST(&process->clients.accounts), *next; account;
         account = next) {
        next = TAILQ_NEXT(account, link);
        if (account->usage.changed)
            add_usage(&arena, &accounts, &account->usage, account->id,
                      account->standing + account->running);
        if (!account->references) account_free(account);
    }
    Cld__Notice notice = CLD__NOTICE__INIT;
    notice.clients = clients.items;
    notice.n_clients = clients.count;
    notice.accounts = accounts.items;
    notice.n_accounts = accounts.count;
    worker_notify(&process->worker, &notice, -1);
    process->clients.usage_changed = false;
    arena_deinit(&arena);
}

// The first change waits too, so that a lone job is not held up by a report.
uint64_t usage_report(struct worker_process *process, uint64_t now) {
    process->clients.usage_changed |= worker_counters_changed(&process->worker);
    if (process->clients.usage_changed && !process->usage_due_ns)
        process->usage_due_ns = now + PERIOD_NS;
    if (process->usage_due_ns && now >= process->usage_due_ns) {
        usage_flush(process);
        process->usage_due_ns = 0;
    }
    return process->usage_due_ns;
}
