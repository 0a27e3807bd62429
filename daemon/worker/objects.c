#include "daemon/worker/objects.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "daemon/worker/job.h"
#include "daemon/worker/program.h"

struct client *client_get(struct worker *worker, uint64_t id) {
    struct client *client;
    TAILQ_FOREACH (client, &worker->clients, link)
        if (client->id == id) break;
    if (client) {
        TAILQ_REMOVE(&worker->clients, client, link);
    } else {
        client = allocate(1, sizeof *client);
        client->id = id;
    }
    // The busy ones gather at the front.
    TAILQ_INSERT_HEAD(&worker->clients, client, link);
    return client;
}

struct handle *client_handle(struct client *client, uint32_t number) {
    if (number >= client->handle_count) {
        size_t count = 2 * (size_t)number + 16;
        client->handles = reallocate(client->handles, count, sizeof *client->handles);
        memset(client->handles + client->handle_count, 0,
               (count - client->handle_count) * sizeof *client->handles);
        client->handle_count = count;
    }
    return &client->handles[number];
}

void handle_release(struct handle *handle) {
    program_unref(handle->program);
    text_deinit(&handle->trail.key);
    resident_unref(handle->resident);
    share_unref(handle->share);
    *handle = (struct handle){.job = handle->job};
}

void client_free(struct worker *worker, struct client *client) {
    jobs_abandon(worker, client);
    for (size_t i = 0; i < client->handle_count; i++) handle_release(&client->handles[i]);
    TAILQ_REMOVE(&worker->clients, client, link);
    free(client->handles);
    free(client);
}

bool read_shape(cld_type type, size_t rank, const int64_t *dims, struct shape *shape, size_t *size,
                const char *what, struct error *error) {
    if (!type_size(type))
        return error_set(error, CLD_UNSUPPORTED, "%s has the unknown element type %d", what, type);
    if (rank > MAX_WIRE_RANK)
        return error_set(error, CLD_UNSUPPORTED, "%s has %zu dimensions; the limit is %d", what,
                         rank, MAX_WIRE_RANK);
    if (!tensor_bytes(type, rank, dims, size))
        return error_set(error, CLD_INVALID, "%s has a negative or too large shape", what);
    shape->rank = (int)rank;
    for (size_t i = 0; i < rank; i++) shape->dims[i] = dims[i];
    return true;
}

struct resident *resident_new(struct worker *worker, const Cld__NewTensor *request) {
    struct resident *resident = allocate(1, sizeof *resident);
    *resident =
        (struct resident){worker, 1, .type = request->type, .resizable = request->resizable};
    TAILQ_INIT(&resident->claims);
    worker->counters.tensors++;
    read_shape(resident->type, request->n_dims, request->dims, &resident->shape, &resident->size,
               "the tensor", &resident->error);
    resident->block = block_take(worker->pool, resident->size, &resident->error);
    if (resident->block)
        queue_zero(device_job_queue(worker->device), (struct place){resident->block->memory},
                   MIN(ROUND_UP(resident->size, 16), resident->block->size), &resident->error);
    return resident;
}

void resident_unref(struct resident *resident) {
    if (!resident || --resident->references) return;
    resident->worker->counters.tensors--;
    block_unref(resident->block);
    free(resident);
}

struct share *share_new(struct worker *worker, int fd, size_t size) {
    struct share *share = allocate(1, sizeof *share);
    share->references = 1;
    void *bytes = mmap(NULL, MAX(size, 1), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (bytes == MAP_FAILED) {
        error_set(&share->error, errno == ENOMEM ? CLD_NO_MEMORY : CLD_INVALID,
                  "cannot map the shared memory: %s", strerror(errno));
        return share;
    }
    share->bytes = bytes;
    share->size = size;
    // If the driver declines, say for its size, the data is copied as for any other device.
    if (device_facts(worker->device)->works_in_host_memory)
        share->memory = memory_wrap(worker->device, bytes, size, &(struct error){0});
    return share;
}

void share_unref(struct share *share) {
    if (!share || --share->references) return;
    memory_free(share->memory);
    if (share->bytes) munmap(share->bytes, MAX(share->size, 1));
    free(share);
}
