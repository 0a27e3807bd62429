#include "daemon/server/requests/object_lifetime.h"

#include <inttypes.h>

#include "daemon/server/clients/placement.h"

struct object *create_object(struct connection *connection, enum object_kind kind,
                             uint32_t handle) {
    struct handle_table *handles = &connection->handles;
    struct error error = {0};
    if (!overhead_tolerates_handle(connection->identity.account, handles, &error)) {
        connection_refuse(connection, error.status, "%s", error.message);
        return NULL;
    }
    struct object *object = handles_add(handles, kind, handle);
    if (!object) {
        connection_refuse(connection, CLD_INVALID, "handle %" PRIu32 " is %s", handle,
                          handles_at(handles, handle) ? "in use" : "out of range");
        return NULL;
    }
    object->request_id = connection->request_id;
    return object;
}

bool create_failed_object(struct connection *connection, enum object_kind kind, uint32_t handle,
                          const struct error *error) {
    struct object *object = create_object(connection, kind, handle);
    if (!object) return false;
    handles_fail(&connection->handles, object, error->status, error->message);
    return true;
}

void release_handle(struct connection *connection, uint32_t handle) {
    struct object *object = handles_at(&connection->handles, handle);
    if (!object || object->released) return;
    const struct tensor_object *tensor = as_tensor(object);
    if (tensor && tensor->published)
        names_remove_tensors(&connection->clients->names, &connection->identity, tensor);
    placement_withdraw(connection, object, ALL_DEVICES);
    handles_release(&connection->handles, object);
}

bool admit_handle(struct connection *connection, struct object *object, struct error *error) {
    object->slot = charge_new(connection->identity.account, RESOURCE_HANDLES, 1, NULL, error);
    return object->slot;
}

bool admit_bytes(struct connection *connection, struct object *object, uint64_t bytes,
                 const char *what, struct error *error) {
    handles_count_bytes(&connection->handles, object, bytes);
    return connection_admit_memory(connection, 0, false, what, error);
}

bool admit_fds(struct connection *connection, struct object *object, const struct frame *frame,
               struct error *error) {
    return (!frame->fd_count || connection_admit_descriptors(connection, frame->fd_count, error)) &&
           handles_count_fds(&connection->handles, object, frame, error);
}
