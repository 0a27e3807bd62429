// Resolves a job: checks the handles that it names, chooses its device, and sends that device's
// worker the program and the shared memory that it lacks.
#pragma once

#include "daemon/server/clients/connection.h"

struct job_resolution {
    uint32_t source_device; // Differs from the job's device only for a copy between devices.
    bool uses_tensors;
};

// Sets the job's device and program, and makes the job hold on to all that it uses.
bool job_resolve(struct connection *connection, struct job_object *job, const Cld__Submit *submit,
                 struct job_resolution *resolution, struct error *error);
// Whether a resolved job can run again after its worker has died. That is so if it reads only host
// data, and overwrites none of that data.
bool job_is_repeatable(const Cld__Submit *submit, const struct job_resolution *resolution);
