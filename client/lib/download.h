// Over TLS, the outputs that lie in regions follow their Completion in chunks. They are put where
// a daemon of this machine would have written them, and only then does the job end.
#pragma once

#include "client/lib/job.h"

struct download {
    cld_job *job; // NULL unless chunks are due.
    size_t output, received;
};

// Starts receiving the outputs of a job that has succeeded.
void download_begin(cld_job *job);
// False if no such chunk is due.
bool download_take_chunk(cld_client *client, const Cld__Chunk *chunk);
