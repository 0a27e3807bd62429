#include "daemon/server/requests/job_requests.h"

#include "daemon/server/clients/submissions.h"
#include "daemon/server/requests/object_lifetime.h"

// A new, pending job. NULL if that closed the connection.
static struct job_object *create_job(struct connection *connection, uint32_t handle,
                                     size_t request_bytes) {
    struct object *job = create_object(connection, OBJECT_JOB, handle);
    if (!job) return NULL;
    job->request_bytes = request_bytes;
    handles_await_answer(&connection->handles, job);
    return as_job(job);
}

void serve_submit(struct connection *connection, Cld__Request *request, struct frame *frame) {
    struct job_object *job = create_job(connection, request->submit->handle, frame->size);
    if (!job) return;
    submission_start(connection, job, request->submit);
    request->submit = NULL;
}

void fail_submit(struct connection *connection, Cld__Request *request, struct error *error) {
    struct job_object *job = create_job(connection, request->submit->handle, 0);
    if (job) submission_fail(connection, job, error);
}

void serve_cancel(struct connection *connection, Cld__Request *request, struct frame *frame) {
    (void)frame;
    struct job_object *job = as_job(handles_at(&connection->handles, request->cancel->job));
    if (job) submission_abort(connection, job, CLD_CANCELLED, "the client cancelled the job");
}

void serve_signal(struct connection *connection, Cld__Request *request, struct frame *frame) {
    (void)frame;
    struct job_object *job = as_job(handles_at(&connection->handles, request->signal->job));
    if (job) submission_signal(connection, job);
}
