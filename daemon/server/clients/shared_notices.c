#include "daemon/server/clients/shared_notices.h"

#include <inttypes.h>

#include "daemon/base/log.h"
#include "daemon/server/clients/notices.h"
#include "daemon/server/clients/placement.h"

static void record_usage(struct client_set *clients, uint32_t device, const Cld__Notice *notice) {
    for (size_t i = 0; i < notice->n_clients; i++) {
        struct connection *connection = connection_find(clients, notice->clients[i]->id);
        if (!connection) continue;
        connection->device_ns += notice->clients[i]->device_ns;
        connection->devices[device].memory = notice->clients[i]->memory;
    }
    for (size_t i = 0; i < notice->n_accounts; i++) {
        struct account *account = accounts_by_id(&clients->accounts, notice->accounts[i]->id);
        account->device_ns += notice->accounts[i]->device_ns;
        account->device_memory[device] = notice->accounts[i]->memory;
        if (account->private_clients && account_limits_device_memory(account))
            client_set_send_limits(clients, account, device);
    }
}

static void log_long_wait(const struct connection *connection, uint32_t device,
                          const Cld__Reply *reply) {
    if (reply && reply->body_case == CLD__REPLY__BODY_PROGRESS && reply->progress->first)
        log_info("client %" PRIu64 " (%s) waits for device %" PRIu32 " to plan and compile",
                 connection->identity.id, connection->label, device);
}

// A published program is held by its name, which is no connection. A client that is not reading
// keeps its memfd.
static void take_weight_file(struct client_set *clients, struct connection *connection,
                             Cld__WeightFile *file, int fd) {
    struct program_object *program =
        connection ? as_program(handles_at(&connection->handles, file->program)) : NULL;
    if (program && program->stored && !program->opened_by_name &&
        stored_program_move_to_file(program->stored, file, fd) && connection->takes_weight_files &&
        !endpoint_backlog(connection->endpoint))
        connection_reply(connection, REPLY(0, WEIGHT_FILE, .weight_file = file), &fd, 1);
    struct stored_program *published;
    if (!connection)
        LIST_FOREACH (published, &clients->names.programs, link)
            stored_program_move_to_file(published, file, fd);
}

static void on_notice(struct supervisor *supervisor, Cld__Notice *notice,
                      const struct frame *frame) {
    struct client_set *clients = supervisor->owner;
    record_usage(clients, supervisor->device, notice);
    struct connection *connection = connection_find(clients, notice->client);
    if (notice->reply && notice->reply->body_case == CLD__REPLY__BODY_WEIGHT_FILE) {
        take_weight_file(clients, connection, notice->reply->weight_file, frame->fds[0]);
        return;
    }
    if (connection) log_long_wait(connection, supervisor->device, notice->reply);
    if (!connection) notices_deliver_to_peer_copy(clients, supervisor, notice, frame);
    else if (!notices_deliver(connection, supervisor->device, notice, frame))
        log_error("the worker of device %" PRIu32 " answered what nobody asked",
                  supervisor->device);
}

static void on_ready(struct supervisor *supervisor) {
    struct client_set *clients = supervisor->owner;
    FEED(clients->feed, "worker.ready", {"device", .number = supervisor->device},
         {"restarts", .number = supervisor->restarts});
}

static void on_drained(struct supervisor *supervisor) {
    struct client_set *clients = supervisor->owner;
    for (size_t i = 0; i < clients->connection_count; i++) {
        struct connection *connection = clients->connections[i];
        if (connection->private_workers) continue;
        connection->devices[supervisor->device].order_backlog = 0;
        connection_throttle(connection);
    }
}

static void on_lost(struct supervisor *supervisor) {
    struct client_set *clients = supervisor->owner;
    uint32_t device = supervisor->device;
    struct error error = {0};
    error_set(&error, CLD_DEVICE_LOST, "the worker of device %" PRIu32 " (%s) died", device,
              worker_pool_device(clients->workers, device)->name);
    FEED(clients->feed, "worker.lost", {"device", .number = device});
    // Every client forgets the old worker first, since later steps send orders to its successor.
    for (size_t i = 0; i < clients->accounts.all.count; i++)
        clients->accounts.all.items[i]->device_memory[device] = 0;
    for (size_t i = 0; i < clients->connection_count; i++)
        if (!clients->connections[i]->private_workers)
            placement_forget_worker(clients->connections[i], device);
    notices_lose_peer_copies(clients, supervisor, &error);
    for (size_t i = 0; i < clients->connection_count; i++)
        if (!clients->connections[i]->private_workers)
            notices_lose_pending(clients->connections[i], device, &error);
    names_restore(&clients->names, device);
}

static void on_faulted(struct supervisor *supervisor, const struct digest *program,
                       uint64_t account) {
    struct client_set *clients = supervisor->owner;
    quarantine_note_fault(&clients->workers->quarantine, program,
                          accounts_by_id(&clients->accounts, account));
}

const struct supervisor_handlers shared_worker_handlers = {on_notice, on_ready, on_drained, on_lost,
                                                           on_faulted};
