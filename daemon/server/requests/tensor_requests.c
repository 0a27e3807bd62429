#include "daemon/server/requests/tensor_requests.h"

#include "daemon/server/clients/placement.h"
#include "daemon/server/requests/object_lifetime.h"
#include "proto/types.h"
#include "proto/unpack.h"

// NewTensor

// Places a tensor in shared memory. It keeps paying for that memory, which may be released first.
static bool map_tensor(struct connection *connection, struct tensor_object *tensor,
                       const Cld__NewTensor *wanted, struct error *error) {
    if (connection->remote)
        return error_set(error, CLD_UNSUPPORTED, "a tensor on another machine cannot be mapped");
    struct shared_object *shared =
        as_shared(handles_find(&connection->handles, OBJECT_SHARED, wanted->shared, error));
    if (!shared || !object_check(&shared->head, error)) return false;
    tensor->head.memory = charge_ref(shared->head.memory);
    return placement_send_shared(connection, shared, wanted->device, error);
}

void serve_new_tensor(struct connection *connection, Cld__Request *request, struct frame *frame) {
    (void)frame;
    Cld__NewTensor *wanted = request->new_tensor;
    struct tensor_object *tensor =
        as_tensor(create_object(connection, OBJECT_TENSOR, wanted->handle));
    if (!tensor) return;
    struct error error = {0};
    if (wanted->n_dims > MAX_WIRE_RANK)
        error_set(&error, CLD_UNSUPPORTED, "the tensor has %zu dimensions; the limit is %d",
                  wanted->n_dims, MAX_WIRE_RANK);
    if (!worker_pool_check_device(connection->clients->workers, wanted->device, &error) ||
        !admit_handle(connection, &tensor->head, &error) ||
        (wanted->shared && !map_tensor(connection, tensor, wanted, &error))) {
        handles_fail(&connection->handles, &tensor->head, error.status, error.message);
        return;
    }
    tensor->head.device = wanted->device;
    tensor->head.sent_to = DEVICE_BIT(wanted->device);
    tensor->request = message_copy(&wanted->base);
    connection_order(connection, wanted->device, ORDER(NEW_TENSOR, .new_tensor = wanted), NULL, 0);
}

void fail_new_tensor(struct connection *connection, Cld__Request *request, struct error *error) {
    create_failed_object(connection, OBJECT_TENSOR, request->new_tensor->handle, error);
}

// OpenTensor

// Gives the client a handle to a published tensor. If that tensor lies in shared memory, each
// account that holds it pays for the memory.
static bool adopt_tensor(struct connection *connection, struct tensor_object *tensor,
                         const struct name_entry *entry, struct error *error) {
    const struct object *published = &entry->tensor->head;
    struct account *account = connection->identity.account;
    struct charge *mapped = published->memory;
    if (mapped)
        tensor->head.memory = mapped->account == account ? charge_ref(mapped)
                                                         : charge_new(account, RESOURCE_HOST_MEMORY,
                                                                      mapped->amount, NULL, error);
    if (!admit_handle(connection, &tensor->head, error)) return false;
    tensor->head.device = published->device;
    tensor->head.sent_to = DEVICE_BIT(published->device);
    tensor->read_only =
        entry->access != CLD__ACCESS__ACCESS_WRITE && entry->holder.account != account;
    Cld__Adopt adopt = {PROTOBUF_C_MESSAGE_INIT(&cld__adopt__descriptor), tensor->head.handle,
                        entry->tensor_client_id, published->handle};
    connection_order(connection, published->device, ORDER(ADOPT, .adopt = &adopt), NULL, 0);
    return true;
}

void serve_open_tensor(struct connection *connection, Cld__Request *request, struct frame *frame) {
    (void)frame;
    struct tensor_object *tensor =
        as_tensor(create_object(connection, OBJECT_TENSOR, request->open_tensor->handle));
    if (!tensor) return;
    struct error error = {0};
    struct arena arena = {0};
    Cld__Outcome outcome = CLD__OUTCOME__INIT;
    const struct name_entry *entry = names_open_tensor(
        &connection->clients->names, &connection->identity, request->open_tensor, &error);
    if (entry && adopt_tensor(connection, tensor, entry, &error))
        outcome.entry = name_entry_describe(entry, &arena);
    else handles_fail(&connection->handles, &tensor->head, error.status, error.message);
    send_full_outcome(connection, &outcome, &error);
    arena_deinit(&arena);
}

void fail_open_tensor(struct connection *connection, Cld__Request *request, struct error *error) {
    if (create_failed_object(connection, OBJECT_TENSOR, request->open_tensor->handle, error))
        send_outcome(connection, error);
}
