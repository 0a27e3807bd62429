// Which workers hold a client's programs and shared memory.
//
// A worker is sent a program or shared memory when a job there first needs it. So shared memory is
// mapped only where it is used, and a new worker gets back what its predecessor held with no
// separate step of recovery.
#pragma once

#include "daemon/server/clients/connection.h"
#include "daemon/server/objects/program_object.h"
#include "daemon/server/objects/shared_object.h"

// These two send the object to the device's worker, unless that worker has it already.
bool placement_send_program(struct connection *connection, struct program_object *program,
                            uint32_t device, struct error *error);
bool placement_send_shared(struct connection *connection, struct shared_object *shared,
                           uint32_t device, struct error *error);
// Takes a program, a tensor or shared memory away from the workers of these devices.
void placement_withdraw(struct connection *connection, struct object *object, uint64_t devices);
// The client's worker on this device has died, and the tensors there are lost.
void placement_forget_worker(struct connection *connection, uint32_t device);

// The devices on which a program's next job may run. Until the worker of its first device has
// accepted the program, that device is the only choice.
uint64_t placement_choices(const struct program_object *program);
// The device whose worker has the fewest jobs, and among equals the best device.
uint32_t placement_least_loaded(const struct identity *client, uint64_t devices);

// These two tell the client the outcome of its Load, and may free the program.
void placement_finish_load(struct connection *connection, struct program_object *program,
                           Cld__Loaded *loaded);
void placement_fail_load(struct connection *connection, struct program_object *program,
                         struct error *error);
