// Socket activation, readiness notices and the watchdog. Without systemd, these calls do nothing.
#pragma once

#include <uv.h>

#include "daemon/server/config/config.h"

struct systemd {
    uv_timer_t watchdog;
    int socket_count; // The sockets that systemd passed in.
};

void systemd_start(struct systemd *systemd, uv_loop_t *loop);
// The structure must last until the loop has run out.
void systemd_stop(struct systemd *systemd);

// The socket that systemd passed in for this section, or -1. A socket whose path is no tenant's is
// for [cld].
int systemd_socket(const struct systemd *systemd, const struct config *config,
                   const struct section *section);

void systemd_notify_ready(uint32_t device_count);
void systemd_notify_stopping(void);
