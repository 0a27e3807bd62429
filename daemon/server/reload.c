#include "daemon/server/reload.h"

#include <stdlib.h>

#include "daemon/base/log.h"
#include "daemon/server/config/config_reader.h"
#include "daemon/server/requests/handshake.h"

static void apply_policies(struct client_set *clients, const struct config *config) {
    for (size_t i = 0; i < clients->accounts.all.count; i++) {
        struct account *account = clients->accounts.all.items[i];
        if (account == clients->preload_account) continue;
        const struct policy *policy = *account->tenant
                                          ? config_tenant_policy(config, account->tenant)
                                          : config_user_policy(config, account->uid);
        if (policy) account->policy = *policy;
        else
            log_warning("the tenant \"%s\" stays as it is until the daemon restarts",
                        account->tenant);
        for (uint32_t device = 0; device < clients->workers->device_count; device++)
            client_set_send_limits(clients, account, device);
    }
}

void reloaded_config_free(struct config *config) {
    if (config) config_deinit(config);
    free(config);
}

void reload_policies(struct client_set *clients, const struct config *initial,
                     struct config **reloaded) {
    struct config_flags flags = {.cache_dir = initial->cld.workers.cache_dir,
                                 .file = initial->file};
    struct config *config = allocate(1, sizeof *config);
    struct error error = {0};
    if (!config_init(config, &flags, &error)) {
        log_error("nothing is reloaded: %s", error.message);
        reloaded_config_free(config);
        return;
    }
    reloaded_config_free(*reloaded);
    clients->config = *reloaded = config;
    apply_policies(clients, config);
    quarantine_reset(&clients->workers->quarantine, &clients->accounts);
    recheck_handshakes(clients);
    log_info("credentials, quotas and weights are reloaded; other settings need a restart");
}
