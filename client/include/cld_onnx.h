/* libcld-onnx: reads ONNX files into graphs. It stands on the public calls of libcld alone.
 *
 * A file that cannot be read fails the graph, with a message that names the file and the cause.
 * External data is read from the model's folder only. These calls keep no state of their own. */
#ifndef CLD_ONNX_H
#define CLD_ONNX_H

#include "cld.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Loads a whole model as a program, with its inputs, outputs and metadata. */
CLD_API cld_program *cld_onnx_load(cld_client *client, const char *path,
                                   const cld_load_options *options);

/* The same for a model in memory, which can have no external data. */
CLD_API cld_program *cld_onnx_load_bytes(cld_client *client, const void *bytes, size_t size,
                                         const cld_load_options *options);

/* A model's name for a value of the graph. */
typedef struct cld_onnx_link {
    const char *name;
    cld_value value;
} cld_onnx_link;

/* Adds a model as a part of a graph.
 *
 * `inputs` feeds inputs of the model with values of the graph; its other inputs become inputs of
 * the graph. `outputs` names outputs or inner values of the model, and receives their values. If
 * there are none, the model's outputs become outputs of the graph. */
CLD_API void cld_onnx_add(cld_graph *graph, const char *path, size_t input_count,
                          const cld_onnx_link *inputs, size_t output_count, cld_onnx_link *outputs);

typedef struct cld_onnx_options {
    uint32_t size;
    uint32_t reserved;
    /* Is called with each dense initializer of the main graph that holds floats. It returns a value
     * to use in the initializer's place, or CLD_NONE to keep the initializer. The elements may be
     * unaligned. */
    cld_value (*replace)(void *context, const char *name, cld_type type, cld_shape shape,
                         const void *elements);
    void *context;
    /* A model in memory, to read instead of the file. The path then only says where its external
     * data is, as if the model were that file, and may be NULL if there is none. */
    const void *bytes;
    size_t byte_count;
} cld_onnx_options;
#define CLD_ONNX_OPTIONS(...) CLD_SIZED(cld_onnx_options, __VA_ARGS__)

CLD_API void cld_onnx_add_with(cld_graph *graph, const char *path, size_t input_count,
                               const cld_onnx_link *inputs, size_t output_count,
                               cld_onnx_link *outputs, const cld_onnx_options *options);

#ifdef __cplusplus
}
#endif
#endif
