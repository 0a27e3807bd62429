#include "daemon/worker/jobs/kinds.h"

#include "daemon/worker/jobs/job.h"

extern const struct job_kind run_job_kind, prepare_job_kind, copy_job_kind, call_job_kind,
    blas_job_kind, gate_job_kind, check_job_kind;

static const struct job_kind *const kinds[] = {
    [CLD__SUBMIT__WORK_RUN] = &run_job_kind,         // Runs a graph.
    [CLD__SUBMIT__WORK_PREPARE] = &prepare_job_kind, // Builds a graph's plan, or explains it.
    [CLD__SUBMIT__WORK_COPY] = &copy_job_kind,       // Copies or fills a tensor.
    [CLD__SUBMIT__WORK_CALL] = &call_job_kind,       // Launches a client's own kernel.
    [CLD__SUBMIT__WORK_BLAS] = &blas_job_kind,       // Calls a routine of BLAS.
    [CLD__SUBMIT__WORK_GATE] = &gate_job_kind,       // Waits, so that other jobs can follow it.
    [CLD__SUBMIT__WORK_CHECK] = &check_job_kind,     // Says whether graphs could be loaded.
};

static void hold_nothing(struct job *job) {
    error_set(&job->error, CLD_INVALID, "the job has no work");
}

const struct job_kind *job_kind_of(const Cld__Submit *submit) {
    static const struct job_kind unknown = {sizeof(struct job), .hold = hold_nothing};
    size_t work = submit->work_case;
    return work < LENGTH(kinds) && kinds[work] ? kinds[work] : &unknown;
}
