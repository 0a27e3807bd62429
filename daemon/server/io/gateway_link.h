// The gateway: a process that accepts TCP connections, ends their TLS, and hands each to the server
// as a Unix socket that carries the same bytes. It reads no frame.
//
// It is a process so that handshakes and ciphers take no time from the server's loop, and a fault
// in them costs only the remote connections. The server keeps the listening socket, where clients
// wait while a dead gateway is replaced.
#pragma once

#include <uv.h>

#include "daemon/server/config/config.h"
#include "daemon/server/io/endpoint.h"
#include "worker.pb-c.h"

enum { ADDRESS_TEXT_SIZE = 80 };

// Takes ownership of `fd`.
typedef void arrival_handler(void *owner, int fd, const Cld__Arrival *arrival);

struct gateway {
    const struct section *settings; // NULL while nothing listens.
    int socket;
    struct child *child;
    struct endpoint *link;
    uv_timer_t restart;
    arrival_handler *handler;
    void *owner;
};

// Whether a gateway could start with this configuration, if it asks for one. Reads its files.
bool gateway_check(const struct config *config, struct error *error);
// These three do nothing unless `listen` is set. The gateway must last until the loop has run out.
bool gateway_listen(struct gateway *gateway, uv_loop_t *loop, const struct section *settings,
                    struct error *error);
void gateway_start(struct gateway *gateway, arrival_handler *handler, void *owner);
void gateway_stop(struct gateway *gateway);

// For both processes

// "192.0.2.1:7443" or "[::1]:7443", for one end of a socket.
void gateway_spell_address(char text[ADDRESS_TEXT_SIZE], int fd, bool of_peer);
// Strangers choose how often this is called, so it drops what passes a few lines a second.
void gateway_log_refusal(const char *address, const char *reason);
// OpenSSL's context for these files, or NULL.
struct ssl_ctx_st *gateway_context_new(const Cld__GatewaySetup *setup, struct error *error);
// Why the latest call of OpenSSL failed.
const char *gateway_tls_reason(void);

// The gateway's own process. Takes ownership of `link`, and returns the exit status.
int gateway_main(int link);
