// A peer copy takes a tensor from one device to another, through host memory.
//
// The client's job goes to the target's worker, held, and without its source. The peer copy reads
// the source tensor as a client of its own, in its turn among that tensor's jobs. When the read
// completes, clients/notices.c supplies its result to the held job.
#pragma once

#include "daemon/server/objects/job_object.h"
#include "daemon/server/workers/identity.h"

struct peer_copy {
    struct identity reader;
    uint32_t source_device;
    uint64_t client_id; // Whose job it is.
    struct job_object *job;
    LIST_ENTRY(peer_copy) link;
};

// It starts as {0}.
LIST_HEAD(peer_copies, peer_copy);

// Sends the read, takes the source out of `submit`, and sets `job->peer_copy`. If the job is
// blocked, the read waits for peer_copy_resume.
void peer_copy_start(struct peer_copies *copies, const struct identity *client,
                     struct job_object *job, Cld__Submit *submit, uint32_t source_device);
void peer_copy_resume(struct peer_copy *copy);
// Clears `job->peer_copy` too.
void peer_copy_free(struct peer_copy *copy);

static inline bool peer_copy_reads_from(const struct peer_copy *copy,
                                        const struct supervisor *supervisor) {
    return &copy->reader.supervisors[copy->source_device] == supervisor;
}

// The copy that this worker knows as the client `id`, or NULL.
struct peer_copy *peer_copies_find(const struct peer_copies *copies,
                                   const struct supervisor *supervisor, uint64_t id);
