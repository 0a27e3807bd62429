#include "daemon/server/workers/private_workers.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/confinement.h"
#include "daemon/base/digest.h"
#include "daemon/server/clients/notices.h"
#include "daemon/server/clients/placement.h"
#include "daemon/server/io/child.h"
#include "daemon/server/server.h"
#include "daemon/server/workers/peer_copy.h"

// What the workers say

static void set_memory(struct connection *connection, uint32_t device, uint64_t bytes) {
    struct account *account = connection->identity.account;
    uint64_t *held = &connection->devices[device].memory;
    bytes = MIN(bytes, connection->server->inventory->entries[device]->device->memory);
    if (bytes == *held) return;
    account->private_memory[device] += bytes - *held;
    *held = bytes;
    if (account->policy.limits[RESOURCE_DEVICE_MEMORY] < LIMIT_AUTO)
        order_new_terms(connection->server, account, device);
}

// The server keeps a message for as long as the handle that it is about.
static void cut_messages(const Cld__Reply *reply) {
    enum { LONGEST = sizeof((struct error){0}).message - 1 };
    char *message = reply->body_case == CLD__REPLY__BODY_LOADED       ? reply->loaded->message
                    : reply->body_case == CLD__REPLY__BODY_COMPLETION ? reply->completion->message
                                                                      : "";
    if (strlen(message) > LONGEST) message[LONGEST] = '\0';
}

// Whatever ids a notice has, it counts for this client alone.
static void on_notice(struct supervisor *supervisor, Cld__Notice *notice,
                      const struct frame *frame) {
    struct private_workers *own = supervisor->owner;
    struct connection *connection = own->connection;
    if (notice->reply) cut_messages(notice->reply);
    if (notice->n_accounts) {
        connection->device_ns += notice->accounts[0]->device_ns;
        connection->identity.account->device_ns += notice->accounts[0]->device_ns;
        set_memory(connection, supervisor->device, notice->accounts[0]->memory);
    }
    if (notice->client != connection->identity.id)
        ferries_complete(connection->server, supervisor, notice, frame);
    else if (!answers_take(connection, supervisor->device, notice, frame))
        child_set_deadline(supervisor->worker, 0);
}

static void on_ready(struct supervisor *supervisor) { (void)supervisor; }

static void on_drained(struct supervisor *supervisor) {
    struct private_workers *own = supervisor->owner;
    own->connection->devices[supervisor->device].order_backlog = 0;
    connection_throttle(own->connection);
}

static void on_lost(struct supervisor *supervisor) {
    struct private_workers *own = supervisor->owner;
    struct connection *connection = own->connection;
    struct server *server = connection->server;
    struct error error = {0};
    error_set(&error, CLD_DEVICE_LOST, "this client's own worker on %s has ended: %s",
              server->inventory->entries[supervisor->device]->device->name,
              supervisor->cause.message);
    FEED_CLIENT(connection, "private_worker.lost", {"device", .number = supervisor->device},
                {"message", supervisor->cause.message});
    connection->identity.known_to &= ~DEVICE_BIT(supervisor->device);
    set_memory(connection, supervisor->device, 0);
    placement_forget(connection, supervisor->device);
    ferries_fail(server, supervisor, &error);
    answers_give_up(connection, supervisor->device, &error);
}

static void on_stopped(struct supervisor *supervisor) {
    struct private_workers *own = supervisor->owner;
    if (--own->left) return;
    arena_deinit(&own->arena);
    free(own);
}

// Who may have them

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

bool private_workers_are_allowed(const struct connection *connection, struct error *error) {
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
           is_in_group(connection, latest_config(connection->server)->kernels_group) ||
           error_set(error, CLD_DENIED,
                     "to bring kernels, a user needs the group " KERNELS_GROUP
                     ", or own_kernels = yes in the daemon's configuration");
}

static bool can_be_served(const struct connection *connection, struct error *error) {
    struct error lack = {0};
    if (!connection_is_administrator(connection) && !confinement_is_possible(&lack))
        return error_set(error, CLD_DENIED,
                         "only root and the daemon's user may bring kernels here, since this "
                         "system cannot confine them: %s",
                         lack.message);
    return connection->identity.account->private_clients < MAX_PRIVATE_CLIENTS ||
           error_set(error, CLD_OVER_QUOTA,
                     "a user or tenant may have %d clients with kernels of their own",
                     MAX_PRIVATE_CLIENTS);
}

// No other account loads what is in it, and no worker that is less confined. A tenant's name could
// be a path, and so is hashed.
static const char *cache_of(struct arena *arena, const char *folder, const struct account *account,
                            bool native) {
    folder = arena_format(arena, "%s/%s", folder, native ? "cpu" : "gpu");
    if (!*account->tenant) return arena_format(arena, "%s-user-%u", folder, account->uid);
    struct digest name = digest_of(account->tenant, strlen(account->tenant));
    const char *path = arena_format(arena, "%s-tenant-", folder);
    for (size_t i = 0; i < sizeof name.bytes / 2; i++)
        path = arena_format(arena, "%s%02x", path, name.bytes[i]);
    return path;
}

bool private_workers_grant(struct connection *connection, struct error *error) {
    static const struct supervisor_handlers handlers = {on_notice, on_ready, on_drained, on_lost,
                                                        .stopped = on_stopped};
    struct server *server = connection->server;
    struct account *account = connection->identity.account;
    if (!private_workers_are_allowed(connection, error) || !can_be_served(connection, error))
        return false;
    struct charge *charge =
        charge_new(account, RESOURCE_HOST_MEMORY, PRIVATE_CLIENT_BYTES, NULL, error);
    if (!charge) return false;

    struct private_workers *own = connection->identity.own =
        allocate(1, sizeof *own + server->device_count * sizeof *own->supervisors);
    *own = (struct private_workers){connection, charge, .left = server->device_count};
    LIST_INSERT_HEAD(&server->private_workers, own, link);
    account->private_clients++;
    for (uint32_t device = 0; device < server->device_count; device++) {
        struct worker_settings settings = server->supervisors[device].settings;
        Cld__DeviceKind kind = server->inventory->entries[device]->device->kind;
        bool apart = kind == CLD__DEVICE_KIND__DEVICE_KIND_GPU ||
                     kind == CLD__DEVICE_KIND__DEVICE_KIND_ACCELERATOR;
        settings.privacy = apart ? PRIVACY_DEVICE_CODE : PRIVACY_HOST_CODE;
        settings.trusted = connection_is_administrator(connection);
        settings.cache_dir = cache_of(&own->arena, settings.cache_dir, account, !apart);
        own->supervisors[device] = (struct supervisor){device, settings, &handlers, own};
        supervisor_start(&own->supervisors[device], &server->loop);
    }
    return true;
}

void private_workers_revoke(struct connection *connection) {
    struct private_workers *own = connection->identity.own;
    if (!own) return;
    LIST_REMOVE(own, link);
    for (uint32_t device = 0; device < connection->server->device_count; device++) {
        set_memory(connection, device, 0);
        supervisor_stop(&own->supervisors[device]);
    }
    connection->identity.account->private_clients--;
    charge_drop(&own->charge);
    own->connection = NULL;
}
