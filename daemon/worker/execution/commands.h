// The list of commands that a job, one stage of a job, or a batch gives the device. Binding makes
// the list, and slicing.h enqueues it.
#pragma once

#include "daemon/worker/execution/executable.h"
#include "daemon/worker/execution/profile.h"
#include "daemon/worker/execution/view.h"
#include "daemon/worker/execution/workspace.h"
#include "daemon/worker/memory/resident.h"

// A copy between the host and the device.
struct transfer {
    struct place place;
    char *host;
    size_t size;
    bool pinned; // The device reaches the host memory by itself.
};

// A copy within the device. With no `from`, it repeats `pattern`, or else zeros.
struct device_copy {
    struct place to, from;
    size_t size;
    const struct view *view; // Picks the elements of `from` or, with `scatter`, of `to`.
    bool scatter;
    const void *pattern;
    size_t pattern_size;
};

// Fills a tensor's new block with zeros, or with the contents of its old block. The tensor gets the
// block only once the whole copy is enqueued. Any earlier, and a cancelled job would leave the
// tensor with another client's bytes.
struct block_fill {
    struct device_copy copy;
    struct claim *claim;
    struct block *old, *block;
};

// Work that is not a launch of a plan, such as a client's own kernel or a routine of BLAS.
struct operation {
    void (*enqueue)(struct operation *operation, struct queue *queue, size_t piece);
    size_t pieces;               // A slice can end between any two.
    struct estimates *estimates; // One for the whole operation, or NULL if nothing is known.
};

typedef LIST(struct transfer) transfer_list;
typedef LIST(struct device_copy) copy_list;

// All but the first member start as 0.
struct commands {
    struct workspace *workspace;

    // In the order in which they are enqueued.
    LIST(struct block_fill) fills;
    transfer_list uploads;
    copy_list before;
    struct executable *executable; // May be NULL.
    struct operation *operation;   // May be NULL.
    copy_list after;
    transfer_list downloads;

    struct bindings bindings; // The executable's buffers, and the stream of all the commands.
    struct block *scratch[MOST_SCRATCH_BLOCKS];
    struct job_header *header; // As read back, if the plan checks indices.
    struct profile *profile;   // NULL unless the launches are to be timed.
    uint64_t *latency_ns; // Receives the time from enqueuing each slice to its end. May be NULL.

    size_t step, part; // The next step to enqueue, and the bytes or other pieces done of it.
    unsigned slices;   // On the device now.
};

// Empties the list for the job's next stage. The job header's place and the profile are kept.
void commands_reset(struct commands *commands);
void commands_deinit(struct commands *commands);

// `shared` is where the host's side lies, or NULL.
void commands_upload(struct commands *commands, struct place to, char *from, size_t size,
                     const struct shared_memory *shared);
void commands_download(struct commands *commands, char *to, struct place from, size_t size,
                       const struct shared_memory *shared);
// Downloads to new memory of the workspace, which it returns.
void *commands_read_back(struct commands *commands, struct place from, size_t size);
void commands_copy_before(struct commands *commands, struct device_copy copy);

// Returns `size` bytes of host memory that are uploaded in one write. The first BUFFER_ALIGNMENT
// bytes hold the job's header (struct job_header), and the caller may put small inputs in the rest.
char *commands_upload_header(struct commands *commands, size_t size);
// Adds the launches of a plan, with its scratch memory and its header. Borrows both arrays.
void commands_bind_plan(struct commands *commands, struct executable *executable,
                        struct place *values, struct place *results);
// Sets how the next slice's launches are run. If the commands are alone on the device, and brief,
// the calling thread carries all of them out.
void commands_choose_way(struct commands *commands, bool is_alone);
// Once the commands are done: sets the error if a kernel met an index out of range.
void commands_check_indices(const struct commands *commands);
