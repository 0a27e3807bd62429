#include "daemon/server/clients/placement.h"
#include <inttypes.h>

bool placement_check_device(const struct server *server, uint32_t device, struct error *error) {
    return device < server->device_count ||
           error_set(error, CLD_INVALID, "there is no device %" PRIu32 ": the last is %" PRIu32,
                     device, server->device_count - 1);
}

static bool send_program(struct connection *connection, struct object *program, uint32_t device) {
    const struct source *source = program->program.source;
    Cld__Order order = order_to_load(source, program->handle);
    if (!connection_order(connection, device, &order, source->fds, source->fd_count)) return false;
    if (!source->loaded)
        objects_await_answer(&connection->objects, program, program->request_bytes);
    return true;
}

static bool send_shared(struct connection *connection, struct object *shared, uint32_t device) {
    Cld__Share share = CLD__SHARE__INIT;
    share.handle = shared->handle;
    share.size = shared->shared.size;
    return connection_order(connection, device, ORDER(SHARE, .share = &share), &shared->shared.fd,
                            1);
}

bool placement_ensure(struct connection *connection, struct object *object, uint32_t device,
                      struct error *error) {
    if (object->sent_to & DEVICE_BIT(device)) return true;
    bool sent = object->kind == OBJECT_PROGRAM ? send_program(connection, object, device)
                                               : send_shared(connection, object, device);
    if (!sent) return error_set(error, CLD_BUSY, "the daemon is out of descriptors");
    object->sent_to |= DEVICE_BIT(device);
    return true;
}

uint64_t placement_choices(const struct object *program) {
    const struct source *source = program->program.source;
    return source->loaded ? source->devices : DEVICE_BIT(program->device);
}

uint32_t placement_least_loaded(const struct identity *client, uint64_t devices) {
    uint32_t best = 0;
    uint64_t least = UINT64_MAX;
    for (uint32_t device = 0; device < client->server->device_count; device++) {
        const struct supervisor *supervisor = identity_supervisor(client, device);
        uint64_t load =
            supervisor->jobs +
            (supervisor->state == WORKER_READY || client->own ? 0 : (uint64_t)UINT32_MAX);
        if (!(devices & DEVICE_BIT(device)) || load >= least) continue;
        best = device;
        least = load;
    }
    return best;
}

void placement_withdraw(struct connection *connection, struct object *object, uint64_t devices) {
    for (uint32_t device = 0; device < connection->server->device_count; device++)
        if (object->sent_to & devices & DEVICE_BIT(device))
            connection_order(connection, device, ORDER(RELEASE, .release = object->handle), NULL,
                             0);
    object->sent_to &= ~devices;
}

void placement_forget(struct connection *connection, uint32_t device) {
    struct objects *objects = &connection->objects;
    ID_MAP_FOREACH(struct object, object, &objects->by_handle) {
        if (!(object->sent_to & DEVICE_BIT(device))) continue;
        object->sent_to &= ~DEVICE_BIT(device);
        if (object->kind == OBJECT_TENSOR)
            objects_fail(objects, object, CLD_DEVICE_LOST,
                         "the tensor was lost when its device's worker died");
    }
    connection->identity.known_to &= ~DEVICE_BIT(device);
    connection->devices[device].memory = 0;
}

void placement_loaded(struct connection *connection, struct object *program, Cld__Loaded *loaded) {
    loaded->handle = program->handle;
    loaded->device = program->device;
    connection_reply(connection, REPLY(program->request_id, LOADED, .loaded = loaded), NULL, 0);
    if (loaded->status == CLD__STATUS__STATUS_OK) {
        FEED_CLIENT(connection, "program.loaded", {"device", .number = program->device},
                    {"bytes", .number = program->program.source->bytes});
        // Only a name needs more than the digest, and a private worker's program can have none.
        Cld__Loaded least = CLD__LOADED__INIT;
        least.digest = (ProtobufCBinaryData){MIN(loaded->digest.len, sizeof(struct digest)),
                                             loaded->digest.data};
        if (!program->program.source->loaded)
            source_accept(program->program.source, connection->identity.own ? &least : loaded);
    } else {
        FEED_CLIENT(connection, "program.refused",
                    {"status", status_word((cld_status)loaded->status)},
                    {"message", loaded->message});
        placement_withdraw(connection, program, ALL_DEVICES);
        objects_fail(&connection->objects, program, (cld_status)loaded->status, loaded->message);
    }
    if (program->unanswered) objects_take_answer(&connection->objects, program);
}

void placement_fail_load(struct connection *connection, struct object *program,
                         struct error *error) {
    Cld__Loaded loaded = CLD__LOADED__INIT;
    loaded.status = (Cld__Status)error->status;
    loaded.message = error->message;
    placement_loaded(connection, program, &loaded);
}
