#include "daemon/server/requests/memory_requests.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "daemon/server/io/descriptors.h"
#include "daemon/server/objects/blob_object.h"
#include "daemon/server/objects/shared_object.h"
#include "daemon/server/requests/object_lifetime.h"

// Share

static bool take_local_memory(struct connection *connection, struct shared_object *shared,
                              const struct frame *frame, struct error *error) {
    if (frame->fd_count != 1)
        return error_set(error, CLD_INVALID,
                         "shared memory needs one descriptor, but came with %zu", frame->fd_count);
    if (!descriptor_check_shared(frame->fds[0], shared->size, error)) return false;
    shared->head.memory =
        charge_new(connection->identity.account, RESOURCE_HOST_MEMORY, shared->size, NULL, error);
    return shared->head.memory;
}

// Puts a new memfd into the frame, as if the client had sent it.
static bool make_remote_memory(struct connection *connection, struct shared_object *shared,
                               struct frame *frame, struct error *error) {
    shared->buffer = remote_buffer_new(&connection->clients->buffers, connection->identity.account,
                                       shared->size, error);
    if (!shared->buffer) return false;
    shared->buffer->handle = shared->head.handle;
    return remote_buffer_attach(shared->buffer, frame, error);
}

void serve_share(struct connection *connection, Cld__Request *request, struct frame *frame) {
    struct shared_object *shared =
        as_shared(create_object(connection, OBJECT_SHARED, request->share->handle));
    if (!shared) return;
    shared->size = request->share->size;
    struct error error = {0};
    bool has_memory = connection->remote ? make_remote_memory(connection, shared, frame, &error)
                                         : take_local_memory(connection, shared, frame, &error);
    if (has_memory && admit_handle(connection, &shared->head, &error) &&
        admit_bytes(connection, &shared->head, shared->size, "the shared memory", &error) &&
        admit_fds(connection, &shared->head, frame, &error))
        shared->fd = frame->fds[--frame->fd_count];
    else handles_fail(&connection->handles, &shared->head, error.status, error.message);
}

void fail_share(struct connection *connection, Cld__Request *request, struct error *error) {
    create_failed_object(connection, OBJECT_SHARED, request->share->handle, error);
}

// NewBlob

// Gives the blob a cached buffer that has the request's digest, or else an empty buffer.
static bool find_or_make_buffer(struct connection *connection, struct blob_object *blob,
                                const Cld__NewBlob *request, struct error *error) {
    struct buffer_store *store = &connection->clients->buffers;
    struct account *account = connection->identity.account;
    struct digest digest = {0};
    bool has_digest = request->digest.len;
    if (!request->size) return error_set(error, CLD_INVALID, "a blob cannot be empty");
    if (has_digest && request->digest.len != sizeof digest)
        return error_set(error, CLD_INVALID, "a digest has %zu bytes, not %zu", sizeof digest,
                         request->digest.len);
    if (has_digest) {
        memcpy(&digest, request->digest.data, sizeof digest);
        blob->buffer = buffer_store_find_blob(store, account, &digest, request->size);
    }
    if (!blob->buffer) {
        if (!connection_admit_descriptors(connection, 1, error) ||
            !(blob->buffer = remote_buffer_new(store, account, request->size, error)))
            return false;
        blob->buffer->has_digest = has_digest;
        blob->buffer->digest = digest;
        charge_drop(&blob->buffer->charge);
    }
    blob->head.memory = remote_buffer_charge(blob->buffer, account, error);
    return blob->head.memory;
}

void serve_new_blob(struct connection *connection, Cld__Request *request, struct frame *frame) {
    (void)frame;
    struct blob_object *blob =
        as_blob(create_object(connection, OBJECT_BLOB, request->new_blob->handle));
    if (!blob) return;
    struct error error = {0};
    Cld__Outcome outcome = CLD__OUTCOME__INIT;
    if (admit_handle(connection, &blob->head, &error) &&
        find_or_make_buffer(connection, blob, request->new_blob, &error))
        outcome.whole = remote_buffer_is_whole(blob->buffer);
    else handles_fail(&connection->handles, &blob->head, error.status, error.message);
    send_full_outcome(connection, &outcome, &error);
}

void fail_new_blob(struct connection *connection, Cld__Request *request, struct error *error) {
    if (create_failed_object(connection, OBJECT_BLOB, request->new_blob->handle, error))
        send_outcome(connection, error);
}

// Write

static bool is_writable(struct object *target) { return as_shared(target) || as_blob(target); }

// The buffer of shared memory or of a blob. NULL if the target has failed.
static struct remote_buffer *buffer_of(struct object *target) {
    return target->kind == OBJECT_SHARED ? as_shared(target)->buffer : as_blob(target)->buffer;
}

static bool check_write(struct object *target, const Cld__Write *write, struct error *error) {
    if (!is_writable(target))
        return error_set(error, CLD_INVALID,
                         "a Write names handle %" PRIu32 ", which is no shared memory or blob",
                         write->handle);
    if (!write->data.len || write->data.len > MAX_WRITE_BYTES)
        return error_set(error, CLD_INVALID, "a Write carries 1 to %d bytes, not %zu",
                         MAX_WRITE_BYTES, write->data.len);
    const struct remote_buffer *buffer = buffer_of(target);
    if (!buffer) return true;
    if (write->offset > buffer->size || write->data.len > buffer->size - write->offset)
        return error_set(error, CLD_INVALID,
                         "a Write of %zu bytes at offset %" PRIu64 " lies outside %" PRIu64
                         " bytes",
                         write->data.len, write->offset, buffer->size);
    return target->kind == OBJECT_SHARED || write->offset == buffer->filled ||
           error_set(error, CLD_INVALID,
                     "a blob is written in order: the next offset is %" PRIu64 ", not %" PRIu64,
                     buffer->filled, write->offset);
}

// A Write gets no answer, so a wrong Write closes the connection.
void serve_write(struct connection *connection, Cld__Request *request, struct frame *frame) {
    (void)frame;
    const Cld__Write *write = request->write;
    struct object *target = handles_at(&connection->handles, write->handle);
    struct error error = {0};
    if (!check_write(target, write, &error)) {
        connection_refuse(connection, error.status, "%s", error.message);
        return;
    }
    struct remote_buffer *buffer = buffer_of(target);
    if (!buffer) return; // The target has failed, and whatever uses it is told why.
    size_t size = write->data.len;
    if (!connection_admit_memory(connection, size, false, "the upload", &error) ||
        pwrite(buffer->fd, write->data.data, size, (off_t)write->offset) != (ssize_t)size) {
        error_set(&error, CLD_NO_MEMORY, "the daemon has no memory for an upload");
    } else if (target->kind == OBJECT_BLOB) {
        buffer->filled += size;
        if (remote_buffer_is_whole(buffer)) remote_buffer_seal(buffer, &error);
    }
    if (error.status) handles_fail(&connection->handles, target, error.status, error.message);
}

// The target fails too, or a job that is already on its way would read stale bytes.
void fail_write(struct connection *connection, Cld__Request *request, struct error *error) {
    struct object *target = handles_at(&connection->handles, request->write->handle);
    if (is_writable(target))
        handles_fail(&connection->handles, target, error->status, error->message);
    send_outcome(connection, error);
}
