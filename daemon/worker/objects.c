#include "daemon/worker/objects.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "daemon/base/deferred_free.h"
#include "daemon/base/headroom.h"
#include "daemon/worker/job.h"
#include "daemon/worker/lease.h"
#include "daemon/worker/pressure.h"
#include "daemon/worker/scheduler.h"

// An estimate of the host memory that a handle's structures take, here and in the driver.
enum { HANDLE_BYTES = 4 << 10 };

void line_init(struct line *line, struct party *account, uint32_t weight) {
    line->party = (struct party){account, account->class, weight};
    TAILQ_INIT(&line->jobs);
    TAILQ_INIT(&line->reservations);
}

void client_join(struct worker *worker, uint64_t id, const Cld__Join *join) {
    struct client *client = allocate(1, sizeof *client);
    *client = (struct client){id, account_get(worker, join), 1};
    for (int class = 0; class < CLASS_COUNT; class ++)
        line_init(&client->lines[class], &client->account->parties[class], join->weight);
    TAILQ_INSERT_HEAD(&worker->clients, client, link);
}

struct client *client_find(struct worker *worker, uint64_t id) {
    struct client *client;
    TAILQ_FOREACH (client, &worker->clients, link)
        if (client->id == id) break;
    if (!client) return NULL;
    // The busy ones gather at the front.
    TAILQ_REMOVE(&worker->clients, client, link);
    TAILQ_INSERT_HEAD(&worker->clients, client, link);
    return client;
}

struct client *client_ref(struct client *client) {
    client->references++;
    return client;
}

void client_unref(struct client *client) {
    if (--client->references) return;
    struct worker *worker = client->account->worker;
    scheduler_forget(worker->scheduler, client);
    account_unref(client->account);
    if (TAILQ_EMPTY(&worker->jobs)) pool_trim(worker->pool);
    free(client);
}

void client_touch(struct client *client, uint64_t device_ns) {
    client->usage.changed = true;
    client->usage.device_ns += device_ns;
    client->account->usage.device_ns += device_ns;
    account_touch(client->account);
}

const struct handle *client_handle(const struct client *client, uint32_t number) {
    static const struct handle unused;
    const struct handle *handle = id_map_find(&client->handles, number);
    return handle ? handle : &unused;
}

struct handle *client_use_handle(struct client *client, uint32_t number) {
    struct handle *handle = id_map_find(&client->handles, number);
    if (handle) return handle;
    handle = allocate(1, sizeof *handle);
    id_map_add(&client->handles, &handle->entry, number);
    return handle;
}

void client_weigh_handle(struct client *client, struct handle *handle, size_t bytes) {
    handle->bytes = HANDLE_BYTES + bytes;
    client->held += handle->bytes;
    client->account->mapped += HANDLE_BYTES;
}

void client_release(struct client *client, uint32_t number) {
    struct handle *handle = client_use_handle(client, number);
    client->held -= handle->bytes;
    if (handle->bytes) client->account->mapped -= HANDLE_BYTES;
    id_map_remove(&client->handles, &handle->entry);
    lease_unref(handle->lease);
    text_deinit(&handle->trail.key);
    receipt_unref(handle->receipt);
    resident_unref(handle->resident);
    share_unref(handle->share);
    free(handle);
}

void client_leave(struct client *client) {
    client->gone = true;
    for (const struct handle *handle; (handle = id_map_first(&client->handles));) {
        if (handle->job) job_abort(handle->job, CLD_CANCELLED, "");
        client_release(client, handle->entry.id);
    }
    TAILQ_REMOVE(&client->account->worker->clients, client, link);
    client_unref(client);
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

static struct resident *resident_new(struct worker *worker) {
    struct resident *resident = allocate(1, sizeof *resident);
    *resident = (struct resident){worker, 1};
    TAILQ_INIT(&resident->claims);
    worker->counters.tensors++;
    return resident;
}

static void pay_for(struct client *client, struct handle *handle, struct resident *resident,
                    struct error *error) {
    size_t size = resident->share ? 0 : resident->size;
    handle->receipt = receipt_take(&resident->receipts, client->account, size, "the tensor", error);
    if (handle->receipt) client_weigh_handle(client, handle, size);
}

static bool map_onto(struct resident *resident, struct share *share) {
    resident->error = share->error;
    if (resident->resizable)
        error_set(&resident->error, CLD_INVALID, "a mapped tensor cannot be resizable");
    if (share->size < resident->size)
        error_set(&resident->error, CLD_INVALID,
                  "the tensor needs %zu bytes, and its shared memory has %zu", resident->size,
                  share->size);
    resident->share = share;
    share->references++;
    return !resident->error.status;
}

// All that are refused for want of host memory share one tensor, so that refusing takes none.
static bool admit_tensor(struct client *client, struct handle *handle) {
    static struct resident refused = {
        .references = 1,
        .error = {CLD_NO_MEMORY,
                  "the daemon had no host memory for one more tensor of this client"}};
    if (pressure_admit(client, HOST_HEAP, HANDLE_BYTES, "", &(struct error){0})) return true;
    handle->resident = &refused;
    refused.references++;
    return false;
}

void resident_create(struct client *client, const Cld__NewTensor *request) {
    struct handle *handle = client_use_handle(client, request->handle);
    if (!admit_tensor(client, handle)) return;
    struct resident *resident = handle->resident = resident_new(client->account->worker);
    resident->type = request->type;
    resident->resizable = request->resizable;
    if (read_shape(resident->type, request->n_dims, request->dims, &resident->shape,
                   &resident->size, "the tensor", &resident->error) &&
        (!request->shared || map_onto(resident, client_handle(client, request->shared)->share)))
        pay_for(client, handle, resident, &resident->error);
}

void resident_adopt(struct client *client, const Cld__Adopt *request) {
    struct worker *worker = client->account->worker;
    struct resident *resident =
        client_handle(client_find(worker, request->owner), request->owner_handle)->resident;
    struct handle *handle = client_use_handle(client, request->handle);
    if (!admit_tensor(client, handle)) return;
    struct error error = resident->error;
    if (!error.status) pay_for(client, handle, resident, &error);
    if (error.status) (resident = resident_new(worker))->error = error;
    else resident->references++;
    handle->resident = resident;
}

void resident_unref(struct resident *resident) {
    if (!resident || --resident->references) return;
    resident->worker->counters.tensors--;
    block_unref(resident->block);
    share_unref(resident->share);
    free(resident);
}

void share_create(struct client *client, const Cld__Share *request, int fd) {
    struct handle *handle = client_use_handle(client, request->handle);
    handle->share = share_new(client, fd, request->size);
    client_weigh_handle(client, handle, handle->share->size);
}

struct share *share_new(struct client *client, int fd, size_t size) {
    enum { MAX_SHARES = 16384 };
    struct account *account = client->account;
    struct worker *worker = account->worker;
    struct share *share = allocate(1, sizeof *share);
    *share = (struct share){account, 1};
    account->references++;
    if (++account->shares > MAX_SHARES)
        error_set(&share->error, CLD_OVER_QUOTA,
                  "a user or tenant may have %d pieces of shared memory in use on a device",
                  MAX_SHARES);
    if (!worker_add_mapping(worker, &share->error) ||
        !pressure_admit(client, HOST_ADDRESS, size, "the shared memory", &share->error))
        return share;
    void *bytes = mmap(NULL, MAX(size, 1), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (bytes == MAP_FAILED) {
        error_set(&share->error, errno == ENOMEM ? CLD_NO_MEMORY : CLD_INVALID,
                  "cannot map the shared memory: %s", strerror(errno));
        return share;
    }
    share->bytes = bytes;
    share->size = size;
    account->mapped += size;
    // If the driver declines, say for its size, the data is copied as for any other device.
    if (device_info(worker->device)->works_in_host_memory)
        share->memory = memory_wrap(worker->device, bytes, size, &(struct error){0});
    return share;
}

static void pin(struct task *task) {
    struct share *share = CONTAINER(task, struct share, task);
    share->pin = memory_pin(share->account->worker->device, share->bytes, share->size);
}

static void finish_pinning(struct task *task) {
    struct share *share = CONTAINER(task, struct share, task);
    share->direct = share->pin;
    share_unref(share);
}

// Pinning costs as much as one transfer does, and the system can never page that memory out.
void share_use(struct share *share, uint64_t client) {
    struct worker *worker = share->account->worker;
    if (share->pinned || share->memory || ++share->uses < 2 || share->size <= INLINE_DATA_LIMIT ||
        worker->pinned_bytes + share->size > host_memory_capacity() / 8 ||
        !pressure_is_low(share->size))
        return;
    share->pinned = true;
    share->references++;
    worker->pinned_bytes += share->size;
    share->task = (struct task){client, .run = pin, .finish = finish_pinning};
    tasks_add(worker->tasks, &share->task);
}

static void release_share(void *object) {
    struct share *share = object;
    memory_free(share->pin);
    memory_free(share->memory);
    deferred_unmap(share->bytes, MAX(share->size, 1));
    free(share);
}

void share_unref(struct share *share) {
    if (!share || --share->references) return;
    if (share->pinned) share->account->worker->pinned_bytes -= share->size;
    share->account->worker->mappings--;
    share->account->shares--;
    share->account->mapped -= share->size;
    account_unref(share->account);
    deferred_free(release_share, share, share->size);
}
