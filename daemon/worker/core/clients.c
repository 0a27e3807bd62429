#include "daemon/worker/core/clients.h"

#include <stdlib.h>

void client_list_init(struct client_list *list) {
    TAILQ_INIT(&list->accounts);
    TAILQ_INIT(&list->connected);
    TAILQ_INIT(&list->unused);
}

struct worker_account *account_get(struct client_list *list, const Cld__Join *limits) {
    struct worker_account *account;
    TAILQ_FOREACH (account, &list->accounts, link)
        if (account->id == limits->account) break;
    if (!account) {
        account = allocate(1, sizeof *account);
        *account = (struct worker_account){list, limits->account};
        TAILQ_INSERT_TAIL(&list->accounts, account, link);
    }
    account->limit = limits->account_memory;
    account->weight = limits->account_weight;
    account->references++;
    return account;
}

void account_note_usage(struct worker_account *account) {
    account->usage.changed = account->list->usage_changed = true;
}

void account_unref(struct worker_account *account) {
    account->references--;
    account_note_usage(account);
}

void account_free(struct worker_account *account) {
    TAILQ_REMOVE(&account->list->accounts, account, link);
    free(account->queues);
    free(account);
}

struct worker_client *client_connect(struct worker_account *account, uint64_t id) {
    struct worker_client *client = allocate(1, sizeof *client);
    *client = (struct worker_client){id, account, 1};
    TAILQ_INSERT_HEAD(&account->list->connected, client, link);
    return client;
}

struct worker_client *client_find(struct client_list *list, uint64_t id) {
    struct worker_client *client;
    TAILQ_FOREACH (client, &list->connected, link)
        if (client->id == id) break;
    if (!client) return NULL;
    TAILQ_REMOVE(&list->connected, client, link);
    TAILQ_INSERT_HEAD(&list->connected, client, link);
    return client;
}

void client_disconnect(struct worker_client *client) {
    client->gone = true;
    TAILQ_REMOVE(&client->account->list->connected, client, link);
    client_unref(client);
}

struct worker_client *client_ref(struct worker_client *client) {
    client->references++;
    return client;
}

void client_unref(struct worker_client *client) {
    if (!--client->references) TAILQ_INSERT_TAIL(&client->account->list->unused, client, link);
}

void client_free(struct worker_client *client) {
    TAILQ_REMOVE(&client->account->list->unused, client, link);
    account_unref(client->account);
    free(client->queues);
    free(client);
}

void client_note_usage(struct worker_client *client, uint64_t device_ns) {
    client->usage.changed = true;
    client->usage.device_ns += device_ns;
    client->account->usage.device_ns += device_ns;
    account_note_usage(client->account);
}
