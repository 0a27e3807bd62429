#include "daemon/server/clients/downloads.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/server/clients/reply.h"
#include "daemon/server/io/descriptors.h"
#include "proto/types.h"
#include "proto/unpack.h"

// What each output adds to the backlog, whatever its size.
enum { PART_WEIGHT = 16 << 10 };

// What is left to send of one output.
struct download_part {
    struct remote_buffer *buffer;
    uint64_t offset, size;
};

struct download {
    STAILQ_ENTRY(download) link;
    uint64_t request_id;
    Cld__Completion *completion; // NULL once it is sent.
    size_t weight, part_count, next_part;
    struct download_part parts[];
};

static void download_free(struct download *download) {
    for (size_t i = 0; i < download->part_count; i++)
        remote_buffer_drop(&download->parts[i].buffer);
    message_free(download->completion);
    free(download);
}

static void drop_first(struct downloads *downloads) {
    struct download *download = STAILQ_FIRST(&downloads->queue);
    STAILQ_REMOVE_HEAD(&downloads->queue, link);
    downloads->backlog -= download->weight;
    download_free(download);
}

void downloads_init(struct downloads *downloads, struct endpoint *endpoint,
                    struct buffer_store *store) {
    *downloads = (struct downloads){endpoint, store};
    STAILQ_INIT(&downloads->queue);
}

void downloads_deinit(struct downloads *downloads) {
    while (!STAILQ_EMPTY(&downloads->queue)) drop_first(downloads);
}

// Adding

// Outputs that found no room in shared memory come in a memfd of the worker's. A local client would
// take that memfd over. For a remote client the server holds it, and so charges for it.
static struct remote_buffer *adopt_overflow(struct buffer_store *store, struct account *account,
                                            int fd, struct error *error) {
    struct stat file = {0};
    fstat(fd, &file);
    struct remote_buffer *buffer =
        remote_buffer_reserve(store, account, (uint64_t)file.st_size, error);
    if (!buffer) return NULL;
    buffer->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (buffer->fd < 0 || descriptor_is_reserved(buffer->fd))
        error_set(error, CLD_BUSY, "the daemon is out of descriptors");
    return buffer;
}

// Cuts the output's region to the output's size, which tells the client how many follow.
static void add_part(struct download *download, const struct job_object *job, Cld__Operand *output,
                     struct remote_buffer *overflow, struct error *error) {
    Cld__Region *region = output->region;
    struct remote_buffer *buffer =
        region->shared ? job_object_find_buffer(job, region->shared) : overflow;
    size_t bytes = 0;
    if (!tensor_bytes(output->type, output->n_dims, output->dims, &bytes) || (bytes && !buffer))
        error_set(error, CLD_INTERNAL, "the worker garbled output \"%s\"", output->name);
    else if (bytes)
        download->parts[download->part_count++] =
            (struct download_part){remote_buffer_ref(buffer), region->offset, bytes};
    region->size = bytes;
}

static void keep_completion(struct download *download, const Cld__Completion *completion) {
    uint8_t *bytes = allocate(cld__completion__get_packed_size(completion), 1);
    size_t size = cld__completion__pack(completion, bytes);
    download->completion = message_unpack_trusted(&cld__completion__descriptor, bytes, size);
    download->weight = sizeof *completion + size + download->part_count * PART_WEIGHT;
    free(bytes);
}

static struct download *download_new(struct buffer_store *store, struct account *account,
                                     const struct job_object *job, Cld__Completion *completion,
                                     const struct frame *frame, struct error *error) {
    struct download *download =
        allocate(1, sizeof *download + completion->n_outputs * sizeof *download->parts);
    download->request_id = job->head.request_id;
    struct remote_buffer *overflow =
        frame->fd_count ? adopt_overflow(store, account, frame->fds[0], error) : NULL;
    for (size_t i = 0; i < completion->n_outputs; i++)
        if (completion->outputs[i]->place_case == CLD__OPERAND__PLACE_REGION)
            add_part(download, job, completion->outputs[i], overflow, error);
    remote_buffer_drop(&overflow);
    return download;
}

bool downloads_add(struct downloads *downloads, struct account *account,
                   const struct job_object *job, Cld__Completion *completion,
                   const struct frame *frame, struct error *error) {
    struct download *download =
        download_new(downloads->store, account, job, completion, frame, error);
    const Cld__Reply *reply = REPLY(job->head.request_id, COMPLETION, .completion = completion);
    bool first = STAILQ_EMPTY(&downloads->queue);
    if (error->status || (first && !download->part_count)) {
        download_free(download);
        return !error->status && endpoint_send(downloads->endpoint, &reply->base, NULL, 0);
    }
    if (first) endpoint_send_later(downloads->endpoint, &reply->base);
    else keep_completion(download, completion);
    STAILQ_INSERT_TAIL(&downloads->queue, download, link);
    downloads->backlog += download->weight;
    return true;
}

// Sending

static bool send_chunk(struct downloads *downloads, uint64_t request_id,
                       struct download_part *part) {
    Cld__Chunk chunk = CLD__CHUNK__INIT;
    size_t size = MIN(part->size, CHUNK_SIZE);
    chunk.data = (ProtobufCBinaryData){size, reallocate(NULL, size, 1)};
    bool read =
        pread(part->buffer->fd, chunk.data.data, size, (off_t)part->offset) == (ssize_t)size;
    if (read)
        endpoint_send_later(downloads->endpoint, &REPLY(request_id, CHUNK, .chunk = &chunk)->base);
    free(chunk.data.data);
    part->offset += size;
    part->size -= size;
    return read;
}

bool downloads_continue(struct downloads *downloads) {
    for (struct download *download; endpoint_backlog(downloads->endpoint) < CHUNK_SIZE &&
                                    (download = STAILQ_FIRST(&downloads->queue));) {
        if (download->completion) {
            endpoint_send_later(
                downloads->endpoint,
                &REPLY(download->request_id, COMPLETION, .completion = download->completion)->base);
            message_free(download->completion);
            download->completion = NULL;
        } else if (!send_chunk(downloads, download->request_id,
                               &download->parts[download->next_part])) {
            return false;
        } else if (!download->parts[download->next_part].size) {
            download->next_part++;
        }
        if (download->next_part == download->part_count) drop_first(downloads);
    }
    return true;
}
