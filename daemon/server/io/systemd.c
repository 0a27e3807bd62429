#include "daemon/server/io/systemd.h"

#include <inttypes.h>
#include <systemd/sd-daemon.h>

// The keep-alive is sent from the event loop, so systemd notices if the loop hangs.
static void on_watchdog(uv_timer_t *timer) {
    (void)timer;
    sd_notify(false, "WATCHDOG=1");
}

void systemd_start(struct systemd *systemd, uv_loop_t *loop) {
    systemd->socket_count = sd_listen_fds(true);
    uv_timer_init(loop, &systemd->watchdog);
    uint64_t microseconds;
    if (sd_watchdog_enabled(true, &microseconds) > 0)
        uv_timer_start(&systemd->watchdog, on_watchdog, 0, MAX(microseconds / 3000, 1));
}

void systemd_stop(struct systemd *systemd) { uv_close((uv_handle_t *)&systemd->watchdog, NULL); }

static bool listens_on(int fd, const char *path) {
    return sd_is_socket_unix(fd, SOCK_STREAM, true, path, 0) > 0;
}

static const struct section *section_of(const struct config *config, int fd) {
    for (size_t i = 0; i < config->named.count; i++)
        if (config->named.items[i].kind == SECTION_TENANT && config->named.items[i].socket &&
            listens_on(fd, config->named.items[i].socket))
            return &config->named.items[i];
    return listens_on(fd, NULL) ? &config->cld : NULL;
}

int systemd_socket(const struct systemd *systemd, const struct config *config,
                   const struct section *section) {
    for (int fd = SD_LISTEN_FDS_START; fd < SD_LISTEN_FDS_START + systemd->socket_count; fd++)
        if (section_of(config, fd) == section) return fd;
    return -1;
}

void systemd_notify_ready(uint32_t device_count) {
    sd_notifyf(false, "READY=1\nSTATUS=Serving %" PRIu32 " device%s", device_count,
               device_count == 1 ? "" : "s");
}

void systemd_notify_stopping(void) { sd_notify(false, "STOPPING=1"); }
