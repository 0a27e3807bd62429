// What the server keeps of a job. clients/submissions.c takes it from Submit to Completion.
#pragma once

#include "daemon/server/objects/object.h"
#include "daemon/server/objects/stored_program.h"

enum submission_state {
    SUBMISSION_UNSENT,  // No worker has the job: it is new, has ended, or its worker has died.
    SUBMISSION_SENT,    // A worker has the job, and its supervisor counts it.
    SUBMISSION_ABORTED, // Likewise, and the worker has been told to abort it.
};

// One entry of a job's `after`: an edge in the list of the predecessor's dependents.
struct dependency {
    struct job_object *dependent; // NULL once the wait is over.
    LIST_ENTRY(dependency) link;
};

struct job_object {
    struct object head;
    enum submission_state submission;
    uint64_t arrival_ms;
    struct stored_program *program; // NULL for a job that uses no program.
    Cld__Submit *submit;            // Kept while the job could be sent again to a new worker.
    struct peer_copy *peer_copy;    // Set while its source is being read from another device.

    // What the job uses may be released before it ends, so it holds references of its own.
    struct charge **charges;
    size_t charge_count;
    struct remote_buffer **buffers;
    size_t buffer_count;

    struct dependency *dependencies; // One for each predecessor that was pending at the Submit.
    size_t dependency_count;
    size_t unmet_dependencies;
    LIST_HEAD(, dependency) dependents;
    bool awaits_signal; // It is a gate that has had no Signal.
};

extern const struct object_class job_class;

static inline struct job_object *as_job(struct object *object) {
    return object_cast(object, OBJECT_JOB);
}

// Keeps the account paying for the host memory of `used` until the job ends.
void job_object_hold_charge(struct job_object *job, const struct object *used);
// Keeps a remote client's shared memory until the job ends, so that its outputs can be read there.
void job_object_hold_buffer(struct job_object *job, struct remote_buffer *buffer);
// The held buffer of the shared memory that had this handle, or NULL.
struct remote_buffer *job_object_find_buffer(const struct job_object *job, uint32_t handle);

// Dependencies

static inline bool job_object_is_blocked(const struct job_object *job) {
    return job->unmet_dependencies || job->awaits_signal;
}

// `job->dependencies` must have room for one more.
void job_object_depend_on(struct job_object *job, struct job_object *predecessor);
// Ends the wait of one of the job's dependents, and returns that dependent. NULL if none waits.
struct job_object *job_object_take_dependent(struct job_object *job);
// The job waits for no other job any more.
void job_object_drop_dependencies(struct job_object *job);
