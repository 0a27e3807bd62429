// What remote clients send in place of descriptors. It becomes memfds, and the rest of the daemon
// treats those as it does any client's.
#pragma once

#include "daemon/server/clients/connection.h"

// These two put descriptors into the frame, as if they had come with it.
bool uploads_make_shared(struct connection *connection, struct object *shared, struct frame *frame,
                         struct error *error);
bool uploads_attach_blobs(struct connection *connection, const Cld__Load *load, struct frame *frame,
                          struct error *error);

bool uploads_make_blob(struct connection *connection, struct object *blob,
                       const Cld__NewBlob *request, struct error *error);
// Closes the connection if the request is wrong.
void uploads_write(struct connection *connection, const Cld__Write *request);
