/* Arithmetic with no graph to build: any operator, and BLAS. These calls are part of libcld.
 *
 * Each call starts a job, on the device of its first tensor or else on the client's. */
#ifndef CLD_MATH_H
#define CLD_MATH_H

#include "cld.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Operators */

/* Made by the functions below, which borrow their arguments. The size of this structure never
 * changes. */
typedef struct cld_attribute {
    const char *name;
    int32_t kind;
    uint32_t reserved;
    size_t count;
    const void *values;
    int64_t integer;
    double real;
} cld_attribute;

CLD_API cld_attribute cld_int_attribute(const char *name, int64_t value);
CLD_API cld_attribute cld_float_attribute(const char *name, double value);
CLD_API cld_attribute cld_string_attribute(const char *name, const char *value);
CLD_API cld_attribute cld_ints_attribute(const char *name, size_t count, const int64_t *values);
CLD_API cld_attribute cld_floats_attribute(const char *name, size_t count, const double *values);

/* One operator, with its data. A cld_data of all zeros is an omitted input, or an output that goes
 * to the host. */
typedef struct cld_operation {
    uint32_t size;
    uint32_t opset; /* 0: CLD_OPSET. */
    const char *op; /* ONNX's name, such as "Add". */
    size_t input_count;
    const cld_data *inputs;
    size_t output_count; /* 0: one output, which goes to the host. */
    const cld_data *outputs;
    size_t attribute_count;
    const cld_attribute *attributes;
} cld_operation;
#define CLD_OPERATION(...) CLD_SIZED(cld_operation, __VA_ARGS__)
#define CLD_INPUTS(...)                                                                            \
    .input_count = CLD_COUNT(cld_data, __VA_ARGS__), .inputs = CLD_ARRAY(cld_data, __VA_ARGS__)
#define CLD_OUTPUTS(...)                                                                           \
    .output_count = CLD_COUNT(cld_data, __VA_ARGS__), .outputs = CLD_ARRAY(cld_data, __VA_ARGS__)
#define CLD_ATTRIBUTES(...)                                                                        \
    .attribute_count = CLD_COUNT(cld_attribute, __VA_ARGS__),                                      \
    .attributes = CLD_ARRAY(cld_attribute, __VA_ARGS__)

/* Runs one operator. Each call waits while the daemon checks the operator; a loaded program is
 * checked only once. The job's outputs are named "0", "1" and so on. */
CLD_API cld_job *cld_apply(cld_client *client, const cld_operation *operation,
                           const cld_job_options *options);

/* BLAS, by CLBlast, in f32 or f64. Matrices are row-major, and sizes come from shapes.
 *
 * The last operand is changed in place if it is a tensor or shared memory. If it is ordinary
 * memory, the result is the job's output instead, and NULL elements stand for zeros. */

enum {
    CLD_TRANSPOSE_A = 1,
    CLD_TRANSPOSE_B = 2,
    CLD_UPPER = 4,         /* Use the upper triangle, and not the lower. */
    CLD_RIGHT = 8,         /* trsm: solve X A = alpha B instead. */
    CLD_UNIT_DIAGONAL = 16 /* trsm: the diagonal of A is taken as ones. */
};

/* y += alpha x. axpy, dot and nrm2 take any shape as a vector. */
CLD_API cld_job *cld_axpy(cld_client *client, double alpha, cld_data x, cld_data y,
                          const cld_job_options *options);
/* The result of dot and nrm2 is the job's output, a scalar. */
CLD_API cld_job *cld_dot(cld_client *client, cld_data x, cld_data y,
                         const cld_job_options *options);
CLD_API cld_job *cld_nrm2(cld_client *client, cld_data x, const cld_job_options *options);
/* y = alpha A x + beta y */
CLD_API cld_job *cld_gemv(cld_client *client, uint32_t flags, double alpha, cld_data a, cld_data x,
                          double beta, cld_data y, const cld_job_options *options);
/* A += alpha x y' */
CLD_API cld_job *cld_ger(cld_client *client, double alpha, cld_data x, cld_data y, cld_data a,
                         const cld_job_options *options);
/* C = alpha A B + beta C */
CLD_API cld_job *cld_gemm(cld_client *client, uint32_t flags, double alpha, cld_data a, cld_data b,
                          double beta, cld_data c, const cld_job_options *options);
/* C = alpha A A' + beta C, in one triangle of C. */
CLD_API cld_job *cld_syrk(cld_client *client, uint32_t flags, double alpha, cld_data a, double beta,
                          cld_data c, const cld_job_options *options);
/* B becomes the X for which A X = alpha B, where A is a triangle. */
CLD_API cld_job *cld_trsm(cld_client *client, uint32_t flags, double alpha, cld_data a, cld_data b,
                          const cld_job_options *options);

#ifdef __cplusplus
}
#endif
#endif
