// Refuses a client the host memory that the worker cannot spare, after shrinking the worker's
// caches. scheduling/admission.h does the same for the device's memory.
#pragma once

#include "daemon/worker/memory/manager.h"

// What the client and its account hold, for the rule of base/reserve.h.
struct holder holder_of(const struct worker_client *client, bool is_job);

// As headroom_take, but shrinks the caches before it refuses. Does nothing once the error is set.
bool pressure_admit(struct memory_manager *memory, unsigned kinds, size_t size,
                    struct holder holder, const char *what, struct error *error);
// For pages of a client's memfd that the worker will be the first to touch.
bool pressure_admit_pages(struct memory_manager *memory, const struct worker_client *client,
                          size_t size, const char *what, struct error *error);
// For the memfds that hold a program's constants. Adds their sizes to `bytes`.
bool pressure_admit_blobs(struct memory_manager *memory, const struct worker_client *client,
                          const struct frame *frame, size_t *bytes, struct error *error);

// Counts `size` bytes as taken, and tells whether they were so few that no closer look is needed.
bool pressure_is_low_after(size_t size);
