#include "client/lib/operands.h"

#include <sys/param.h>

#include "client/lib/arguments.h"
#include "client/lib/client.h"
#include "client/lib/targets.h"
#include "client/lib/tensor.h"
#include "client/lib/upload.h"
#include "proto/types.h"

// With this alignment, any device can use a staged input in place.
enum { STAGING_ALIGNMENT = 4096 };

struct operand {
    struct operand *next;
    enum operand_role role;
    const char *name;
    const cld_data *data;
    bool staged;
    Cld__Operand message;
    Cld__Region region; // Its size is the operand's, even if the operand lies elsewhere.
    Cld__View view;
};

static const char *role_name(const struct operand *operand) {
    if (operand->role == OPERAND_OUTPUT) return operand->name ? "output" : "the target";
    return operand->name ? "input" : "the source";
}

static bool refuse(struct operands *operands, const struct operand *operand, cld_status status,
                   const char *problem) {
    struct error *error = &operands->job->error;
    if (!operand->name) return error_set(error, status, "%s: %s", role_name(operand), problem);
    return error_set(error, status, "%s \"%s\": %s", role_name(operand), operand->name, problem);
}

static bool describe_layout(struct operands *operands, struct operand *operand, cld_type type) {
    const cld_data *data = operand->data;
    size_t bytes;
    if (!measure_tensor(role_name(operand), operand->name, type, data->shape, &bytes,
                        &operands->job->error))
        return false;
    operand->region.size = bytes;
    operand->message.type = (Cld__Type)type;
    operand->message.n_dims = (size_t)data->shape.rank;
    operand->message.dims = (int64_t *)data->shape.dims;
    return true;
}

static void place_in_region(struct operand *operand) {
    operand->message.place_case = CLD__OPERAND__PLACE_REGION;
    operand->message.region = &operand->region;
}

static bool place_inline(struct operands *operands, struct operand *operand) {
    size_t bytes = operand->region.size;
    uint8_t *elements = (uint8_t *)operand->data->elements;
    if (bytes && operand->data->strides) {
        elements = ARENA_NEW(&operands->arena, uint8_t, bytes);
        if (!elements) return false;
        gather_elements(elements, operand->data);
    }
    operand->staged = false;
    operand->message.place_case = CLD__OPERAND__PLACE_DATA;
    operand->message.data = (ProtobufCBinaryData){bytes, elements};
    return true;
}

static bool describe_host(struct operands *operands, struct operand *operand) {
    if (operand->role == OPERAND_OUTPUT)
        return refuse(operands, operand, CLD_INVALID,
                      "ordinary memory cannot be written to, except by way of cld_host_target");
    if (operand->region.size && !operand->data->elements)
        return refuse(operands, operand, CLD_INVALID, "its elements are NULL");
    if (operand->region.size <= INLINE_DATA_LIMIT) return place_inline(operands, operand);
    operand->staged = true;
    operand->region.offset = roundup(operands->staged_size, STAGING_ALIGNMENT);
    operands->staged_size = operand->region.offset + operand->region.size;
    place_in_region(operand);
    return true;
}

static bool check_owner(struct operands *operands, const struct operand *operand,
                        const cld_client *owner) {
    return owner == operands->job->client ||
           refuse(operands, operand, CLD_INVALID, "it belongs to another client");
}

static bool describe_shared(struct operands *operands, struct operand *operand) {
    const cld_shared *shared = operand->data->object;
    if (!error_inherit(&operands->job->error, ERROR_OF(shared)) ||
        !check_owner(operands, operand, shared->client))
        return false;
    uint64_t offset = operand->data->offset;
    if (offset > shared->size || operand->region.size > shared->size - offset)
        return refuse(operands, operand, CLD_INVALID,
                      "it reaches past the end of its shared memory");
    if (offset % type_size(operand->data->type))
        return refuse(operands, operand, CLD_INVALID,
                      "its offset is no multiple of the element size");
    operand->region.offset = offset;
    place_in_region(operand);
    return true;
}

static bool describe_rectangle(struct operands *operands, struct operand *operand) {
    const cld_data *data = operand->data;
    const cld_tensor *tensor = data->object;
    const int64_t *origin = data->elements;
    if (tensor->resizable)
        return refuse(operands, operand, CLD_INVALID,
                      "a resizable tensor has views, but no rectangles");
    if (data->shape.rank != tensor->rank || data->offset != (uint64_t)tensor->rank ||
        (tensor->rank && !origin))
        return refuse(operands, operand, CLD_INVALID,
                      "a rectangle and its origin have as many dimensions as the tensor");
    int64_t *strides = operand->view.strides = ARENA_NEW(&operands->arena, int64_t, MAX_WIRE_RANK);
    for (int64_t i = tensor->rank, stride = 1; strides && i--; stride *= tensor->dims[i]) {
        if (origin[i] < 0 || origin[i] > tensor->dims[i] - data->shape.dims[i])
            return refuse(operands, operand, CLD_INVALID,
                          "the rectangle reaches outside its tensor");
        operand->view.offset += (uint64_t)(origin[i] * stride);
        strides[i] = stride;
    }
    operand->view.n_strides = (size_t)tensor->rank;
    return strides;
}

static bool describe_tensor(struct operands *operands, struct operand *operand) {
    const cld_data *data = operand->data;
    const cld_tensor *tensor = data->object;
    operand->message.place_case = CLD__OPERAND__PLACE_TENSOR;
    if (!error_inherit(&operands->job->error, ERROR_OF(tensor)) ||
        !check_owner(operands, operand, tensor->client))
        return false;
    if (data->place == CLD_PLACE_TENSOR) return true;
    if (!describe_layout(operands, operand, tensor->type)) return false;
    operand->message.view = &operand->view;
    if (data->place == CLD_PLACE_RECTANGLE) return describe_rectangle(operands, operand);
    operand->view.offset = data->offset;
    operand->view.strides = (int64_t *)data->strides;
    operand->view.n_strides = data->strides ? (size_t)data->shape.rank : 0;
    return true;
}

static bool describe(struct operands *operands, struct operand *operand) {
    const cld_data *data = operand->data;
    if (is_in_tensor(data)) return describe_tensor(operands, operand);
    if (data->place == CLD_PLACE_TARGET)
        return refuse(operands, operand, CLD_INVALID,
                      "cld_host_target is for an output of a run, or the target of a copy");
    if (data->place != CLD_PLACE_HOST && data->place != CLD_PLACE_SHARED)
        return refuse(operands, operand, CLD_INVALID, "it has no data");
    if (!describe_layout(operands, operand, data->type)) return false;
    if (operand->role == OPERAND_SHAPE) return true;
    return data->place == CLD_PLACE_HOST ? describe_host(operands, operand)
                                         : describe_shared(operands, operand);
}

Cld__Operand *operands_add(struct operands *operands, enum operand_role role, const char *name,
                           const cld_data *data) {
    struct operand *operand = ARENA_NEW(&operands->arena, struct operand, 1);
    if (!operand) return NULL;
    *operand = (struct operand){operands->first,
                                role,
                                name,
                                data,
                                .message = CLD__OPERAND__INIT,
                                .region = CLD__REGION__INIT,
                                .view = CLD__VIEW__INIT};
    operands->first = operand;
    operand->message.name = arena_text(&operands->arena, name);
    return operand->message.name && describe(operands, operand) ? &operand->message : NULL;
}

bool operands_add_all(struct operands *operands, enum operand_role role, cld_bindings bindings,
                      Cld__Operand ***field, size_t *count) {
    *field = ARENA_NEW(&operands->arena, Cld__Operand *, bindings.count);
    if (!*field) return false;
    *count = 0;
    for (size_t i = 0; i < bindings.count; i++) {
        const cld_binding *binding = bindings.items ? &bindings.items[i] : NULL;
        if (!binding || !binding->name)
            return error_set(&operands->job->error, CLD_INVALID, "a binding has no name");
        if (role == OPERAND_OUTPUT && binding->data.place == CLD_PLACE_TARGET) {
            if (!targets_add(operands->job, binding->name, &binding->data)) return false;
            continue;
        }
        (*field)[*count] = operands_add(operands, role, binding->name, &binding->data);
        if (!(*field)[(*count)++]) return false;
    }
    return true;
}

bool operands_stage(struct operands *operands) {
    cld_job *job = operands->job;
    if (!operands->staged_size) return true;
    // When the pool has few buffers left, inputs go in the frame instead. The socket then also
    // holds a long pipeline back while the daemon is behind.
    if (pool_is_low(&job->client->pool) && operands->staged_size <= FRAME_MAX_SIZE / 2) {
        for (struct operand *operand = operands->first; operand; operand = operand->next)
            if (operand->staged && !place_inline(operands, operand)) return false;
        return true;
    }
    job->staging = pool_take(job->client, operands->staged_size, &job->error);
    if (!job->staging) return false;
    client_unlock(job->client);
    for (const struct operand *operand = operands->first; operand; operand = operand->next)
        if (operand->staged)
            gather_elements(job->staging->data + operand->region.offset, operand->data);
    client_lock(job->client);
    return true;
}

static bool keep_shared_output(cld_job *job, const struct operand *operand,
                               struct mapping *mapping) {
    const char *name = operand->name ? arena_text(&job->arena, operand->name) : NULL;
    struct shared_output *output = ARENA_NEW(&job->arena, struct shared_output, 1);
    if (!output || job->error.status != CLD_OK) return false;
    *output = (struct shared_output){job->shared_outputs, name, mapping, operand->region.offset,
                                     operand->region.size};
    job->shared_outputs = output;
    mapping->references++;
    return true;
}

static bool resolve(struct operands *operands, struct operand *operand) {
    cld_job *job = operands->job;
    if (operand->message.place_case == CLD__OPERAND__PLACE_TENSOR) {
        const cld_tensor *tensor = operand->data->object;
        operand->message.tensor = tensor->remote.handle;
        return tensor->remote.handle || refuse(operands, operand, CLD_DISCONNECTED, TENSOR_LOST);
    }
    if (operand->message.place_case != CLD__OPERAND__PLACE_REGION) return true;
    if (operand->staged) {
        operand->region.shared = job->staging->remote.handle;
        if (!operand->region.shared) return connection_lost(job->client, &job->error);
        return upload_input(job, job->staging, &operand->region);
    }
    cld_shared *shared = operand->data->object;
    if (!shared_register(shared, &job->error)) return false;
    operand->region.shared = shared->mapping->remote.handle;
    return (operand->role == OPERAND_INPUT || keep_shared_output(job, operand, shared->mapping)) &&
           (operand->role == OPERAND_OUTPUT ||
            upload_input(job, shared->mapping, &operand->region));
}

bool operands_resolve(struct operands *operands) {
    for (struct operand *operand = operands->first; operand; operand = operand->next)
        if (!resolve(operands, operand)) return false;
    return true;
}
