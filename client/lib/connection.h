// The connection to the daemon: opening it, queueing requests, dispatching replies, and losing it.
//
// Only the calls that say so release the client's lock. Between those calls handles stay valid, so
// a request is built and queued in one step.
#pragma once

#include "cld.pb-c.h"
#include "client/lib/handles.h"
#include "client/lib/progress.h"
#include "proto/tls.h"

enum connection_state { CONNECTION_DOWN, CONNECTION_HANDSHAKE, CONNECTION_READY };

struct connection {
    const char *socket, *runtime_folder, *token; // Settings. One that is not given is "".
    struct tls_files files;
    char *label;
    uint32_t weight;
    bool own_kernels;
    bool has_unknown_option; // If set, every attempt to connect fails.
    enum connection_state state;
    bool daemon_refuses_unknown; // False for a daemon that ignores unknown fields.
    struct channel channel;
    const struct tls_library *tls; // NULL until the first tls:// connection.
    struct tls_session *session;   // The latest TLS session, even if its connection has ended.
    const char *path;              // The path or address of the socket in use.
    uint64_t latest_request_id;    // Each request with a body gets the next id.
    uint64_t queued_bytes;         // All bytes ever queued, on earlier connections too.
    struct progress progress;

    // Why the latest connection ended, and whether that was before it became ready.
    cld_status status;
    const char *reason;
    bool attempt_failed;
};

// Whether the connection is open, and over TLS.
static inline bool connection_is_remote(const struct connection *connection) {
    return connection->channel.transport;
}

// Connects, unless the connection is still open. May release the lock. `error` may be NULL.
bool connection_open(cld_client *client, struct error *error);
// Closes the socket, ends the jobs under way, and takes every object's handle.
void connection_drop(cld_client *client, cld_status status, const char *reason);
// Frees the TLS session. connection_drop does not, because it runs in a forked child, where a
// thread of the parent may have held OpenSSL's locks.
void connection_free_session(struct connection *connection);
// Reports why the connection was lost.
bool connection_lost(const cld_client *client, struct error *error);

// Queues a request, with all releases so far. `fd` is -1 or, unless over TLS, travels with it.
bool connection_queue(cld_client *client, Cld__Request *request, int fd, struct error *error);
// As connection_queue, for a request that creates `object`. Its new handle is written to `field`,
// which lies in the request.
bool connection_create(cld_client *client, struct remote *object, uint32_t *field,
                       Cld__Request *request, int fd, struct error *error);
// Sends all that is queued, reading while the socket is full. May release the lock.
void connection_flush(cld_client *client);
// Tells the daemon of releases now, so that it frees memory. May release the lock.
void connection_send_releases(cld_client *client);

// Sends and receives as much as can be without blocking.
void connection_exchange(cld_client *client);
