#include "daemon/server/clients/private_notices.h"

#include <string.h>

#include "daemon/server/clients/notices.h"
#include "daemon/server/clients/placement.h"

static struct connection *connection_of(const struct supervisor *supervisor) {
    const struct private_workers *workers = supervisor->owner;
    return workers->owner;
}

// The server keeps a failure's message for as long as the failed handle, so its length is bounded.
static void truncate_message(const Cld__Reply *reply) {
    enum { LONGEST = sizeof((struct error){0}).message - 1 };
    char *message = reply->body_case == CLD__REPLY__BODY_LOADED       ? reply->loaded->message
                    : reply->body_case == CLD__REPLY__BODY_COMPLETION ? reply->completion->message
                                                                      : "";
    if (strlen(message) > LONGEST) message[LONGEST] = '\0';
}

// Whichever clients and accounts a notice names, its usage counts for this client alone. A worker
// that answers what nobody asked is killed.
static void on_notice(struct supervisor *supervisor, Cld__Notice *notice,
                      const struct frame *frame) {
    struct connection *connection = connection_of(supervisor);
    if (notice->reply) truncate_message(notice->reply);
    if (notice->n_accounts) {
        const Cld__Usage *usage = notice->accounts[0];
        connection->device_ns += usage->device_ns;
        connection->identity.account->device_ns += usage->device_ns;
        private_workers_set_memory(connection->private_workers, supervisor->device, usage->memory);
    }
    if (notice->client != connection->identity.id)
        notices_deliver_to_peer_copy(connection->clients, supervisor, notice, frame);
    else if (!notices_deliver(connection, supervisor->device, notice, frame))
        child_set_deadline(supervisor->worker, 0);
}

static void on_drained(struct supervisor *supervisor) {
    struct connection *connection = connection_of(supervisor);
    connection->devices[supervisor->device].order_backlog = 0;
    connection_throttle(connection);
}

static void on_lost(struct supervisor *supervisor) {
    struct connection *connection = connection_of(supervisor);
    uint32_t device = supervisor->device;
    struct error error = {0};
    error_set(&error, CLD_DEVICE_LOST, "this client's own worker on %s has ended: %s",
              worker_pool_device(connection->clients->workers, device)->name,
              supervisor->cause.message);
    FEED_CLIENT(connection, "private_worker.lost", {"device", .number = device},
                {"message", supervisor->cause.message});
    // The client forgets the worker first, so that no new limits are queued for it.
    placement_forget_worker(connection, device);
    private_workers_set_memory(connection->private_workers, device, 0);
    notices_lose_peer_copies(connection->clients, supervisor, &error);
    notices_lose_pending(connection, device, &error);
}

const struct supervisor_handlers private_worker_handlers = {
    .notice = on_notice, .drained = on_drained, .lost = on_lost};
