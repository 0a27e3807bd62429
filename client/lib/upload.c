#include "client/lib/upload.h"

#include <sys/mman.h>
#include <sys/param.h>

#include "client/lib/client.h"
#include "client/lib/program.h"
#include "proto/unpack.h"

// Queues the first chunk between `*offset` and `end`, and moves the offset past it.
static bool queue_chunk(cld_client *client, uint32_t handle, const struct mapping *mapping,
                        size_t *offset, size_t end, struct error *error) {
    Cld__Write write = CLD__WRITE__INIT;
    write.handle = handle;
    write.offset = *offset;
    write.data.data = (uint8_t *)mapping->data + *offset;
    write.data.len = MIN(end - *offset, CHUNK_SIZE);
    *offset += write.data.len;
    Cld__Request request = CLD__REQUEST__INIT;
    request.body_case = CLD__REQUEST__BODY_WRITE;
    request.write = &write;
    return connection_queue(client, &request, -1, error);
}

// Inputs

// A region that a job under way will write must not be uploaded: the daemon's copy is newer than
// ours, and a later job may be waiting to read it there. If `*start` lies in such a region, this
// moves it past the region and returns true. Otherwise it brings `*end` back to the next such
// region.
static bool skip_pending_output(const struct handles *handles, const struct mapping *mapping,
                                size_t *start, size_t *end) {
    for (uint32_t handle = 1; mapping->references > 1 && handle <= handles->count; handle++) {
        const cld_job *job = handles_find(handles, handle, REMOTE_JOB);
        const struct shared_output *output = job ? job->shared_outputs : NULL;
        for (; output; output = output->next) {
            if (output->mapping != mapping || output->offset + output->size <= *start) continue;
            if (output->offset <= *start) {
                *start = output->offset + output->size;
                return true;
            }
            *end = MIN(*end, output->offset);
        }
    }
    return false;
}

bool upload_input(cld_job *job, const struct mapping *mapping, const Cld__Region *region) {
    cld_client *client = job->client;
    if (!connection_is_remote(&client->connection)) return true;
    for (size_t offset = region->offset; offset < region->offset + region->size;) {
        size_t end = region->offset + region->size;
        if (skip_pending_output(&client->handles, mapping, &offset, &end)) continue;
        while (offset < end)
            if (!queue_chunk(client, region->shared, mapping, &offset, end, &job->error))
                return false;
    }
    return true;
}

// Constants

static bool offer(cld_client *client, struct remote *blob, const struct mapping *contents,
                  bool *whole, struct error *error) {
    uint8_t digest[DIGEST_SIZE];
    const struct tls_library *tls = client->connection.tls;
    client_unlock(client);
    bool hashed = tls->digest(contents->data, contents->size, digest);
    client_lock(client);
    if (!hashed) return error_no_memory(error);
    if (!connection_open(client, error)) return false;

    Cld__NewBlob wanted = CLD__NEW_BLOB__INIT;
    wanted.size = contents->size;
    wanted.digest = (ProtobufCBinaryData){sizeof digest, digest};
    Cld__Request request = CLD__REQUEST__INIT;
    request.body_case = CLD__REQUEST__BODY_NEW_BLOB;
    request.new_blob = &wanted;
    if (!connection_create(client, blob, &wanted.handle, &request, -1, error)) return false;
    Cld__Outcome *outcome = question_await(client, &cld__outcome__descriptor, error);
    if (!outcome) return false;
    *whole = outcome->whole;
    message_free(outcome);
    return true;
}

// Sends one chunk at a time, so that a model is not held twice, and other threads' jobs can go in
// between.
static bool fill(cld_client *client, const struct remote *blob, const struct mapping *contents,
                 struct error *error) {
    for (size_t offset = 0; blob->handle && offset < contents->size; connection_flush(client))
        if (!queue_chunk(client, blob->handle, contents, &offset, contents->size, error))
            return false;
    return true;
}

bool upload_blob(cld_client *client, struct remote *blob, int fd, struct error *error) {
    struct mapping *contents = mapping_new(fd, PROT_READ, error);
    bool whole = false;
    bool sent = contents && offer(client, blob, contents, &whole, error) &&
                (whole || fill(client, blob, contents, error));
    mapping_unref(contents);
    return sent && (blob->handle || connection_lost(client, error));
}
