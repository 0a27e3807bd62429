/* libcld: run tensor graphs on the devices of a cld daemon.
 *
 *     cld_client *c = cld_connect(NULL);
 *     cld_graph *g = cld_graph_new(c);
 *     cld_value x = cld_input(g, "x", CLD_F32, CLD_SHAPE(CLD_ANY, 784));
 *     cld_value w = cld_constant(g, CLD_F32, CLD_SHAPE(784, 10), weights);
 *     cld_output(g, "y", cld_softmax(g, cld_matmul(g, x, w), -1));
 *     cld_program *p = cld_load(g, NULL);
 *     cld_job *job = cld_run(p, CLD_BIND({"x", CLD_HOST(CLD_F32, CLD_SHAPE(64, 784), pixels)}));
 *     if (cld_job_status(job) != CLD_OK) fprintf(stderr, "%s\n", cld_job_error(job));
 *
 * Errors. A call that makes an object returns one even when it fails. The object keeps the status
 * and the message, and passes them to whatever is made from it, so one check at the end is enough.
 * NULL comes back only when memory has run out, and every call takes NULL as such an object.
 * Messages are never NULL, and live as long as their object.
 *
 * Ownership. Each object is freed by its own function, in any order: an object keeps alive what
 * it needs. Arguments are borrowed for the length of the call. Pointers that a call returns belong
 * to the object asked.
 *
 * Text. Names and other strings are UTF-8. A byte that is not is sent as \xNN, and NULL as "".
 *
 * Threads. A graph belongs to one thread at a time. Everything else may be used from any number
 * of threads at once, except while it is being freed. The library starts no thread, and never
 * prints, exits or raises a signal.
 *
 * Order. Jobs of one client that touch the same tensor take effect in the order submitted. Other
 * jobs may run in any order, unless one is told to wait for another.
 *
 * Fork and restart. After a fork, or once the daemon has gone, the next call that needs the daemon
 * connects again; a child never uses its parent's connection. Programs and shared memory keep
 * working. Jobs that were under way, and jobs that use an older tensor, end with CLD_DISCONNECTED.
 *
 * Compatibility. Structures that begin with `size` can grow: set it to their sizeof, as the
 * CLD_..._OPTIONS macros do, and zero the fields that you do not set, `reserved` too. A zero field,
 * or a NULL structure, means the default. So a program runs with an older library or daemon unless
 * it sets a field, a flag or an enum value that they do not know. That fails the call, and is never
 * ignored. */
#ifndef CLD_H
#define CLD_H

#include <stddef.h>
#include <stdint.h>

/* Temporaries for the macros below, which evaluate each argument once. */
#ifdef __cplusplus
#include <initializer_list>
template <typename type, size_t count> char (&cld_one_byte_each(const type (&)[count]))[count];
#define CLD_ARRAY(type, ...) std::initializer_list<type>{__VA_ARGS__}.begin()
#define CLD_COUNT(type, ...) sizeof(cld_one_byte_each<type>({__VA_ARGS__}))
extern "C" {
#else
#define CLD_ARRAY(type, ...) ((const type[]){__VA_ARGS__})
#define CLD_COUNT(type, ...) (sizeof((const type[]){__VA_ARGS__}) / sizeof(type))
#endif
#define CLD_SIZED(type, ...) CLD_ARRAY(type, {.size = sizeof(type), __VA_ARGS__})

#define CLD_API __attribute__((visibility("default")))

typedef struct cld_client cld_client;
typedef struct cld_graph cld_graph;
typedef struct cld_program cld_program;
typedef struct cld_tensor cld_tensor;
typedef struct cld_shared cld_shared;
typedef struct cld_job cld_job;
typedef struct cld_report cld_report;

/* The release of this library, such as "0.1.0". */
CLD_API const char *cld_version(void);

/* Statuses */

typedef int32_t cld_status;
enum {
    CLD_OK = 0,
    CLD_INVALID = 1,      /* The request is wrong. */
    CLD_UNSUPPORTED = 2,  /* The request is valid, but this daemon or device cannot serve it. */
    CLD_DENIED = 3,       /* This user is not allowed to make the request. */
    CLD_OVER_QUOTA = 4,   /* The request would pass a limit. */
    CLD_BUSY = 5,         /* The daemon cannot take the request now. */
    CLD_DEADLINE = 6,     /* The job's deadline passed. */
    CLD_CANCELLED = 7,    /* The client cancelled the job, or a job that it waited for failed. */
    CLD_DEVICE_LOST = 8,  /* The device's worker died, and its tensors with it. */
    CLD_DISCONNECTED = 9, /* There is no daemon, or it went away. */
    CLD_NO_MEMORY = 10,   /* Memory ran out on the host or on the device. */
    CLD_INTERNAL = 11,    /* A fault of cld or of the driver. */

    /* These two describe a job that is still under way. */
    CLD_PENDING = 100,
    CLD_INTERRUPTED = 101
};

CLD_API const char *cld_status_name(cld_status status);
/* Whether the same request may succeed later. */
CLD_API int32_t cld_status_can_retry(cld_status status);

/* Types and shapes */

/* The numbers are ONNX's. A bool is one byte. */
typedef int32_t cld_type;
enum {
    CLD_F32 = 1,
    CLD_U8 = 2,
    CLD_I8 = 3,
    CLD_U16 = 4,
    CLD_I16 = 5,
    CLD_I32 = 6,
    CLD_I64 = 7,
    CLD_BOOL = 9,
    CLD_F16 = 10,
    CLD_F64 = 11,
    CLD_U32 = 12,
    CLD_U64 = 13,
    CLD_BF16 = 16,
    /* Storage types, which can be moved, cast and dequantised. An element takes one byte, and one
     * of under 8 bits lies in that byte's low bits. */
    CLD_F8E4M3FN = 17,
    CLD_F8E4M3FNUZ = 18,
    CLD_F8E5M2 = 19,
    CLD_F8E5M2FNUZ = 20,
    CLD_U4 = 21,
    CLD_I4 = 22,
    CLD_F4E2M1 = 23,
    CLD_F8E8M0 = 24,
    CLD_U2 = 25,
    CLD_I2 = 26,
    CLD_F6E2M3 = 27,
    CLD_F6E3M2 = 28
};

CLD_API const char *cld_type_name(cld_type type);
/* Bytes per element; 0 for a number that is no type. */
CLD_API size_t cld_type_size(cld_type type);

/* An open dimension or, as a rank, an open number of dimensions. */
#define CLD_ANY (-1)

/* A shape borrows its dimensions. The dimensions of CLD_SHAPE last to the end of the enclosing
 * block in C, and of the enclosing statement in C++. */
typedef struct cld_shape {
    int32_t rank;
    const int64_t *dims;
} cld_shape;

CLD_API cld_shape cld_shape_of(int32_t rank, const int64_t *dims);
/* The number of elements, or -1 if a dimension is open or the product overflows. */
CLD_API int64_t cld_shape_count(cld_shape shape);
#define CLD_SHAPE(...)                                                                             \
    cld_shape_of((int32_t)CLD_COUNT(int64_t, __VA_ARGS__), CLD_ARRAY(int64_t, __VA_ARGS__))
#define CLD_SCALAR cld_shape_of(0, NULL)

/* Clients and devices */

/* A selector names a device by index, by kind ("gpu", "cpu", "accelerator"), by UUID, or by a part
 * of its name in any case; or else as "platform=PART", "vendor=PART" or "extension=NAME". */
typedef struct cld_connect_options {
    uint32_t size;
    /* Nonzero: fail if no device matches. Otherwise the daemon's best stands in, and
     * cld_client_warning says so. */
    uint32_t require_device;
    /* A path, or tls://HOST:PORT for a daemon on another machine. By default $CLD_SOCKET, else
     * $XDG_RUNTIME_DIR/cld/cld.sock, else /run/cld/cld.sock. */
    const char *socket;
    /* A selector. By default $CLD_DEVICE, else the best device: a GPU if there is one. */
    const char *device;
    const char *label; /* The client's name in reports. By default the program's name. */
    /* The client's share of a busy device, against other clients of its user or tenant: up to
     * 1000. */
    uint64_t weight;

    /* For tls:// only. A token or a certificate says who the client is. Files are PEM. */
    const char *token;       /* The token itself. By default $CLD_TOKEN. */
    const char *certificate; /* A file. By default $CLD_CERTIFICATE. */
    const char *key;         /* A file. By default $CLD_KEY, else the certificate's file. */
    /* A file of the certificate authorities to trust. By default $CLD_AUTHORITY, else the
     * system's. */
    const char *authority;

    uint64_t own_kernels; /* Nonzero: the client will bring OpenCL C. See cld_kernel.h. */
} cld_connect_options;
#define CLD_CONNECT_OPTIONS(...) CLD_SIZED(cld_connect_options, __VA_ARGS__)

CLD_API cld_client *cld_connect(const cld_connect_options *options);
/* Once the client's objects are freed too, the connection closes and the daemon drops all that it
 * held for the client. */
CLD_API void cld_client_free(cld_client *client);
/* How the latest attempt to connect went. */
CLD_API cld_status cld_client_status(cld_client *client);
CLD_API const char *cld_client_error(cld_client *client);
/* What a user should be told about the choice of device, or "". */
CLD_API const char *cld_client_warning(cld_client *client);

enum { CLD_DEVICE_OTHER = 0, CLD_DEVICE_CPU = 1, CLD_DEVICE_GPU = 2, CLD_DEVICE_ACCELERATOR = 3 };

typedef struct cld_fact {
    const char *key, *value;
} cld_fact;

typedef struct cld_device {
    uint32_t size;
    int32_t index;
    int32_t kind;
    uint32_t compute_units;
    uint64_t memory, max_allocation;
    const char *name, *vendor, *platform, *version, *driver, *uuid, *extensions;
    size_t fact_count;
    /* Further properties: limits, image formats, "pci_address". Keys are only ever added. */
    const cld_fact *facts;
} cld_device;

/* Devices are numbered from 0, best first. NULL past the last. */
CLD_API const cld_device *cld_device_at(cld_client *client, int32_t index);
/* The first device that matches, or NULL. A NULL selector gives the client's own device. */
CLD_API const cld_device *cld_device_find(cld_client *client, const char *selector);
/* NULL if the driver does not report that fact. */
CLD_API const char *cld_device_fact(const cld_device *device, const char *key);

/* Graphs */

/* A value of one graph. CLD_NONE is an omitted input, and what a failed call returns. */
typedef uint32_t cld_value;
#define CLD_NONE 0u

CLD_API cld_graph *cld_graph_new(cld_client *client);
CLD_API void cld_graph_free(cld_graph *graph);
/* The first error met in building. Operators, types and shapes are checked by cld_load. */
CLD_API cld_status cld_graph_status(const cld_graph *graph);
CLD_API const char *cld_graph_error(const cld_graph *graph);
/* Fails the graph, unless it has failed already: for libraries that build parts of graphs. */
CLD_API void cld_graph_fail(cld_graph *graph, cld_status status, const char *message);
CLD_API void cld_graph_set_metadata(cld_graph *graph, const char *key, const char *value);

/* An input or output. */
typedef struct cld_port {
    uint32_t size;
    cld_type type; /* 0 if the type is not known. */
    const char *name;
    cld_shape shape;
    const char *const *dim_names; /* NULL, or one per dimension, "" for none. */
    cld_value default_value;      /* A constant: jobs may then leave this input out. */
    uint32_t reserved;
} cld_port;

CLD_API cld_value cld_input(cld_graph *graph, const char *name, cld_type type, cld_shape shape);
CLD_API cld_value cld_input_port(cld_graph *graph, const cld_port *port);
CLD_API void cld_output(cld_graph *graph, const char *name, cld_value value);
/* The port's type and shape are what cld_program_output reports. They are not enforced. */
CLD_API void cld_output_port(cld_graph *graph, const cld_port *port, cld_value value);

/* Copies the elements, which are dense and row-major. */
CLD_API cld_value cld_constant(cld_graph *graph, cld_type type, cld_shape shape, const void *data);
/* As cld_constant, but elements of under 8 bits are packed as in an ONNX file: with no gaps, and
 * from the low bits of each byte upwards. */
CLD_API cld_value cld_packed_constant(cld_graph *graph, cld_type type, cld_shape shape,
                                      const void *data);
CLD_API cld_value cld_f32(cld_graph *graph, float scalar);
CLD_API cld_value cld_i64s(cld_graph *graph, size_t count, const int64_t *list);
#define CLD_I64S(graph, ...)                                                                       \
    cld_i64s(graph, CLD_COUNT(int64_t, __VA_ARGS__), CLD_ARRAY(int64_t, __VA_ARGS__))

/* Any operator, as ONNX specifies it. */
typedef struct cld_operator {
    uint32_t size;
    uint32_t opset;     /* 0: CLD_OPSET, so that a compiled program never changes its meaning. */
    const char *op;     /* "MatMul" */
    const char *domain; /* NULL: ONNX's default domain. */
    const char *name;   /* The node's name in error messages. */
} cld_operator;
#define CLD_OPSET 23

/* Adds a node, and fills `outputs` with its values. */
CLD_API void cld_node(cld_graph *graph, const cld_operator *op, size_t input_count,
                      const cld_value *inputs, size_t output_count, cld_value *outputs);
/* Adds a node of CLD_OPSET with one output. */
CLD_API cld_value cld_op(cld_graph *graph, const char *op, size_t count, const cld_value *inputs);
#define CLD_OP(graph, op, ...)                                                                     \
    cld_op(graph, op, CLD_COUNT(cld_value, __VA_ARGS__), CLD_ARRAY(cld_value, __VA_ARGS__))

/* A subgraph, for If, Loop and Scan. Inputs, nodes and outputs added between these calls belong to
 * it, and it can use the values around it. Its inputs need no name, type or shape. Blocks nest
 * up to 32 deep, which cld_load checks. */
typedef uint32_t cld_block;
CLD_API void cld_block_begin(cld_graph *graph);
CLD_API cld_block cld_block_end(cld_graph *graph);

/* These set an attribute of the latest node in the current block. */
CLD_API void cld_set_int(cld_graph *graph, const char *name, int64_t value);
CLD_API void cld_set_float(cld_graph *graph, const char *name, double value);
CLD_API void cld_set_string(cld_graph *graph, const char *name, const char *value);
CLD_API void cld_set_ints(cld_graph *graph, const char *name, size_t count, const int64_t *values);
CLD_API void cld_set_floats(cld_graph *graph, const char *name, size_t count, const double *values);
CLD_API void cld_set_strings(cld_graph *graph, const char *name, size_t count,
                             const char *const *values);
CLD_API void cld_set_tensor(cld_graph *graph, const char *name, cld_value constant);
CLD_API void cld_set_block(cld_graph *graph, const char *name, cld_block block);
/* Says that nothing needs this output of the latest node: ONNX's empty output name. */
CLD_API void cld_omit_output(cld_graph *graph, size_t index);

/* Shorthands for common operators. They broadcast as NumPy does; negative axes count back. */
CLD_API cld_value cld_add(cld_graph *graph, cld_value a, cld_value b);
CLD_API cld_value cld_sub(cld_graph *graph, cld_value a, cld_value b);
CLD_API cld_value cld_mul(cld_graph *graph, cld_value a, cld_value b);
CLD_API cld_value cld_div(cld_graph *graph, cld_value a, cld_value b);
CLD_API cld_value cld_matmul(cld_graph *graph, cld_value a, cld_value b);
CLD_API cld_value cld_relu(cld_graph *graph, cld_value x);
CLD_API cld_value cld_softmax(cld_graph *graph, cld_value x, int32_t axis);
/* The axis is dropped from the result. */
CLD_API cld_value cld_sum(cld_graph *graph, cld_value x, int32_t axis);
CLD_API cld_value cld_mean(cld_graph *graph, cld_value x, int32_t axis);
CLD_API cld_value cld_cast(cld_graph *graph, cld_value x, cld_type type);
/* One dimension may be CLD_ANY. */
CLD_API cld_value cld_reshape(cld_graph *graph, cld_value x, cld_shape shape);
/* Dimension i of the result is dimension order.dims[i] of x. */
CLD_API cld_value cld_transpose(cld_graph *graph, cld_value x, cld_shape order);
CLD_API cld_value cld_gather(cld_graph *graph, cld_value x, cld_value indices, int32_t axis);

/* Programs */

enum {
    CLD_PRECISION_EXACT = 0, /* f32 means f32. */
    CLD_PRECISION_F16 = 1    /* Operands of matrix products may be held as f16. Sums stay f32. */
};
enum { CLD_MATMUL_DEFAULT = 0, CLD_MATMUL_AUTO = 1, CLD_MATMUL_NATIVE = 2, CLD_MATMUL_CLBLAST = 3 };

/* Waiting jobs of one program, from any clients, can run as one, joined along the first axis of
 * their inputs. Each still gets its own results, which may then differ in their last bits. */
enum {
    CLD_BATCHING_AUTO = 0,     /* Jobs of equal shapes, each with the result that it has alone. */
    CLD_BATCHING_DECLARED = 1, /* Rows may be padded too. You vouch that they never mix. */
    CLD_BATCHING_OFF = 2
};

typedef struct cld_filler {
    const char *input;
    double value;
} cld_filler;

typedef struct cld_load_options {
    uint32_t size;
    int32_t precision;
    int32_t matmul;
    uint32_t deterministic; /* Nonzero: equal inputs always give equal bits on one device. */
    const char *device;     /* A selector, which must match. NULL: the client's device. */
    /* Instead of `device`: selectors separated by commas, or "all". The program is placed on every
     * device that matches. A job runs where its tensors are, or else on the least loaded device. */
    const char *devices;
    int64_t batching;
    /* The name of an open dimension. Jobs that differ in it can still batch: their inputs are
     * padded at the end, and their outputs trimmed. You vouch that padding does not change the
     * results. */
    const char *padded_dimension;
    size_t filler_count;
    const cld_filler *fillers; /* An input without a filler is padded with 0. */
} cld_load_options;
#define CLD_LOAD_OPTIONS(...) CLD_SIZED(cld_load_options, __VA_ARGS__)

/* Sends the graph and waits until the daemon has checked it. It compiles nothing: see
 * cld_prepare. The graph can be freed, extended or loaded again afterwards. */
CLD_API cld_program *cld_load(cld_graph *graph, const cld_load_options *options);
CLD_API void cld_program_free(cld_program *program);
CLD_API cld_status cld_program_status(const cld_program *program);
CLD_API const char *cld_program_error(const cld_program *program);
/* NULL past the last port. A program that the daemon refused has the ports that its graph
 * declared. */
CLD_API const cld_port *cld_program_input(const cld_program *program, size_t index);
CLD_API const cld_port *cld_program_output(const cld_program *program, size_t index);
CLD_API const char *cld_program_metadata_key(const cld_program *program, size_t index);
/* NULL for an unknown key. */
CLD_API const char *cld_program_metadata(const cld_program *program, const char *key);
/* The program's device: the first, if it has several. */
CLD_API const cld_device *cld_program_device(const cld_program *program);
/* 64 hexadecimal digits, equal for equal programs. */
CLD_API const char *cld_program_digest(const cld_program *program);

/* Tensors: typed, shaped memory that stays on a device */

typedef struct cld_tensor_options {
    uint32_t size;
    /* Nonzero: the tensor takes the shape of what is written to it, as a key-value cache needs. */
    uint32_t resizable;
    const char *device; /* A selector, which must match. NULL: the client's device. */
    /* Nonzero: the tensor's elements lie in this process, at cld_tensor_data. A CPU works on them
     * in place, and any other device copies them for each job. Not over TLS. */
    uint64_t mapped;
} cld_tensor_options;
#define CLD_TENSOR_OPTIONS(...) CLD_SIZED(cld_tensor_options, __VA_ARGS__)

/* A tensor of zeros. This does not wait: if the device has no room, the first job says so. */
CLD_API cld_tensor *cld_tensor_new(cld_client *client, cld_type type, cld_shape shape,
                                   const cld_tensor_options *options);
CLD_API void cld_tensor_free(cld_tensor *tensor);
CLD_API cld_status cld_tensor_status(const cld_tensor *tensor);
CLD_API const char *cld_tensor_error(const cld_tensor *tensor);
/* The type, shape and device that the tensor was made with. The type is 0 if making it failed. */
CLD_API cld_type cld_tensor_type(const cld_tensor *tensor);
CLD_API cld_shape cld_tensor_shape(const cld_tensor *tensor);
CLD_API const cld_device *cld_tensor_device(const cld_tensor *tensor);
/* NULL unless the tensor is mapped. The elements are yours whenever no job that uses it is under
 * way. */
CLD_API void *cld_tensor_data(const cld_tensor *tensor);

/* Shared memory: host memory that the daemon reads and writes in place */

/* The memory is zeroed and page-aligned. After a fork, parent and child share its contents. Over
 * TLS, the parts that a job uses are copied: inputs when the job is submitted, and outputs before
 * it ends. */
CLD_API cld_shared *cld_shared_new(cld_client *client, size_t size);
CLD_API void cld_shared_free(cld_shared *shared);
/* NULL if making the shared memory failed. */
CLD_API void *cld_shared_data(const cld_shared *shared);
CLD_API cld_status cld_shared_status(const cld_shared *shared);
CLD_API const char *cld_shared_error(const cld_shared *shared);

/* Data: what a job reads or writes */

enum {
    CLD_PLACE_NONE = 0,
    CLD_PLACE_HOST = 1,
    CLD_PLACE_SHARED = 2,
    CLD_PLACE_TENSOR = 3,
    CLD_PLACE_VIEW = 4,
    CLD_PLACE_RECTANGLE = 5,
    CLD_PLACE_GRAPH = 6,
    CLD_PLACE_TARGET = 7
};

/* Made by the functions below. The size of this structure never changes. */
typedef struct cld_data {
    int32_t place;
    cld_type type;
    cld_shape shape;
    const void *elements;
    const int64_t *strides;
    void *object;
    uint64_t offset;
    uint64_t reserved[2];
} cld_data;

/* Ordinary memory, for reading only. You may reuse it as soon as the submitting call returns. */
CLD_API cld_data cld_host(cld_type type, cld_shape shape, const void *elements);
/* Strides count bytes, and may be zero or negative. */
CLD_API cld_data cld_host_strided(cld_type type, cld_shape shape, const void *elements,
                                  const int64_t *strides);
/* Ordinary memory for an output of a run, or for the target of a copy, with the result's type and
 * shape. The library fills it as it sees the job succeed, and never once the job has been freed. */
CLD_API cld_data cld_host_target(cld_type type, cld_shape shape, void *elements);
/* Dense elements in shared memory, at an offset that is a multiple of the element size. The memory
 * is the job's until the job completes. For an output, the type and shape must be the result's. */
CLD_API cld_data cld_in_shared(cld_type type, cld_shape shape, cld_shared *shared, size_t offset);
CLD_API cld_data cld_in_tensor(cld_tensor *tensor);
/* A part of a tensor, wherever a whole one can stand. The offset and strides count elements in its
 * row-major order. Strides may be zero or negative, or NULL for dense elements. */
CLD_API cld_data cld_view(cld_tensor *tensor, cld_shape shape, uint64_t offset,
                          const int64_t *strides);
/* The view of `shape` that starts at the index `origin`. The tensor must not be resizable. */
CLD_API cld_data cld_rectangle(cld_tensor *tensor, cld_shape origin, cld_shape shape);
#define CLD_HOST cld_host
#define CLD_SHARED cld_in_shared
#define CLD_TENSOR cld_in_tensor

typedef struct cld_binding {
    const char *name;
    cld_data data;
} cld_binding;

typedef struct cld_bindings {
    size_t count;
    const cld_binding *items;
} cld_bindings;

CLD_API cld_bindings cld_bind(size_t count, const cld_binding *items);
#define CLD_BIND(...)                                                                              \
    cld_bind(CLD_COUNT(cld_binding, __VA_ARGS__), CLD_ARRAY(cld_binding, __VA_ARGS__))
#define CLD_NOTHING cld_bind(0, NULL)

/* Jobs. Each ends exactly once: done, failed with a reason, or cancelled. A job that fails after it
 * has started leaves its output tensors and shared memory with unspecified contents. */

enum { CLD_PRIORITY_NORMAL = 0, CLD_PRIORITY_LOW = 1, CLD_PRIORITY_HIGH = 2 };

typedef struct cld_job_options {
    uint32_t size;
    int32_t priority;
    size_t after_count;
    /* Jobs of this client that must succeed first. If one fails, this job is cancelled. */
    cld_job *const *after;
    void *user_data;
    uint64_t profile; /* Nonzero: a run notes the time of each kernel, for cld_job_launch. */
    /* Nonzero: the job ends with CLD_DEADLINE this many microseconds after it reaches the daemon,
     * unless all its work is on the device by then. */
    uint64_t deadline_us;
} cld_job_options;
#define CLD_JOB_OPTIONS(...) CLD_SIZED(cld_job_options, __VA_ARGS__)

/* Starts a run whose outputs go to the host. It blocks only while the socket is full. */
CLD_API cld_job *cld_submit(cld_program *program, cld_bindings inputs);
/* `outputs` sends some of the outputs to tensors or memory of yours, even ones that are inputs. */
CLD_API cld_job *cld_submit_with(cld_program *program, cld_bindings inputs, cld_bindings outputs,
                                 const cld_job_options *options);
/* Submits, and waits for the end whatever signals come. */
CLD_API cld_job *cld_run(cld_program *program, cld_bindings inputs);

enum {
    CLD_EXPLAIN_GRAPH = 1,
    CLD_EXPLAIN_PLAN = 2,
    CLD_EXPLAIN_KERNELS = 4,
    CLD_EXPLAIN_BATCHING = 8
};

/* Starts planning and compiling for inputs of these types and shapes, whose elements may be NULL.
 * A run that comes unprepared waits for the same work. `explain` selects cld_job_text. */
CLD_API cld_job *cld_prepare(cld_program *program, cld_bindings inputs, uint32_t explain,
                             const cld_job_options *options);
/* As cld_prepare, and cld_job_text has the graph as the compiler's pass of that name leaves it, in
 * place of the final graph. An unknown name fails the job with a list of the passes, which differ
 * from release to release. A NULL `pass` is the same as cld_prepare. */
CLD_API cld_job *cld_explain_after(cld_program *program, cld_bindings inputs, const char *pass,
                                   uint32_t explain, const cld_job_options *options);
/* Starts a copy into a tensor, from the host or from a tensor on any device. */
CLD_API cld_job *cld_write(cld_tensor *tensor, cld_data source, const cld_job_options *options);
/* Starts a copy out of a tensor: into shared memory or, with a NULL target, to the job's output. */
CLD_API cld_job *cld_read(cld_tensor *tensor, const cld_data *target,
                          const cld_job_options *options);

/* Copies that also take parts of tensors. One side must be a tensor, and both sides have one shape.
 * cld_fetch copies to the job's output. Given only ordinary memory, these calls have no client to
 * ask, and return NULL. */
CLD_API cld_job *cld_copy(cld_data target, cld_data source, const cld_job_options *options);
CLD_API cld_job *cld_fetch(cld_data source, const cld_job_options *options);
/* `value` is one element on the host, of the target's type. */
CLD_API cld_job *cld_fill(cld_data target, cld_data value, const cld_job_options *options);

/* An event is a job that does nothing, for other jobs to wait for. It ends after
 * cld_event_complete, once the jobs in its own `after` have ended. Cancelling it, or freeing it
 * before it is completed, cancels the jobs that wait for it. */
CLD_API cld_job *cld_event_new(cld_client *client, const cld_job_options *options);
CLD_API void cld_event_complete(cld_job *event);

#define CLD_FOREVER (-1)

/* The job's status once it has ended; CLD_PENDING after `timeout_ms`; CLD_INTERRUPTED if a signal
 * handler ran on this thread meanwhile. A timeout of 0 only asks. */
CLD_API cld_status cld_wait(cld_job *job, int64_t timeout_ms);
/* Asks the job to stop. It still ends, as cancelled or, if it was too late, as it would have. */
CLD_API void cld_cancel(cld_job *job);
/* A job that is still under way runs on, and its result is dropped. */
CLD_API void cld_job_free(cld_job *job);

/* A descriptor for your own event loop, readable whenever cld_next may have something. It stays
 * the same when the client connects again, but not across a fork. Do not read or close it. -1 if
 * the process has run out of descriptors. */
CLD_API int cld_fd(cld_client *client);
/* The next job to end that neither this call, cld_wait nor cld_run has yet reported. NULL after
 * `timeout_ms`, after a signal, or at once if no job is under way. */
CLD_API cld_job *cld_next(cld_client *client, int64_t timeout_ms);

/* These never wait. The status is CLD_PENDING until the library has seen the job end, which it does
 * only inside calls that wait or that need the daemon. */
CLD_API cld_status cld_job_status(cld_job *job);
CLD_API const char *cld_job_error(cld_job *job);
CLD_API void *cld_job_user_data(cld_job *job);
CLD_API const char *cld_job_text(cld_job *job);

typedef struct cld_result {
    uint32_t size;
    cld_type type;
    const char *name;
    cld_shape shape;
    const void *data; /* Dense and aligned. NULL if the output went to a tensor. */
    size_t bytes;
} cld_result;

/* An output of a job that succeeded, or NULL. A NULL name gives the first output. */
CLD_API const cld_result *cld_job_output(cld_job *job, const char *name);
CLD_API const cld_result *cld_job_output_at(cld_job *job, size_t index);

enum { CLD_TIME_QUEUED = 0, CLD_TIME_STARTED = 1, CLD_TIME_ENDED = 2 };
/* Nanoseconds of the daemon's CLOCK_MONOTONIC, or 0 for a step never reached. */
CLD_API uint64_t cld_job_time(cld_job *job, int32_t step);

/* For a job that has ended: the device where it ran or NULL, its share of that device's time in
 * nanoseconds, and the number of jobs in its batch, itself included. */
CLD_API const cld_device *cld_job_device(cld_job *job);
CLD_API uint64_t cld_job_device_time(cld_job *job);
CLD_API uint32_t cld_job_batch_size(cld_job *job);

typedef struct cld_launch {
    uint32_t size;
    const char *kind, *label;  /* The kind of kernel, and an operator that it computes. */
    uint64_t start_ns, end_ns; /* By the device's clock. */
    double flops, bytes;       /* Estimates, but exact for the arithmetic of matrix products. */
} cld_launch;

/* The kernels of a profiled run that succeeded, in order. NULL past the last. */
CLD_API const cld_launch *cld_job_launch(cld_job *job, size_t index);

typedef struct cld_verdict {
    uint32_t size;
    cld_status status;   /* CLD_OK if the graph could be loaded. */
    const char *message; /* Otherwise, why not. */
} cld_verdict;

/* Starts asking whether the client's device could load each of up to 1,024 graphs, and loads none.
 * A graph of one node asks about that node. The constants travel in the request, and may total
 * 32 MiB, so make inputs of large weights. You may free the graphs as soon as the call returns. */
CLD_API cld_job *cld_check(cld_client *client, size_t count, cld_graph *const *graphs,
                           const cld_job_options *options);
/* The verdict on each graph of a check that succeeded, in order. NULL past the last. */
CLD_API const cld_verdict *cld_job_verdict(cld_job *job, size_t index);

/* Names. Each user and tenant has its own namespace. A name is up to 128 bytes with no control
 * characters. Without an owner, it means your name or, if you have no such name, an
 * administrator's. These calls wait for the daemon. */

/* What other users and tenants may do with a published program or tensor. */
enum { CLD_ACCESS_PRIVATE = 0, CLD_ACCESS_READ = 1, CLD_ACCESS_WRITE = 2 };

/* Publishing and unpublishing give a job that has ended, for its status. A program or tensor of
 * yours that had the name loses it, and stays valid for the clients that have opened it.
 *
 * A program keeps its name, and stays loaded, until it is unpublished or the daemon stops. */
CLD_API cld_job *cld_publish_program(cld_program *program, const char *name, int32_t access);
/* A tensor keeps its name until you free it, and its contents until every client that opened it has
 * freed it too. It cannot be resizable. Jobs that touch it, of any clients, take effect in the
 * order in which they reach the daemon, except that a job may pass another account's job that is
 * not ready. */
CLD_API cld_job *cld_publish_tensor(cld_tensor *tensor, const char *name, int32_t access);
CLD_API cld_job *cld_unpublish(cld_client *client, const char *name);

/* Opens a published program. After a fork or a restart of the daemon, the library opens it again:
 * the same program if the daemon still has it, and otherwise the program that has the name by
 * then. */
CLD_API cld_program *cld_open_program(cld_client *client, const char *name);
/* Opens a published tensor. A client with `own_kernels` gets a copy of the tensor as it is now, and
 * can publish nothing. */
CLD_API cld_tensor *cld_open_tensor(cld_client *client, const char *name);

/* The same calls for a name of the given `owner`: a user's name or number, or "tenant:NAME". Over
 * TLS a user is given by number. A NULL owner is the same as none. */
CLD_API cld_program *cld_open_program_of(cld_client *client, const char *owner, const char *name);
CLD_API cld_tensor *cld_open_tensor_of(cld_client *client, const char *owner, const char *name);
CLD_API cld_job *cld_unpublish_of(cld_client *client, const char *owner, const char *name);

/* The daemon's state. Administrators, who are root and the daemon's user, are told everything.
 * Others get no counters of workers, and only their own account and its clients. */

typedef struct cld_daemon_info {
    uint32_t size;
    uint32_t pid;
    uint64_t uptime_ms;
    const char *release;
    const char *feed;       /* The nanomsg address of the daemon's event feed, or "". */
    uint64_t administrator; /* Nonzero if the client that asked is an administrator. */
} cld_daemon_info;

typedef struct cld_worker_info {
    uint32_t size;
    int32_t device;
    uint32_t pid, restarts;
    const char *state; /* "starting", "ready" or "down" */
    uint64_t jobs, plans, compilations, cache_loads, measurements; /* Since the worker started. */
    uint64_t memory, programs, tensors, queued, unmeasured;        /* Now. */
    uint64_t device_ns, batches, batched_jobs, evictions;          /* Since the worker started. */
    uint64_t idle_programs; /* Programs that are cached now, though no client holds them. */
    uint64_t cache_error;   /* The errno of the latest write to the disk cache, or 0. */
    uint64_t provisional;   /* Plans that are interpreted now, while their kernels are compiled. */
    const char *failed_self_tests; /* The kernels that this driver gets wrong, or "". */
} cld_worker_info;

typedef struct cld_client_info {
    uint32_t size;
    uint32_t pid, uid;
    uint32_t programs, tensors, shared, jobs;
    uint64_t id;
    const char *label, *tenant; /* `tenant` is "" unless the client belongs to a tenant. */
    uint64_t weight, completed;
    uint64_t device_ns, device_memory; /* Both lag by up to 0.1 s. */
} cld_client_info;

#define CLD_UNLIMITED UINT64_MAX

typedef struct cld_quota {
    const char *name;
    uint64_t used, limit;
} cld_quota;

/* An account: the tenant or, if `tenant` is "", the user. */
typedef struct cld_account_info {
    uint32_t size;
    uint32_t uid;
    const char *tenant;
    uint32_t weight;
    int32_t highest_priority;
    uint64_t completed, failed, device_ns;
    size_t quota_count;
    const cld_quota *quotas;
} cld_account_info;

/* A published program or tensor, with its owner. A program has a digest, and a tensor a type and
 * shape. */
typedef struct cld_name_info {
    uint32_t size;
    uint32_t uid;
    const char *tenant, *name, *digest;
    int32_t access;
    cld_type type;
    cld_shape shape;
    uint64_t bytes;
    size_t device_count;
    const uint32_t *devices;
} cld_name_info;

/* Asks the daemon, and waits for its answer. */
CLD_API cld_report *cld_report_new(cld_client *client);
CLD_API void cld_report_free(cld_report *report);
CLD_API cld_status cld_report_status(const cld_report *report);
CLD_API const char *cld_report_error(const cld_report *report);
/* NULL if the report failed, or past the last. */
CLD_API const cld_daemon_info *cld_report_daemon(const cld_report *report);
CLD_API const cld_worker_info *cld_report_worker(const cld_report *report, size_t index);
CLD_API const cld_client_info *cld_report_client(const cld_report *report, size_t index);
CLD_API const cld_account_info *cld_report_account(const cld_report *report, size_t index);
CLD_API const cld_name_info *cld_report_name(const cld_report *report, size_t index);

#ifdef __cplusplus
}
#endif
#endif
