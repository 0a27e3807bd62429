/* libcld-train: gradients, layers, optimisers and checkpoints. It stands on the public calls of
 * libcld and libcld-onnx alone, and follows their rules for errors, ownership and compatibility.
 *
 *     cld_model *model = cld_model_new(client, NULL);
 *     cld_net *net = cld_net_new(model, CLD_NET_OPTIONS(.training = 1));
 *     cld_graph *g = cld_net_graph(net);
 *     cld_value x = cld_input(g, "x", CLD_F32, CLD_SHAPE(CLD_ANY, 784));
 *     cld_value labels = cld_input(g, "labels", CLD_I64, CLD_SHAPE(CLD_ANY));
 *     cld_value loss = cld_cross_entropy(g, cld_linear(net, "out", x, 784, 10, NULL), labels);
 *     cld_output(g, "loss", loss);
 *     cld_minimize(net, loss, CLD_OPTIMIZER_OPTIONS(.kind = CLD_ADAM, .learning_rate = 1e-3));
 *     cld_job *step = cld_net_run(net, CLD_BIND({"x", pixels}, {"labels", answers}));
 *
 * A model is a set of named variables on one device. A net is a graph that reads some of them and
 * may give them new values. One run of it is one job, however much it does, and a job that fails
 * changes no variable. Nets share their model: say one that trains and one that evaluates.
 *
 * A model and its nets belong to one thread at a time.
 *
 * A list of patterns, such as "head.*,*.bias", is separated by commas and matched by fnmatch. */
#ifndef CLD_TRAIN_H
#define CLD_TRAIN_H

#include "cld_onnx.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct cld_model cld_model;
typedef struct cld_net cld_net;

/* Gradients and losses, in any graph */

/* The gradient of the sum of y with respect to x, in the shape of x. Both are floats. x is any
 * value: an input, a constant or a result. If there is no gradient, loading fails and names the
 * node that is in the way. */
CLD_API cld_value cld_grad(cld_graph *graph, cld_value y, cld_value x);
/* As cld_grad for several values, which share one backward pass. */
CLD_API void cld_grads(cld_graph *graph, cld_value y, size_t count, const cld_value *xs,
                       cld_value *gradients);
/* x, as something that no gradient flows through. */
CLD_API cld_value cld_detach(cld_graph *graph, cld_value x);

#define CLD_IGNORED_LABEL (-100)
/* The mean over integer labels [...] of -log(softmax(scores [..., classes])) at each label. */
CLD_API cld_value cld_cross_entropy(cld_graph *graph, cld_value scores, cld_value labels);
/* The mean of (x - target)^2 over all elements. */
CLD_API cld_value cld_squared_error(cld_graph *graph, cld_value x, cld_value target);

/* Models */

typedef struct cld_model_options {
    uint32_t size;
    uint32_t reserved;
    uint64_t seed;      /* The seed of initial values and of dropout. */
    const char *device; /* A selector, which must match. NULL: the client's device. */
} cld_model_options;
#define CLD_MODEL_OPTIONS(...) CLD_SIZED(cld_model_options, __VA_ARGS__)

CLD_API cld_model *cld_model_new(cld_client *client, const cld_model_options *options);
CLD_API void cld_model_free(cld_model *model);
/* The outcome of the latest call of cld_model_new, _steps, _set_metadata, _save or _restore. */
CLD_API cld_status cld_model_status(const cld_model *model);
CLD_API const char *cld_model_error(const cld_model *model);

typedef struct cld_variable_info {
    uint32_t size;
    uint32_t trainable;
    const char *name;
    cld_tensor *tensor; /* For cld_read and cld_write. cld_model_restore replaces it. */
} cld_variable_info;

/* Variables are numbered in the order in which they were made, and include the state of optimisers.
 * NULL past the last. */
CLD_API const cld_variable_info *cld_model_variable(const cld_model *model, size_t index);
/* NULL for an unknown name. */
CLD_API const cld_variable_info *cld_model_find(const cld_model *model, const char *name);
/* How many runs of training nets have succeeded, or -1. It waits for the runs under way. */
CLD_API int64_t cld_model_steps(cld_model *model);

/* Text that is saved and restored with the variables. */
CLD_API cld_status cld_model_set_metadata(cld_model *model, const char *key, const char *value);
/* NULL for an unknown key. The text lasts until that key is set, or the model is restored. */
CLD_API const char *cld_model_metadata(const cld_model *model, const char *key);

/* Writes all variables, as the jobs so far leave them, to a safetensors file. Whatever fails, the
 * file is either the earlier one or the whole new one. */
CLD_API cld_status cld_model_save(cld_model *model, const char *path);

enum {
    CLD_ALLOW_MISSING = 1, /* Variables that the file lacks keep their values. */
    CLD_ALLOW_EXTRA = 2    /* Tensors of the file that are no variables are skipped. */
};

/* Reads a safetensors file into the variables, so build the nets first. Names, types and shapes
 * must match. If it fails, nothing has changed. It also brings back variables that were lost with
 * their daemon or device. */
CLD_API cld_status cld_model_restore(cld_model *model, const char *path, uint32_t allow);

/* Nets. A net's errors are reported by its graph. */

typedef struct cld_net_options {
    uint32_t size;
    /* Nonzero: dropout drops, batch norm learns its statistics, and each run counts as a step. */
    uint32_t training;
    /* CLD_F16 or CLD_BF16: linear layers and convolutions multiply in this type, forwards and
     * backwards. Variables, and the values between layers, stay f32. */
    cld_type compute_type;
    /* Nonzero: convolutions give compute_type instead of f32, which halves the memory that images
     * take. Norms, pooling and dropout keep that type, and a linear layer gives f32 again. */
    uint32_t narrow_images;
} cld_net_options;
#define CLD_NET_OPTIONS(...) CLD_SIZED(cld_net_options, __VA_ARGS__)

CLD_API cld_net *cld_net_new(cld_model *model, const cld_net_options *options);
CLD_API void cld_net_free(cld_net *net);
/* The net's graph, to which you add inputs, operators and outputs. The net owns it. */
CLD_API cld_graph *cld_net_graph(cld_net *net);
/* Ends the building, and loads the graph on the model's device. The net owns the program, and a
 * further call gives the same program. Each variable is an input of the program, under its own
 * name. */
CLD_API cld_program *cld_net_load(cld_net *net, const cld_load_options *options);
/* As cld_submit_with and cld_run, with the variables bound. They load the net if need be. */
CLD_API cld_job *cld_net_submit(cld_net *net, cld_bindings inputs, cld_bindings outputs,
                                const cld_job_options *options);
CLD_API cld_job *cld_net_run(cld_net *net, cld_bindings inputs);

/* Variables */

enum {
    CLD_FILL_CONSTANT = 0, /* Every element is `scale`. */
    CLD_FILL_UNIFORM = 1,  /* From -scale to scale. */
    CLD_FILL_NORMAL = 2    /* With a standard deviation of `scale`. */
};

typedef struct cld_variable_options {
    uint32_t size;
    int32_t fill; /* For f32. The numbers depend on the model's seed and the name alone. */
    double scale;
    const void *elements; /* Instead of a fill: dense and row-major. */
    /* Nonzero: no optimiser changes the variable. Only f32 can be trained, so a variable of another
     * float type must be frozen. */
    uint64_t frozen;
} cld_variable_options;
#define CLD_VARIABLE_OPTIONS(...) CLD_SIZED(cld_variable_options, __VA_ARGS__)

/* The value that a variable has when a run starts. The first call for a name makes the variable,
 * and later calls must give the same type and shape. A net's first call for a name must be outside
 * any block. Names that start with "cld." are reserved. */
CLD_API cld_value cld_variable(cld_net *net, const char *name, cld_type type, cld_shape shape,
                               const cld_variable_options *options);
/* Gives one of the net's variables a new value at the end of each run. */
CLD_API void cld_assign(cld_net *net, const char *name, cld_value value);

/* As cld_onnx_add. The initializers that match the patterns `trainable` become f32 variables of
 * their own names, which start with the file's values. The others stay constants. */
CLD_API void cld_net_add_onnx(cld_net *net, const char *path, const char *trainable,
                              size_t input_count, const cld_onnx_link *inputs, size_t output_count,
                              cld_onnx_link *outputs);

/* Layers take and give f32. Their variables have the names, shapes and initial distributions of
 * PyTorch's, such as NAME.weight and NAME.bias. Two layers of one name share them. To start from
 * other values, call cld_variable first. Images are [batch, channels, spatial...]. */

/* Each layer reads the fields that concern it. */
typedef struct cld_layer_options {
    uint32_t size;
    uint32_t no_bias;
    /* Stride, padding and dilation hold for every spatial axis. A pool's stride is its kernel's
     * size by default. */
    int64_t stride, padding, dilation;
    int64_t output_padding; /* For a transposed convolution. */
    int64_t groups;
    double epsilon;  /* For a norm. By default 1e-5. */
    double momentum; /* The share of each batch in a running statistic. By default 0.1. */
    uint64_t causal; /* Nonzero: attention sees no later step. */
} cld_layer_options;
#define CLD_LAYER_OPTIONS(...) CLD_SIZED(cld_layer_options, __VA_ARGS__)

/* From [..., inputs] to [..., outputs]. */
CLD_API cld_value cld_linear(cld_net *net, const char *name, cld_value x, int64_t inputs,
                             int64_t outputs, const cld_layer_options *options);
/* `inputs` and `outputs` count channels. The kernel has a size for each spatial axis. */
CLD_API cld_value cld_conv(cld_net *net, const char *name, cld_value x, int64_t inputs,
                           int64_t outputs, cld_shape kernel, const cld_layer_options *options);
CLD_API cld_value cld_conv_transpose(cld_net *net, const char *name, cld_value x, int64_t inputs,
                                     int64_t outputs, cld_shape kernel,
                                     const cld_layer_options *options);
CLD_API cld_value cld_max_pool(cld_graph *graph, cld_value x, cld_shape kernel,
                               const cld_layer_options *options);
/* Padding counts as zeros. */
CLD_API cld_value cld_average_pool(cld_graph *graph, cld_value x, cld_shape kernel,
                                   const cld_layer_options *options);
CLD_API cld_value cld_batch_norm(cld_net *net, const char *name, cld_value x, int64_t channels,
                                 const cld_layer_options *options);
/* Over the last axis. */
CLD_API cld_value cld_layer_norm(cld_net *net, const char *name, cld_value x, int64_t width,
                                 const cld_layer_options *options);
/* From integers [...] below `count` to [..., width]. */
CLD_API cld_value cld_embedding(cld_net *net, const char *name, cld_value indices, int64_t count,
                                int64_t width);
/* From [batch, steps, inputs] to [batch, steps, width]. `state` is NULL, or the hidden and the cell
 * state, each [batch, width] or CLD_NONE for zeros. It receives both states after the last step. */
CLD_API cld_value cld_lstm(cld_net *net, const char *name, cld_value x, int64_t inputs,
                           int64_t width, cld_value *state, const cld_layer_options *options);
/* x [batch, steps, width] attends to `context`, or to itself if that is CLD_NONE. `mask` is
 * CLD_NONE or broadcasts to [batch, heads, steps, keys]: true where allowed, or floats to add. */
CLD_API cld_value cld_attention(cld_net *net, const char *name, cld_value x, cld_value context,
                                cld_value mask, int64_t width, int64_t heads,
                                const cld_layer_options *options);
/* In a training net, zeroes each element with this chance and scales up the rest. Which elements
 * are zeroed depends on the seed, the step, and the number of earlier calls of cld_dropout in the
 * net. */
CLD_API cld_value cld_dropout(cld_net *net, cld_value x, double chance);

/* Optimisers */

enum { CLD_SGD = 0, CLD_ADAM = 1, CLD_ADAMW = 2 };

typedef struct cld_optimizer_options {
    uint32_t size;
    int32_t kind;
    /* The default of the f32 scalar input "learning_rate". With 0, every step must bind that
     * input. */
    double learning_rate;
    double momentum; /* For SGD. */
    /* For Adam. By default 0.9, 0.999 and 1e-8. A negative beta means 0. */
    double beta1, beta2, epsilon;
    /* AdamW shrinks the weights directly. SGD and Adam add the decay to the gradient. */
    double weight_decay;
    double clip_norm;  /* Scales all gradients down to this joint L2 norm. */
    double clip_value; /* After clip_norm, limits each element to this magnitude. */
    /* The initial factor on the loss, which keeps small gradients from rounding to 0. A step whose
     * gradients overflow is skipped and halves the factor, and 2000 good steps in a row double it.
     * By default 65536 in a net that computes in f16, and otherwise none. */
    double loss_scale;
    const char *only; /* Patterns: the variables to train. By default all that the net has used. */
    const char *no_decay; /* Patterns: the variables that weight decay spares. */
    /* Tells a model's optimisers apart. An optimiser's state is the variables NAME.*, and its input
     * is NAME.learning_rate. */
    const char *name;
    uint64_t allow_unused; /* Nonzero: a variable that no gradient reaches gets zeros. */
} cld_optimizer_options;
#define CLD_OPTIMIZER_OPTIONS(...) CLD_SIZED(cld_optimizer_options, __VA_ARGS__)

/* Makes each run of the net a step down the gradient of `loss`. Returns the joint L2 norm of the
 * gradients before clipping, which costs nothing unless it is used. */
CLD_API cld_value cld_minimize(cld_net *net, cld_value loss, const cld_optimizer_options *options);

#ifdef __cplusplus
}
#endif
#endif
