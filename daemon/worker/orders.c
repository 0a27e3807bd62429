#include "daemon/worker/orders.h"

#include "daemon/worker/jobs/copy_job.h"
#include "daemon/worker/jobs/handles.h"
#include "daemon/worker/lifecycle.h"
#include "proto/unpack.h"

// Returns a new reference.
static struct worker_account *apply_limits(struct worker_process *process,
                                           const Cld__Join *limits) {
    struct worker_account *account = account_get(&process->clients, limits);
    run_queues_update_account(account);
    return account;
}

void client_leave(struct worker_client *client) {
    for (const struct handle *handle; (handle = id_map_first(&client->handles));) {
        if (handle->job) job_abort(handle->job, CLD_CANCELLED, "");
        handle_release(client, handle->entry.id);
    }
    client_disconnect(client);
}

// True if the order has been taken.
static bool obey_client(struct worker_process *process, struct worker_client *client,
                        Cld__Order *order, const struct frame *frame) {
    struct memory_manager *memory = &process->memory;
    int fd = frame->fd_count ? frame->fds[0] : -1;
    struct job *job;
    switch (order->body_case) {
    case CLD__ORDER__BODY_SUBMIT:
        job_submit(&process->jobs, client, order, frame->size);
        return true;
    case CLD__ORDER__BODY_LOAD:
        handle_add_program(&process->programs, client, order, frame);
        return true;
    case CLD__ORDER__BODY_NEW_TENSOR: handle_add_tensor(memory, client, order->new_tensor); break;
    case CLD__ORDER__BODY_ADOPT: handle_adopt_tensor(memory, client, order->adopt); break;
    case CLD__ORDER__BODY_SHARE: handle_add_shared_memory(memory, client, order->share, fd); break;
    case CLD__ORDER__BODY_RESUME:
        if ((job = handle_find(client, order->resume)->job)) job_resume(job);
        break;
    case CLD__ORDER__BODY_SUPPLY:
        if (!(job = handle_find(client, order->supply->job)->job)) return false;
        copy_job_supply(job, order, fd);
        job_resume(job);
        return true;
    case CLD__ORDER__BODY_ABORT:
        if ((job = handle_find(client, order->abort->job)->job))
            job_abort(job, (cld_status)order->abort->status, order->abort->message);
        break;
    case CLD__ORDER__BODY_RELEASE: handle_release(client, order->release); break;
    default: client_leave(client); return false;
    }
    client_note_usage(client, 0);
    return false;
}

// True if the order has been taken.
static bool obey(struct worker_process *process, Cld__Order *order, const struct frame *frame) {
    switch (order->body_case) {
    case CLD__ORDER__BODY_JOIN:
        run_queues_add_client(client_connect(apply_limits(process, order->join), order->client),
                              order->join->weight);
        return false;
    case CLD__ORDER__BODY_LIMITS:
        account_unref(apply_limits(process, order->limits));
        admission_wake(&process->scheduler.admission);
        return false;
    default:
        return obey_client(process, client_find(&process->clients, order->client), order, frame);
    }
}

static enum channel_result obey_frames(struct worker_process *process) {
    enum channel_result result;
    struct frame frame;
    while ((result = channel_next(&process->worker.link, &frame)) == CHANNEL_OK) {
        // This needs no budget of memory, since the server has unpacked the same request with one.
        Cld__Order *order =
            message_unpack_trusted(&cld__order__descriptor, frame.bytes, frame.size);
        if (!order) worker_give_up_because(&process->worker, "an order could not be read");
        if (!obey(process, order, &frame)) message_free(order);
        frame_close_fds(&frame);
    }
    return result;
}

// Jobs that came together are read together, so that they can form a batch.
bool orders_read(struct worker_process *process) {
    enum { MAX_READS = 8 };
    struct channel *link = &process->worker.link;
    enum channel_result result = CHANNEL_AGAIN;
    bool has_more = true;
    for (int reads = 0; reads < MAX_READS && has_more && result == CHANNEL_AGAIN; reads++) {
        if ((result = channel_fill(link)) != CHANNEL_OK) break;
        has_more = link->input_end == link->input_capacity;
        result = obey_frames(process);
    }
    if (result == CHANNEL_BROKEN) worker_give_up_because(&process->worker, link->problem);
    return result != CHANNEL_CLOSED;
}
