#include "daemon/server/requests/uploads.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

static bool attach(struct frame *frame, const struct buffer *buffer, struct error *error) {
    int fd = fcntl(buffer->fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0) return error_set(error, CLD_BUSY, "the daemon is out of descriptors");
    frame->fds[frame->fd_count++] = fd;
    return true;
}

bool uploads_make_shared(struct connection *connection, struct object *shared, struct frame *frame,
                         struct error *error) {
    shared->buffer = buffer_new(&connection->server->buffers, connection->identity.account,
                                shared->shared.size, error);
    if (!shared->buffer) return false;
    shared->buffer->handle = shared->handle;
    return attach(frame, shared->buffer, error);
}

bool uploads_attach_blobs(struct connection *connection, const Cld__Load *load, struct frame *frame,
                          struct error *error) {
    if (load->n_blobs > FRAME_MAX_FDS)
        return error_set(error, CLD_INVALID, "a Load can have %d blobs, not %zu", FRAME_MAX_FDS,
                         load->n_blobs);
    for (size_t i = 0; i < load->n_blobs; i++) {
        const struct object *blob =
            objects_find(&connection->objects, OBJECT_BLOB, load->blobs[i], error);
        if (!blob) return false;
        if (blob->status) return error_set(error, blob->status, "%s", blob->message);
        if (!buffer_is_whole(blob->buffer))
            return error_set(error, CLD_INVALID,
                             "only %" PRIu64 " of a blob's %" PRIu64 " bytes were written",
                             blob->buffer->filled, blob->buffer->size);
        if (!attach(frame, blob->buffer, error)) return false;
    }
    return true;
}

bool uploads_make_blob(struct connection *connection, struct object *blob,
                       const Cld__NewBlob *request, struct error *error) {
    struct buffers *stock = &connection->server->buffers;
    struct account *account = connection->identity.account;
    struct digest digest = {0};
    bool has_digest = request->digest.len;
    if (!request->size) return error_set(error, CLD_INVALID, "a blob cannot be empty");
    if (has_digest && request->digest.len != sizeof digest)
        return error_set(error, CLD_INVALID, "a digest has %zu bytes, not %zu", sizeof digest,
                         request->digest.len);
    if (has_digest) {
        memcpy(&digest, request->digest.data, sizeof digest);
        blob->buffer = buffers_recall(stock, account, &digest, request->size);
    }
    if (!blob->buffer) {
        if (!footprint_admit_descriptors(&connection->server->accounts, account, 1, error) ||
            !(blob->buffer = buffer_new(stock, account, request->size, error)))
            return false;
        blob->buffer->has_digest = has_digest;
        blob->buffer->digest = digest;
        charge_drop(&blob->buffer->charge);
    }
    blob->memory = buffer_charge(blob->buffer, account, error);
    return blob->memory;
}

static bool check_write(const struct object *target, const Cld__Write *request,
                        struct error *error) {
    if (!target || (target->kind != OBJECT_SHARED && target->kind != OBJECT_BLOB))
        return error_set(error, CLD_INVALID,
                         "a Write names handle %" PRIu32 ", which is no shared memory or blob",
                         request->handle);
    if (!request->data.len || request->data.len > MAX_WRITE_BYTES)
        return error_set(error, CLD_INVALID, "a Write carries 1 to %d bytes, not %zu",
                         MAX_WRITE_BYTES, request->data.len);
    const struct buffer *buffer = target->buffer;
    if (!buffer) return true;
    if (request->offset > buffer->size || request->data.len > buffer->size - request->offset)
        return error_set(error, CLD_INVALID,
                         "a Write of %zu bytes at offset %" PRIu64 " lies outside %" PRIu64
                         " bytes",
                         request->data.len, request->offset, buffer->size);
    return target->kind == OBJECT_SHARED || request->offset == buffer->filled ||
           error_set(error, CLD_INVALID,
                     "a blob is written in order: the next offset is %" PRIu64 ", not %" PRIu64,
                     buffer->filled, request->offset);
}

void uploads_write(struct connection *connection, const Cld__Write *request) {
    struct object *target = objects_at(&connection->objects, request->handle);
    struct error error = {0};
    if (!check_write(target, request, &error)) {
        connection_refuse(connection, error.status, "%s", error.message);
        return;
    }
    struct buffer *buffer = target->buffer;
    if (!buffer) return; // It has failed, and whatever uses it is told why.
    size_t size = request->data.len;
    if (!footprint_admit(connection, size, false, "the upload", &error) ||
        pwrite(buffer->fd, request->data.data, size, (off_t)request->offset) != (ssize_t)size) {
        error_set(&error, CLD_NO_MEMORY, "the daemon has no memory for an upload");
    } else if (target->kind == OBJECT_BLOB) {
        buffer->filled += size;
        if (buffer_is_whole(buffer)) buffer_seal(buffer, &error);
    }
    if (error.status) objects_fail(&connection->objects, target, error.status, error.message);
}
