#include "daemon/server/clients/connection.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/text.h"
#include "daemon/server/clients/names.h"
#include "daemon/server/clients/submissions.h"
#include "daemon/server/io/descriptors.h"
#include "daemon/server/requests/dispatch.h"
#include "daemon/server/workers/private_workers.h"
#include "proto/unpack.h"

// The server's list

static int compare_id(const void *key, const void *item) {
    uint64_t id = *(const uint64_t *)key, other = (*(struct connection *const *)item)->identity.id;
    return (id > other) - (id < other);
}

static struct connection **find_place(struct server *server, uint64_t id) {
    if (server->connection_count == 0) return NULL;
    return bsearch(&id, server->connections, server->connection_count, sizeof(void *), compare_id);
}

struct connection *connection_find(struct server *server, uint64_t id) {
    struct connection **place = find_place(server, id);
    return place ? *place : NULL;
}

static void enlist(struct server *server, struct connection *connection) {
    server->connections =
        reallocate(server->connections, server->connection_count + 1, sizeof(void *));
    server->connections[server->connection_count++] = connection;
}

static void delist(struct server *server, const struct connection *connection) {
    struct connection **place = find_place(server, connection->identity.id);
    size_t later = (size_t)(server->connections + --server->connection_count - place);
    memmove(place, place + 1, later * sizeof(void *));
}

// Sending

bool connection_reply(struct connection *connection, const Cld__Reply *reply, const int *fds,
                      size_t fd_count) {
    return endpoint_send(connection->endpoint, &reply->base, fds, fd_count);
}

bool connection_order(struct connection *connection, uint32_t device, Cld__Order *order,
                      const int *fds, size_t fd_count) {
    struct endpoint *link = identity_supervisor(&connection->identity, device)->link;
    size_t backlog = endpoint_backlog(link);
    if (!order_send(&connection->identity, device, order, fds, fd_count)) return false;
    connection->devices[device].order_backlog += endpoint_backlog(link) - backlog;
    return true;
}

static bool has_too_much_under_way(const struct connection *connection) {
    const struct objects *objects = &connection->objects;
    const uint32_t *unanswered = objects->unanswered_counts;
    // So an account of many eager clients is slowed before it meets the default of its jobs quota.
    bool is_crowded = connection->identity.account->used[RESOURCE_JOBS] >= MAX_ACCOUNT_JOBS;
    return unanswered[OBJECT_JOB] + unanswered[OBJECT_PROGRAM] >=
               (is_crowded ? FEW_UNANSWERED : MAX_UNANSWERED) ||
           objects->unanswered_bytes >= MAX_UNANSWERED_BYTES;
}

bool connection_takes_more(const struct connection *connection, struct error *error) {
    return !connection->closed_gates || !has_too_much_under_way(connection) ||
           error_set(error, CLD_BUSY,
                     "the client has too much under way while one of its events is not complete");
}

void connection_throttle(struct connection *connection) {
    if (!connection->endpoint) return;
    footprint_update(connection);
    bool reads_too_little =
        endpoint_backlog(connection->endpoint) >= MAX_BACKLOG_BYTES ||
        (connection->remote && connection->remote->downloads.backlog >= MAX_BACKLOG_BYTES);
    bool over = reads_too_little || connection->parked || connection->server->drain_until_ms ||
                (has_too_much_under_way(connection) && !connection->closed_gates);
    for (uint32_t device = 0; device < connection->server->device_count; device++) {
        over = over || connection->devices[device].order_backlog >= MAX_BACKLOG_BYTES;
        // Its answers can be of any size.
        if (connection->identity.own)
            supervisor_ignore(identity_supervisor(&connection->identity, device), reads_too_little);
    }
    endpoint_pause(connection->endpoint, over);
}

// Closing

static void on_closed(uv_handle_t *handle) {
    struct connection *connection = handle->data;
    free(connection->remote);
    free(connection);
}

static void close_connection(struct connection *connection) {
    if (connection->welcomed) FEED_CLIENT(connection, "client.left", {0});
    submissions_abandon(connection);
    names_forget_tensors(connection, NULL);
    identity_leave(&connection->identity);
    private_workers_revoke(connection);
    message_free(connection->parked);
    charge_drop(&connection->charge);
    footprint_deinit(&connection->footprint);
    if (connection->remote) {
        buffer_drop(&connection->remote->arriving);
        downloads_deinit(&connection->remote->downloads);
    }
    objects_deinit(&connection->objects);
    delist(connection->server, connection);
    endpoint_free(connection->endpoint);
    connection->endpoint = NULL;
    uv_close((uv_handle_t *)&connection->handshake, on_closed);
}

void connection_refuse(struct connection *connection, cld_status status, const char *format, ...) {
    struct error error = {0};
    va_list arguments;
    va_start(arguments, format);
    error_set_list(&error, status, format, arguments);
    va_end(arguments);

    FEED_CLIENT(connection, "client.refused", {"status", status_word(status)},
                {"message", error.message});
    Cld__Goodbye goodbye = CLD__GOODBYE__INIT;
    goodbye.status = (Cld__Status)status;
    goodbye.message = error.message;
    connection_reply(connection, REPLY(connection->request_id, GOODBYE, .goodbye = &goodbye), NULL,
                     0);
    close_connection(connection);
}

// Opening

static void on_frame(void *owner, struct frame *frame) {
    struct connection *connection = owner;
    if (connection->remote) buffer_drop(&connection->remote->arriving);
    connection->expects_large_frame = false;
    request_serve(connection, frame);
    connection_throttle(connection);
}

static void on_drained(void *owner) {
    struct connection *connection = owner;
    if (connection->remote) downloads_continue(connection);
    connection_throttle(connection);
}

// A large frame is held as it came, unpacked, and packed again for its worker.
static bool can_await(struct connection *connection, size_t size, struct error *error) {
    enum { COPIES = 4 };
    struct remote_peer *remote = connection->remote;
    footprint_update(connection);
    if (endpoint_has_stray_descriptors(connection->endpoint) &&
        !footprint_admit_descriptors(&connection->server->accounts, connection->identity.account, 0,
                                     error))
        return false;
    if (size <= MAX_HELLO_BYTES || connection->expects_large_frame) return true;
    connection->expects_large_frame = true;
    if (remote && size > MAX_FREE_FRAME_BYTES)
        remote->arriving =
            buffer_reserve(&connection->server->buffers, connection->identity.account, size, error);
    return footprint_can_bear(connection, COPIES * size, "it", error);
}

static void on_awaiting(void *owner, size_t size) {
    struct error error = {0};
    if (!can_await(owner, size, &error))
        connection_refuse(owner, error.status, "no room for a request: %s", error.message);
}

static void on_ended(void *owner, const char *problem) {
    if (problem) connection_refuse(owner, CLD_INVALID, "%s", problem);
    else close_connection(owner);
}

static void on_handshake_timeout(uv_timer_t *timer) {
    connection_refuse(timer->data, CLD_DEADLINE, "no Hello came within %d ms", HANDSHAKE_MS);
}

static struct account *account_of(struct server *server, const struct ucred *peer) {
    if (preloads_include(&server->preloads, peer->pid)) return server->own_account;
    return accounts_for_user(&server->accounts, latest_config(server), peer->uid);
}

static struct connection *connection_new(struct server *server, int fd, struct error *error) {
    static const struct endpoint_handlers handlers = {on_frame, on_drained, on_ended, on_awaiting};
    struct connection *connection =
        allocate(1, sizeof *connection + server->device_count * sizeof *connection->devices);
    if (descriptor_is_reserved(fd))
        error_set(error, CLD_BUSY, "the daemon has no descriptors for more clients");
    connection->server = server;
    connection->identity = identity_new(server, &server->strangers, 1);
    objects_init(&connection->objects);
    enlist(server, connection);

    connection->endpoint = endpoint_new(&server->loop, &handlers, connection);
    endpoint_set_frame_limit(connection->endpoint, MAX_HELLO_BYTES);
    endpoint_attach(connection->endpoint, fd);
    uv_timer_init(&server->loop, &connection->handshake);
    connection->handshake.data = connection;
    uv_timer_start(&connection->handshake, on_handshake_timeout, HANDSHAKE_MS, 0);
    return connection;
}

static void join(struct connection *connection, struct account *account, struct error *error) {
    connection->identity.account = account;
    connection->charge = charge_new(account, RESOURCE_CONNECTIONS, 1, NULL, error);
    footprint_admit_descriptors(&connection->server->accounts, account, 1, error);
    if (connection->remote) footprint_admit_remote(&connection->server->accounts, account, error);
    // An administrator must be able to come and see what is wrong.
    if (!connection_is_administrator(connection))
        footprint_admit(connection, MAX_HELLO_BYTES, false, "the connection", error);
    footprint_update(connection);
}

void connection_open(struct server *server, int fd, struct account *tenant) {
    struct error error = {0};
    struct connection *connection = connection_new(server, fd, &error);
    socklen_t size = sizeof connection->peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &connection->peer, &size) < 0)
        error_set(&error, CLD_DENIED, "the kernel does not say who is connecting");
    join(connection, tenant ? tenant : account_of(server, &connection->peer), &error);
    if (error.status) connection_refuse(connection, error.status, "%s", error.message);
}

void connection_open_remote(struct server *server, int fd, const Cld__Arrival *arrival) {
    struct error error = {0};
    struct connection *connection = connection_new(server, fd, &error);
    struct remote_peer *remote = connection->remote = allocate(1, sizeof *remote);
    connection->peer = (struct ucred){.uid = (uid_t)-1, .gid = (gid_t)-1};
    snprintf(remote->address, sizeof remote->address, "%s", arrival->address);
    credentials_init(&remote->credentials, arrival->certificate_name);
    downloads_init(&remote->downloads);
    if (server->drain_until_ms) error_set(&error, CLD_DISCONNECTED, "the daemon is stopping");
    if (error.status) connection_refuse(connection, error.status, "%s", error.message);
}

// Remote clients' credentials

static struct account *remote_account(const struct connection *connection, struct error *error) {
    struct accounts *accounts = &connection->server->accounts;
    const struct config *config = latest_config(connection->server);
    const struct section *section =
        credentials_find(config, &connection->remote->credentials, error);
    if (!section) return NULL;
    if (section->kind == SECTION_USER) return accounts_for_user(accounts, config, section->uid);
    struct account *tenant = accounts_for_tenant(accounts, section->name);
    if (!tenant)
        error_set(error, CLD_DENIED, "the tenant \"%s\" is new, and the daemon must restart first",
                  section->name);
    return tenant;
}

static bool authenticate(struct connection *connection, const Cld__Hello *hello) {
    struct error error = {0};
    credentials_add_token(&connection->remote->credentials, hello->credentials.data,
                          hello->credentials.len);
    struct account *account = remote_account(connection, &error);
    if (account && !*account->tenant) connection->peer.uid = account->uid;
    if (account) join(connection, account, &error);
    if (!error.status) return true;
    gateway_log_refusal(connection->remote->address, error.message);
    connection_refuse(connection, error.status, "%s", error.message);
    return false;
}

// From the end, since a connection may close.
void connections_recheck_credentials(struct server *server) {
    for (size_t i = server->connection_count; i--;) {
        struct connection *connection = server->connections[i];
        struct error error = {0};
        if (connection->remote && connection->welcomed &&
            remote_account(connection, &(struct error){0}) != connection->identity.account)
            connection_refuse(connection, CLD_DENIED, "the client's credentials were withdrawn");
        else if (connection->identity.own && !private_workers_are_allowed(connection, &error))
            connection_refuse(connection, error.status, "%s", error.message);
    }
}

static bool grant_capabilities(struct connection *connection, const Cld__Hello *hello) {
    struct error error = {0};
    bool wants_kernels = false;
    for (size_t i = 0; i < hello->n_capabilities; i++)
        wants_kernels |= strcmp(hello->capabilities[i], OWN_KERNELS) == 0;
    if (!wants_kernels || private_workers_grant(connection, &error)) return true;
    connection_refuse(connection, error.status, "%s", error.message);
    return false;
}

bool connection_welcome(struct connection *connection, const Cld__Hello *hello) {
    if ((connection->remote && !authenticate(connection, hello)) ||
        !grant_capabilities(connection, hello))
        return false;
    connection->welcomed = true;
    connection->identity.weight = MAX(hello->weight, 1);
    snprintf(connection->label, sizeof connection->label, "%s", hello->label);
    sanitize_line(connection->label);
    uv_timer_stop(&connection->handshake);
    endpoint_set_frame_limit(connection->endpoint, FRAME_MAX_SIZE);
    FEED_CLIENT(connection, "client.connected", {0});
    return true;
}
