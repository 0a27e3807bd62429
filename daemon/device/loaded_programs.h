// The programs that are loaded into the driver, by key.
//
// The table holds each program until no kernel of it is left, and a while longer. So a program is
// never unloaded by the thread that frees its last kernel, which is the thread that runs jobs.
#pragma once

#include "daemon/base/digest.h"
#include "daemon/device/build.h"

struct loaded_programs *loaded_programs_new(struct device *device);
void loaded_programs_free(struct loaded_programs *programs);

// A new reference to the program with this key, or NULL. It does not wait.
cl_program loaded_programs_find(struct loaded_programs *programs, const struct digest *key);
// As loaded_programs_find, but waits while another thread has claimed the key to build it. After
// NULL, this thread has the claim, and must end it with loaded_programs_publish.
cl_program loaded_programs_claim(struct loaded_programs *programs, const struct digest *key);
// Ends a claim, with the program or with no handle after a failure. Returns the handle, which stays
// the caller's to release. With no key, the program needs no claim, and is not kept once unused.
cl_program loaded_programs_publish(struct loaded_programs *programs, const struct digest *key,
                                   struct loaded_program program);

// The number that pocl_rename gave a loaded program, or 0.
uint64_t loaded_programs_number(struct loaded_programs *programs, cl_program handle);

// Unloads the least recently used of the unused programs, down to a limit.
void loaded_programs_trim(struct loaded_programs *programs);
// Trims, and then fails if the process could not hold one more program.
bool loaded_programs_make_room(struct loaded_programs *programs, struct error *error);
