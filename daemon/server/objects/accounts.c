#include "daemon/server/objects/accounts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *const resource_names[] = {"connections", "handles", "jobs", "host_memory",
                                      "device_memory"};

struct account *accounts_add(struct accounts *accounts, const char *tenant,
                             const struct policy *policy) {
    struct account *account = ARENA_NEW(&accounts->arena, struct account, 1);
    LIST_ADD(&accounts->arena, accounts->all, account);
    *account = (struct account){accounts->all.count, .tenant = tenant, .policy = *policy};
    return account;
}

struct account *accounts_for_user(struct accounts *accounts, const struct config *config,
                                  uid_t uid) {
    for (size_t i = 0; i < accounts->all.count; i++)
        if (!*accounts->all.items[i]->tenant && accounts->all.items[i]->uid == uid)
            return accounts->all.items[i];
    struct account *account = accounts_add(accounts, "", config_user_policy(config, uid));
    account->uid = uid;
    account->administrator = uid == 0 || uid == geteuid();
    return account;
}

struct account *accounts_for_tenant(struct accounts *accounts, const char *name) {
    for (size_t i = 0; i < accounts->all.count; i++) {
        struct account *account = accounts->all.items[i];
        if (!account->administrator && strcmp(account->tenant, name) == 0) return account;
    }
    return NULL;
}

static struct charge *find_charge(const struct charges *shared, const struct account *account) {
    struct charge *charge;
    LIST_FOREACH (charge, shared, link)
        if (charge->account == account) break;
    return charge;
}

struct charge *charge_new(struct account *account, enum resource resource, uint64_t amount,
                          struct charges *shared, struct error *error) {
    if (error->status) return NULL;
    struct charge *charge = shared ? find_charge(shared, account) : NULL;
    if (charge) return charge_ref(charge);
    uint64_t limit = account->policy.limits[resource], used = account->used[resource];
    if (used > limit || amount > limit - used) {
        error_set(error, CLD_OVER_QUOTA,
                  "this needs %" PRIu64 " more%s; the %s quota is %" PRIu64 ", and %" PRIu64
                  " of it is in use",
                  amount, resource == RESOURCE_HOST_MEMORY ? " bytes" : "",
                  resource_names[resource], limit, used);
        return NULL;
    }
    account->used[resource] += amount;
    charge = duplicate(&(struct charge){account, resource, amount, 1, shared}, sizeof *charge);
    if (shared) LIST_INSERT_HEAD(shared, charge, link);
    return charge;
}

struct charge *charge_ref(struct charge *charge) {
    charge->references++;
    return charge;
}

void charge_add_part(struct charge *charge, struct charge *part) {
    charge->parts = reallocate(charge->parts, charge->part_count + 1, sizeof *charge->parts);
    charge->parts[charge->part_count++] = part;
}

void charge_drop(struct charge **pointer) {
    struct charge *charge = *pointer;
    *pointer = NULL;
    if (!charge || --charge->references) return;
    charge->account->used[charge->resource] -= charge->amount;
    if (charge->listed) LIST_REMOVE(charge, link);
    while (charge->part_count) charge_drop(&charge->parts[--charge->part_count]);
    free(charge->parts);
    free(charge);
}

void charges_deinit(struct charges *shared) {
    for (struct charge *charge; (charge = LIST_FIRST(shared)); charge->listed = false)
        LIST_REMOVE(charge, link);
}
