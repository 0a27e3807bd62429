#include "daemon/server/io/systemd.h"

#include <inttypes.h>
#include <systemd/sd-daemon.h>

// It comes from the loop, so it stops if the loop does.
static void on_watchdog(uv_timer_t *timer) {
    (void)timer;
    sd_notify(false, "WATCHDOG=1");
}

void service_start(struct service *service, uv_loop_t *loop) {
    service->socket_count = sd_listen_fds(true);
    uv_timer_init(loop, &service->watchdog);
    uint64_t microseconds;
    if (sd_watchdog_enabled(true, &microseconds) > 0)
        uv_timer_start(&service->watchdog, on_watchdog, 0, MAX(microseconds / 3000, 1));
}

void service_stop(struct service *service) { uv_close((uv_handle_t *)&service->watchdog, NULL); }

static bool listens_on(int fd, const char *path) {
    return sd_is_socket_unix(fd, SOCK_STREAM, true, path, 0) > 0;
}

static const struct section *owner_of(const struct config *config, int fd) {
    for (size_t i = 0; i < config->named.count; i++)
        if (config->named.items[i].kind == SECTION_TENANT && config->named.items[i].socket &&
            listens_on(fd, config->named.items[i].socket))
            return &config->named.items[i];
    return listens_on(fd, NULL) ? &config->cld : NULL;
}

int service_socket(const struct service *service, const struct config *config,
                   const struct section *section) {
    for (int fd = SD_LISTEN_FDS_START; fd < SD_LISTEN_FDS_START + service->socket_count; fd++)
        if (owner_of(config, fd) == section) return fd;
    return -1;
}

void service_is_ready(uint32_t device_count) {
    sd_notifyf(false, "READY=1\nSTATUS=Serving %" PRIu32 " device%s", device_count,
               device_count == 1 ? "" : "s");
}

void service_is_stopping(void) { sd_notify(false, "STOPPING=1"); }
