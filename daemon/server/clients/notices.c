#include "daemon/server/clients/notices.h"

#include <inttypes.h>

#include "daemon/base/log.h"
#include "daemon/server/clients/names.h"
#include "daemon/server/clients/placement.h"
#include "daemon/server/clients/submissions.h"
#include "daemon/server/workers/peer_copy.h"

static bool awaits(const struct object *object, enum object_kind kind, uint32_t device) {
    return object && object->unanswered && object->kind == kind && object->device == device;
}

// The table cannot tell: a program's handle is free for reuse before its Loaded has come.
static struct object *find_loading(struct connection *connection, uint32_t device,
                                   uint32_t handle) {
    struct object *object;
    TAILQ_FOREACH (object, &connection->objects.unanswered, unanswered_order)
        if (object->handle == handle && awaits(object, OBJECT_PROGRAM, device)) return object;
    return NULL;
}

static bool deliver(struct connection *connection, uint32_t device, Cld__Reply *reply,
                    const struct frame *frame) {
    if (reply->body_case == CLD__REPLY__BODY_LOADED) {
        struct object *program = find_loading(connection, device, reply->loaded->handle);
        if (program) placement_loaded(connection, program, reply->loaded);
        return program != NULL;
    }
    if (reply->body_case != CLD__REPLY__BODY_COMPLETION) return false;
    struct object *job = objects_at(&connection->objects, reply->completion->handle);
    if (!awaits(job, OBJECT_JOB, device)) return false;
    submission_complete(connection, job, reply->completion, frame);
    return true;
}

// The jobs that came with the load fail, and the next one tries again.
static void retry_load(struct connection *connection, uint32_t device, uint32_t handle) {
    struct object *program = objects_at(&connection->objects, handle);
    if (program && program->kind == OBJECT_PROGRAM && !program->unanswered)
        placement_withdraw(connection, program, DEVICE_BIT(device));
}

bool answers_take(struct connection *connection, uint32_t device, Cld__Notice *notice,
                  const struct frame *frame) {
    bool asked =
        notice->failed_load || (notice->reply && deliver(connection, device, notice->reply, frame));
    if (notice->failed_load) retry_load(connection, device, notice->failed_load);
    connection_throttle(connection);
    return asked;
}

static void take_usage(struct server *server, uint32_t device, const Cld__Notice *notice) {
    for (size_t i = 0; i < notice->n_clients; i++) {
        struct connection *connection = connection_find(server, notice->clients[i]->id);
        if (!connection) continue;
        connection->device_ns += notice->clients[i]->device_ns;
        connection->devices[device].memory = notice->clients[i]->memory;
    }
    for (size_t i = 0; i < notice->n_accounts; i++) {
        struct account *account = server->accounts.all.items[notice->accounts[i]->id - 1];
        account->device_ns += notice->accounts[i]->device_ns;
        account->device_memory[device] = notice->accounts[i]->memory;
        if (account->private_clients && account->policy.limits[RESOURCE_DEVICE_MEMORY] < LIMIT_AUTO)
            order_new_terms(server, account, device);
    }
}

static void on_notice(struct supervisor *supervisor, Cld__Notice *notice,
                      const struct frame *frame) {
    struct server *server = supervisor->owner;
    take_usage(server, supervisor->device, notice);
    struct connection *connection = connection_find(server, notice->client);
    if (!connection) ferries_complete(server, supervisor, notice, frame);
    else if (!answers_take(connection, supervisor->device, notice, frame))
        log_error("the worker of device %" PRIu32 " answered what nobody asked",
                  supervisor->device);
}

static void on_ready(struct supervisor *supervisor) {
    struct server *server = supervisor->owner;
    FEED(&server->feed, "worker.ready", {"device", .number = supervisor->device},
         {"restarts", .number = supervisor->restarts});
}

static void on_drained(struct supervisor *supervisor) {
    struct server *server = supervisor->owner;
    for (size_t i = 0; i < server->connection_count; i++) {
        if (server->connections[i]->identity.own) continue;
        server->connections[i]->devices[supervisor->device].order_backlog = 0;
        connection_throttle(server->connections[i]);
    }
}

void answers_give_up(struct connection *connection, uint32_t device, struct error *error) {
    struct object *next = TAILQ_FIRST(&connection->objects.unanswered);
    while (next) {
        struct object *object = next;
        next = TAILQ_NEXT(object, unanswered_order);
        if (awaits(object, OBJECT_JOB, device)) submission_lose(connection, object, error);
        else if (awaits(object, OBJECT_PROGRAM, device))
            placement_fail_load(connection, object, error);
    }
    connection_throttle(connection);
}

static void on_lost(struct supervisor *supervisor) {
    struct server *server = supervisor->owner;
    struct error error = {0};
    error_set(&error, CLD_DEVICE_LOST, "the worker of device %" PRIu32 " (%s) died",
              supervisor->device, server->inventory->entries[supervisor->device]->device->name);
    FEED(&server->feed, "worker.lost", {"device", .number = supervisor->device});
    // All forget the old worker first, since what follows can send orders to the new one.
    for (size_t i = 0; i < server->accounts.all.count; i++)
        server->accounts.all.items[i]->device_memory[supervisor->device] = 0;
    for (size_t i = 0; i < server->connection_count; i++)
        if (!server->connections[i]->identity.own)
            placement_forget(server->connections[i], supervisor->device);
    ferries_fail(server, supervisor, &error);
    for (size_t i = 0; i < server->connection_count; i++)
        if (!server->connections[i]->identity.own)
            answers_give_up(server->connections[i], supervisor->device, &error);
    names_restore(server, supervisor->device);
}

static void on_blame(struct supervisor *supervisor, const struct digest *program,
                     uint64_t account) {
    struct server *server = supervisor->owner;
    suspects_blame(&server->suspects, program, server->accounts.all.items[account - 1]);
}

const struct supervisor_handlers answer_handlers = {on_notice, on_ready, on_drained, on_lost,
                                                    on_blame};
