// Jobs that copy and fill.
#include "client/lib/arguments.h"
#include "client/lib/submit.h"
#include "client/lib/targets.h"
#include "client/lib/tensor.h"

enum copy_mode { COPY, FILL, COPY_AND_WAIT };

// The client of the data's tensor or shared memory. Ordinary memory has none.
static cld_client *client_of(const cld_data *data) {
    if (!data || !data->object) return NULL;
    return is_in_tensor(data) ? ((cld_tensor *)data->object)->client
                              : ((cld_shared *)data->object)->client;
}

// With no target, the data comes to the host.
static cld_job *start_copy(const cld_data *target, const cld_data *source, enum copy_mode mode,
                           const cld_job_options *options) {
    struct submission submission;
    cld_client *client = client_of(target) ? client_of(target) : client_of(source);
    if (!client || !submission_begin(&submission, client, options)) return NULL;
    Cld__Copy copy = CLD__COPY__INIT;
    submission.message.work_case = CLD__SUBMIT__WORK_COPY;
    submission.message.copy = &copy;
    submission.blocking = mode == COPY_AND_WAIT;
    copy.fill = mode == FILL;
    copy.source = operands_add(&submission.operands, OPERAND_INPUT, NULL, source);
    if (target && target->place == CLD_PLACE_TARGET && mode != FILL) {
        targets_add(submission.job, NULL, target);
        target = NULL;
    }
    if (target) copy.target = operands_add(&submission.operands, OPERAND_OUTPUT, NULL, target);
    else if (source->place == CLD_PLACE_TENSOR)
        submission.origin = &((cld_tensor *)source->object)->remote;
    return submission_finish(&submission);
}

cld_job *submit_copy(cld_data target, cld_data source) {
    return start_copy(&target, &source, COPY_AND_WAIT, NULL);
}

cld_job *cld_copy(cld_data target, cld_data source, const cld_job_options *options) {
    return start_copy(&target, &source, COPY, options);
}

cld_job *cld_fetch(cld_data source, const cld_job_options *options) {
    return start_copy(NULL, &source, COPY, options);
}

cld_job *cld_fill(cld_data target, cld_data value, const cld_job_options *options) {
    return start_copy(&target, &value, FILL, options);
}

cld_job *cld_write(cld_tensor *tensor, cld_data source, const cld_job_options *options) {
    return tensor ? cld_copy(cld_in_tensor(tensor), source, options) : NULL;
}

cld_job *cld_read(cld_tensor *tensor, const cld_data *target, const cld_job_options *options) {
    cld_data source = cld_in_tensor(tensor);
    return tensor ? start_copy(target, &source, COPY, options) : NULL;
}
