#include <poll.h>
#include <stdlib.h>

#include "daemon/device/device.h"
#include "daemon/worker/worker.h"
#include "proto/channel.h"

int probe_main(int link) {
    struct arena arena = {0};
    struct channel channel;
    Cld__Inventory inventory;
    channel_init(&channel, link);
    device_inventory(&arena, &inventory);
    bool sent = channel_queue(&channel, &inventory.base, NULL, 0);
    enum channel_result result = CHANNEL_CLOSED;
    while (sent && (result = channel_flush(&channel)) == CHANNEL_AGAIN)
        poll(&(struct pollfd){link, POLLOUT}, 1, -1);
    channel_deinit(&channel);
    arena_deinit(&arena);
    return result == CHANNEL_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
