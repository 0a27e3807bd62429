#include "daemon/server/placement.h"

static bool send_program(struct connection *connection, struct object *program) {
    Cld__Load *load = program->program.load;
    if (!connection_order(connection, program->device, ORDER(LOAD, .load = load), program->fds,
                          program->fd_count))
        return false;
    objects_await_answer(&connection->objects, program, program->request_bytes);
    return true;
}

static bool send_shared(struct connection *connection, struct object *shared, uint32_t device) {
    Cld__Share share = CLD__SHARE__INIT;
    share.handle = shared->handle;
    share.size = shared->shared.size;
    return connection_order(connection, device, ORDER(SHARE, .share = &share), shared->fds, 1);
}

bool placement_ensure(struct connection *connection, struct object *object, uint32_t device,
                      struct error *error) {
    if (object->sent_to & DEVICE_BIT(device)) return true;
    bool sent = object->kind == OBJECT_PROGRAM ? send_program(connection, object)
                                               : send_shared(connection, object, device);
    if (!sent) return error_set(error, CLD_BUSY, "the daemon is out of descriptors");
    object->sent_to |= DEVICE_BIT(device);
    return true;
}

void placement_withdraw(struct connection *connection, struct object *object) {
    for (uint32_t device = 0; device < connection->server->device_count; device++)
        if (object->sent_to & DEVICE_BIT(device))
            connection_order(connection, device, ORDER(RELEASE, .release = object->handle), NULL,
                             0);
    object->sent_to = 0;
}

void placement_forget(struct connection *connection, uint32_t device) {
    struct objects *objects = &connection->objects;
    for (uint32_t handle = 0; handle < objects->capacity; handle++) {
        struct object *object = objects_at(objects, handle);
        if (!object || !(object->sent_to & DEVICE_BIT(device))) continue;
        object->sent_to &= ~DEVICE_BIT(device);
        if (object->kind == OBJECT_TENSOR)
            objects_fail(objects, object, CLD_DEVICE_LOST,
                         "the tensor was lost when its device's worker died");
    }
    connection->known_to &= ~DEVICE_BIT(device);
}

// The client hears of the first loading only. If a later one fails, the worker fails the jobs
// that came with it, and the next job tries again.
void placement_loaded(struct connection *connection, struct object *program, Cld__Loaded *loaded) {
    bool failed = loaded->status != CLD__STATUS__STATUS_OK;
    if (failed) placement_withdraw(connection, program);
    if (!program->program.announced) {
        program->program.announced = true;
        if (failed)
            objects_fail(&connection->objects, program, (cld_status)loaded->status,
                         loaded->message);
        connection_reply(connection, REPLY(LOADED, .loaded = loaded), NULL, 0);
    }
    if (program->unanswered) objects_take_answer(&connection->objects, program);
}

void placement_fail_load(struct connection *connection, struct object *program,
                         struct error *error) {
    Cld__Loaded loaded = CLD__LOADED__INIT;
    loaded.handle = program->handle;
    loaded.status = (Cld__Status)error->status;
    loaded.message = error->message;
    placement_loaded(connection, program, &loaded);
}
