// One client: who it is, what it holds, and how fast the server listens to it.
#pragma once

#include <sys/socket.h>

#include "daemon/server/clients/downloads.h"
#include "daemon/server/clients/overhead.h"
#include "daemon/server/config/credentials.h"
#include "daemon/server/config/limits.h"
#include "daemon/server/objects/handle_table.h"
#include "daemon/server/server.h"
#include "daemon/server/workers/identity.h"

// What only a client that came over TLS has.
struct remote_peer {
    char address[ADDRESS_TEXT_SIZE];
    struct credentials credentials;
    struct buffer *arriving; // Pays for a large frame until it is whole.
    struct downloads downloads;
};

struct connection {
    struct server *server;
    struct identity identity;
    struct ucred peer;          // Of a remote client: no pid, and the uid of its user if it is one.
    struct remote_peer *remote; // NULL for a client of this machine.
    char label[MAX_LABEL_BYTES + 1];
    struct charge *charge;
    struct footprint footprint;
    struct endpoint *endpoint; // NULL once closed.
    uv_timer_t handshake;
    bool welcomed;
    bool expects_large_frame; // There was room for it when it began to arrive.
    Cld__Request *parked;     // It waits for a model of the configuration, and so do all after it.
    uint64_t request_id;      // Of the request that is being served, and 0 between requests.
    struct objects objects;
    uint32_t closed_gates; // Jobs that wait for a Signal.
    uint64_t completed, device_ns;
    struct {
        size_t order_backlog; // This client's part of the link's.
        uint64_t memory;      // As the worker last told.
    } devices[];
};

// Takes ownership of `fd`. `tenant` is NULL for the daemon's own socket.
void connection_open(struct server *server, int fd, struct account *tenant);
// The same for a socket of the gateway's. Its Hello decides on the account.
void connection_open_remote(struct server *server, int fd, const Cld__Arrival *arrival);
// NULL if the client has left.
struct connection *connection_find(struct server *server, uint64_t id);
// Ends the handshake, or else refuses the client.
bool connection_welcome(struct connection *connection, const Cld__Hello *hello);
// Refuses the remote clients whose credentials no longer lead to their account, and the clients
// that may no longer bring kernels.
void connections_recheck_credentials(struct server *server);

static inline bool connection_is_administrator(const struct connection *connection) {
    return connection->identity.account->administrator && !connection->remote;
}

// Says Goodbye, and closes. The structure lasts to the end of this turn of the loop.
void connection_refuse(struct connection *connection, cld_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

// These fail, and send nothing, only if there are no descriptors left to duplicate `fds` with.
bool connection_reply(struct connection *connection, const Cld__Reply *reply, const int *fds,
                      size_t fd_count);
bool connection_order(struct connection *connection, uint32_t device, Cld__Order *order,
                      const int *fds, size_t fd_count);

// A pause would keep a Signal from being read, so with a closed gate, too much work is refused.
bool connection_takes_more(const struct connection *connection, struct error *error);
// Stops or resumes reading, by how much of this client's is waiting. Call it when that changes.
void connection_throttle(struct connection *connection);

// Publishes an event about this client, with the fields of FEED.
#define FEED_CLIENT(connection, kind, ...)                                                         \
    FEED(&(connection)->server->feed, kind, {"client", .number = (connection)->identity.id},       \
         {"pid", .number = (connection)->peer.pid}, {"uid", .number = (connection)->peer.uid},     \
         {"tenant", (connection)->identity.account->tenant}, {"label", (connection)->label},       \
         __VA_ARGS__)

// An initialiser for a reply with one body: REPLY(request_id, LOADED, .loaded = &loaded).
#define REPLY(id, body, ...)                                                                       \
    (&(Cld__Reply){PROTOBUF_C_MESSAGE_INIT(&cld__reply__descriptor), .request_id = (id),           \
                   .body_case = CLD__REPLY__BODY_##body, __VA_ARGS__})
