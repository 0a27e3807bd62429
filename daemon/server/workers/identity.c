#include "daemon/server/workers/identity.h"

struct identity identity_new(struct worker_pool *pool, struct account *account, uint32_t weight) {
    return (struct identity){pool, pool->supervisors, ++pool->latest_client_id, account, weight};
}

// Each of an account's workers on a device may use what its other workers leave of the quota.
static Cld__Join limits_of(const struct supervisor *supervisor, const struct account *account) {
    uint64_t limit = account->policy.limits[RESOURCE_DEVICE_MEMORY];
    uint64_t shared = account->device_memory[supervisor->device];
    uint64_t here = supervisor_is_private(supervisor) ? supervisor->private_memory : shared;
    uint64_t elsewhere = shared + account->private_memory[supervisor->device] - here;
    Cld__Join limits = CLD__JOIN__INIT;
    limits.account = account->id;
    limits.account_weight = account->policy.weight;
    limits.account_memory = limit >= LIMIT_AUTO ? limit : limit - MIN(limit, elsewhere);
    return limits;
}

void send_account_limits(const struct supervisor *supervisor, const struct account *account) {
    Cld__Join limits = limits_of(supervisor, account);
    endpoint_send(supervisor->link, &ORDER(LIMITS, .limits = &limits)->base, NULL, 0);
}

static void send_join(struct identity *identity, uint32_t device) {
    Cld__Join join = limits_of(&identity->supervisors[device], identity->account);
    join.weight = identity->weight;
    identity->joined |= DEVICE_BIT(device);
    identity_send(identity, device, ORDER(JOIN, .join = &join), NULL, 0);
}

bool identity_send(struct identity *identity, uint32_t device, Cld__Order *order, const int *fds,
                   size_t fd_count) {
    struct supervisor *supervisor = &identity->supervisors[device];
    supervisor_start_on_demand(supervisor);
    if (!(identity->joined & DEVICE_BIT(device))) send_join(identity, device);
    order->client = identity->id;
    if (order->body_case == CLD__ORDER__BODY_SUBMIT) supervisor_busy_wait(supervisor, true);
    return endpoint_send(supervisor->link, &order->base, fds, fd_count);
}

void identity_leave(struct identity *identity) {
    for (uint32_t device = 0; device < identity->pool->device_count; device++)
        if (identity->joined & DEVICE_BIT(device))
            identity_send(identity, device, ORDER(LEAVE, .leave = true), NULL, 0);
    identity->joined = 0;
}

Cld__Order order_to_load(const struct stored_program *program, uint32_t handle) {
    program->load->handle = handle;
    Cld__Order order = *ORDER(LOAD, .load = program->load);
    if (program->loaded) order.digest = program->loaded->digest;
    return order;
}
