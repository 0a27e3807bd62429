#include "client/onnxruntime/replacements.h"

static void release_memory_info(void *info) { ort->ReleaseMemoryInfo(info); }

static void release_value(void *value) { ort->ReleaseValue(value); }

static const OrtValue *any_tensor(struct scratch *scratch) {
    OrtMemoryInfo *memory;
    OrtValue *tensor;
    must(scratch, ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory));
    scratch_own(scratch, memory, release_memory_info);
    must(scratch, ort->CreateTensorWithDataAsOrtValue(
                      memory, SCRATCH_NEW(scratch, float, 1), sizeof(float), NULL, 0,
                      ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &tensor));
    return scratch_own(scratch, tensor, release_value);
}

struct probe {
    struct scratch *scratch;
    const OrtSessionOptions *options;
    const OrtValue *tensor;
};

// No call lists the options' initializers, but adding one fails if its name has been added before.
static bool is_replaced(const struct probe *probe, const struct value *value) {
    if (!value || !value->is_constant) return false;
    OrtSessionOptions *copy;
    must(probe->scratch, ort->CloneSessionOptions(probe->options, &copy));
    OrtStatus *refusal = ort->AddInitializer(copy, value->name, probe->tensor);
    bool refused = refusal != NULL;
    ort->ReleaseStatus(refusal);
    ort->ReleaseSessionOptions(copy);
    return refused;
}

static const struct value *find_replaced(const struct probe *probe, const struct graph *graph) {
    EACH (node, graph->nodes) {
        EACH (need, node->needs)
            if (is_replaced(probe, need)) return need;
        for (size_t i = 0; i < node->subgraph_count; i++) {
            const struct value *inner = find_replaced(probe, &node->subgraphs[i]);
            if (inner) return inner;
        }
    }
    EACH (output, graph->outputs)
        if (is_replaced(probe, output)) return output;
    return NULL;
}

void refuse_if_replaced(struct scratch *scratch, const OrtSessionOptions *options,
                        struct graph *graph) {
    const struct value *replaced =
        find_replaced(&(struct probe){scratch, options, any_tensor(scratch)}, graph);
    if (!replaced) return;
    const char *reason = scratch_format(
        scratch, "\"%s\" comes from SessionOptions.add_initializer, which no plugin can read",
        replaced->name);
    EACH (node, graph->nodes) node->refusal = reason;
}
