#include "daemon/server/requests/dispatch.h"

#include <inttypes.h>

#include "daemon/base/headroom.h"
#include "daemon/server/clients/names.h"
#include "daemon/server/clients/placement.h"
#include "daemon/server/clients/submissions.h"
#include "daemon/server/io/descriptors.h"
#include "daemon/server/requests/reports.h"
#include "daemon/server/requests/uploads.h"
#include "proto/types.h"
#include "proto/unknown.h"
#include "proto/unpack.h"

// Closes the connection if the handle cannot be had.
static struct object *create(struct connection *connection, enum object_kind kind,
                             uint32_t handle) {
    struct error error = {0};
    if (!footprint_can_bear_object(connection, &error)) {
        connection_refuse(connection, error.status, "%s", error.message);
        return NULL;
    }
    struct object *object = objects_add(&connection->objects, kind, handle);
    if (object) object->request_id = connection->request_id;
    else
        connection_refuse(connection, CLD_INVALID, "handle %" PRIu32 " is %s", handle,
                          objects_at(&connection->objects, handle) ? "in use" : "out of range");
    return object;
}

static void release(struct connection *connection, uint32_t handle) {
    struct object *object = objects_at(&connection->objects, handle);
    if (!object || object->released) return;
    if (object->tensor.published) names_forget_tensors(connection, object);
    placement_withdraw(connection, object, ALL_DEVICES);
    objects_release(&connection->objects, object);
}

static bool take_slot(struct connection *connection, struct object *object, struct error *error) {
    object->slot = charge_new(connection->identity.account, RESOURCE_HANDLES, 1, NULL, error);
    return object->slot;
}

// For a program or shared memory, whose `bytes` lie in the frame and behind its descriptors. The
// client has filled those already, so they need no more memory, but they count as held.
static bool admit(struct connection *connection, struct object *object, uint64_t bytes,
                  const char *what, struct error *error) {
    objects_weigh(&connection->objects, object, bytes);
    return footprint_admit(connection, 0, false, what, error);
}

static bool admit_fds(struct connection *connection, struct object *object,
                      const struct frame *frame, struct error *error) {
    return (!frame->fd_count ||
            footprint_admit_descriptors(&connection->server->accounts, connection->identity.account,
                                        frame->fd_count, error)) &&
           objects_admit_fds(&connection->objects, object, frame, error);
}

static void serve_hello(struct connection *connection, Cld__Request *request, struct frame *frame) {
    (void)frame;
    if (request->hello->version == 0) {
        connection_refuse(connection, CLD_UNSUPPORTED, "this daemon speaks protocol 1, not 0");
        return;
    }
    if (request->hello->weight > MAX_WEIGHT) {
        connection_refuse(connection, CLD_INVALID, "a weight is at most %d", MAX_WEIGHT);
        return;
    }
    if (connection_welcome(connection, request->hello))
        reports_send_welcome(connection, MIN(request->hello->version, PROTOCOL_VERSION));
}

static bool check_load(const struct connection *connection, const Cld__Load *load,
                       const struct frame *frame, struct error *error) {
    const struct server *server = connection->server;
    if (!load->graph) return error_set(error, CLD_INVALID, "the request has no graph");
    if (load->graph->n_sources && !connection->identity.own)
        return error_set(error, CLD_DENIED,
                         "OpenCL C is for clients that asked for " OWN_KERNELS
                         " when they connected");
    for (size_t i = 0; i < load->n_more_devices; i++)
        if (!placement_check_device(server, load->more_devices[i], error)) return false;
    for (size_t i = 0; i < frame->fd_count; i++)
        if (!descriptor_check_blob(frame->fds[i], error)) return false;
    return placement_check_device(server, load->device, error);
}

static struct source *find_source(struct connection *connection, struct object *program,
                                  Cld__Request *request, struct frame *frame, struct error *error) {
    Cld__Load *load = request->load;
    if (!connection_takes_more(connection, error)) return NULL;
    if (*load->name) return names_open_program(connection, load, error);
    if (!uploads_attach_blobs(connection, load, frame, error) ||
        !check_load(connection, load, frame, error) ||
        !admit_fds(connection, program, frame, error))
        return NULL;
    request->load = NULL;
    struct source *source = source_new(connection->identity.account, load, frame);
    for (size_t i = 0; i < load->n_blobs; i++)
        source->blobs[i] = buffer_ref(objects_at(&connection->objects, load->blobs[i])->buffer);
    return source;
}

// The program pays for them from here on, and no worker hears of them.
static void release_blobs(struct connection *connection, Cld__Load *load) {
    for (size_t i = 0; i < load->n_blobs; i++) {
        const struct object *blob = objects_at(&connection->objects, load->blobs[i]);
        if (blob && blob->kind == OBJECT_BLOB) release(connection, load->blobs[i]);
    }
    load->n_blobs = 0;
}

static void serve_load(struct connection *connection, Cld__Request *request, struct frame *frame) {
    Cld__Load *load = request->load;
    struct object *program = create(connection, OBJECT_PROGRAM, load->handle);
    if (!program) return;
    struct error error = {0};
    struct source *source = program->program.source =
        find_source(connection, program, request, frame, &error);
    if (source) {
        program->device = source->load->device;
        program->request_bytes = frame->size;
        program->memory = source_charge(source, connection->identity.account, &error);
    }
    release_blobs(connection, load);
    if (!source || !take_slot(connection, program, &error) ||
        !admit(connection, program, source->bytes, "the program", &error) ||
        !placement_ensure(connection, program, program->device, &error))
        placement_fail_load(connection, program, &error);
    else if (source->loaded) placement_loaded(connection, program, source->loaded);
}

// The tensor keeps paying for the memory, which may be released first.
static bool map_tensor(struct connection *connection, struct object *tensor,
                       const Cld__NewTensor *wanted, struct error *error) {
    if (connection->remote)
        return error_set(error, CLD_UNSUPPORTED, "a tensor on another machine cannot be mapped");
    struct object *shared =
        objects_find(&connection->objects, OBJECT_SHARED, wanted->shared, error);
    if (!shared) return false;
    if (shared->status) return error_set(error, shared->status, "%s", shared->message);
    tensor->memory = charge_ref(shared->memory);
    return placement_ensure(connection, shared, wanted->device, error);
}

static void serve_new_tensor(struct connection *connection, Cld__Request *request,
                             struct frame *frame) {
    (void)frame;
    Cld__NewTensor *wanted = request->new_tensor;
    struct object *tensor = create(connection, OBJECT_TENSOR, wanted->handle);
    if (!tensor) return;
    struct error error = {0};
    if (wanted->n_dims > MAX_WIRE_RANK)
        error_set(&error, CLD_UNSUPPORTED, "the tensor has %zu dimensions; the limit is %d",
                  wanted->n_dims, MAX_WIRE_RANK);
    if (!placement_check_device(connection->server, wanted->device, &error) ||
        !take_slot(connection, tensor, &error) ||
        (wanted->shared && !map_tensor(connection, tensor, wanted, &error))) {
        objects_fail(&connection->objects, tensor, error.status, error.message);
        return;
    }
    tensor->device = wanted->device;
    tensor->sent_to = DEVICE_BIT(tensor->device);
    tensor->tensor.request = wanted;
    request->new_tensor = NULL;
    connection_order(connection, tensor->device, ORDER(NEW_TENSOR, .new_tensor = wanted), NULL, 0);
}

static void serve_share(struct connection *connection, Cld__Request *request, struct frame *frame) {
    struct object *shared = create(connection, OBJECT_SHARED, request->share->handle);
    if (!shared) return;
    uint64_t size = shared->shared.size = request->share->size;
    struct error error = {0};
    if (connection->remote) uploads_make_shared(connection, shared, frame, &error);
    else if (frame->fd_count != 1)
        error_set(&error, CLD_INVALID, "shared memory needs one descriptor, but came with %zu",
                  frame->fd_count);
    else descriptor_check_shared(frame->fds[0], size, &error);
    if (!connection->remote)
        shared->memory =
            charge_new(connection->identity.account, RESOURCE_HOST_MEMORY, size, NULL, &error);
    if (take_slot(connection, shared, &error) &&
        admit(connection, shared, size, "the shared memory", &error) &&
        admit_fds(connection, shared, frame, &error))
        shared->shared.fd = frame->fds[--frame->fd_count];
    else objects_fail(&connection->objects, shared, error.status, error.message);
}

static void serve_new_blob(struct connection *connection, Cld__Request *request,
                           struct frame *frame) {
    (void)frame;
    struct object *blob = create(connection, OBJECT_BLOB, request->new_blob->handle);
    if (!blob) return;
    struct error error = {0};
    Cld__Outcome outcome = CLD__OUTCOME__INIT;
    if (take_slot(connection, blob, &error) &&
        uploads_make_blob(connection, blob, request->new_blob, &error))
        outcome.whole = buffer_is_whole(blob->buffer);
    else objects_fail(&connection->objects, blob, error.status, error.message);
    outcome.status = (Cld__Status)error.status;
    outcome.message = error.message;
    connection_reply(connection, REPLY(connection->request_id, OUTCOME, .outcome = &outcome), NULL,
                     0);
}

static void serve_write(struct connection *connection, Cld__Request *request, struct frame *frame) {
    (void)frame;
    uploads_write(connection, request->write);
}

static void serve_submit(struct connection *connection, Cld__Request *request,
                         struct frame *frame) {
    struct object *job = create(connection, OBJECT_JOB, request->submit->handle);
    if (!job) return;
    objects_await_answer(&connection->objects, job, frame->size);
    submission_start(connection, job, request->submit);
    request->submit = NULL;
}

static void serve_cancel(struct connection *connection, Cld__Request *request,
                         struct frame *frame) {
    (void)frame;
    struct object *job = objects_at(&connection->objects, request->cancel->job);
    if (job && job->kind == OBJECT_JOB && job->unanswered)
        submission_abort(connection, job, CLD_CANCELLED, "the client cancelled the job");
}

static void serve_signal(struct connection *connection, Cld__Request *request,
                         struct frame *frame) {
    (void)frame;
    struct object *job = objects_at(&connection->objects, request->signal->job);
    if (job) submission_signal(connection, job);
}

static void serve_query(struct connection *connection, Cld__Request *request, struct frame *frame) {
    (void)request, (void)frame;
    reports_send_report(connection);
}

static void send_outcome(struct connection *connection, struct error *error,
                         const struct entry *entry) {
    struct arena arena = {0};
    Cld__Outcome outcome = CLD__OUTCOME__INIT;
    outcome.status = (Cld__Status)error->status;
    outcome.message = error->message;
    if (entry && !error->status) outcome.entry = entry_describe(entry, &arena);
    connection_reply(connection, REPLY(connection->request_id, OUTCOME, .outcome = &outcome), NULL,
                     0);
    arena_deinit(&arena);
}

static void serve_publish(struct connection *connection, Cld__Request *request,
                          struct frame *frame) {
    (void)frame;
    struct error error = {0};
    names_publish(connection, request->publish, &error);
    send_outcome(connection, &error, NULL);
}

static void serve_unpublish(struct connection *connection, Cld__Request *request,
                            struct frame *frame) {
    (void)frame;
    struct error error = {0};
    names_unpublish(connection, request->unpublish, &error);
    send_outcome(connection, &error, NULL);
}

static void serve_open_tensor(struct connection *connection, Cld__Request *request,
                              struct frame *frame) {
    (void)frame;
    struct object *tensor = create(connection, OBJECT_TENSOR, request->open_tensor->handle);
    if (!tensor) return;
    struct error error = {0};
    const struct entry *entry = names_open_tensor(connection, request->open_tensor, &error);
    struct charge *mapped = entry ? entry->tensor->memory : NULL;
    struct account *account = connection->identity.account;
    if (mapped)
        tensor->memory = mapped->account == account ? charge_ref(mapped)
                                                    : charge_new(account, RESOURCE_HOST_MEMORY,
                                                                 mapped->amount, NULL, &error);
    if (entry && take_slot(connection, tensor, &error)) {
        tensor->device = entry->tensor->device;
        tensor->sent_to = DEVICE_BIT(tensor->device);
        tensor->tensor.read_only = entry->access != CLD__ACCESS__ACCESS_WRITE &&
                                   entry->holder.account != connection->identity.account;
        Cld__Adopt adopt = {PROTOBUF_C_MESSAGE_INIT(&cld__adopt__descriptor), tensor->handle,
                            entry->connection->identity.id, entry->tensor->handle};
        connection_order(connection, tensor->device, ORDER(ADOPT, .adopt = &adopt), NULL, 0);
    } else {
        objects_fail(&connection->objects, tensor, error.status, error.message);
    }
    send_outcome(connection, &error, entry);
}

// Requests that this daemon does not know in full. Each fails in the way that its sender expects of
// any failure, and takes the handle that it would have taken.

static void fail_with_outcome(struct connection *connection, Cld__Request *request,
                              struct error *error) {
    (void)request;
    send_outcome(connection, error, NULL);
}

static bool create_failed(struct connection *connection, enum object_kind kind, uint32_t handle,
                          const struct error *error) {
    struct object *object = create(connection, kind, handle);
    if (object) objects_fail(&connection->objects, object, error->status, error->message);
    return object;
}

static void fail_load(struct connection *connection, Cld__Request *request, struct error *error) {
    struct object *program = create(connection, OBJECT_PROGRAM, request->load->handle);
    if (!program) return;
    release_blobs(connection, request->load);
    placement_fail_load(connection, program, error);
}

static void fail_new_tensor(struct connection *connection, Cld__Request *request,
                            struct error *error) {
    create_failed(connection, OBJECT_TENSOR, request->new_tensor->handle, error);
}

static void fail_share(struct connection *connection, Cld__Request *request, struct error *error) {
    create_failed(connection, OBJECT_SHARED, request->share->handle, error);
}

static void fail_submit(struct connection *connection, Cld__Request *request, struct error *error) {
    struct object *job = create(connection, OBJECT_JOB, request->submit->handle);
    if (!job) return;
    objects_await_answer(&connection->objects, job, 0);
    submission_fail(connection, job, error);
}

static void fail_open_tensor(struct connection *connection, Cld__Request *request,
                             struct error *error) {
    if (create_failed(connection, OBJECT_TENSOR, request->open_tensor->handle, error))
        send_outcome(connection, error, NULL);
}

static void fail_new_blob(struct connection *connection, Cld__Request *request,
                          struct error *error) {
    if (create_failed(connection, OBJECT_BLOB, request->new_blob->handle, error))
        send_outcome(connection, error, NULL);
}

// The target fails too, or a job that is already on its way would read stale bytes.
static void fail_write(struct connection *connection, Cld__Request *request, struct error *error) {
    struct object *target = objects_at(&connection->objects, request->write->handle);
    if (target && (target->kind == OBJECT_SHARED || target->kind == OBJECT_BLOB))
        objects_fail(&connection->objects, target, error->status, error->message);
    send_outcome(connection, error, NULL);
}

static const struct handler {
    void (*serve)(struct connection *connection, Cld__Request *request, struct frame *frame);
    // Takes the place of `serve` for a request with a part that this daemon does not know.
    void (*fail)(struct connection *connection, Cld__Request *request, struct error *error);
    bool takes_fds, remote_only;
} handlers[] = {
    [CLD__REQUEST__BODY__NOT_SET] = {NULL, fail_with_outcome},
    [CLD__REQUEST__BODY_HELLO] = {serve_hello},
    [CLD__REQUEST__BODY_LOAD] = {serve_load, fail_load, .takes_fds = true},
    [CLD__REQUEST__BODY_NEW_TENSOR] = {serve_new_tensor, fail_new_tensor},
    [CLD__REQUEST__BODY_SHARE] = {serve_share, fail_share, .takes_fds = true},
    [CLD__REQUEST__BODY_SUBMIT] = {serve_submit, fail_submit},
    [CLD__REQUEST__BODY_CANCEL] = {serve_cancel, fail_with_outcome},
    [CLD__REQUEST__BODY_SIGNAL] = {serve_signal, fail_with_outcome},
    [CLD__REQUEST__BODY_QUERY] = {serve_query, fail_with_outcome},
    [CLD__REQUEST__BODY_PUBLISH] = {serve_publish, fail_with_outcome},
    [CLD__REQUEST__BODY_UNPUBLISH] = {serve_unpublish, fail_with_outcome},
    [CLD__REQUEST__BODY_OPEN_TENSOR] = {serve_open_tensor, fail_open_tensor},
    [CLD__REQUEST__BODY_NEW_BLOB] = {serve_new_blob, fail_new_blob, .remote_only = true},
    [CLD__REQUEST__BODY_WRITE] = {serve_write, fail_write, .remote_only = true},
};

// A Hello may have unknown fields, since its sender cannot know the daemon's version yet.
static bool check_known(const Cld__Request *request, struct error *error) {
    struct unknown_part unknown;
    if (request->body_case == CLD__REQUEST__BODY_HELLO ||
        !message_find_unknown(&request->base, &unknown))
        return true;
    if (request->body_case == CLD__REQUEST__BODY__NOT_SET)
        return error_set(error, CLD_UNSUPPORTED,
                         "this daemon, of release " CLD_RELEASE
                         ", knows no request number %" PRIu32,
                         request->base.unknown_fields[0].tag);
    return error_set(error, CLD_UNSUPPORTED, "this daemon, of release " CLD_RELEASE ", knows no %s",
                     unknown.description);
}

// A newer daemon may take descriptors with a request that this one does not know in full.
static bool check_protocol(const struct connection *connection, const Cld__Request *request,
                           const struct frame *frame, bool is_known, struct error *error) {
    if ((request->body_case == CLD__REQUEST__BODY_HELLO) == connection->welcomed)
        return error_set(error, CLD_INVALID, "Hello must be the first request, and come once");
    if (frame->fd_count && is_known && !handlers[request->body_case].takes_fds)
        return error_set(error, CLD_INVALID, "descriptors came with a request that takes none");
    if (handlers[request->body_case].remote_only && !connection->remote)
        return error_set(error, CLD_INVALID, "NewBlob and Write are for clients over TLS");
    return true;
}

static bool opens_what_is_coming(const struct connection *connection, const Cld__Request *request) {
    return request->body_case == CLD__REQUEST__BODY_LOAD &&
           preloads_will_publish(&connection->server->preloads, request->load->name) &&
           !names_find(connection, request->load->owner, request->load->name);
}

static void serve_body(struct connection *connection, Cld__Request *taken, struct frame *frame) {
    connection->parked = opens_what_is_coming(connection, taken) ? taken : NULL;
    if (connection->parked) return;
    if (handlers[taken->body_case].serve)
        handlers[taken->body_case].serve(connection, taken, frame);
    message_free(taken);
}

static void serve_request(struct connection *connection, Cld__Request *taken, struct frame *frame) {
    struct error unknown = {0}, violation = {0};
    bool is_known = check_known(taken, &unknown);
    if (!check_protocol(connection, taken, frame, is_known, &violation)) {
        connection_refuse(connection, violation.status, "%s", violation.message);
        message_free(taken);
        return;
    }
    for (size_t i = 0; i < taken->n_release; i++) release(connection, taken->release[i]);
    if (is_known) {
        serve_body(connection, taken, frame);
    } else {
        handlers[taken->body_case].fail(connection, taken, &unknown);
        message_free(taken);
    }
}

void request_serve(struct connection *connection, struct frame *frame) {
    // A worker unpacks it too, and cannot refuse to.
    size_t most = frame->size > MAX_HELLO_BYTES ? headroom_max_transient() : SIZE_MAX;
    Cld__Request *request =
        message_unpack_within(&cld__request__descriptor, frame->bytes, frame->size, most);
    if (!request) {
        connection_refuse(
            connection, CLD_INVALID,
            "a frame is not a well-formed Request, or takes too much memory to unpack");
        return;
    }
    connection->request_id = request->id;
    serve_request(connection, request, frame);
    connection->request_id = 0;
}

// From the end, since a connection may close.
void requests_unpark(struct server *server) {
    for (size_t i = server->connection_count; i--;) {
        struct connection *connection = server->connections[i];
        if (!connection->parked) continue;
        connection->request_id = connection->parked->id;
        serve_body(connection, connection->parked, &(struct frame){0});
        connection->request_id = 0;
        connection_throttle(connection);
    }
}
