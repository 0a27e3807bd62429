#include "daemon/gateway/gateway.h"

#include <openssl/ssl.h>
#include <signal.h>

#include "daemon/base/log.h"
#include "daemon/gateway/tls_context.h"
#include "daemon/gateway/tunnel.h"
#include "daemon/server/io/listener.h"
#include "proto/unpack.h"

struct gateway {
    uv_loop_t loop;
    struct tunnels tunnels;
    struct listener *listener;
    int exit_status;
};

// The loop runs out once the last tunnel has closed.
static void on_ended(void *owner, const char *problem) {
    (void)problem;
    struct gateway *gateway = owner;
    listener_free(gateway->listener);
    endpoint_free(gateway->tunnels.link);
    gateway->tunnels.link = NULL;
    tunnels_close_unopened(&gateway->tunnels);
}

static void on_client(void *owner, int fd) { tunnel_open(owner, fd); }

static void on_setup(void *owner, struct frame *frame) {
    struct gateway *gateway = owner;
    Cld__GatewaySetup *setup =
        message_unpack_trusted(&cld__gateway_setup__descriptor, frame->bytes, frame->size);
    struct error error = {0};
    gateway->tunnels.context = tls_context_new(setup, &error);
    message_free(setup);
    if (error.status) {
        log_error("%s", error.message);
        gateway->exit_status = EXIT_FAILURE;
        on_ended(gateway, NULL);
        return;
    }
    gateway->listener = listener_adopt(&gateway->loop, frame->fds[--frame->fd_count]);
    listener_start(gateway->listener, on_client, &gateway->tunnels);
}

int gateway_main(int link) {
    static const struct endpoint_handlers handlers = {.frame = on_setup, .ended = on_ended};
    struct gateway gateway = {.tunnels.loop = &gateway.loop};
    if (uv_loop_init(&gateway.loop) < 0) return EXIT_FAILURE;
    signal(SIGPIPE, SIG_IGN);
    TAILQ_INIT(&gateway.tunnels.all);
    gateway.tunnels.link = endpoint_new(&gateway.loop, &handlers, &gateway);
    endpoint_attach(gateway.tunnels.link, link);
    uv_run(&gateway.loop, UV_RUN_DEFAULT);
    uv_loop_close(&gateway.loop);
    SSL_CTX_free(gateway.tunnels.context);
    return gateway.exit_status;
}
