#include "daemon/worker/memory/pressure.h"

#include <sys/stat.h>

#include "daemon/base/headroom.h"

struct holder holder_of(const struct worker_client *client, bool is_job) {
    const struct worker_account *account = client->account;
    size_t jobs = account->running + account->queued;
    return (struct holder){client->held + client->running,
                           account->standing + account->mapped + jobs, jobs, is_job,
                           account->limit == SIZE_MAX};
}

bool pressure_admit(struct memory_manager *memory, unsigned kinds, size_t size,
                    struct holder holder, const char *what, struct error *error) {
    if (error->status) return false;
    if (headroom_take(kinds, size, &holder, what, &(struct error){0})) return true;
    memory->host_shrinker->shrink(memory->host_shrinker);
    pool_trim(memory->pool);
    return headroom_take(kinds, size, &holder, what, error);
}

// Linux charges a page of a memfd to whoever first touches it, even by reading, for as long as the
// client keeps the memfd. No account's holdings show such pages, so every client must leave the
// reserve of an account that holds all the memory in use. For a few pages it leaves half as much.
bool pressure_admit_pages(struct memory_manager *memory, const struct worker_client *client,
                          size_t size, const char *what, struct error *error) {
    enum { FEW_BYTES = 1 << 20 };
    struct holder holder = {UINT64_MAX / 2, UINT64_MAX / 2,
                            .unlimited = holder_of(client, false).unlimited};
    holder.jobs =
        reserve_for(headroom(HOST_PAGES, size), size, &holder) / (size <= FEW_BYTES ? 4 : 2);
    holder.is_job = !holder.unlimited;
    return !size || pressure_admit(memory, HOST_PAGES, size, holder, what, error);
}

bool pressure_admit_blobs(struct memory_manager *memory, const struct worker_client *client,
                          const struct frame *frame, size_t *bytes, struct error *error) {
    enum { BLOCK_BYTES = 512 };
    size_t holes = 0;
    for (size_t i = 0; i < frame->fd_count; i++) {
        struct stat file = {0};
        fstat(frame->fds[i], &file);
        size_t size = MIN((size_t)file.st_size, SIZE_MAX / (4 * FRAME_MAX_FDS));
        *bytes += size;
        holes += size - MIN(size, (size_t)file.st_blocks * BLOCK_BYTES);
    }
    return pressure_admit(memory, HOST_ADDRESS, *bytes, holder_of(client, false), "the program",
                          error) &&
           pressure_admit_pages(memory, client, holes, "the program", error);
}

bool pressure_is_low_after(size_t size) {
    headroom_note_allocated(size);
    return size <= headroom(HOST_PAGES, 0).free / 16;
}
