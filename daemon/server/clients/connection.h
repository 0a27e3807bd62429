// One client's connection: who the client is, what it holds, and the backpressure on it.
#pragma once

#include <sys/socket.h>

#include "daemon/server/clients/client_set.h"
#include "daemon/server/clients/downloads.h"
#include "daemon/server/clients/overhead.h"
#include "daemon/server/clients/reply.h"
#include "daemon/server/config/credentials.h"
#include "daemon/server/io/remote_address.h"

// What only a client that came over TLS has.
struct remote_peer {
    char address[ADDRESS_TEXT_SIZE];
    struct credentials credentials;
    struct remote_buffer *arriving; // Pays for a large frame until it is whole.
    struct downloads downloads;
};

struct connection {
    struct client_set *clients;
    struct endpoint *endpoint; // NULL once closed.
    uv_timer_t handshake;
    bool welcomed;
    bool takes_progress;      // Its Hello asked for Progress replies.
    bool takes_weight_files;  // Likewise for WeightFile replies.
    bool expects_large_frame; // A large frame is arriving, and has been admitted.
    uint64_t request_id;      // The id of the request that is being served, or 0.
    Cld__Request *parked;     // A Load that waits for a preloaded model. Later requests wait too.

    struct identity identity;
    struct ucred peer;          // A remote client has no pid, and a uid only if it is a user.
    struct remote_peer *remote; // NULL for a client of this machine.
    struct private_workers *private_workers; // NULL for a client of the shared workers.
    char label[MAX_LABEL_BYTES + 1];

    struct charge *charge; // Its place in the quota of connections.
    struct overhead overhead;
    struct handle_table handles;
    uint32_t closed_gates; // Jobs that wait for a Signal.
    uint64_t completed, device_ns;
    struct {
        size_t order_backlog; // This client's part of the backlog on the link to the worker.
        uint64_t memory;      // What the shared worker last reported.
    } devices[];
};

// Takes ownership of `fd`. `tenant` is NULL for the daemon's own socket.
void connection_open(struct client_set *clients, int fd, struct account *tenant);
// Takes ownership of `fd`, a socket from the gateway. The client's Hello decides on its account.
void connection_open_remote(struct client_set *clients, int fd, const Cld__Arrival *arrival);
// NULL if the client has left.
struct connection *connection_find(const struct client_set *clients, uint64_t id);
// Gives the connection its account. Sets the error if the account may have no more connections.
void connection_set_account(struct connection *connection, struct account *account,
                            struct error *error);
// Ends the handshake, after a Hello that has been accepted.
void connection_welcome(struct connection *connection, const Cld__Hello *hello);
// Says Goodbye, and closes. The structure lasts to the end of this turn of the loop.
void connection_refuse(struct connection *connection, cld_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

// Sending. The first two fail, and send nothing, only if `fds` cannot be duplicated.

bool connection_reply(struct connection *connection, const Cld__Reply *reply, const int *fds,
                      size_t fd_count);
bool connection_order(struct connection *connection, uint32_t device, Cld__Order *order,
                      const int *fds, size_t fd_count);
// Takes a job off its worker's count, and ends its peer copy. It does nothing for an unsent job.
void connection_detach_job(struct connection *connection, struct job_object *job);

// Admission and backpressure

// Whether the client may add `what`, for which the server will allocate `size` bytes.
bool connection_admit_memory(const struct connection *connection, uint64_t size, bool is_job,
                             const char *what, struct error *error);
// Whether the client may make the server hold `count` more descriptors.
bool connection_admit_descriptors(const struct connection *connection, size_t count,
                                  struct error *error);
// Whether the client may add a Load or a job. A client with too many is normally paused. But a
// pause would keep a Signal from being read, so a client with a closed gate is refused instead.
bool connection_admit_work(const struct connection *connection, struct error *error);
// Pauses or resumes reading from the client. Call it when its pending work or a backlog changes.
void connection_throttle(struct connection *connection);

// Publishes an event about this client, with the fields of FEED.
#define FEED_CLIENT(connection, kind, ...)                                                         \
    FEED((connection)->clients->feed, kind, {"client", .number = (connection)->identity.id},       \
         {"pid", .number = (connection)->peer.pid}, {"uid", .number = (connection)->peer.uid},     \
         {"tenant", (connection)->identity.account->tenant}, {"label", (connection)->label},       \
         __VA_ARGS__)
