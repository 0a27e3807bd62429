// Carries a tensor from one device to another, through host memory.
//
// The client's job goes to the target's worker, held, and without its source. A ferry reads the
// source as a client of its own, in that tensor's order, and its result resumes the job.
#pragma once

#include "daemon/server/clients/connection.h"
#include "daemon/server/workers/supervisor.h"

struct ferry {
    struct identity identity;
    struct connection *connection;
    struct object *job;
    uint32_t device;
    LIST_ENTRY(ferry) link;
};

// Takes the source out of `submit`. A ferry that is `held` waits for ferry_resume.
struct ferry *ferry_new(struct connection *connection, struct object *job, Cld__Submit *submit,
                        uint32_t device, bool held);
void ferry_resume(struct ferry *ferry);
// Clears the job's pointer to it.
void ferry_free(struct ferry *ferry);

// A worker's notice for someone who is no connection. It may be a ferry's.
void ferries_complete(struct server *server, const struct supervisor *supervisor,
                      const Cld__Notice *notice, const struct frame *frame);
// The supervisor's worker has died.
void ferries_fail(struct server *server, const struct supervisor *supervisor,
                  const struct error *error);
