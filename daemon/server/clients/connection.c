#include "daemon/server/clients/connection.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/text.h"
#include "daemon/server/io/descriptors.h"
#include "proto/unpack.h"

// The list of connections

static int compare_id(const void *key, const void *item) {
    uint64_t id = *(const uint64_t *)key, other = (*(struct connection *const *)item)->identity.id;
    return (id > other) - (id < other);
}

static struct connection **find_place(const struct client_set *clients, uint64_t id) {
    if (clients->connection_count == 0) return NULL;
    return bsearch(&id, clients->connections, clients->connection_count, sizeof(void *),
                   compare_id);
}

struct connection *connection_find(const struct client_set *clients, uint64_t id) {
    struct connection **place = find_place(clients, id);
    return place ? *place : NULL;
}

static void add_to_list(struct client_set *clients, struct connection *connection) {
    clients->connections =
        reallocate(clients->connections, clients->connection_count + 1, sizeof(void *));
    clients->connections[clients->connection_count++] = connection;
}

static void remove_from_list(struct client_set *clients, const struct connection *connection) {
    struct connection **place = find_place(clients, connection->identity.id);
    size_t later = (size_t)(clients->connections + --clients->connection_count - place);
    memmove(place, place + 1, later * sizeof(void *));
}

// Sending

bool connection_reply(struct connection *connection, const Cld__Reply *reply, const int *fds,
                      size_t fd_count) {
    return endpoint_send(connection->endpoint, &reply->base, fds, fd_count);
}

bool connection_order(struct connection *connection, uint32_t device, Cld__Order *order,
                      const int *fds, size_t fd_count) {
    struct endpoint *link = connection->identity.supervisors[device].link;
    size_t backlog = endpoint_backlog(link);
    if (!identity_send(&connection->identity, device, order, fds, fd_count)) return false;
    connection->devices[device].order_backlog += endpoint_backlog(link) - backlog;
    return true;
}

void connection_detach_job(struct connection *connection, struct job_object *job) {
    if (job->submission == SUBMISSION_UNSENT) return;
    job->submission = SUBMISSION_UNSENT;
    supervisor_remove_job(&connection->identity.supervisors[job->head.device]);
    peer_copy_free(job->peer_copy);
}

// Admission and backpressure

static void update_overhead(struct connection *connection) {
    overhead_update(&connection->overhead, connection->identity.account, &connection->handles,
                    connection->endpoint, connection->remote != NULL);
}

bool connection_admit_memory(const struct connection *connection, uint64_t size, bool is_job,
                             const char *what, struct error *error) {
    uint64_t held = connection->overhead.bytes + connection->handles.host_bytes;
    return overhead_admit_memory(connection->identity.account, held, size, is_job, what, error);
}

bool connection_admit_descriptors(const struct connection *connection, size_t count,
                                  struct error *error) {
    return overhead_admit_descriptors(&connection->clients->accounts, connection->identity.account,
                                      count, error);
}

static bool has_too_much_pending(const struct connection *connection) {
    const struct handle_table *handles = &connection->handles;
    // An account with many eager clients is slowed down before it meets the default quota of jobs.
    bool is_busy = connection->identity.account->used[RESOURCE_JOBS] >= BUSY_ACCOUNT_JOBS;
    return handles->pending_counts[OBJECT_JOB] + handles->pending_counts[OBJECT_PROGRAM] >=
               (is_busy ? MAX_PENDING_IF_BUSY : MAX_PENDING) ||
           handles->pending_bytes >= MAX_PENDING_BYTES;
}

bool connection_admit_work(const struct connection *connection, struct error *error) {
    return !connection->closed_gates || !has_too_much_pending(connection) ||
           error_set(error, CLD_BUSY,
                     "the client has too much under way while one of its events is not complete");
}

void connection_throttle(struct connection *connection) {
    if (!connection->endpoint) return;
    update_overhead(connection);
    bool reads_too_little =
        endpoint_backlog(connection->endpoint) >= MAX_BACKLOG_BYTES ||
        (connection->remote && connection->remote->downloads.backlog >= MAX_BACKLOG_BYTES);
    bool pause = reads_too_little || connection->parked || connection->clients->is_draining ||
                 (has_too_much_pending(connection) && !connection->closed_gates);
    for (uint32_t device = 0; device < connection->clients->workers->device_count; device++) {
        pause = pause || connection->devices[device].order_backlog >= MAX_BACKLOG_BYTES;
        // A private worker's answers can be of any size, so they must wait for the client too.
        if (connection->private_workers)
            supervisor_pause(&connection->identity.supervisors[device], reads_too_little);
    }
    endpoint_pause(connection->endpoint, pause);
}

// Closing

static void on_closed(uv_handle_t *handle) {
    struct connection *connection = handle->data;
    free(connection->remote);
    free(connection);
}

static void close_connection(struct connection *connection) {
    if (connection->welcomed) FEED_CLIENT(connection, "client.left", {0});
    struct object *object;
    TAILQ_FOREACH (object, &connection->handles.pending, pending_link)
        if (object->kind == OBJECT_JOB) connection_detach_job(connection, as_job(object));
    names_remove_tensors(&connection->clients->names, &connection->identity, NULL);
    identity_leave(&connection->identity);
    private_workers_stop(connection->private_workers);
    message_free(connection->parked);
    charge_drop(&connection->charge);
    overhead_deinit(&connection->overhead);
    if (connection->remote) {
        remote_buffer_drop(&connection->remote->arriving);
        downloads_deinit(&connection->remote->downloads);
    }
    handles_deinit(&connection->handles);
    remove_from_list(connection->clients, connection);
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

// Receiving

static void on_frame(void *owner, struct frame *frame) {
    struct connection *connection = owner;
    if (connection->remote) remote_buffer_drop(&connection->remote->arriving);
    connection->expects_large_frame = false;
    connection->clients->serve(connection, frame);
    connection_throttle(connection);
}

static void on_drained(void *owner) {
    struct connection *connection = owner;
    if (connection->remote && !downloads_continue(&connection->remote->downloads))
        connection_refuse(connection, CLD_INTERNAL, "the daemon cannot read a job's output");
    connection_throttle(connection);
}

// Whether the clients may hold the part of a frame that has arrived, and wait for all `size` bytes.
static bool admit_partial_frame(struct connection *connection, size_t size, struct error *error) {
    struct account *account = connection->identity.account;
    update_overhead(connection);
    if (endpoint_has_stray_descriptors(connection->endpoint) &&
        !connection_admit_descriptors(connection, 0, error))
        return false;
    if (size <= MAX_HELLO_BYTES || connection->expects_large_frame) return true;
    connection->expects_large_frame = true;
    if (connection->remote && size > MAX_FREE_FRAME_BYTES)
        connection->remote->arriving =
            remote_buffer_reserve(&connection->clients->buffers, account, size, error);
    return overhead_tolerates_frame(account, size, error);
}

static void on_awaiting(void *owner, size_t size) {
    struct error error = {0};
    if (!admit_partial_frame(owner, size, &error))
        connection_refuse(owner, error.status, "no room for a request: %s", error.message);
}

static void on_ended(void *owner, const char *problem) {
    if (problem) connection_refuse(owner, CLD_INVALID, "%s", problem);
    else close_connection(owner);
}

// Opening

static void on_handshake_timeout(uv_timer_t *timer) {
    connection_refuse(timer->data, CLD_DEADLINE, "no Hello came within %d ms", HANDSHAKE_MS);
}

static struct account *account_of(struct client_set *clients, const struct ucred *peer) {
    if (preloads_include(&clients->preloads, peer->pid)) return clients->preload_account;
    return accounts_for_user(&clients->accounts, clients->config, peer->uid);
}

static struct connection *connection_new(struct client_set *clients, int fd, struct error *error) {
    static const struct endpoint_handlers handlers = {on_frame, on_drained, on_ended, on_awaiting};
    struct connection *connection = allocate(
        1, sizeof *connection + clients->workers->device_count * sizeof *connection->devices);
    if (descriptor_is_reserved(fd))
        error_set(error, CLD_BUSY, "the daemon has no descriptors for more clients");
    connection->clients = clients;
    connection->identity = identity_new(clients->workers, &clients->anonymous, 1);
    handles_init(&connection->handles);
    add_to_list(clients, connection);

    connection->endpoint = endpoint_new(clients->loop, &handlers, connection);
    endpoint_set_frame_limit(connection->endpoint, MAX_HELLO_BYTES);
    endpoint_attach(connection->endpoint, fd);
    uv_timer_init(clients->loop, &connection->handshake);
    connection->handshake.data = connection;
    uv_timer_start(&connection->handshake, on_handshake_timeout, HANDSHAKE_MS, 0);
    return connection;
}

void connection_set_account(struct connection *connection, struct account *account,
                            struct error *error) {
    connection->identity.account = account;
    connection->identity.is_administrator = account->administrator && !connection->remote;
    connection->charge = charge_new(account, RESOURCE_CONNECTIONS, 1, NULL, error);
    connection_admit_descriptors(connection, 1, error);
    if (connection->remote) overhead_admit_remote(&connection->clients->accounts, account, error);
    // An administrator can connect even when memory is short, to see what is wrong.
    if (!connection->identity.is_administrator)
        connection_admit_memory(connection, MAX_HELLO_BYTES, false, "the connection", error);
    update_overhead(connection);
}

void connection_open(struct client_set *clients, int fd, struct account *tenant) {
    struct error error = {0};
    struct connection *connection = connection_new(clients, fd, &error);
    socklen_t size = sizeof connection->peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &connection->peer, &size) < 0)
        error_set(&error, CLD_DENIED, "the kernel does not say who is connecting");
    connection_set_account(connection, tenant ? tenant : account_of(clients, &connection->peer),
                           &error);
    if (error.status) connection_refuse(connection, error.status, "%s", error.message);
}

void connection_open_remote(struct client_set *clients, int fd, const Cld__Arrival *arrival) {
    struct error error = {0};
    struct connection *connection = connection_new(clients, fd, &error);
    struct remote_peer *remote = connection->remote = allocate(1, sizeof *remote);
    connection->peer = (struct ucred){.uid = (uid_t)-1, .gid = (gid_t)-1};
    snprintf(remote->address, sizeof remote->address, "%s", arrival->address);
    credentials_init(&remote->credentials, arrival->certificate_name);
    downloads_init(&remote->downloads, connection->endpoint, &clients->buffers);
    if (clients->is_draining) error_set(&error, CLD_DISCONNECTED, "the daemon is stopping");
    if (error.status) connection_refuse(connection, error.status, "%s", error.message);
}

void connection_welcome(struct connection *connection, const Cld__Hello *hello) {
    connection->welcomed = true;
    connection->identity.weight = MAX(hello->weight, 1);
    snprintf(connection->label, sizeof connection->label, "%s", hello->label);
    sanitize_line(connection->label);
    uv_timer_stop(&connection->handshake);
    endpoint_set_frame_limit(connection->endpoint, FRAME_MAX_SIZE);
    FEED_CLIENT(connection, "client.connected", {0});
}
