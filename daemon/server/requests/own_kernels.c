#include "daemon/server/requests/own_kernels.h"

#include <stdlib.h>

#include "daemon/base/confinement.h"
#include "daemon/server/clients/private_notices.h"

static bool is_in_group(const struct connection *connection, gid_t group) {
    int fd = endpoint_fd(connection->endpoint);
    socklen_t size = 0;
    getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size);
    gid_t *groups = allocate(size + 1, 1);
    bool known = !getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &size);
    bool found = connection->peer.gid == group;
    for (size_t i = 0; known && i < size / sizeof *groups; i++) found |= groups[i] == group;
    free(groups);
    return found;
}

bool own_kernels_are_allowed(const struct connection *connection, struct error *error) {
    const struct account *account = connection->identity.account;
    if (account->policy.own_kernels == PERMISSION_YES) return true;
    if (account->policy.own_kernels == PERMISSION_NO)
        return error_set(error, CLD_DENIED, "the daemon's configuration has own_kernels = no");
    if (connection->remote || *account->tenant)
        return error_set(
            error, CLD_DENIED,
            "a %s may bring kernels only if the daemon's configuration gives it own_kernels = yes",
            connection->remote ? "remote client" : "tenant");
    return account->administrator ||
           is_in_group(connection, connection->clients->config->kernels_group) ||
           error_set(error, CLD_DENIED,
                     "to bring kernels, a user needs the group " KERNELS_GROUP
                     ", or own_kernels = yes in the daemon's configuration");
}

static bool can_be_served(const struct connection *connection, struct error *error) {
    struct error lack = {0};
    if (!connection->identity.is_administrator && !confinement_is_possible(&lack))
        return error_set(error, CLD_DENIED,
                         "only root and the daemon's user may bring kernels here, since this "
                         "system cannot confine them: %s",
                         lack.message);
    return connection->identity.account->private_clients < MAX_PRIVATE_CLIENTS ||
           error_set(error, CLD_OVER_QUOTA,
                     "a user or tenant may have %d clients with kernels of their own",
                     MAX_PRIVATE_CLIENTS);
}

bool own_kernels_grant(struct connection *connection, struct error *error) {
    if (!own_kernels_are_allowed(connection, error) || !can_be_served(connection, error))
        return false;
    connection->private_workers =
        private_workers_start(&connection->clients->private_workers, &connection->identity,
                              &private_worker_handlers, connection, error);
    return connection->private_workers;
}
