#include "client/onnxruntime/graph.h"

#include <search.h>

// Types

// ONNX Runtime packs elements of under 8 bits, and cld's inputs and outputs do not.
static bool is_packed(cld_type type) { return type >= CLD_U4 && type != CLD_F8E8M0; }

// ONNX Runtime 1.23 gives no dimensions both for a scalar and for an unknown rank.
static void read_shape(struct scratch *scratch, const OrtTensorTypeAndShapeInfo *tensor,
                       struct value *value) {
    size_t rank;
    must(scratch, ort->GetDimensionsCount(tensor, &rank));
    if (rank == 0) return;
    int64_t *dims = SCRATCH_NEW(scratch, int64_t, rank);
    value->dim_names = SCRATCH_NEW(scratch, const char *, rank);
    must(scratch, ort->GetDimensions(tensor, dims, rank));
    must(scratch, ort->GetSymbolicDimensions(tensor, value->dim_names, rank));
    for (size_t i = 0; i < rank; i++)
        if (dims[i] < 0) dims[i] = CLD_ANY;
    value->shape = cld_shape_of((int32_t)rank, dims);
}

static const char *read_tensor_type(struct scratch *scratch, const OrtTypeInfo *type,
                                    struct value *value) {
    const OrtTensorTypeAndShapeInfo *tensor;
    ONNXTensorElementDataType element;
    must(scratch, ort->CastTypeInfoToTensorInfo(type, &tensor));
    must(scratch, ort->GetTensorElementType(tensor, &element));
    if (element == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) return "a tensor of strings";
    if (!cld_type_size(element))
        return scratch_format(scratch, "a tensor of ONNX's type %d", element);
    value->type = element;
    read_shape(scratch, tensor, value);
    return is_packed(element) ? scratch_format(scratch, "a tensor of %s", cld_type_name(element))
                              : NULL;
}

// Returns the value's obstacle.
static const char *read_type(struct scratch *scratch, struct value *value) {
    const OrtTypeInfo *type = NULL;
    ONNXType kind = ONNX_TYPE_UNKNOWN;
    ort->ReleaseStatus(ort->GetValueInfoTypeInfo(value->info, &type)); // It fails for no type.
    if (type) must(scratch, ort->GetOnnxTypeFromTypeInfo(type, &kind));
    switch (kind) {
    case ONNX_TYPE_TENSOR: return read_tensor_type(scratch, type, value);
    case ONNX_TYPE_SEQUENCE: return "a sequence";
    case ONNX_TYPE_MAP: return "a map";
    case ONNX_TYPE_OPTIONAL: return "an optional";
    case ONNX_TYPE_SPARSETENSOR: return "a sparse tensor";
    default: return "a value of unknown type";
    }
}

// Names

static int compare_names(const void *a, const void *b) {
    return strcmp(((const struct value *)a)->name, ((const struct value *)b)->name);
}

static struct value *find(struct scratch *scratch, const struct graph *graph,
                          const OrtValueInfo *info) {
    struct value key;
    must(scratch, ort->GetValueInfoName(info, &key.name));
    struct value **found = tfind(&key, &graph->names, compare_names);
    return found ? *found : NULL;
}

// An input and its initializer share a name, and are one value.
static struct value *define(struct scratch *scratch, struct graph *graph,
                            const OrtValueInfo *info) {
    struct value *value = find(scratch, graph, info);
    if (value) return value;
    value = SCRATCH_NEW(scratch, struct value, 1);
    *value = (struct value){.info = info, .graph = graph, .shape.rank = CLD_ANY};
    must(scratch, ort->GetValueInfoName(info, &value->name));
    must(scratch, ort->ValueInfo_IsConstantInitializer(info, &value->is_constant));
    must(scratch, ort->ValueInfo_IsFromOuterScope(info, &value->is_captured));
    value->obstacle = read_type(scratch, value);
    must_have(scratch, tsearch(value, &graph->names, compare_names));
    return value;
}

static struct value *resolve(struct scratch *scratch, struct graph *graph,
                             const OrtValueInfo *info) {
    for (; graph->outer; graph = graph->outer) {
        struct value *value = find(scratch, graph, info);
        if (value) return value;
    }
    return define(scratch, graph, info);
}

static void keep_value(void *value) { (void)value; }

static void forget_names(void *graph) { tdestroy(((struct graph *)graph)->names, keep_value); }

// Lists

struct infos {
    const OrtValueInfo **items;
    size_t count;
};

// LIST_OF(scratch, Node, Inputs, node) calls Node_GetNumInputs and Node_GetInputs.
#define LIST_OF(scratch, kind, list, owner)                                                        \
    ({                                                                                             \
        struct infos listed;                                                                       \
        must(scratch, ort->kind##_GetNum##list(owner, &listed.count));                             \
        listed.items = SCRATCH_NEW(scratch, const OrtValueInfo *, listed.count);                   \
        must(scratch, ort->kind##_Get##list(owner, listed.items, listed.count));                   \
        listed;                                                                                    \
    })

static struct values values_of(struct scratch *scratch, struct graph *graph, struct infos infos,
                               typeof(define) *value_of) {
    struct values values = {SCRATCH_NEW(scratch, struct value *, infos.count), infos.count};
    for (size_t i = 0; i < infos.count; i++)
        if (infos.items[i]) values.items[i] = value_of(scratch, graph, infos.items[i]);
    return values;
}

// Nodes and graphs

static void read_graph(struct scratch *scratch, const OrtGraph *source, struct graph *graph);

static struct graph *read_subgraphs(struct scratch *scratch, const OrtNode *node,
                                    struct graph *outer, size_t *count) {
    must(scratch, ort->Node_GetNumSubgraphs(node, count));
    if (*count == 0) return NULL;
    const OrtGraph **sources = SCRATCH_NEW(scratch, const OrtGraph *, *count);
    const char **attributes = SCRATCH_NEW(scratch, const char *, *count);
    struct graph *subgraphs = SCRATCH_NEW(scratch, struct graph, *count);
    must(scratch, ort->Node_GetSubgraphs(node, sources, *count, attributes));
    for (size_t i = 0; i < *count; i++) {
        subgraphs[i] = (struct graph){outer, attributes[i]};
        read_graph(scratch, sources[i], &subgraphs[i]);
    }
    return subgraphs;
}

static void read_needs(struct scratch *scratch, struct graph *graph, struct node *node) {
    struct values captures =
        values_of(scratch, graph, LIST_OF(scratch, Node, ImplicitInputs, node->source), resolve);
    struct values *needs = &node->needs;
    needs->items = SCRATCH_NEW(scratch, struct value *, node->inputs.count + captures.count);
    EACH (input, node->inputs)
        if (input) needs->items[needs->count++] = input;
    node->given_count = needs->count;
    EACH (capture, captures) needs->items[needs->count++] = capture;
}

static struct node *read_node(struct scratch *scratch, struct graph *graph, const OrtNode *source) {
    struct node *node = SCRATCH_NEW(scratch, struct node, 1);
    node->source = source;
    must(scratch, ort->Node_GetOperatorType(source, &node->op));
    must(scratch, ort->Node_GetDomain(source, &node->domain));
    must(scratch, ort->Node_GetName(source, &node->name));
    must(scratch, ort->Node_GetSinceVersion(source, &node->opset));
    must(scratch, ort->Node_GetEpName(source, &node->provider));
    if (!node->provider) node->provider = "";
    node->inputs = values_of(scratch, graph, LIST_OF(scratch, Node, Inputs, source), resolve);
    read_needs(scratch, graph, node);
    node->subgraphs = read_subgraphs(scratch, source, graph, &node->subgraph_count);
    node->outputs = values_of(scratch, graph, LIST_OF(scratch, Node, Outputs, source), define);
    EACH (output, node->outputs) {
        if (!output) continue;
        output->producer = node;
        // Many exporters name no nodes, and a message must still say which one it means.
        if (!*node->name) node->name = output->name;
    }
    return node;
}

static void read_graph(struct scratch *scratch, const OrtGraph *source, struct graph *graph) {
    scratch_own(scratch, graph, forget_names);
    graph->inputs = values_of(scratch, graph, LIST_OF(scratch, Graph, Inputs, source), define);
    values_of(scratch, graph, LIST_OF(scratch, Graph, Initializers, source), define);

    struct nodes *nodes = &graph->nodes;
    must(scratch, ort->Graph_GetNumNodes(source, &nodes->count));
    const OrtNode **sources = SCRATCH_NEW(scratch, const OrtNode *, nodes->count);
    must(scratch, ort->Graph_GetNodes(source, sources, nodes->count));
    nodes->items = SCRATCH_NEW(scratch, struct node *, nodes->count);
    for (size_t i = 0; i < nodes->count; i++)
        nodes->items[i] = read_node(scratch, graph, sources[i]);

    graph->outputs = values_of(scratch, graph, LIST_OF(scratch, Graph, Outputs, source), resolve);
    EACH (output, graph->outputs) output->is_output |= output->graph == graph;
}

struct graph *graph_read(struct scratch *scratch, const OrtGraph *source) {
    struct graph *graph = SCRATCH_NEW(scratch, struct graph, 1);
    read_graph(scratch, source, graph);
    return graph;
}

static void release_metadata(void *metadata) { ort->ReleaseModelMetadata(metadata); }

static bool has_main_name(struct scratch *scratch, const OrtGraph *source) {
    const char *name;
    char *main_name;
    OrtModelMetadata *metadata;
    OrtAllocator *allocator;
    must(scratch, ort->Graph_GetName(source, &name));
    must(scratch, ort->GetAllocatorWithDefaultOptions(&allocator));
    must(scratch, ort->Graph_GetModelMetadata(source, &metadata));
    scratch_own(scratch, metadata, release_metadata);
    must(scratch, ort->ModelMetadataGetGraphName(metadata, allocator, &main_name));
    bool equal = !strcmp(name, main_name);
    allocator->Free(allocator, main_name);
    return equal;
}

bool graph_is_nested(struct scratch *scratch, const OrtGraph *source, const struct graph *graph) {
    EACH (node, graph->nodes)
        EACH (need, node->needs)
            if (need->is_captured) return true;
    return !has_main_name(scratch, source);
}

void graph_read_ports(struct scratch *scratch, struct graph *graph, const OrtNode *node,
                      struct values *inputs, struct values *outputs) {
    *inputs = values_of(scratch, graph, LIST_OF(scratch, Node, Inputs, node), resolve);
    *outputs = values_of(scratch, graph, LIST_OF(scratch, Node, Outputs, node), resolve);
}

struct graph *graph_read_subgraphs(struct scratch *scratch, const OrtNode *node, size_t *count) {
    return read_subgraphs(scratch, node, NULL, count);
}
