// The programs that are loaded into the driver, by key.
//
// The table holds each program until no kernel of it is left, and a while longer. So a program is
// never unloaded by the thread that frees its last kernel, which is the one that runs jobs.
#pragma once

#include "daemon/device/opencl.h"

struct programs *programs_new(struct device *device);
void programs_free(struct programs *programs);

// A new reference, or NULL. It does not wait.
cl_program programs_find(struct programs *programs, const struct digest *key);
// The same, but it waits for a thread that has claimed the key. If it gives NULL, this thread has
// the claim, and must end that with programs_publish.
cl_program programs_claim(struct programs *programs, const struct digest *key);
// Returns the program's handle, which stays the caller's to release. With no key, the program
// needs no claim, and is not kept for later.
cl_program programs_publish(struct programs *programs, const struct digest *key,
                            struct loaded_program program);

// Unloads the unused programs that are too many.
void programs_trim(struct programs *programs);
// Does that too, and fails if the process could not hold one more.
bool programs_make_room(struct programs *programs, struct error *error);
