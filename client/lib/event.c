// Jobs that the client completes itself.
#include "client/lib/submit.h"

cld_job *cld_event_new(cld_client *client, const cld_job_options *options) {
    struct submission submission;
    if (!client || !submission_begin(&submission, client, options)) return NULL;
    Cld__Gate gate = CLD__GATE__INIT;
    submission.message.work_case = CLD__SUBMIT__WORK_GATE;
    submission.message.gate = &gate;
    submission.device_field = &gate.device;
    submission.job->awaits_signal = true;
    return submission_finish(&submission);
}

void cld_event_complete(cld_job *event) {
    if (!event) return;
    Cld__Signal signal = CLD__SIGNAL__INIT;
    Cld__Request request = CLD__REQUEST__INIT;
    request.body_case = CLD__REQUEST__BODY_SIGNAL;
    request.signal = &signal;
    client_lock(event->client);
    signal.job = event->remote.handle;
    if (event->awaits_signal) job_send_request(event, &request);
    client_unlock(event->client);
}
