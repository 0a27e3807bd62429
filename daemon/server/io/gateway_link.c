#include "daemon/server/io/gateway_link.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/server/io/child_roles.h"
#include "daemon/server/io/remote_address.h"
#include "proto/tcp.h"
#include "proto/unpack.h"

enum { RESTART_MS = 1000, STOP_GRACE_MS = 2000, MAX_ARRIVAL_BYTES = 256 << 10 };

// The configuration

Cld__GatewaySetup gateway_setup_of(const struct section *settings) {
    Cld__GatewaySetup setup = CLD__GATEWAY_SETUP__INIT;
    setup.certificate = (char *)settings->certificate;
    setup.key = (char *)(settings->key ? settings->key : settings->certificate);
    if (settings->client_authority) setup.client_authority = (char *)settings->client_authority;
    return setup;
}

bool gateway_check_settings(const struct config *config, struct error *error) {
    bool has_tokens = false, has_names = false;
    for (size_t i = 0; i < config->named.count; i++) {
        has_tokens |= config->named.items[i].token_file != NULL;
        has_names |= config->named.items[i].certificate_name != NULL;
    }
    if (!config->cld.certificate)
        return error_set(error, CLD_INVALID, "%s: listen needs a certificate under [cld]",
                         config->file);
    if (!has_tokens && !has_names)
        return error_set(
            error, CLD_INVALID,
            "%s: listen needs a user or tenant with a token_file or a certificate_name",
            config->file);
    if (has_names && !config->cld.client_authority)
        return error_set(error, CLD_INVALID,
                         "%s: certificate_name needs a client_authority under [cld]", config->file);
    return true;
}

// Returns a listening socket, or -1 with errno set.
static int listen_at(const struct addrinfo *place) {
    int fd = socket(place->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0) return -1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(fd, place->ai_addr, place->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0) return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

bool gateway_listen(struct gateway_link *gateway, uv_loop_t *loop, const struct section *settings,
                    struct error *error) {
    if (!settings->listen) return true;
    struct address address;
    address_parse(&address, settings->listen);
    struct addrinfo *places, hints = {.ai_socktype = SOCK_STREAM};
    int result = getaddrinfo(address.host, address.port, &hints, &places);
    if (result)
        return error_set(error, CLD_INVALID, "cannot listen on %s: %s", settings->listen,
                         gai_strerror(result));
    gateway->socket = listen_at(places);
    if (gateway->socket < 0)
        error_set(
            error, CLD_INVALID, "cannot listen on %s: %s%s", settings->listen, strerror(errno),
            errno == EAFNOSUPPORT ? "; under systemd, guide/remote.md has the drop-in for that"
                                  : "");
    freeaddrinfo(places);
    if (gateway->socket < 0) return false;
    gateway->settings = settings;
    uv_timer_init(loop, &gateway->restart);
    gateway->restart.data = gateway;
    return true;
}

// The process

static void start_process(struct gateway_link *gateway);

// When its link closes, the gateway passes on the replies that it still has, and exits.
static void close_link(struct gateway_link *gateway) {
    endpoint_free(gateway->link);
    gateway->link = NULL;
    child_set_deadline(gateway->child, STOP_GRACE_MS);
}

static void on_frame(void *owner, struct frame *frame) {
    struct gateway_link *gateway = owner;
    Cld__Arrival *arrival = message_unpack(&cld__arrival__descriptor, frame->bytes, frame->size);
    if (arrival && frame->fd_count == 1)
        gateway->handler(gateway->owner, frame->fds[--frame->fd_count], arrival);
    message_free(arrival);
}

static void on_ended(void *owner, const char *problem) {
    (void)problem;
    close_link(owner);
}

static void on_restart(uv_timer_t *timer) { start_process(timer->data); }

static void on_process_exit(void *owner, const char *how) {
    struct gateway_link *gateway = owner;
    gateway->child = NULL;
    close_link(gateway);
    if (!gateway->settings) return;
    log_warning("the gateway %s, and is started again", how);
    uv_timer_start(&gateway->restart, on_restart, RESTART_MS, 0);
}

static void start_process(struct gateway_link *gateway) {
    static const struct endpoint_handlers handlers = {.frame = on_frame, .ended = on_ended};
    struct error error = {0};
    struct arena arena = {0};
    uv_loop_t *loop = gateway->restart.loop;
    gateway->link = endpoint_new(loop, &handlers, gateway);
    gateway->child =
        child_start(loop, gateway_command(&arena), gateway->link, on_process_exit, gateway, &error);
    arena_deinit(&arena);
    if (!gateway->child) {
        on_process_exit(gateway, error.message);
        return;
    }
    endpoint_set_frame_limit(gateway->link, MAX_ARRIVAL_BYTES);
    Cld__GatewaySetup setup = gateway_setup_of(gateway->settings);
    if (!endpoint_send(gateway->link, &setup.base, &gateway->socket, 1)) close_link(gateway);
}

void gateway_start(struct gateway_link *gateway, arrival_handler *handler, void *owner) {
    if (!gateway->settings) return;
    gateway->handler = handler;
    gateway->owner = owner;
    start_process(gateway);
    char address[ADDRESS_TEXT_SIZE];
    format_socket_address(address, gateway->socket, false);
    log_info("remote clients connect to " TLS_SCHEME "%s", address);
}

void gateway_stop(struct gateway_link *gateway) {
    if (!gateway->settings) return;
    gateway->settings = NULL;
    close_link(gateway);
    close(gateway->socket);
    uv_close((uv_handle_t *)&gateway->restart, NULL);
}
