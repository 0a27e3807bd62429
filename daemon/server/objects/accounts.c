#include "daemon/server/objects/accounts.h"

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
