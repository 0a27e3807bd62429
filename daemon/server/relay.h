// One connection in the gateway: its handshake, and then its bytes, both ways.
//
// A relay has one buffer for each direction, and reads only into an empty one. So a side that does
// not read holds the other back, and the gateway's memory is bounded by the number of relays.
#pragma once

#include <openssl/types.h>
#include <sys/queue.h>

#include "daemon/server/io/endpoint.h"

struct relays {
    uv_loop_t *loop;
    SSL_CTX *context;
    struct endpoint *link;   // To the server.
    TAILQ_HEAD(, relay) all; // Oldest first.
    size_t count;
};

// Takes ownership of `fd`, a TCP connection.
void relay_open(struct relays *relays, int fd);
// Closes those that have not reached the server.
void relays_close_strangers(struct relays *relays);
