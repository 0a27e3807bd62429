#include "daemon/server/clients/clients.h"

#include <stdlib.h>

void clients_start(struct clients *clients) {
    clients->anonymous = (struct account){.tenant = "", .policy = unlimited_policy};
    names_init(&clients->names, clients->feed);
    buffer_store_start(&clients->buffers, clients->loop,
                       clients->config->cld.workers.keep_warm_us / 1000);
    uv_random(NULL, NULL, clients->instance, sizeof clients->instance, 0, NULL);
    clients->started_ms = uv_now(clients->loop);
}

void clients_stop(struct clients *clients) {
    names_clear(&clients->names);
    buffer_store_stop(&clients->buffers);
}

void clients_deinit(struct clients *clients) {
    arena_deinit(&clients->accounts.arena);
    preloads_deinit(&clients->preloads);
    free(clients->connections);
}

void clients_send_terms(struct clients *clients, const struct account *account, uint32_t device) {
    broadcast_account_terms(clients->workers, &clients->private_workers, account, device);
}
