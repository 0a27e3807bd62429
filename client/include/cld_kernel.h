/* Your own OpenCL C, on the devices of a cld daemon. These calls are part of libcld.
 *
 *     cld_client *c = cld_connect(CLD_CONNECT_OPTIONS(.own_kernels = 1));
 *     cld_program *p = cld_build(c, "kernel void twice(global float *x) { ... }", NULL);
 *     cld_job *job = cld_call(p, "twice", CLD_RANGE(4), CLD_ARGUMENTS(cld_inout(data)), NULL);
 *
 * Such a client has a private worker on each device that it uses. A kernel that crashes or never
 * ends kills that worker, with the client's jobs and tensors there, and affects nothing else. */
#ifndef CLD_KERNEL_H
#define CLD_KERNEL_H

#include "cld.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Building */

typedef struct cld_header {
    const char *name; /* As #include spells it. No other file can be included. */
    const char *text;
} cld_header;

typedef struct cld_build_options {
    uint32_t size;
    uint32_t reserved;
    const char *device;    /* A selector, which must match. NULL: the client's device. */
    const char *file_name; /* The source's name in the build log. */
    const char *options;   /* -cl-..., -D, -w and -Werror, separated by spaces. */
    size_t define_count;
    const char *const *defines; /* "NAME" or "NAME=VALUE", where the value may have spaces. */
    size_t header_count;
    const cld_header *headers;
} cld_build_options;
#define CLD_BUILD_OPTIONS(...) CLD_SIZED(cld_build_options, __VA_ARGS__)

/* Waits until the source is compiled, or found in the cache. The macro HAVE_<extension> is defined
 * for each extension of the device. The result is a program with kernels in place of inputs. */
CLD_API cld_program *cld_build(cld_client *client, const char *source,
                               const cld_build_options *options);
/* The compiler's whole log, whether the build succeeded or not. */
CLD_API const char *cld_program_log(const cld_program *program);

enum {
    CLD_PARAMETER_VALUE = 0,
    CLD_PARAMETER_BUFFER = 1, /* A global or constant pointer. */
    CLD_PARAMETER_LOCAL = 2,
    CLD_PARAMETER_IMAGE = 3,
    CLD_PARAMETER_SAMPLER = 4
};

typedef struct cld_parameter {
    uint32_t size;
    int32_t kind;
    const char *name, *type_name;
    cld_type type;  /* The type of the value or of its pointee. 0 for a type of your own. */
    uint32_t width; /* 4 for a float4. */
} cld_parameter;

typedef struct cld_kernel_info {
    uint32_t size;
    uint32_t parameter_count;
    const char *name;
    const cld_parameter *const *parameters;
    uint64_t max_group_size, group_size_multiple;
    uint64_t local_memory; /* Bytes of local memory that the kernel itself declares. */
} cld_kernel_info;

/* NULL past the last, or for an unknown name. */
CLD_API const cld_kernel_info *cld_program_kernel_at(const cld_program *program, size_t index);
CLD_API const cld_kernel_info *cld_program_kernel(const cld_program *program, const char *name);

/* Ranges */

/* The work-items of a launch. Leave all of `local` 0 for the driver to choose. The size of this
 * structure never changes. */
typedef struct cld_range {
    uint32_t rank;   /* 1 to 3. */
    cld_value sizes; /* In a graph: a list of i64 that stands in for `rank` and `global`. */
    int64_t global[3], local[3], offset[3];
} cld_range;

CLD_API cld_range cld_range_of(size_t rank, const int64_t *global);
#define CLD_RANGE(...)                                                                             \
    cld_range_of(CLD_COUNT(int64_t, __VA_ARGS__), CLD_ARRAY(int64_t, __VA_ARGS__))

/* Arguments. Each is checked against the kernel's signature. */

/* Made by the functions below. The size of this structure never changes. */
typedef struct cld_argument {
    int32_t kind;
    uint32_t flags;
    cld_data data;
    uint64_t number, reserved;
} cld_argument;

/* cld_in, cld_inout and cld_out make buffers or, where the kernel takes an image2d_t, images. */
CLD_API cld_argument cld_in(cld_data data);
/* A tensor or shared memory is changed in place. Ordinary memory is not: the result is an output of
 * the job, under the parameter's name. */
CLD_API cld_argument cld_inout(cld_data data);
/* The buffer starts as zeros, and becomes an output of the job. */
CLD_API cld_argument cld_out(cld_type type, cld_shape shape);

/* An image has the shape [height, width] or [height, width, channels], with 1, 2 or 4 channels.
 * Integers of 8 and 16 bits are read as fractions, by read_imagef, unless a flag says otherwise. */
enum { CLD_IMAGE_INTEGERS = 1, CLD_IMAGE_BGRA = 2 };
CLD_API cld_argument cld_image(cld_argument argument, uint32_t flags);

/* The default is coordinates in pixels, clamped to the edge, and the nearest pixel. */
enum {
    CLD_SAMPLER_NORMALIZED = 1,
    CLD_SAMPLER_LINEAR = 2,
    /* At most one of BORDER, REPEAT and MIRROR. The last two need NORMALIZED. */
    CLD_SAMPLER_BORDER = 4,
    CLD_SAMPLER_REPEAT = 8,
    CLD_SAMPLER_MIRROR = 16
};
CLD_API cld_argument cld_sampler(uint32_t flags);

CLD_API cld_argument cld_local(size_t bytes);

/* A scalar or a vector, from host data. A struct goes as its bytes. */
CLD_API cld_argument cld_by_value(cld_data data);
CLD_API cld_argument cld_int(int32_t value);
CLD_API cld_argument cld_uint(uint32_t value);
CLD_API cld_argument cld_float(float value);

typedef struct cld_arguments {
    size_t count;
    const cld_argument *items;
} cld_arguments;

CLD_API cld_arguments cld_arguments_of(size_t count, const cld_argument *items);
#define CLD_ARGUMENTS(...)                                                                         \
    cld_arguments_of(CLD_COUNT(cld_argument, __VA_ARGS__), CLD_ARRAY(cld_argument, __VA_ARGS__))

/* Launching */

/* Starts a kernel. Up to 1 MiB of what it prints is cld_job_text. */
CLD_API cld_job *cld_call(cld_program *program, const char *kernel, cld_range range,
                          cld_arguments arguments, const cld_job_options *options);

/* A value of a graph, as data for cld_in, cld_inout and cld_by_value. */
CLD_API cld_data cld_in_graph(cld_value value);
/* cld_out for a graph, whose shape is a list of i64, such as the result of Shape. */
CLD_API cld_argument cld_out_shaped(cld_type type, cld_value shape);

/* Adds the kernel to a graph as a node. Each cld_out and cld_inout gives a new value, in order:
 * all go to `outputs` unless that is NULL, and the first is returned. Host data becomes constants.
 * The graph keeps the source, and must be loaded by a client with `own_kernels`. */
CLD_API cld_value cld_call_in_graph(cld_graph *graph, const cld_program *program,
                                    const char *kernel, cld_range range, cld_arguments arguments,
                                    cld_value *outputs);

#ifdef __cplusplus
}
#endif
#endif
