// Starting a job of any kind. These functions are called without the client's lock.
#pragma once

#include "client/lib/client.h"
#include "client/lib/operands.h"

struct submission {
    cld_job *job;
    cld_job_options options;
    struct operands operands;
    struct arena_room room; // For the operands.
    Cld__Submit message;
    Cld__Region spill;

    cld_program *program;        // NULL for a job that uses no program.
    uint32_t *program_field;     // Where in the message the program's handle goes.
    uint32_t *device_field;      // Where the index of the client's device goes, or NULL.
    const struct remote *origin; // The program or tensor whose outputs go to the host, or NULL.
    bool blocking;
};

// False if memory has run out. Otherwise the caller fills in the message's work, and then calls
// submission_finish.
bool submission_begin(struct submission *submission, cld_client *client,
                      const cld_job_options *options);
bool submission_use_program(struct submission *submission, cld_program *program, uint32_t *field);
// Sends the job, or ends it here if it has failed already.
cld_job *submission_finish(struct submission *submission);

// Copies, and waits for the end. cld_next never reports this job.
cld_job *submit_copy(cld_data target, cld_data source);
