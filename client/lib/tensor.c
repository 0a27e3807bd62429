#include "client/lib/tensor.h"

#include <stdio.h>
#include <stdlib.h>

#include "client/lib/arguments.h"
#include "client/lib/client.h"
#include "client/lib/owner.h"
#include "client/lib/submit.h"
#include "proto/unpack.h"

static bool create(cld_tensor *tensor, cld_type type, cld_shape shape,
                   const cld_tensor_options *options) {
    cld_client *client = tensor->client;
    if (!connection_open(client, &tensor->error)) return false;
    const cld_device *device = devices_select(&client->devices, options->device, &tensor->error);
    if (!device) return false;
    tensor->device = device;
    Cld__NewTensor message = CLD__NEW_TENSOR__INIT;
    message.device = (uint32_t)device->index;
    message.type = (Cld__Type)type;
    message.n_dims = (size_t)shape.rank;
    message.dims = (int64_t *)shape.dims;
    message.resizable = tensor->resizable = options->resizable != 0;
    if (tensor->mapped && connection_is_remote(&client->connection))
        return error_set(&tensor->error, CLD_UNSUPPORTED,
                         "a tensor on another machine cannot be mapped");
    if (tensor->mapped && !shared_register(tensor->mapped, &tensor->error)) return false;
    if (tensor->mapped) message.shared = tensor->mapped->mapping->remote.handle;
    Cld__Request request = CLD__REQUEST__INIT;
    request.body_case = CLD__REQUEST__BODY_NEW_TENSOR;
    request.new_tensor = &message;
    return connection_create(client, &tensor->remote, &message.handle, &request, -1,
                             &tensor->error);
}

static cld_tensor *tensor_new(cld_client *client) {
    cld_tensor *tensor = client ? malloc(sizeof *tensor) : NULL;
    if (tensor) *tensor = (cld_tensor){.remote.kind = REMOTE_TENSOR, .client = client_ref(client)};
    return tensor;
}

static bool take_shape(cld_tensor *tensor, cld_type type, cld_shape shape) {
    size_t bytes;
    if (!measure_tensor("the tensor", NULL, type, shape, &bytes, &tensor->error)) return false;
    if (bytes > INLINE_DATA_LIMIT) tensor->remote.spill_size = bytes;
    tensor->type = type;
    for (; tensor->rank < shape.rank; tensor->rank++)
        tensor->dims[tensor->rank] = shape.dims[tensor->rank];
    return true;
}

static void open_by_name(cld_tensor *tensor, const char *owner, const char *name) {
    cld_client *client = tensor->client;
    struct arena arena = {.error = &tensor->error};
    Cld__OpenTensor message = CLD__OPEN_TENSOR__INIT;
    message.name = arena_text(&arena, name);
    message.owner = owner_parse(&arena, client, owner);
    Cld__Request request = CLD__REQUEST__INIT;
    request.body_case = CLD__REQUEST__BODY_OPEN_TENSOR;
    request.open_tensor = &message;
    client_lock(client);
    bool asked =
        tensor->error.status == CLD_OK && connection_open(client, &tensor->error) &&
        connection_create(client, &tensor->remote, &message.handle, &request, -1, &tensor->error);
    arena_deinit(&arena);
    Cld__Outcome *outcome =
        asked ? question_await(client, &cld__outcome__descriptor, &tensor->error) : NULL;
    const Cld__Entry *entry = outcome ? outcome->entry : NULL;
    if (entry && entry->n_devices &&
        take_shape(tensor, (cld_type)entry->type, (cld_shape){(int32_t)entry->n_dims, entry->dims}))
        tensor->device = devices_at(&client->devices, entry->devices[0]);
    client_unlock(client);
    message_free(outcome);
}

// A private worker runs its client's code, and must never hold another client's tensor. So the
// tensor is read through a second connection, and copied.
static cld_tensor *copy_published(cld_client *client, const char *owner, const char *name) {
    const struct connection *settings = &client->connection;
    cld_client *plain = cld_connect(
        CLD_CONNECT_OPTIONS(.socket = settings->socket, .label = settings->label,
                            .token = settings->token, .certificate = settings->files.certificate,
                            .key = settings->files.key, .authority = settings->files.authority));
    cld_tensor *original = cld_open_tensor_of(plain, owner, name), *copy;
    cld_job *job = cld_read(original, NULL, NULL);
    while (cld_wait(job, CLD_FOREVER) == CLD_INTERRUPTED) continue;
    const cld_result *read = cld_job_output(job, NULL);
    if (read) {
        char device[sizeof "2147483647"];
        snprintf(device, sizeof device, "%d", original->device->index);
        copy =
            cld_tensor_new(client, read->type, read->shape, CLD_TENSOR_OPTIONS(.device = device));
        cld_job *write =
            submit_copy(cld_in_tensor(copy), cld_host(read->type, read->shape, read->data));
        if (copy) error_inherit(&copy->error, ERROR_OF(write));
        cld_job_free(write);
    } else if ((copy = tensor_new(client))) {
        error_inherit(&copy->error, ERROR_OF(job));
    }
    cld_job_free(job);
    cld_tensor_free(original);
    cld_client_free(plain);
    return copy;
}

cld_tensor *cld_open_tensor(cld_client *client, const char *name) {
    return cld_open_tensor_of(client, NULL, name);
}

cld_tensor *cld_open_tensor_of(cld_client *client, const char *owner, const char *name) {
    if (client && client->connection.own_kernels) return copy_published(client, owner, name);
    cld_tensor *tensor = tensor_new(client);
    if (tensor) open_by_name(tensor, owner, name);
    return tensor;
}

cld_tensor *cld_tensor_new(cld_client *client, cld_type type, cld_shape shape,
                           const cld_tensor_options *options) {
    cld_tensor *tensor = tensor_new(client);
    if (!tensor || !take_shape(tensor, type, shape)) return tensor;
    cld_tensor_options known;
    if (!options_read(&known, sizeof known, options)) {
        error_set(&tensor->error, CLD_UNSUPPORTED, UNKNOWN_OPTION(cld_tensor_options));
        return tensor;
    }
    if (known.mapped) {
        tensor->mapped = cld_shared_new(client, (size_t)cld_shape_count(shape) * type_size(type));
        if (!error_inherit(&tensor->error, ERROR_OF(tensor->mapped))) return tensor;
    }
    client_lock(client);
    if (create(tensor, type, shape, &known)) connection_flush(client);
    client_unlock(client);
    return tensor;
}

void cld_tensor_free(cld_tensor *tensor) {
    if (!tensor) return;
    client_lock(tensor->client);
    handles_release(&tensor->client->handles, &tensor->remote);
    connection_send_releases(tensor->client);
    client_unlock(tensor->client);
    cld_shared_free(tensor->mapped);
    client_unref(tensor->client);
    error_deinit(&tensor->error);
    free(tensor);
}

static bool is_lost(const cld_tensor *tensor) {
    if (!tensor || tensor->error.status != CLD_OK) return false;
    client_lock(tensor->client);
    bool lost = !tensor->remote.handle;
    client_unlock(tensor->client);
    return lost;
}

cld_status cld_tensor_status(const cld_tensor *tensor) {
    return is_lost(tensor) ? CLD_DISCONNECTED : error_status(ERROR_OF(tensor));
}

const char *cld_tensor_error(const cld_tensor *tensor) {
    return is_lost(tensor) ? TENSOR_LOST : error_message(ERROR_OF(tensor));
}

cld_type cld_tensor_type(const cld_tensor *tensor) {
    return tensor && tensor->device ? tensor->type : 0;
}

cld_shape cld_tensor_shape(const cld_tensor *tensor) {
    return tensor ? cld_shape_of(tensor->rank, tensor->dims) : CLD_SCALAR;
}

const cld_device *cld_tensor_device(const cld_tensor *tensor) {
    return tensor ? tensor->device : NULL;
}

void *cld_tensor_data(const cld_tensor *tensor) {
    return tensor && tensor->error.status == CLD_OK ? cld_shared_data(tensor->mapped) : NULL;
}
