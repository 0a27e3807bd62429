#include "daemon/server/requests.h"

#include <inttypes.h>

#include "daemon/server/descriptors.h"
#include "daemon/server/placement.h"
#include "daemon/server/reports.h"
#include "daemon/server/submissions.h"
#include "proto/unpack.h"

// Closes the connection if the handle cannot be had.
static struct object *create(struct connection *connection, enum object_kind kind,
                             uint32_t handle) {
    struct object *object = objects_add(&connection->objects, kind, handle);
    if (!object)
        connection_refuse(connection, CLD_INVALID, "handle %" PRIu32 " is %s", handle,
                          objects_at(&connection->objects, handle) ? "in use" : "out of range");
    return object;
}

static void release(struct connection *connection, uint32_t handle) {
    struct object *object = objects_at(&connection->objects, handle);
    if (!object || object->released) return;
    placement_withdraw(connection, object);
    objects_release(&connection->objects, object);
}

static bool check_device(const struct server *server, uint32_t device, struct error *error) {
    return device < server->device_count ||
           error_set(error, CLD_INVALID, "there is no device %" PRIu32 ": the last is %" PRIu32,
                     device, server->device_count - 1);
}

static void serve_hello(struct connection *connection, Cld__Request *request, struct frame *frame) {
    (void)frame;
    if (request->hello->version == 0) {
        connection_refuse(connection, CLD_UNSUPPORTED, "this daemon speaks protocol 1, not 0");
        return;
    }
    connection_welcome(connection);
    reports_send_welcome(connection, MIN(request->hello->version, PROTOCOL_VERSION));
}

static bool check_load(const struct server *server, const Cld__Load *load,
                       const struct frame *frame, struct error *error) {
    if (!load->graph) return error_set(error, CLD_INVALID, "the request has no graph");
    if (!protobuf_c_enum_descriptor_get_value(&cld__precision__descriptor, (int)load->precision))
        return error_set(error, CLD_UNSUPPORTED, "unknown precision %d", (int)load->precision);
    if (!protobuf_c_enum_descriptor_get_value(&cld__matmul__descriptor, (int)load->matmul))
        return error_set(error, CLD_UNSUPPORTED, "unknown matmul choice %d", (int)load->matmul);
    for (size_t i = 0; i < frame->fd_count; i++)
        if (!descriptor_check_blob(frame->fds[i], error)) return false;
    return check_device(server, load->device, error);
}

static void serve_load(struct connection *connection, Cld__Request *request, struct frame *frame) {
    Cld__Load *load = request->load;
    struct object *program = create(connection, OBJECT_PROGRAM, load->handle);
    if (!program) return;
    program->device = load->device;
    program->request_bytes = frame->size;
    program->program.load = load;
    request->load = NULL;

    struct error error = {0};
    if (!check_load(connection->server, load, frame, &error) ||
        !objects_keep_fds(&connection->objects, program, frame, &error) ||
        !placement_ensure(connection, program, load->device, &error))
        placement_fail_load(connection, program, &error);
}

static void serve_new_tensor(struct connection *connection, Cld__Request *request,
                             struct frame *frame) {
    (void)frame;
    Cld__NewTensor *wanted = request->new_tensor;
    struct object *tensor = create(connection, OBJECT_TENSOR, wanted->handle);
    if (!tensor) return;
    struct error error = {0};
    if (!check_device(connection->server, wanted->device, &error)) {
        objects_fail(&connection->objects, tensor, error.status, error.message);
        return;
    }
    tensor->device = wanted->device;
    tensor->sent_to = DEVICE_BIT(tensor->device);
    connection_order(connection, tensor->device, ORDER(NEW_TENSOR, .new_tensor = wanted), NULL, 0);
}

static void serve_share(struct connection *connection, Cld__Request *request, struct frame *frame) {
    struct object *shared = create(connection, OBJECT_SHARED, request->share->handle);
    if (!shared) return;
    shared->shared.size = request->share->size;
    struct error error = {0};
    if (frame->fd_count != 1)
        error_set(&error, CLD_INVALID, "shared memory needs one descriptor, but came with %zu",
                  frame->fd_count);
    else if (descriptor_check_shared(frame->fds[0], shared->shared.size, &error))
        objects_keep_fds(&connection->objects, shared, frame, &error);
    if (error.status != CLD_OK)
        objects_fail(&connection->objects, shared, error.status, error.message);
}

static void serve_submit(struct connection *connection, Cld__Request *request,
                         struct frame *frame) {
    struct object *job = create(connection, OBJECT_JOB, request->submit->handle);
    if (!job) return;
    objects_await_answer(&connection->objects, job, frame->size);
    submission_start(connection, job, request->submit);
}

static void serve_cancel(struct connection *connection, Cld__Request *request,
                         struct frame *frame) {
    (void)frame;
    struct object *job = objects_at(&connection->objects, request->cancel->job);
    if (job && job->kind == OBJECT_JOB && job->unanswered)
        submission_abort(connection, job, "the client cancelled the job");
}

static void serve_query(struct connection *connection, Cld__Request *request, struct frame *frame) {
    (void)request, (void)frame;
    reports_send_report(connection);
}

static const struct handler {
    void (*serve)(struct connection *connection, Cld__Request *request, struct frame *frame);
    bool takes_fds;
} handlers[] = {
    [CLD__REQUEST__BODY_HELLO] = {serve_hello},
    [CLD__REQUEST__BODY_LOAD] = {serve_load, .takes_fds = true},
    [CLD__REQUEST__BODY_NEW_TENSOR] = {serve_new_tensor},
    [CLD__REQUEST__BODY_SHARE] = {serve_share, .takes_fds = true},
    [CLD__REQUEST__BODY_SUBMIT] = {serve_submit},
    [CLD__REQUEST__BODY_CANCEL] = {serve_cancel},
    [CLD__REQUEST__BODY_QUERY] = {serve_query},
};

static bool check_protocol(const struct connection *connection, const Cld__Request *request,
                           const struct frame *frame, struct error *error) {
    if (!request) return error_set(error, CLD_INVALID, "a frame is not a well-formed Request");
    if ((request->body_case == CLD__REQUEST__BODY_HELLO) == connection->welcomed)
        return error_set(error, CLD_INVALID, "Hello must be the first request, and come once");
    // Its sender would wait for an answer for ever.
    if (request->body_case == CLD__REQUEST__BODY__NOT_SET && request->base.n_unknown_fields)
        return error_set(error, CLD_UNSUPPORTED, "this daemon knows no request number %" PRIu32,
                         request->base.unknown_fields[0].tag);
    if (frame->fd_count && !handlers[request->body_case].takes_fds)
        return error_set(error, CLD_INVALID, "descriptors came with a request that takes none");
    return true;
}

void request_serve(struct connection *connection, struct frame *frame) {
    Cld__Request *request = message_unpack(&cld__request__descriptor, frame->bytes, frame->size);
    struct error error = {0};
    if (check_protocol(connection, request, frame, &error)) {
        const struct handler *handler = &handlers[request->body_case];
        for (size_t i = 0; i < request->n_release; i++) release(connection, request->release[i]);
        if (handler->serve) handler->serve(connection, request, frame);
    } else {
        connection_refuse(connection, error.status, "%s", error.message);
    }
    message_free(request);
}
