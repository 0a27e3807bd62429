#include "daemon/server/server.h"

#include <errno.h>
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/server/answers.h"
#include "daemon/server/connection.h"
#include "daemon/server/descriptors.h"
#include "daemon/server/folders.h"
#include "daemon/server/listener.h"
#include "proto/unpack.h"

// Closes every handle. The loop runs out once the last child has exited.
static void stop(struct server *server) {
    if (uv_is_closing((uv_handle_t *)server->stop_signals)) return;
    listener_free(server->listener);
    discovery_cancel(&server->discovery);
    while (server->connection_count)
        connection_refuse(server->connections[server->connection_count - 1], CLD_DISCONNECTED,
                          "the daemon is stopping");
    for (uint32_t i = 0; i < server->device_count; i++) supervisor_stop(&server->supervisors[i]);
    for (size_t i = 0; i < LENGTH(server->stop_signals); i++) {
        int number = server->stop_signals[i].signum;
        uv_close((uv_handle_t *)&server->stop_signals[i], NULL);
        signal(number, SIG_IGN); // A shell often passes on a signal that we have had already.
    }
}

static void fail(struct server *server, const struct error *error) {
    log_error("%s", error->message);
    server->exit_status = EXIT_FAILURE;
    stop(server);
}

static void on_stop_signal(uv_signal_t *handle, int number) {
    (void)number;
    stop(handle->data);
}

static void on_client(void *owner, int fd) { connection_open(owner, fd); }

// The worker, its driver, the server and the client each take a processor while they poll, so
// there must be some to spare, and the kernels must need none.
static int32_t default_busy_wait(const Cld__Device *device) {
    enum { ENOUGH_PROCESSORS = 8, USUAL_US = 5000 };
    cpu_set_t usable;
    bool spare = device->kind != CLD__DEVICE_KIND__DEVICE_KIND_CPU &&
                 !sched_getaffinity(0, sizeof usable, &usable) &&
                 CPU_COUNT(&usable) >= ENOUGH_PROCESSORS;
    return spare ? USUAL_US : 0;
}

static void start_supervisor(struct server *server, uint32_t device) {
    const Cld__Inventory__Entry *entry = server->inventory->entries[device];
    struct supervisor *supervisor = &server->supervisors[device];
    *supervisor = (struct supervisor){.device = device,
                                      .settings = server->config->workers,
                                      .handlers = &answer_handlers,
                                      .owner = server};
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
    listener_start(server->listener, on_client, server);
    log_info("listening on %s", server->config->socket);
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

static bool start(struct server *server, struct error *error) {
    static const int numbers[LENGTH(server->stop_signals)] = {SIGTERM, SIGINT};
    for (size_t i = 0; i < LENGTH(numbers); i++) {
        uv_signal_init(&server->loop, &server->stop_signals[i]);
        server->stop_signals[i].data = server;
        uv_signal_start(&server->stop_signals[i], on_stop_signal, numbers[i]);
    }
    signal(SIGPIPE, SIG_IGN); // The reader of our log may leave.
    descriptors_raise_limit();
    server->started_ms = uv_now(&server->loop);
    uv_random(NULL, NULL, server->instance, sizeof server->instance, 0, NULL);

    server->listener = listener_new(&server->loop, server->config->socket, error);
    return server->listener && make_cache_dir(server->config->workers.cache_dir, error) &&
           discovery_start(&server->discovery, &server->loop, on_devices, server, error);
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
    free(server.connections);
    free(server.supervisors);
    message_free(server.inventory);
    return server.exit_status;
}
