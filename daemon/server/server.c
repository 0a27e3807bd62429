#include "daemon/server/server.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/base/processors.h"
#include "daemon/server/clients/connection.h"
#include "daemon/server/clients/names.h"
#include "daemon/server/clients/notices.h"
#include "daemon/server/clients/submissions.h"
#include "daemon/server/io/descriptors.h"
#include "daemon/server/io/listener.h"
#include "daemon/server/io/parent_folders.h"
#include "daemon/server/reload.h"
#include "proto/unpack.h"

static void close_doors(struct server *server) {
    while (server->door_count) listener_free(server->doors[--server->door_count].listener);
    preloads_stop(&server->preloads);
}

// Closes every handle. The loop runs out once the last child has exited.
static void stop(struct server *server) {
    if (uv_is_closing((uv_handle_t *)&server->drain)) return;
    uv_close((uv_handle_t *)&server->drain, NULL);
    close_doors(server);
    discovery_cancel(&server->discovery);
    while (server->connection_count)
        connection_refuse(server->connections[server->connection_count - 1], CLD_DISCONNECTED,
                          "the daemon is stopping");
    names_clear(server);
    buffers_stop(&server->buffers);
    gateway_stop(&server->gateway);
    feed_stop(&server->feed);
    service_stop(&server->service);
    for (uint32_t i = 0; i < server->device_count; i++) supervisor_stop(&server->supervisors[i]);
    for (size_t i = 0; i < LENGTH(server->signals); i++) {
        int number = server->signals[i].signum;
        uv_close((uv_handle_t *)&server->signals[i], NULL);
        signal(number, SIG_IGN); // A shell often passes on a signal that we have had already.
    }
}

static void on_drain(uv_timer_t *timer) {
    struct server *server = timer->data;
    bool waits = false;
    for (size_t i = 0; i < server->connection_count; i++)
        waits |= server->connections[i]->objects.unanswered_counts[OBJECT_JOB] ||
                 endpoint_backlog(server->connections[i]->endpoint);
    if (!waits || uv_now(&server->loop) > server->drain_until_ms) stop(server);
}

// Takes no more work, and stops once the clients have the results of what they had sent.
static void drain(struct server *server) {
    enum { STEP_MS = 10 };
    if (server->drain_until_ms) return;
    server->drain_until_ms = uv_now(&server->loop) + server->config->cld.drain_us / 1000;
    service_is_stopping();
    close_doors(server);
    for (size_t i = 0; i < server->connection_count; i++) {
        submissions_cancel_gates(server->connections[i]);
        connection_throttle(server->connections[i]);
    }
    uv_timer_start(&server->drain, on_drain, 0, STEP_MS);
}

static void fail(struct server *server, const struct error *error) {
    log_error("%s", error->message);
    server->exit_status = EXIT_FAILURE;
    stop(server);
}

static void on_signal(uv_signal_t *handle, int number) {
    struct server *server = handle->data;
    if (number == SIGHUP) reload_policies(server);
    else if (server->inventory) drain(server);
    else stop(server);
}

static void on_client(void *owner, int fd) {
    const struct door *door = owner;
    connection_open(door->server, fd, door->tenant);
}

static void on_remote_client(void *owner, int fd, const Cld__Arrival *arrival) {
    connection_open_remote(owner, fd, arrival);
}

// The worker, its driver, the server and the client each take a processor while they poll. To do so
// for long, there must be some to spare, and the kernels must need none.
static int32_t default_busy_wait(const Cld__Device *device) {
    enum { ENOUGH_PROCESSORS = 8, LONG_US = 5000, BRIEF_US = 200 };
    size_t processors = processor_count();
    if (processors < 2) return 0;
    bool spare =
        device->kind != CLD__DEVICE_KIND__DEVICE_KIND_CPU && processors >= ENOUGH_PROCESSORS;
    return spare ? LONG_US : BRIEF_US;
}

static void start_supervisor(struct server *server, uint32_t device) {
    const Cld__Inventory__Entry *entry = server->inventory->entries[device];
    struct supervisor *supervisor = &server->supervisors[device];
    *supervisor = (struct supervisor){.device = device,
                                      .settings = server->config->cld.workers,
                                      .handlers = &answer_handlers,
                                      .owner = server};
    supervisor->settings.icd_file = entry->icd_file;
    for (uint32_t other = 0; other < server->device_count; other++)
        supervisor->settings.host_sharers += server->inventory->entries[other]->shares_host_memory;
    supervisor->settings.platform_index = entry->platform_index;
    supervisor->settings.device_index = entry->device_index;
    if (supervisor->settings.busy_wait_us == BUSY_WAIT_AUTO)
        supervisor->settings.busy_wait_us = default_busy_wait(entry->device);
    entry->device->busy_wait_us = (uint32_t)supervisor->settings.busy_wait_us;
    log_info("device %" PRIu32 ": %s (%s)", device, entry->device->name, entry->device->platform);
    supervisor_start(supervisor, &server->loop);
}

static void on_devices(void *owner, Cld__Inventory *inventory, const struct error *error) {
    struct server *server = owner;
    if (!inventory) {
        fail(server, error);
        return;
    }
    if (inventory->n_entries > MAX_DEVICES)
        log_warning("using the best %d of %zu devices", MAX_DEVICES, inventory->n_entries);
    server->inventory = inventory;
    server->device_count = (uint32_t)MIN(inventory->n_entries, MAX_DEVICES);
    server->supervisors = allocate(server->device_count, sizeof *server->supervisors);
    for (uint32_t i = 0; i < server->device_count; i++) start_supervisor(server, i);
    const char *socket = listener_path(server->doors->listener);
    feed_start(&server->feed, &server->loop, socket);
    for (size_t i = 0; i < server->door_count; i++)
        listener_start(server->doors[i].listener, on_client, &server->doors[i]);
    gateway_start(&server->gateway, on_remote_client, server);
    log_info("listening on %s", socket);
    preloads_start(server, socket);
    service_is_ready(server->device_count);
}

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

static bool add_door(struct server *server, const struct section *section, struct account *tenant,
                     struct error *error) {
    if (!section->socket) return true;
    int passed = service_socket(&server->service, server->config, section);
    struct listener *listener =
        passed >= 0 ? listener_adopt(&server->loop, passed)
                    : listener_new(&server->loop, section->socket, section->socket_mode, error);
    server->doors[server->door_count++] = (struct door){server, listener, tenant};
    return listener;
}

static bool add_doors(struct server *server, struct error *error) {
    const struct config *config = server->config;
    server->doors = allocate(1 + config->named.count, sizeof *server->doors);
    bool good = add_door(server, &config->cld, NULL, error);
    for (size_t i = 0; good && i < config->named.count; i++) {
        const struct section *section = &config->named.items[i];
        if (section->kind == SECTION_TENANT)
            good =
                add_door(server, section,
                         accounts_add(&server->accounts, section->name, &section->policy), error);
        if (section->kind != SECTION_MODEL || server->own_account) continue;
        server->own_account = accounts_add(&server->accounts, "(daemon)", &open_policy);
        server->own_account->administrator = true;
    }
    return good;
}

static bool start(struct server *server, struct error *error) {
    static const int numbers[LENGTH(server->signals)] = {SIGTERM, SIGINT, SIGHUP};
    for (size_t i = 0; i < LENGTH(numbers); i++) {
        uv_signal_init(&server->loop, &server->signals[i]);
        server->signals[i].data = server;
        uv_signal_start(&server->signals[i], on_signal, numbers[i]);
    }
    signal(SIGPIPE, SIG_IGN); // The reader of our log may leave.
    signal(SIGXFSZ, SIG_IGN); // Remote clients choose the sizes of memfds.
    buffers_start(&server->buffers, &server->loop, server->config->cld.workers.keep_warm_us / 1000);
    service_start(&server->service, &server->loop);
    uv_timer_init(&server->loop, &server->drain);
    server->drain.data = server;
    descriptors_raise_limit();
    server->started_ms = uv_now(&server->loop);
    uv_random(NULL, NULL, server->instance, sizeof server->instance, 0, NULL);

    return add_doors(server, error) &&
           gateway_listen(&server->gateway, &server->loop, &server->config->cld, error) &&
           make_cache_dir(server->config->cld.workers.cache_dir, error) &&
           discovery_start(&server->discovery, &server->loop, server->config->cld.exclude_devices,
                           on_devices, server, error);
}

int server_main(const struct config *config) {
    struct server server = {.config = config, .strangers = {.tenant = "", .policy = open_policy}};
    TAILQ_INIT(&server.entries);
    struct error error = {0};
    int result = uv_loop_init(&server.loop);
    if (result < 0) {
        log_error("cannot make an event loop: %s", uv_strerror(result));
        return EXIT_FAILURE;
    }
    if (!start(&server, &error)) fail(&server, &error);
    uv_run(&server.loop, UV_RUN_DEFAULT);

    uv_loop_close(&server.loop);
    arena_deinit(&server.accounts.arena);
    arena_deinit(&server.preloads.arena);
    if (server.reloaded) config_deinit(server.reloaded);
    free(server.reloaded);
    free(server.doors);
    free(server.connections);
    free(server.supervisors);
    message_free(server.inventory);
    return server.exit_status;
}
