// One connection in the gateway: its TLS handshake, and then its bytes in both directions.
//
// A tunnel has one buffer for each direction, and reads only into an empty buffer. So an end that
// does not read holds the other end back, and the gateway's memory per tunnel is bounded.
#pragma once

#include <openssl/types.h>
#include <sys/queue.h>

#include "daemon/server/io/endpoint.h"

struct tunnels {
    uv_loop_t *loop;
    SSL_CTX *context;
    struct endpoint *link;    // To the server.
    TAILQ_HEAD(, tunnel) all; // Oldest first.
    size_t count;
};

// Takes ownership of `fd`, a TCP connection.
void tunnel_open(struct tunnels *tunnels, int fd);
// Closes the tunnels that have no socket to the server.
void tunnels_close_unopened(struct tunnels *tunnels);
