#include "daemon/worker/jobs/handles.h"

#include "daemon/base/headroom.h"
#include "daemon/base/recycle.h"
#include "daemon/worker/memory/pressure.h"

// An estimate of the host memory that a handle's structures take, here and in the driver.
enum { HANDLE_BYTES = 4 << 10 };

static struct recycler spare_handles;

const struct handle *handle_find(const struct worker_client *client, uint32_t number) {
    static const struct handle unused;
    const struct handle *handle = id_map_find(&client->handles, number);
    return handle ? handle : &unused;
}

static struct handle *find_or_add(struct worker_client *client, uint32_t number) {
    struct handle *handle = id_map_find(&client->handles, number);
    if (handle) return handle;
    handle = allocate_recycled(&spare_handles, sizeof *handle);
    id_map_add(&client->handles, &handle->entry, number);
    return handle;
}

static void charge(struct worker_client *client, struct handle *handle, size_t bytes) {
    handle->bytes = HANDLE_BYTES + bytes;
    client->held += handle->bytes;
    client->account->mapped += HANDLE_BYTES;
}

void handle_release(struct worker_client *client, uint32_t number) {
    struct handle *handle = id_map_find(&client->handles, number);
    if (!handle) return;
    client->held -= handle->bytes;
    if (handle->bytes) client->account->mapped -= HANDLE_BYTES;
    id_map_remove(&client->handles, &handle->entry);
    lease_unref(handle->lease);
    receipt_unref(handle->receipt);
    resident_unref(handle->resident);
    shared_memory_unref(handle->shared);
    recycler_give(&spare_handles, handle, sizeof *handle);
}

void handle_add_program(struct programs *programs, struct worker_client *client, Cld__Order *taken,
                        const struct frame *frame) {
    struct handle *handle = find_or_add(client, taken->load->handle);
    handle->lease = lease_new(programs, client, taken, frame);
    charge(client, handle, handle->lease->blob_bytes);
}

static bool admit_tensor(struct memory_manager *memory, struct worker_client *client,
                         struct handle *handle) {
    if (pressure_admit(memory, HOST_HEAP, HANDLE_BYTES, holder_of(client, false), "",
                       &(struct error){0}))
        return true;
    handle->resident = resident_refused();
    return false;
}

static void pay_for_tensor(struct worker_client *client, struct handle *handle,
                           struct resident *resident, struct error *error) {
    if (error->status) return;
    size_t size = resident->shared ? 0 : resident->size;
    handle->receipt = receipt_take(&resident->receipts, client->account, size, "the tensor", error);
    if (handle->receipt) charge(client, handle, size);
}

void handle_add_tensor(struct memory_manager *memory, struct worker_client *client,
                       const Cld__NewTensor *request) {
    struct handle *handle = find_or_add(client, request->handle);
    if (!admit_tensor(memory, client, handle)) return;
    struct shared_memory *shared =
        request->shared ? handle_find(client, request->shared)->shared : NULL;
    handle->resident = resident_new(memory->worker, request, shared);
    pay_for_tensor(client, handle, handle->resident, &handle->resident->error);
}

void handle_adopt_tensor(struct memory_manager *memory, struct worker_client *client,
                         const Cld__Adopt *request) {
    const struct worker_client *owner = client_find(client->account->list, request->owner);
    struct resident *resident = handle_find(owner, request->owner_handle)->resident;
    struct handle *handle = find_or_add(client, request->handle);
    if (!admit_tensor(memory, client, handle)) return;
    struct error error = resident->error;
    pay_for_tensor(client, handle, resident, &error);
    handle->resident =
        error.status ? resident_new_failed(memory->worker, &error) : resident_ref(resident);
}

void handle_add_shared_memory(struct memory_manager *memory, struct worker_client *client,
                              const Cld__Share *request, int fd) {
    struct handle *handle = find_or_add(client, request->handle);
    handle->shared = shared_memory_new(memory, client, fd, request->size);
    charge(client, handle, handle->shared->size);
}

void handle_add_job(struct worker_client *client, uint32_t number, struct job *job) {
    find_or_add(client, number)->job = job;
}
