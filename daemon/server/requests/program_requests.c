#include "daemon/server/requests/program_requests.h"

#include <inttypes.h>

#include "daemon/server/clients/placement.h"
#include "daemon/server/io/descriptors.h"
#include "daemon/server/objects/blob_object.h"
#include "daemon/server/requests/object_lifetime.h"

// Puts a remote client's blobs into the frame, where a local client's would have come.
static bool attach_blobs(struct connection *connection, const Cld__Load *load, struct frame *frame,
                         struct error *error) {
    if (load->n_blobs > FRAME_MAX_FDS)
        return error_set(error, CLD_INVALID, "a Load can have %d blobs, not %zu", FRAME_MAX_FDS,
                         load->n_blobs);
    for (size_t i = 0; i < load->n_blobs; i++) {
        const struct blob_object *blob =
            as_blob(handles_find(&connection->handles, OBJECT_BLOB, load->blobs[i], error));
        if (!blob || !object_check(&blob->head, error)) return false;
        if (!remote_buffer_is_whole(blob->buffer))
            return error_set(error, CLD_INVALID,
                             "only %" PRIu64 " of a blob's %" PRIu64 " bytes were written",
                             blob->buffer->filled, blob->buffer->size);
        if (!remote_buffer_attach(blob->buffer, frame, error)) return false;
    }
    return true;
}

// A Load consumes its blobs: the program pays for their memory from now on, and no worker hears of
// their handles.
static void release_blobs(struct connection *connection, Cld__Load *load) {
    for (size_t i = 0; i < load->n_blobs; i++)
        if (as_blob(handles_at(&connection->handles, load->blobs[i])))
            release_handle(connection, load->blobs[i]);
    load->n_blobs = 0;
}

static bool check_load(const struct connection *connection, const Cld__Load *load,
                       const struct frame *frame, struct error *error) {
    const struct worker_pool *workers = connection->clients->workers;
    if (!load->graph) return error_set(error, CLD_INVALID, "the request has no graph");
    if (load->graph->n_sources && !connection->private_workers)
        return error_set(error, CLD_DENIED,
                         "OpenCL C is for clients that asked for " OWN_KERNELS
                         " when they connected");
    for (size_t i = 0; i < load->n_more_devices; i++)
        if (!worker_pool_check_device(workers, load->more_devices[i], error)) return false;
    for (size_t i = 0; i < frame->fd_count; i++)
        if (!descriptor_check_blob(frame->fds[i], error)) return false;
    return worker_pool_check_device(workers, load->device, error);
}

// Returns a new reference to the program that the request names or brings, or NULL on failure.
static struct stored_program *open_or_store(struct connection *connection, struct object *program,
                                            Cld__Request *request, struct frame *frame,
                                            struct error *error) {
    Cld__Load *load = request->load;
    if (!connection_admit_work(connection, error)) return NULL;
    if (*load->name)
        return names_open_program(&connection->clients->names, &connection->identity, load, error);
    if (!attach_blobs(connection, load, frame, error) ||
        !check_load(connection, load, frame, error) ||
        !admit_fds(connection, program, frame, error))
        return NULL;
    request->load = NULL;
    struct stored_program *stored = stored_program_new(connection->identity.account, load, frame);
    for (size_t i = 0; i < load->n_blobs; i++)
        stored->blobs[i] =
            remote_buffer_ref(as_blob(handles_at(&connection->handles, load->blobs[i]))->buffer);
    return stored;
}

void serve_load(struct connection *connection, Cld__Request *request, struct frame *frame) {
    Cld__Load *load = request->load;
    struct program_object *program =
        as_program(create_object(connection, OBJECT_PROGRAM, load->handle));
    if (!program) return;
    struct object *head = &program->head;
    program->opened_by_name = *load->name;
    struct error error = {0};
    struct stored_program *stored = program->stored =
        open_or_store(connection, head, request, frame, &error);
    if (stored) {
        head->device = stored->load->device;
        head->request_bytes = frame->size;
        head->memory = stored_program_charge(stored, connection->identity.account, &error);
    }
    release_blobs(connection, load);
    if (!stored || !admit_handle(connection, head, &error) ||
        !admit_bytes(connection, head, stored->bytes, "the program", &error) ||
        !placement_send_program(connection, program, head->device, &error))
        placement_fail_load(connection, program, &error);
    else if (stored->loaded) placement_finish_load(connection, program, stored->loaded);
}

void fail_load(struct connection *connection, Cld__Request *request, struct error *error) {
    struct program_object *program =
        as_program(create_object(connection, OBJECT_PROGRAM, request->load->handle));
    if (!program) return;
    release_blobs(connection, request->load);
    placement_fail_load(connection, program, error);
}
