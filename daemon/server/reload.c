#include "daemon/server/reload.h"

#include <stdlib.h>

#include "daemon/base/log.h"
#include "daemon/server/clients/connection.h"

static void apply(struct server *server, const struct config *config) {
    for (size_t i = 0; i < server->accounts.all.count; i++) {
        struct account *account = server->accounts.all.items[i];
        if (account == server->own_account) continue;
        const struct policy *policy = *account->tenant
                                          ? config_tenant_policy(config, account->tenant)
                                          : config_user_policy(config, account->uid);
        if (policy) account->policy = *policy;
        else
            log_warning("the tenant \"%s\" stays as it is until the daemon restarts",
                        account->tenant);
        for (uint32_t device = 0; device < server->device_count; device++)
            order_new_terms(server, account, device);
    }
}

void reload_policies(struct server *server) {
    struct config_flags flags = {.cache_dir = server->config->cld.workers.cache_dir,
                                 .file = server->config->file};
    struct config *config = allocate(1, sizeof *config), *spent = config;
    struct error error = {0};
    if (config_init(config, &flags, &error)) {
        apply(server, config);
        suspects_pardon(&server->suspects, &server->accounts);
        spent = server->reloaded;
        server->reloaded = config;
        connections_recheck_credentials(server);
        log_info("credentials, quotas and weights are reloaded; other settings need a restart");
    } else {
        log_error("nothing is reloaded: %s", error.message);
    }
    if (spent) config_deinit(spent);
    free(spent);
}
