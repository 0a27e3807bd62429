// The link to the daemon: making it, queueing requests, handing out replies, and losing it.
//
// Only the calls that say so let go of the client's lock. Between those, handles stay valid, so a
// request is put together and queued in one step.
#pragma once

#include "cld.pb-c.h"
#include "client/lib/handles.h"
#include "proto/tls.h"

enum connection_state { CONNECTION_DOWN, CONNECTION_GREETING, CONNECTION_READY };

struct connection {
    const char *socket, *runtime_folder, *token; // Settings; "" where there is none.
    struct tls_files files;
    char *label;
    uint32_t weight;
    bool own_kernels;
    bool has_unknown_option; // Then every attempt to connect fails.
    enum connection_state state;
    bool daemon_refuses_unknown; // Otherwise it ignores the fields that it does not know.
    struct channel channel;
    const struct tls_library *tls; // Once it has been needed.
    struct tls_session *session;   // Of the latest connection over TLS, even if that has ended.
    const char *path;              // Of the socket in use.
    uint64_t latest_request_id;    // Of the latest request with a body. None is used twice.
    uint64_t queued_bytes;         // Over all connections.

    // Why the latest connection ended, and whether that was before it became ready.
    cld_status status;
    const char *reason;
    bool attempt_failed;
};

// Whether it is open, and over TLS.
static inline bool connection_is_remote(const struct connection *connection) {
    return connection->channel.transport;
}

// Connects, unless the daemon is still there. May let go of the lock. `error` may be NULL.
bool connection_open(cld_client *client, struct error *error);
// Closes the socket, ends the jobs under way, and takes every object's handle.
void connection_drop(cld_client *client, cld_status status, const char *reason);
// Not a part of dropping, which happens inside fork, where OpenSSL's locks may be anybody's.
void connection_free_session(struct connection *connection);
// Reports why the connection was lost.
bool connection_lost(const cld_client *client, struct error *error);

// Queues a request, with all releases so far. `fd` is -1 or, unless over TLS, travels with it.
bool connection_queue(cld_client *client, Cld__Request *request, int fd, struct error *error);
// The same for a request that creates `object`, whose new handle goes into the request at `field`.
bool connection_create(cld_client *client, struct remote *object, uint32_t *field,
                       Cld__Request *request, int fd, struct error *error);
// Sends all that is queued, reading while the socket is full. May let go of the lock.
void connection_flush(cld_client *client);
// Tells the daemon of releases now, so that it frees memory. May let go of the lock.
void connection_send_releases(cld_client *client);

// Sends and receives as much as can be without blocking.
void connection_exchange(cld_client *client);
