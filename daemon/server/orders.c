#include "daemon/server/orders.h"

#include "daemon/server/server.h"

struct identity identity_new(struct server *server, struct account *account, uint32_t weight) {
    return (struct identity){server, ++server->latest_id, account, weight};
}

void identity_leave(struct identity *identity) {
    for (uint32_t device = 0; device < identity->server->device_count; device++)
        if (identity->known_to & DEVICE_BIT(device))
            order_send(identity, device, ORDER(LEAVE, .leave = true), NULL, 0);
    identity->known_to = 0;
}

static Cld__Join terms_of(const struct account *account) {
    Cld__Join join = CLD__JOIN__INIT;
    join.account = account->id;
    join.account_weight = account->policy.weight;
    join.account_memory = account->policy.limits[RESOURCE_DEVICE_MEMORY];
    return join;
}

void order_new_terms(struct server *server, const struct account *account) {
    Cld__Join terms = terms_of(account);
    for (uint32_t device = 0; device < server->device_count; device++)
        endpoint_send(server->supervisors[device].link, &ORDER(TERMS, .terms = &terms)->base, NULL,
                      0);
}

static void introduce(struct identity *identity, uint32_t device) {
    Cld__Join join = terms_of(identity->account);
    join.weight = identity->weight;
    identity->known_to |= DEVICE_BIT(device);
    order_send(identity, device, ORDER(JOIN, .join = &join), NULL, 0);
}

bool order_send(struct identity *identity, uint32_t device, Cld__Order *order, const int *fds,
                size_t fd_count) {
    struct supervisor *supervisor = &identity->server->supervisors[device];
    if (!(identity->known_to & DEVICE_BIT(device))) introduce(identity, device);
    order->client = identity->id;
    if (order->body_case == CLD__ORDER__BODY_SUBMIT) supervisor_stay_awake(supervisor, true);
    return endpoint_send(supervisor->link, &order->base, fds, fd_count);
}

Cld__Order order_to_load(const struct source *source, uint32_t handle) {
    source->load->handle = handle;
    Cld__Order order = *ORDER(LOAD, .load = source->load);
    if (source->loaded) order.digest = source->loaded->digest;
    return order;
}
