// One client: who it is, what it holds, and how fast the server listens to it.
#pragma once

#include <sys/socket.h>

#include "daemon/server/limits.h"
#include "daemon/server/objects.h"
#include "daemon/server/server.h"

struct connection {
    struct server *server;
    uint64_t id; // Never used twice, so a late answer cannot reach a newer client.
    struct ucred peer;
    struct endpoint *endpoint; // NULL once closed.
    uv_timer_t handshake;
    bool welcomed;
    struct objects objects;
    uint64_t known_to;      // The devices whose workers have had orders from this client.
    size_t order_backlog[]; // For each device, this client's part of the link's backlog.
};

// Takes ownership of `fd`.
void connection_open(struct server *server, int fd);
// NULL if the client has left.
struct connection *connection_find(struct server *server, uint64_t id);
// Ends the handshake.
void connection_welcome(struct connection *connection);
// Says Goodbye, and closes. The structure lasts to the end of this turn of the loop.
void connection_refuse(struct connection *connection, cld_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

// These fail, and send nothing, only if there are no descriptors left to duplicate `fds` with.
bool connection_reply(struct connection *connection, const Cld__Reply *reply, const int *fds,
                      size_t fd_count);
bool connection_order(struct connection *connection, uint32_t device, Cld__Order *order,
                      const int *fds, size_t fd_count);

// Stops or resumes reading, by how much of this client's is waiting. Call it when that changes.
void connection_throttle(struct connection *connection);

// Initialisers for a message with one body: ORDER(RESUME, .resume = handle).
#define REPLY(body, ...)                                                                           \
    (&(Cld__Reply){PROTOBUF_C_MESSAGE_INIT(&cld__reply__descriptor),                               \
                   .body_case = CLD__REPLY__BODY_##body, __VA_ARGS__})
#define ORDER(body, ...)                                                                           \
    (&(Cld__Order){PROTOBUF_C_MESSAGE_INIT(&cld__order__descriptor),                               \
                   .body_case = CLD__ORDER__BODY_##body, __VA_ARGS__})
