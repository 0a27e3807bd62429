#include "daemon/server/clients/downloads.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/server/clients/connection.h"
#include "daemon/server/io/descriptors.h"
#include "proto/types.h"
#include "proto/unpack.h"

enum { PART_WEIGHT = 16 << 10 };

// What is left to send of one output.
struct part {
    struct buffer *buffer;
    uint64_t offset, size;
};

struct download {
    STAILQ_ENTRY(download) link;
    Cld__Completion *completion; // NULL once it is sent.
    uint64_t request_id;
    size_t weight, part_count, next_part;
    struct part parts[];
};

static void download_free(struct download *download) {
    for (size_t i = 0; i < download->part_count; i++) buffer_drop(&download->parts[i].buffer);
    message_free(download->completion);
    free(download);
}

static void drop_first(struct downloads *downloads) {
    struct download *download = STAILQ_FIRST(&downloads->queue);
    STAILQ_REMOVE_HEAD(&downloads->queue, link);
    downloads->backlog -= download->weight;
    download_free(download);
}

void downloads_init(struct downloads *downloads) { STAILQ_INIT(&downloads->queue); }

void downloads_deinit(struct downloads *downloads) {
    while (!STAILQ_EMPTY(&downloads->queue)) drop_first(downloads);
}

// Adding

// The worker's memfd would have become the client's own. Here it waits, so it is charged.
static struct buffer *adopt_overflow(struct connection *connection, int fd, struct error *error) {
    struct stat file = {0};
    fstat(fd, &file);
    struct buffer *buffer = buffer_reserve(
        &connection->server->buffers, connection->identity.account, (uint64_t)file.st_size, error);
    if (!buffer) return NULL;
    buffer->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (buffer->fd < 0 || descriptor_is_reserved(buffer->fd))
        error_set(error, CLD_BUSY, "the daemon is out of descriptors");
    return buffer;
}

static struct buffer *find_buffer(const struct object *job, uint32_t handle) {
    for (size_t i = 0; i < job->job.buffer_count; i++)
        if (job->job.buffers[i]->handle == handle) return job->job.buffers[i];
    return NULL;
}

// Cuts the output's region to the bytes that it has, which tells the client how many follow.
static void add_part(struct download *download, const struct object *job, Cld__Operand *output,
                     struct buffer *overflow, struct error *error) {
    Cld__Region *region = output->region;
    struct buffer *buffer = region->shared ? find_buffer(job, region->shared) : overflow;
    size_t bytes = 0;
    if (!tensor_bytes(output->type, output->n_dims, output->dims, &bytes) || (bytes && !buffer))
        error_set(error, CLD_INTERNAL, "the worker garbled output \"%s\"", output->name);
    else if (bytes)
        download->parts[download->part_count++] =
            (struct part){buffer_ref(buffer), region->offset, bytes};
    region->size = bytes;
}

static void keep_completion(struct download *download, const Cld__Completion *completion) {
    uint8_t *bytes = allocate(cld__completion__get_packed_size(completion), 1);
    size_t size = cld__completion__pack(completion, bytes);
    download->completion = cld__completion__unpack(NULL, size, bytes);
    download->weight = sizeof *completion + size + download->part_count * PART_WEIGHT;
    free(bytes);
}

static struct download *download_new(struct connection *connection, const struct object *job,
                                     Cld__Completion *completion, const struct frame *frame,
                                     struct error *error) {
    struct download *download =
        allocate(1, sizeof *download + completion->n_outputs * sizeof *download->parts);
    download->request_id = job->request_id;
    struct buffer *overflow =
        frame->fd_count ? adopt_overflow(connection, frame->fds[0], error) : NULL;
    for (size_t i = 0; i < completion->n_outputs; i++)
        if (completion->outputs[i]->place_case == CLD__OPERAND__PLACE_REGION)
            add_part(download, job, completion->outputs[i], overflow, error);
    buffer_drop(&overflow);
    return download;
}

bool downloads_add(struct connection *connection, const struct object *job,
                   Cld__Completion *completion, const struct frame *frame, struct error *error) {
    struct downloads *downloads = &connection->remote->downloads;
    struct download *download = download_new(connection, job, completion, frame, error);
    const Cld__Reply *reply = REPLY(job->request_id, COMPLETION, .completion = completion);
    bool first = STAILQ_EMPTY(&downloads->queue);
    if (error->status || (first && !download->part_count)) {
        download_free(download);
        return !error->status && connection_reply(connection, reply, NULL, 0);
    }
    if (first) endpoint_send_later(connection->endpoint, &reply->base);
    else keep_completion(download, completion);
    STAILQ_INSERT_TAIL(&downloads->queue, download, link);
    downloads->backlog += download->weight;
    return true;
}

// Sending

static bool send_chunk(struct connection *connection, uint64_t request_id, struct part *part) {
    Cld__Chunk chunk = CLD__CHUNK__INIT;
    size_t size = MIN(part->size, CHUNK_SIZE);
    chunk.data = (ProtobufCBinaryData){size, reallocate(NULL, size, 1)};
    bool read =
        pread(part->buffer->fd, chunk.data.data, size, (off_t)part->offset) == (ssize_t)size;
    if (read)
        endpoint_send_later(connection->endpoint, &REPLY(request_id, CHUNK, .chunk = &chunk)->base);
    free(chunk.data.data);
    part->offset += size;
    part->size -= size;
    return read;
}

void downloads_continue(struct connection *connection) {
    struct downloads *downloads = &connection->remote->downloads;
    for (struct download *download; endpoint_backlog(connection->endpoint) < CHUNK_SIZE &&
                                    (download = STAILQ_FIRST(&downloads->queue));) {
        if (download->completion) {
            endpoint_send_later(
                connection->endpoint,
                &REPLY(download->request_id, COMPLETION, .completion = download->completion)->base);
            message_free(download->completion);
            download->completion = NULL;
        } else if (!send_chunk(connection, download->request_id,
                               &download->parts[download->next_part])) {
            connection_refuse(connection, CLD_INTERNAL, "the daemon cannot read a job's output");
            return;
        } else if (!download->parts[download->next_part].size) {
            download->next_part++;
        }
        if (download->next_part == download->part_count) drop_first(downloads);
    }
}
