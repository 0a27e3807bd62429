// The server's side of the TLS gateway (daemon/gateway): starts that process, restarts it, and
// takes the connections that it hands over.
//
// The server keeps the listening socket, so clients wait there while a dead gateway is replaced.
#pragma once

#include <uv.h>

#include "daemon/server/config/config.h"
#include "daemon/server/io/child.h"
#include "worker.pb-c.h"

// Takes ownership of `fd`, a Unix socket that carries the bytes of one TLS connection.
typedef void arrival_handler(void *owner, int fd, const Cld__Arrival *arrival);

struct gateway_link {
    const struct section *settings; // NULL while nothing listens.
    int socket;
    struct child *child;
    struct endpoint *link;
    uv_timer_t restart;
    arrival_handler *handler;
    void *owner;
};

// Whether a configuration that sets `listen` also has the settings that go with it.
bool gateway_check_settings(const struct config *config, struct error *error);
// The files that the gateway is to use. The message borrows from `settings`.
Cld__GatewaySetup gateway_setup_of(const struct section *settings);

// These three do nothing unless `listen` is set. The link must last until the loop has run out.
bool gateway_listen(struct gateway_link *gateway, uv_loop_t *loop, const struct section *settings,
                    struct error *error);
void gateway_start(struct gateway_link *gateway, arrival_handler *handler, void *owner);
void gateway_stop(struct gateway_link *gateway);
