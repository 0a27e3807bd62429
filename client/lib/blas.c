// BLAS on tensors and host data. The daemon checks the shapes.
#include "cld_math.h"
#include "client/lib/arguments.h"
#include "client/lib/call.h"
#include "client/lib/submit.h"
#include "client/lib/tensor.h"

struct routine {
    const char *name;
    uint32_t flags;
    double alpha, beta;
    struct {
        const char *name;
        const cld_data *data;
    } reads[2];
    const cld_data *result;
};

static cld_job *start(cld_client *client, struct routine routine, const cld_job_options *options) {
    struct submission submission;
    if (!client || !submission_begin(&submission, client, options)) return NULL;
    Cld__Blas blas = {PROTOBUF_C_MESSAGE_INIT(&cld__blas__descriptor), (char *)routine.name,
                      .alpha = routine.alpha, routine.beta, routine.flags};
    submission.message.work_case = CLD__SUBMIT__WORK_BLAS;
    submission.message.blas = &blas;
    submission.device_field = &blas.device;
    for (size_t i = 0; i < 2 && routine.reads[i].data; i++) {
        cld_argument read = cld_in(*routine.reads[i].data);
        arguments_add(&submission.operands, routine.reads[i].name, &read, &blas.arguments,
                      &blas.n_arguments);
    }
    const cld_data *result = routine.result;
    cld_argument last = result->place == CLD_PLACE_HOST && !result->elements
                            ? cld_out(result->type, result->shape)
                            : cld_inout(*result);
    arguments_add(&submission.operands, "result", &last, &blas.arguments, &blas.n_arguments);
    return submission_finish(&submission);
}

static cld_data scalar_like(const cld_data *x) {
    cld_type type = is_in_tensor(x) ? cld_tensor_type(x->object) : x->type;
    return cld_host(type, CLD_SCALAR, NULL);
}

cld_job *cld_axpy(cld_client *client, double alpha, cld_data x, cld_data y,
                  const cld_job_options *options) {
    return start(client, (struct routine){"axpy", 0, alpha, 0, {{"x", &x}}, &y}, options);
}

cld_job *cld_dot(cld_client *client, cld_data x, cld_data y, const cld_job_options *options) {
    cld_data result = scalar_like(&x);
    return start(client, (struct routine){"dot", .reads = {{"x", &x}, {"y", &y}}, &result},
                 options);
}

cld_job *cld_nrm2(cld_client *client, cld_data x, const cld_job_options *options) {
    cld_data result = scalar_like(&x);
    return start(client, (struct routine){"nrm2", .reads = {{"x", &x}}, &result}, options);
}

cld_job *cld_gemv(cld_client *client, uint32_t flags, double alpha, cld_data a, cld_data x,
                  double beta, cld_data y, const cld_job_options *options) {
    return start(client, (struct routine){"gemv", flags, alpha, beta, {{"A", &a}, {"x", &x}}, &y},
                 options);
}

cld_job *cld_ger(cld_client *client, double alpha, cld_data x, cld_data y, cld_data a,
                 const cld_job_options *options) {
    return start(client, (struct routine){"ger", 0, alpha, 0, {{"x", &x}, {"y", &y}}, &a}, options);
}

cld_job *cld_gemm(cld_client *client, uint32_t flags, double alpha, cld_data a, cld_data b,
                  double beta, cld_data c, const cld_job_options *options) {
    return start(client, (struct routine){"gemm", flags, alpha, beta, {{"A", &a}, {"B", &b}}, &c},
                 options);
}

cld_job *cld_syrk(cld_client *client, uint32_t flags, double alpha, cld_data a, double beta,
                  cld_data c, const cld_job_options *options) {
    return start(client, (struct routine){"syrk", flags, alpha, beta, {{"A", &a}}, &c}, options);
}

cld_job *cld_trsm(cld_client *client, uint32_t flags, double alpha, cld_data a, cld_data b,
                  const cld_job_options *options) {
    return start(client, (struct routine){"trsm", flags, alpha, 0, {{"A", &a}}, &b}, options);
}
