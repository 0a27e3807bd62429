#include "client/onnxruntime/piece.h"

#include <argz.h>
#include <malloc.h>

#include "client/onnxruntime/emit.h"

#define TRY(call)                                                                                  \
    do {                                                                                           \
        OrtStatus *failure = (call);                                                               \
        if (failure) return failure;                                                               \
    } while (0)

enum { MAX_RANK = 8 }; // Of a program's inputs.

// Some models list their weights as inputs, which a run may override. ONNX Runtime then passes them
// in every run. The program has them as defaults, and a run leaves out each input that lies at its
// initializer's address.
struct default_input {
    const void *elements; // NULL if the input has no default.
    OrtValue *holder; // A sequence that shares the initializer, so nothing else gets that address.
};

// Running

static OrtStatus *read_layout(const OrtTensorTypeAndShapeInfo *info, const char *name,
                              int64_t dims[MAX_RANK], cld_data *data) {
    size_t rank;
    ONNXTensorElementDataType type;
    TRY(ort->GetTensorElementType(info, &type));
    TRY(ort->GetDimensionsCount(info, &rank));
    if (rank > MAX_RANK)
        return runtime_error(ORT_INVALID_ARGUMENT, "\"%s\" has over %d dimensions", name, MAX_RANK);
    *data = cld_host(type, cld_shape_of((int32_t)rank, dims), data->elements);
    return ort->GetDimensions(info, dims, rank);
}

static OrtStatus *bind_input(const struct piece *piece, const OrtKernelContext *context,
                             size_t index, int64_t dims[MAX_RANK], cld_binding *binding) {
    const OrtValue *tensor;
    OrtTensorTypeAndShapeInfo *info;
    binding->name = cld_program_input(piece->program, index)->name;
    TRY(ort->KernelContext_GetInput(context, index, &tensor));
    TRY(ort->GetTensorData(tensor, &binding->data.elements));
    TRY(ort->GetTensorTypeAndShape(tensor, &info));
    OrtStatus *status = read_layout(info, binding->name, dims, &binding->data);
    ort->ReleaseTensorTypeAndShapeInfo(info);
    return status;
}

static OrtStatus *copy_output(const cld_result *result, OrtKernelContext *context, size_t index) {
    OrtValue *tensor;
    void *elements;
    size_t bytes;
    TRY(ort->KernelContext_GetOutput(context, index, result->shape.dims, (size_t)result->shape.rank,
                                     &tensor));
    if (!tensor) return NULL;
    TRY(ort->GetTensorSizeInBytes(tensor, &bytes));
    TRY(ort->GetTensorMutableData(tensor, &elements));
    if (bytes != result->bytes)
        return runtime_error(ORT_FAIL, "\"%s\" is %s, and ONNX Runtime expects another type",
                             result->name, cld_type_name(result->type));
    if (bytes) memcpy(elements, result->data, bytes);
    return NULL;
}

// No failure is ORT_EP_FAIL, on which Python's sessions move to the CPU for good.
static OrtStatus *copy_outputs(cld_job *job, OrtKernelContext *context) {
    cld_status status = cld_job_status(job);
    if (status != CLD_OK)
        return runtime_error(status == CLD_INVALID ? ORT_INVALID_ARGUMENT : ORT_FAIL, "%s",
                             cld_job_error(job));
    const cld_result *result;
    for (size_t i = 0; (result = cld_job_output_at(job, i)); i++)
        TRY(copy_output(result, context, i));
    return NULL;
}

// A run changes nothing, so one that a restart of the daemon has cut short is simply sent again.
static OrtStatus *run(const struct piece *piece, cld_bindings inputs, OrtKernelContext *context) {
    const cld_job_options *options = &piece->session->daemon.job_options;
    cld_job *job = cld_submit_with(piece->program, inputs, CLD_NOTHING, options);
    if (await_job(job) == CLD_DISCONNECTED) {
        cld_job_free(job);
        await_job(job = cld_submit_with(piece->program, inputs, CLD_NOTHING, options));
    }
    OrtStatus *status = copy_outputs(job, context);
    cld_job_free(job);
    return status;
}

static OrtStatus *compute(OrtNodeComputeInfo *calls, void *state, OrtKernelContext *context) {
    (void)state;
    const struct piece *piece = (struct piece *)calls;
    if (!piece->program) return NULL;
    size_t count = piece->input_count;
    cld_binding *inputs = malloc((count + 1) * (sizeof *inputs + sizeof(int64_t[MAX_RANK])));
    if (!inputs) return runtime_error(ORT_FAIL, "out of memory");
    int64_t *dims = (int64_t *)(inputs + count);
    OrtStatus *status = NULL;
    size_t bound = 0;
    for (size_t i = 0; i < count && !status; i++) {
        const void *initializer = piece->defaults[i].elements;
        status = bind_input(piece, context, i, dims + i * MAX_RANK, &inputs[bound]);
        if (!status && (!initializer || inputs[bound].data.elements != initializer)) bound++;
    }
    if (!status) status = run(piece, cld_bind(bound, inputs), context);
    free(inputs);
    return status;
}

// Loading

// ONNX Runtime calls this once it has placed every node, and freed the weights that cld has taken.
static OrtStatus *create_state(OrtNodeComputeInfo *calls, OrtNodeComputeContext *context,
                               void **state) {
    (void)context;
    *state = calls;
    malloc_trim(0); // Otherwise the weights' pages stay in the heap.
    notice_print(&((struct piece *)calls)->session->notice);
    return NULL;
}

static void release_state(OrtNodeComputeInfo *calls, void *state) {
    (void)calls;
    (void)state;
}

static bool is_model_input(const struct session *session, const struct value *value) {
    const char *name = NULL;
    while ((name = argz_next(session->input_names, session->input_names_size, name)))
        if (!strcmp(name, value->name)) return true;
    return false;
}

// ONNX Runtime holds a model's inputs to their declared shapes. What a file says of any other
// value's shape may be stale, and must not fail a run.
static void add_input(struct emitter *emitter, struct piece *piece, struct value *input) {
    struct scratch *scratch = emitter->scratch;
    struct default_input *fallback = &piece->defaults[piece->input_count++];
    const OrtValue *initializer = NULL;
    if (is_large(input))
        must(scratch, ort->ValueInfo_GetInitializerValue(input->info, &initializer));
    if (!initializer) {
        emit_input(emitter, input, is_model_input(piece->session, input));
        return;
    }
    must(scratch, ort->CreateValue(&initializer, 1, ONNX_TYPE_SEQUENCE, &fallback->holder));
    must(scratch, ort->GetTensorData(initializer, &fallback->elements));
    emit_optional_input(emitter, input, initializer);
}

struct loading {
    struct piece *piece;
    const OrtGraph *graph;
    const OrtNode *fused;
};

static void load(struct scratch *scratch, void *context) {
    const struct loading *loading = context;
    struct piece *piece = loading->piece;
    struct graph *graph = graph_read(scratch, loading->graph);
    struct values inputs, outputs;
    graph_read_ports(scratch, graph, loading->fused, &inputs, &outputs);
    if (!outputs.count) return;

    cld_graph *target =
        scratch_own(scratch, cld_graph_new(piece->session->daemon.client), free_target);
    struct emitter emitter = emitter_new(scratch, graph, target);
    piece->defaults = must_have(scratch, calloc(inputs.count + 1, sizeof *piece->defaults));
    EACH (input, inputs) add_input(&emitter, piece, input);
    EACH (node, graph->nodes) emit_node(&emitter, node);
    EACH (output, outputs) emit_output(&emitter, output);
    piece->program = cld_load(target, &piece->session->daemon.load_options);
    if (cld_program_status(piece->program) != CLD_OK)
        scratch_fail(scratch, runtime_error(ORT_FAIL, "%s", cld_program_error(piece->program)));
}

OrtStatus *piece_new(struct session *session, const OrtGraph *graph, const OrtNode *fused,
                     struct piece **piece) {
    *piece = malloc(sizeof **piece);
    if (!*piece) return runtime_error(ORT_FAIL, "out of memory");
    **piece = (struct piece){{API_VERSION, create_state, compute, release_state}, session};
    OrtStatus *status = scratch_attempt(load, &(struct loading){*piece, graph, fused});
    if (!status) return NULL;
    piece_free(*piece);
    *piece = NULL;
    return status;
}

void piece_free(struct piece *piece) {
    if (!piece) return;
    cld_program_free(piece->program);
    for (size_t i = 0; i < piece->input_count; i++) ort->ReleaseValue(piece->defaults[i].holder);
    free(piece->defaults);
    free(piece);
}
