#include "daemon/server/workers/discovery.h"

#include <stdio.h>

#include "daemon/server/io/child_roles.h"
#include "daemon/server/workers/device_choice.h"
#include "proto/unpack.h"

// The probe's time limit. Many GPUs can take half a minute, and a driver that hangs takes far more.
enum { PROBE_MS = 140 * 1000 };

// Discovery is over once both the probe and its link have ended, in either order.
static void finish_if_over(struct discovery *discovery) {
    if (discovery->probe || discovery->link) return;
    Cld__Inventory *inventory = discovery->inventory;
    struct error error = {0};
    discovery->inventory = NULL;
    if (!inventory) {
        error_set(&error, CLD_INTERNAL,
                  "the process that lists the OpenCL devices %s; `clinfo` may show which driver in "
                  "/etc/OpenCL/vendors is at fault",
                  discovery->exit);
    } else if (inventory->n_entries == 0) {
        error_set(&error, CLD_UNSUPPORTED,
                  "no OpenCL device found. Install your GPU's OpenCL driver (nvidia-opencl-icd, "
                  "intel-opencl-icd or, for AMD, mesa-opencl-icd from 23.1 on), or pocl-opencl-icd "
                  "to run on the CPU");
    } else if (!choose_devices(inventory, discovery->excluded)) {
        error_set(&error, CLD_INVALID, "exclude_devices leaves out every device");
    }
    if (discovery->handler && error.status == CLD_OK) {
        discovery->handler(discovery->owner, inventory, NULL);
        return;
    }
    message_free(inventory);
    if (discovery->handler) discovery->handler(discovery->owner, NULL, &error);
}

static void on_ended(void *owner, const char *problem) {
    (void)problem;
    struct discovery *discovery = owner;
    endpoint_free(discovery->link);
    discovery->link = NULL;
    finish_if_over(discovery);
}

static void on_frame(void *owner, struct frame *frame) {
    struct discovery *discovery = owner;
    discovery->inventory = message_unpack(&cld__inventory__descriptor, frame->bytes, frame->size);
    on_ended(discovery, NULL);
}

static void on_probe_exit(void *owner, const char *how) {
    struct discovery *discovery = owner;
    discovery->probe = NULL;
    snprintf(discovery->exit, sizeof discovery->exit, "%s", how);
    finish_if_over(discovery);
}

bool discovery_start(struct discovery *discovery, uv_loop_t *loop, const char *excluded,
                     discovery_handler *handler, void *owner, struct error *error) {
    static const struct endpoint_handlers handlers = {.frame = on_frame, .ended = on_ended};
    struct error failure = {0};
    *discovery = (struct discovery){.excluded = excluded, .handler = handler, .owner = owner};
    discovery->link = endpoint_new(loop, &handlers, discovery);
    struct arena arena = {0};
    discovery->probe = child_start(loop, probe_command(&arena), discovery->link, on_probe_exit,
                                   discovery, &failure);
    arena_deinit(&arena);
    child_set_deadline(discovery->probe, PROBE_MS);
    return discovery->probe ||
           error_set(error, failure.status, "the process that lists the OpenCL devices %s",
                     failure.message);
}

void discovery_cancel(struct discovery *discovery) {
    discovery->handler = NULL;
    child_set_deadline(discovery->probe, 0);
    if (discovery->link) on_ended(discovery, NULL);
}
