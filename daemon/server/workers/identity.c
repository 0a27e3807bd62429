#include "daemon/server/workers/identity.h"

#include "daemon/server/server.h"
#include "daemon/server/workers/private_workers.h"

struct identity identity_new(struct server *server, struct account *account, uint32_t weight) {
    return (struct identity){server, ++server->latest_id, account, weight};
}

struct supervisor *identity_supervisor(const struct identity *identity, uint32_t device) {
    return identity->own ? &identity->own->supervisors[device]
                         : &identity->server->supervisors[device];
}

void identity_leave(struct identity *identity) {
    for (uint32_t device = 0; device < identity->server->device_count; device++)
        if (identity->known_to & DEVICE_BIT(device))
            order_send(identity, device, ORDER(LEAVE, .leave = true), NULL, 0);
    identity->known_to = 0;
}

// Each of an account's workers on a device may use what the others leave of its quota.
static Cld__Join terms_of(const struct account *account, const struct private_workers *own,
                          uint32_t device) {
    uint64_t limit = account->policy.limits[RESOURCE_DEVICE_MEMORY];
    uint64_t here = own ? own->connection->devices[device].memory : account->device_memory[device];
    uint64_t elsewhere = account->device_memory[device] + account->private_memory[device] - here;
    Cld__Join join = CLD__JOIN__INIT;
    join.account = account->id;
    join.account_weight = account->policy.weight;
    join.account_memory = limit >= LIMIT_AUTO ? limit : limit - MIN(limit, elsewhere);
    return join;
}

static void send_terms(const struct supervisor *supervisor, Cld__Join terms) {
    endpoint_send(supervisor->link, &ORDER(TERMS, .terms = &terms)->base, NULL, 0);
}

void order_new_terms(struct server *server, const struct account *account, uint32_t device) {
    send_terms(&server->supervisors[device], terms_of(account, NULL, device));
    const struct private_workers *own;
    LIST_FOREACH (own, &server->private_workers, link) {
        const struct identity *client = &own->connection->identity;
        // One that reads nothing is not to make the server queue without end.
        if (client->account == account && client->known_to & DEVICE_BIT(device) &&
            endpoint_backlog(own->supervisors[device].link) < MAX_BACKLOG_BYTES)
            send_terms(&own->supervisors[device], terms_of(account, own, device));
    }
}

static void introduce(struct identity *identity, uint32_t device) {
    Cld__Join join = terms_of(identity->account, identity->own, device);
    join.weight = identity->weight;
    identity->known_to |= DEVICE_BIT(device);
    order_send(identity, device, ORDER(JOIN, .join = &join), NULL, 0);
}

bool order_send(struct identity *identity, uint32_t device, Cld__Order *order, const int *fds,
                size_t fd_count) {
    struct supervisor *supervisor = identity_supervisor(identity, device);
    supervisor_demand(supervisor);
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
