#include "daemon/server/clients/client_set.h"

#include <stdlib.h>

void client_set_start(struct client_set *clients) {
    clients->anonymous = (struct account){.tenant = "", .policy = unlimited_policy};
    names_init(&clients->names, clients->feed);
    buffer_store_start(&clients->buffers, clients->loop,
                       clients->config->cld.workers.keep_warm_us / 1000);
    uv_random(NULL, NULL, clients->instance, sizeof clients->instance, 0, NULL);
    clients->started_ms = uv_now(clients->loop);
}

void client_set_stop(struct client_set *clients) {
    names_clear(&clients->names);
    buffer_store_stop(&clients->buffers);
}

void client_set_deinit(struct client_set *clients) {
    arena_deinit(&clients->accounts.arena);
    preloads_deinit(&clients->preloads);
    free(clients->connections);
}

void client_set_send_limits(struct client_set *clients, const struct account *account,
                            uint32_t device) {
    broadcast_account_limits(clients->workers, &clients->private_workers, account, device);
}
