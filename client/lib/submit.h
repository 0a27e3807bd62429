// Starting a job of any kind. These are called without the client's lock.
#pragma once

#include "client/lib/client.h"
#include "client/lib/operands.h"

struct submission {
    cld_job *job;
    cld_job_options options;
    struct operands operands;
    Cld__Submit message;
    Cld__Region spill;

    cld_program *program;        // Or NULL.
    uint32_t *program_field;     // Where in the message its handle goes.
    uint32_t *device_field;      // Where the index of the client's device goes, or NULL.
    const struct remote *origin; // Whose outputs come to the host, if any do.
    bool blocking;
};

// False if memory has run out. Otherwise the caller fills in the work, and finishes.
bool submission_begin(struct submission *submission, cld_client *client,
                      const cld_job_options *options);
bool submission_use_program(struct submission *submission, cld_program *program, uint32_t *field);
// Sends the job, or ends it here if it has failed already.
cld_job *submission_finish(struct submission *submission);

// Waits for the copy, which cld_next never reports.
cld_job *submit_copy(cld_data target, cld_data source);
