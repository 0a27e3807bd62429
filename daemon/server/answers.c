#include "daemon/server/answers.h"

#include <inttypes.h>

#include "daemon/base/log.h"
#include "daemon/server/placement.h"
#include "daemon/server/submissions.h"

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

static void on_reply(struct supervisor *supervisor, uint64_t client, Cld__Reply *reply,
                     const struct frame *frame) {
    struct connection *connection = connection_find(supervisor->owner, client);
    if (!connection) return;
    if (!deliver(connection, supervisor->device, reply, frame))
        log_error("the worker of device %" PRIu32 " answered what nobody asked",
                  supervisor->device);
    connection_throttle(connection);
}

static void on_drained(struct supervisor *supervisor) {
    struct server *server = supervisor->owner;
    for (size_t i = 0; i < server->connection_count; i++) {
        server->connections[i]->order_backlog[supervisor->device] = 0;
        connection_throttle(server->connections[i]);
    }
}

static void fail_unanswered(struct connection *connection, uint32_t device, struct error *error) {
    struct object *next = TAILQ_FIRST(&connection->objects.unanswered);
    while (next) {
        struct object *object = next;
        next = TAILQ_NEXT(object, unanswered_order);
        if (awaits(object, OBJECT_JOB, device)) submission_fail(connection, object, error);
        else if (awaits(object, OBJECT_PROGRAM, device))
            placement_fail_load(connection, object, error);
    }
}

static void on_lost(struct supervisor *supervisor) {
    struct server *server = supervisor->owner;
    struct error error = {0};
    error_set(&error, CLD_DEVICE_LOST, "the worker of device %" PRIu32 " (%s) died",
              supervisor->device, server->inventory->entries[supervisor->device]->device->name);
    for (size_t i = 0; i < server->connection_count; i++) {
        fail_unanswered(server->connections[i], supervisor->device, &error);
        placement_forget(server->connections[i], supervisor->device);
    }
}

const struct supervisor_handlers answer_handlers = {on_reply, on_drained, on_lost};
