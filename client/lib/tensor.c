#include "client/lib/tensor.h"

#include <stdlib.h>

#include "client/lib/arguments.h"
#include "client/lib/client.h"

static bool create(cld_tensor *tensor, cld_type type, cld_shape shape,
                   const cld_tensor_options *options) {
    cld_client *client = tensor->client;
    if (!connection_open(client, &tensor->error)) return false;
    const cld_device *device = devices_select(&client->devices, options->device, &tensor->error);
    if (!device) return false;
    Cld__NewTensor message = CLD__NEW_TENSOR__INIT;
    message.device = (uint32_t)device->index;
    message.type = (Cld__Type)type;
    message.n_dims = (size_t)shape.rank;
    message.dims = (int64_t *)shape.dims;
    message.resizable = options->resizable != 0;
    Cld__Request request = CLD__REQUEST__INIT;
    request.body_case = CLD__REQUEST__BODY_NEW_TENSOR;
    request.new_tensor = &message;
    return connection_create(client, &tensor->remote, &message.handle, &request, -1,
                             &tensor->error);
}

cld_tensor *cld_tensor_new(cld_client *client, cld_type type, cld_shape shape,
                           const cld_tensor_options *options) {
    cld_tensor *tensor = client ? malloc(sizeof *tensor) : NULL;
    if (!tensor) return NULL;
    *tensor = (cld_tensor){.remote.kind = REMOTE_TENSOR, .client = client_ref(client)};
    size_t bytes;
    if (!measure_tensor("the tensor", NULL, type, shape, &bytes, &tensor->error)) return tensor;
    if (bytes > INLINE_DATA_LIMIT) tensor->remote.spill_size = bytes;
    cld_tensor_options known;
    read_sized(&known, sizeof known, options);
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
