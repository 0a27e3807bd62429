#include "daemon/server/config/config.h"

#include <string.h>

const struct policy unlimited_policy = {
    {UNLIMITED, UNLIMITED, UNLIMITED, UNLIMITED, UNLIMITED}, 1, CLD_PRIORITY_HIGH};

const struct policy *config_user_policy(const struct config *config, uid_t uid) {
    for (size_t i = 0; i < config->named.count; i++)
        if (config->named.items[i].kind == SECTION_USER && config->named.items[i].uid == uid)
            return &config->named.items[i].policy;
    return &config->everyone.policy;
}

const struct policy *config_tenant_policy(const struct config *config, const char *name) {
    for (size_t i = 0; i < config->named.count; i++)
        if (config->named.items[i].kind == SECTION_TENANT &&
            strcmp(config->named.items[i].name, name) == 0)
            return &config->named.items[i].policy;
    return NULL;
}
