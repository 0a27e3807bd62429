#include "daemon/server/server.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/server/clients/shared_notices.h"
#include "daemon/server/clients/submissions.h"
#include "daemon/server/io/descriptors.h"
#include "daemon/server/io/gateway_link.h"
#include "daemon/server/io/listener.h"
#include "daemon/server/io/parent_folders.h"
#include "daemon/server/io/systemd.h"
#include "daemon/server/reload.h"
#include "daemon/server/requests/dispatch.h"
#include "daemon/server/workers/discovery.h"

// A Unix socket on which clients connect: the daemon's own, or a tenant's.
struct server_socket {
    struct listener *listener;
    struct client_set *clients;
    struct account *tenant; // NULL for the daemon's own socket.
};

struct server {
    const struct config *config;
    struct config *reloaded; // NULL until SIGHUP has read the configuration again.
    uv_loop_t loop;
    uv_signal_t signals[3];
    uv_timer_t drain;
    uint64_t drain_until_ms;
    int exit_status;

    struct systemd systemd;
    struct server_socket *sockets; // The daemon's own comes first.
    size_t socket_count;
    struct gateway_link gateway;
    struct event_feed feed;
    struct discovery discovery;
    struct worker_pool workers;
    struct client_set clients;
};

// Stopping

static void stop_accepting(struct server *server) {
    while (server->socket_count) listener_free(server->sockets[--server->socket_count].listener);
    preloads_stop(&server->clients.preloads);
}

// Closes every libuv handle. The loop runs out once the last child has exited.
static void stop(struct server *server) {
    struct client_set *clients = &server->clients;
    if (uv_is_closing((uv_handle_t *)&server->drain)) return;
    uv_close((uv_handle_t *)&server->drain, NULL);
    stop_accepting(server);
    discovery_cancel(&server->discovery);
    while (clients->connection_count)
        connection_refuse(clients->connections[clients->connection_count - 1], CLD_DISCONNECTED,
                          "the daemon is stopping");
    client_set_stop(clients);
    gateway_stop(&server->gateway);
    feed_stop(&server->feed);
    systemd_stop(&server->systemd);
    worker_pool_stop(&server->workers);
    for (size_t i = 0; i < LENGTH(server->signals); i++) {
        int number = server->signals[i].signum;
        sigset_t held;
        sigemptyset(&held);
        sigaddset(&held, number);
        pthread_sigmask(SIG_BLOCK, &held, NULL); // Closing restores the default action.
        uv_close((uv_handle_t *)&server->signals[i], NULL);
        signal(number, SIG_IGN); // A shell often passes on a signal that has come already.
    }
}

static void fail(struct server *server, const struct error *error) {
    log_error("%s", error->message);
    server->exit_status = EXIT_FAILURE;
    stop(server);
}

static bool owes_results(const struct client_set *clients) {
    for (size_t i = 0; i < clients->connection_count; i++)
        if (clients->connections[i]->handles.pending_counts[OBJECT_JOB] ||
            endpoint_backlog(clients->connections[i]->endpoint))
            return true;
    return false;
}

static void on_drain_step(uv_timer_t *timer) {
    struct server *server = timer->data;
    if (!owes_results(&server->clients) || uv_now(&server->loop) > server->drain_until_ms)
        stop(server);
}

// Takes no more work, and stops once the clients have the results of what they had sent.
static void drain(struct server *server) {
    enum { STEP_MS = 10 };
    struct client_set *clients = &server->clients;
    if (clients->is_draining) return;
    clients->is_draining = true;
    server->drain_until_ms = uv_now(&server->loop) + server->config->cld.drain_us / 1000;
    systemd_notify_stopping();
    stop_accepting(server);
    for (size_t i = 0; i < clients->connection_count; i++) {
        submissions_abort_gates(clients->connections[i]);
        connection_throttle(clients->connections[i]);
    }
    uv_timer_start(&server->drain, on_drain_step, 0, STEP_MS);
}

static void on_signal(uv_signal_t *handle, int number) {
    struct server *server = handle->data;
    if (number == SIGHUP) reload_policies(&server->clients, server->config, &server->reloaded);
    else if (server->workers.device_count) drain(server);
    else stop(server);
}

// Serving, once the devices are known

static void on_client(void *owner, int fd) {
    const struct server_socket *socket = owner;
    connection_open(socket->clients, fd, socket->tenant);
}

static void on_remote_client(void *owner, int fd, const Cld__Arrival *arrival) {
    connection_open_remote(owner, fd, arrival);
}

static void on_preload_ended(void *owner, const char *name, const char *how) {
    struct client_set *clients = owner;
    if (!names_find_global(&clients->names, name))
        log_error("the model \"%s\" is not loaded: cldctl %s", name, how);
    dispatch_parked(clients);
}

static void on_devices(void *owner, Cld__Inventory *inventory, const struct error *error) {
    struct server *server = owner;
    struct client_set *clients = &server->clients;
    if (!inventory) {
        fail(server, error);
        return;
    }
    worker_pool_start(&server->workers, &server->loop, inventory, &server->config->cld.workers,
                      &shared_worker_handlers, clients);
    const char *path = listener_path(server->sockets->listener);
    feed_start(&server->feed, &server->loop, path);
    for (size_t i = 0; i < server->socket_count; i++)
        listener_start(server->sockets[i].listener, on_client, &server->sockets[i]);
    gateway_start(&server->gateway, on_remote_client, clients);
    log_info("listening on %s", path);
    preloads_start(&clients->preloads, &server->loop, server->config, path, on_preload_ended,
                   clients);
    systemd_notify_ready(server->workers.device_count);
}

// Starting

static bool make_cache_dir(const char *path, struct error *error) {
    struct arena arena = {0};
    const char *folder = arena_format(&arena, "%s/", path);
    if (!make_folders_above(folder, 0700) || access(folder, R_OK | W_OK | X_OK) < 0)
        error_set(error, CLD_INVALID,
                  "cannot use the cache folder %s: %s; --cache-dir chooses another", path,
                  strerror(errno));
    arena_deinit(&arena);
    return error->status == CLD_OK;
}

static bool add_socket(struct server *server, const struct section *section, struct account *tenant,
                       struct error *error) {
    if (!section->socket) return true;
    int passed = systemd_socket(&server->systemd, server->config, section);
    struct listener *listener =
        passed >= 0 ? listener_adopt(&server->loop, passed)
                    : listener_new(&server->loop, section->socket, section->socket_mode, error);
    server->sockets[server->socket_count++] =
        (struct server_socket){listener, &server->clients, tenant};
    return listener;
}

// Each tenant gets an account and its socket. The models of the configuration share one account.
static bool add_sockets_and_accounts(struct server *server, struct error *error) {
    const struct config *config = server->config;
    struct client_set *clients = &server->clients;
    server->sockets = allocate(1 + config->named.count, sizeof *server->sockets);
    if (!add_socket(server, &config->cld, NULL, error)) return false;
    for (size_t i = 0; i < config->named.count; i++) {
        const struct section *section = &config->named.items[i];
        if (section->kind == SECTION_TENANT) {
            struct account *tenant =
                accounts_add(&clients->accounts, section->name, &section->policy);
            if (!add_socket(server, section, tenant, error)) return false;
        } else if (section->kind == SECTION_MODEL && !clients->preload_account) {
            clients->preload_account =
                accounts_add(&clients->accounts, "(daemon)", &unlimited_policy);
            clients->preload_account->administrator = true;
        }
    }
    return true;
}

static void handle_signals(struct server *server) {
    static const int numbers[LENGTH(server->signals)] = {SIGTERM, SIGINT, SIGHUP};
    for (size_t i = 0; i < LENGTH(numbers); i++) {
        uv_signal_init(&server->loop, &server->signals[i]);
        server->signals[i].data = server;
        uv_signal_start(&server->signals[i], on_signal, numbers[i]);
    }
    signal(SIGPIPE, SIG_IGN); // The reader of the log may leave.
    signal(SIGXFSZ, SIG_IGN); // Remote clients choose the sizes of memfds.
}

static bool start(struct server *server, struct error *error) {
    const struct section *settings = &server->config->cld;
    handle_signals(server);
    server->clients = (struct client_set){&server->loop, server->config, &server->workers,
                                          &server->feed, dispatch_frame};
    client_set_start(&server->clients);
    systemd_start(&server->systemd, &server->loop);
    uv_timer_init(&server->loop, &server->drain);
    server->drain.data = server;
    descriptors_raise_limit();

    return add_sockets_and_accounts(server, error) &&
           gateway_listen(&server->gateway, &server->loop, settings, error) &&
           make_cache_dir(settings->workers.cache_dir, error) &&
           discovery_start(&server->discovery, &server->loop, settings->exclude_devices, on_devices,
                           server, error);
}

int server_main(const struct config *config) {
    struct server server = {.config = config};
    struct error error = {0};
    int result = uv_loop_init(&server.loop);
    if (result < 0) {
        log_error("cannot make an event loop: %s", uv_strerror(result));
        return EXIT_FAILURE;
    }
    if (!start(&server, &error)) fail(&server, &error);
    uv_run(&server.loop, UV_RUN_DEFAULT);

    uv_loop_close(&server.loop);
    client_set_deinit(&server.clients);
    worker_pool_deinit(&server.workers);
    reloaded_config_free(server.reloaded);
    free(server.sockets);
    return server.exit_status;
}
