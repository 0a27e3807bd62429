// The set of connected clients, and what they have in common.
#pragma once

#include "daemon/server/clients/names.h"
#include "daemon/server/clients/preloads.h"
#include "daemon/server/workers/peer_copy.h"
#include "daemon/server/workers/private_workers.h"

struct connection;

// Serves one frame from a client. It takes the descriptors that it keeps out of the frame.
typedef void frame_handler(struct connection *connection, struct frame *frame);

struct client_set {
    // Set these five, and zero the rest, before client_set_start.
    uv_loop_t *loop;
    const struct config *config; // The latest reading, for policies and credentials.
    struct worker_pool *workers;
    struct event_feed *feed;
    frame_handler *serve;

    struct connection **connections; // In the order of their ids. connection.c keeps the list.
    size_t connection_count;
    bool is_draining; // The daemon is stopping, and reads no more requests.

    struct accounts accounts;
    struct account *preload_account; // Owns the models of the configuration, if there are any.
    struct account anonymous;        // Stands in until a client's account is known.

    struct names names;
    struct preloads preloads;
    struct buffer_store buffers;
    struct peer_copies peer_copies;
    struct private_worker_list private_workers;

    uint8_t instance[16]; // Random, so that a client can tell when the daemon has been restarted.
    uint64_t started_ms;
};

void client_set_start(struct client_set *clients);
// After the last connection has closed.
void client_set_stop(struct client_set *clients);
// After the loop has run out.
void client_set_deinit(struct client_set *clients);

// Tells the account's workers on a device its weight, and how much memory it may now have there.
void client_set_send_limits(struct client_set *clients, const struct account *account,
                            uint32_t device);
