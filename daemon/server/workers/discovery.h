// Finds the devices, in a probe process, so that no driver is ever loaded into the server.
#pragma once

#include <uv.h>

#include "daemon/base/error.h"
#include "daemon/server/io/child.h"
#include "worker.pb-c.h"

// Takes ownership of `inventory`, which lists at least one device, best first. On an error,
// `inventory` is NULL.
typedef void discovery_handler(void *owner, Cld__Inventory *inventory, const struct error *error);

struct discovery {
    struct child *probe;
    struct endpoint *link;
    Cld__Inventory *inventory;
    char exit[128]; // How the probe ended.
    const char *excluded;
    discovery_handler *handler;
    void *owner;
};

// The handler runs once, unless this call fails or discovery_cancel comes first. `excluded` is
// NULL, or the setting exclude_devices.
bool discovery_start(struct discovery *discovery, uv_loop_t *loop, const char *excluded,
                     discovery_handler *handler, void *owner, struct error *error);
void discovery_cancel(struct discovery *discovery);
