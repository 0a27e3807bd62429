#include "daemon/server/clients/placement.h"

// Sending and withdrawing

static bool send_object(struct connection *connection, struct object *object, uint32_t device,
                        Cld__Order *order, const int *fds, size_t fd_count, struct error *error) {
    if (!connection_order(connection, device, order, fds, fd_count))
        return error_set(error, CLD_BUSY, "the daemon is out of descriptors");
    object->sent_to |= DEVICE_BIT(device);
    return true;
}

bool placement_send_program(struct connection *connection, struct program_object *program,
                            uint32_t device, struct error *error) {
    if (program->head.sent_to & DEVICE_BIT(device)) return true;
    const struct stored_program *stored = program->stored;
    Cld__Order order = order_to_load(stored, program->head.handle);
    if (!send_object(connection, &program->head, device, &order, stored->fds, stored->fd_count,
                     error))
        return false;
    if (!stored->loaded) handles_await_answer(&connection->handles, &program->head);
    return true;
}

bool placement_send_shared(struct connection *connection, struct shared_object *shared,
                           uint32_t device, struct error *error) {
    if (shared->head.sent_to & DEVICE_BIT(device)) return true;
    Cld__Share share = CLD__SHARE__INIT;
    share.handle = shared->head.handle;
    share.size = shared->size;
    return send_object(connection, &shared->head, device, ORDER(SHARE, .share = &share),
                       &shared->fd, 1, error);
}

void placement_withdraw(struct connection *connection, struct object *object, uint64_t devices) {
    for (uint32_t device = 0; device < connection->clients->workers->device_count; device++)
        if (object->sent_to & devices & DEVICE_BIT(device))
            connection_order(connection, device, ORDER(RELEASE, .release = object->handle), NULL,
                             0);
    object->sent_to &= ~devices;
}

void placement_forget_worker(struct connection *connection, uint32_t device) {
    struct handle_table *handles = &connection->handles;
    ID_MAP_FOREACH(struct object, object, &handles->by_handle) {
        if (!(object->sent_to & DEVICE_BIT(device))) continue;
        object->sent_to &= ~DEVICE_BIT(device);
        if (object->kind == OBJECT_TENSOR)
            handles_fail(handles, object, CLD_DEVICE_LOST,
                         "the tensor was lost when its device's worker died");
    }
    connection->identity.joined &= ~DEVICE_BIT(device);
    connection->devices[device].memory = 0;
}

// Choosing a device

uint64_t placement_choices(const struct program_object *program) {
    return program->stored->loaded ? program->stored->devices : DEVICE_BIT(program->head.device);
}

uint32_t placement_least_loaded(const struct identity *client, uint64_t devices) {
    uint32_t best = 0;
    uint64_t least = UINT64_MAX;
    for (uint32_t device = 0; device < client->pool->device_count; device++) {
        const struct supervisor *supervisor = &client->supervisors[device];
        // A shared worker that is down comes last. A private worker is down until it is needed.
        bool is_down = supervisor->state != SUPERVISOR_READY && !supervisor_is_private(supervisor);
        uint64_t load = supervisor->jobs + (is_down ? (uint64_t)UINT32_MAX : 0);
        if (!(devices & DEVICE_BIT(device)) || load >= least) continue;
        best = device;
        least = load;
    }
    return best;
}

// The outcome of a Load

// Only a published program needs more of the answer than the digest. A client with private workers
// cannot publish, so the rest of an untrusted answer is not kept.
static void keep_answer(const struct connection *connection, struct stored_program *stored,
                        const Cld__Loaded *loaded) {
    Cld__Loaded digest_only = CLD__LOADED__INIT;
    digest_only.digest =
        (ProtobufCBinaryData){MIN(loaded->digest.len, sizeof(struct digest)), loaded->digest.data};
    stored_program_accept(stored, connection->private_workers ? &digest_only : loaded);
}

void placement_finish_load(struct connection *connection, struct program_object *program,
                           Cld__Loaded *loaded) {
    cld_status status = (cld_status)loaded->status;
    loaded->handle = program->head.handle;
    loaded->device = program->head.device;
    connection_reply(connection, REPLY(program->head.request_id, LOADED, .loaded = loaded), NULL,
                     0);
    if (status == CLD_OK) {
        FEED_CLIENT(connection, "program.loaded", {"device", .number = program->head.device},
                    {"bytes", .number = program->stored->bytes});
        if (!program->stored->loaded) keep_answer(connection, program->stored, loaded);
        handles_succeed(&connection->handles, &program->head);
    } else {
        FEED_CLIENT(connection, "program.refused", {"status", status_word(status)},
                    {"message", loaded->message});
        placement_withdraw(connection, &program->head, ALL_DEVICES);
        handles_fail(&connection->handles, &program->head, status, loaded->message);
    }
}

void placement_fail_load(struct connection *connection, struct program_object *program,
                         struct error *error) {
    Cld__Loaded loaded = CLD__LOADED__INIT;
    loaded.status = (Cld__Status)error->status;
    loaded.message = error->message;
    placement_finish_load(connection, program, &loaded);
}
