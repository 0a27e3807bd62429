// The steps that requests share when they make an object, and the release of an object.
#pragma once

#include "daemon/server/clients/connection.h"

// A new object at this handle. If the handle cannot be had, closes the connection and returns NULL.
struct object *create_object(struct connection *connection, enum object_kind kind, uint32_t handle);
// Takes the handle for a request that has failed. False if that closed the connection.
bool create_failed_object(struct connection *connection, enum object_kind kind, uint32_t handle,
                          const struct error *error);
// Ignores a handle that the client does not hold.
void release_handle(struct connection *connection, uint32_t handle);

// Charges the object to the quota of handles.
bool admit_handle(struct connection *connection, struct object *object, struct error *error);
// Counts the size of a program or of shared memory as held by the client. The client has filled
// that memory already, so the check is only whether it may hold so much.
bool admit_bytes(struct connection *connection, struct object *object, uint64_t bytes,
                 const char *what, struct error *error);
// Counts the frame's descriptors as the object's, if the client may make the server keep them.
bool admit_fds(struct connection *connection, struct object *object, const struct frame *frame,
               struct error *error);
