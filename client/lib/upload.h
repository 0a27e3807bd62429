// Over TLS no memory is shared: the daemon has a copy of each mapping, and of a program's
// constants, which Writes bring up to date.
#pragma once

#include "client/lib/job.h"

// Queues the bytes of an input for a job that is about to be queued. Does nothing unless over TLS.
bool upload_input(cld_job *job, const struct mapping *mapping, const Cld__Region *region);
// Gives `blob` a handle to the contents of `fd`, and uploads the contents unless the daemon has
// them. Releases the lock meanwhile. The blob may have a handle even if this fails.
bool upload_blob(cld_client *client, struct remote *blob, int fd, struct error *error);
