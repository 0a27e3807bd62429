// Which workers hold a client's programs and shared memory.
//
// A worker is sent one when a job there first needs it. So shared memory is mapped only where it
// is used, and a new worker gets back what its predecessor held with no step of its own.
#pragma once

#include "daemon/server/clients/connection.h"

bool placement_check_device(const struct server *server, uint32_t device, struct error *error);

// Sends a program or shared memory to the device's worker, unless that has it.
bool placement_ensure(struct connection *connection, struct object *object, uint32_t device,
                      struct error *error);
// The devices on which a program's next job may run: only the first until that has accepted it.
uint64_t placement_choices(const struct object *program);
// The one with the fewest jobs, and among equals the best.
uint32_t placement_least_loaded(const struct identity *client, uint64_t devices);
// Takes a program, tensor or shared memory away from those of these devices that have it.
void placement_withdraw(struct connection *connection, struct object *object, uint64_t devices);
// The device's worker has died, and its tensors with it.
void placement_forget(struct connection *connection, uint32_t device);

// Tells the client the outcome of its Load, from its worker or the server. May free the program.
void placement_loaded(struct connection *connection, struct object *program, Cld__Loaded *loaded);
void placement_fail_load(struct connection *connection, struct object *program,
                         struct error *error);
