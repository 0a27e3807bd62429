// What the daemon and systemd tell each other. Without systemd, none of it does anything.
#pragma once

#include <uv.h>

#include "daemon/server/config/config.h"

struct service {
    uv_timer_t watchdog;
    int socket_count; // Of those that were passed in.
};

void service_start(struct service *service, uv_loop_t *loop);
// The service must last until the loop has run out.
void service_stop(struct service *service);

// The socket that was passed in for this section, or -1. The daemon's own is any that no tenant
// has.
int service_socket(const struct service *service, const struct config *config,
                   const struct section *section);

void service_is_ready(uint32_t device_count);
void service_is_stopping(void);
