#include "client/onnxruntime/emit.h"

struct emitter emitter_new(struct scratch *scratch, struct graph *graph, cld_graph *target) {
    return (struct emitter){scratch, graph, target, ++graph->emitted_graphs};
}

void free_target(void *target) { cld_graph_free(target); }

#define refuse(emitter, ...)                                                                       \
    cld_graph_fail((emitter)->target, CLD_UNSUPPORTED,                                             \
                   scratch_format((emitter)->scratch, __VA_ARGS__))

// Values

static void release_shape(void *shape) { ort->ReleaseTensorTypeAndShapeInfo(shape); }

static cld_value emit_tensor(struct emitter *emitter, const OrtValue *tensor, const char *name) {
    struct scratch *scratch = emitter->scratch;
    OrtTensorTypeAndShapeInfo *info;
    ONNXTensorElementDataType type;
    size_t rank;
    must(scratch, ort->GetTensorTypeAndShape(tensor, &info));
    scratch_own(scratch, info, release_shape);
    must(scratch, ort->GetTensorElementType(info, &type));
    must(scratch, ort->GetDimensionsCount(info, &rank));
    int64_t *dims = SCRATCH_NEW(scratch, int64_t, rank);
    must(scratch, ort->GetDimensions(info, dims, rank));
    cld_shape shape = cld_shape_of((int32_t)rank, dims);
    if (!cld_type_size(type)) {
        refuse(emitter, "\"%s\" has elements of ONNX's type %d, which cld lacks", name, type);
        return CLD_NONE;
    }
    const void *elements;
    must(scratch, ort->GetTensorData(tensor, &elements));
    return cld_packed_constant(emitter->target, type, shape, elements);
}

static void set_id(const struct emitter *emitter, struct value *value, cld_value id) {
    value->id = id;
    value->emitted_in = emitter->serial;
}

static cld_value id_of(struct emitter *emitter, struct value *value) {
    if (!value) return CLD_NONE;
    value->used_in = emitter->serial;
    if (is_emitted(emitter, value)) return value->id;
    if (!value->is_constant) {
        refuse(emitter, "ONNX Runtime does not hand over \"%s\"", value->name);
        return CLD_NONE;
    }
    const OrtValue *tensor;
    must(emitter->scratch, ort->ValueInfo_GetInitializerValue(value->info, &tensor));
    set_id(emitter, value, emit_tensor(emitter, tensor, value->name));
    return value->id;
}

// Ports

static cld_port port_of(const struct value *value) {
    return (cld_port){sizeof(cld_port), value->type, value->name, value->shape, value->dim_names};
}

void emit_input(struct emitter *emitter, struct value *value, bool with_shape) {
    cld_port port = port_of(value);
    if (!with_shape) port.shape.rank = CLD_ANY;
    set_id(emitter, value, cld_input_port(emitter->target, &port));
}

void emit_stand_in(struct emitter *emitter, struct value *weight) {
    cld_port port = port_of(weight);
    port.name = scratch_format(emitter->scratch, "%s #%zu", port.name, ++emitter->stand_in_count);
    set_id(emitter, weight, cld_input_port(emitter->target, &port));
}

void emit_optional_input(struct emitter *emitter, struct value *value, const OrtValue *fallback) {
    cld_port port = port_of(value);
    port.default_value = emit_tensor(emitter, fallback, value->name);
    set_id(emitter, value, cld_input_port(emitter->target, &port));
}

void emit_output(struct emitter *emitter, struct value *value) {
    cld_port port = port_of(value);
    cld_output_port(emitter->target, &port, id_of(emitter, value));
}

// Attributes

// The bytes of an attribute, and a NUL. ONNX Runtime tells their number by failing to read them.
static void *read_bytes(struct scratch *scratch, const OrtOpAttr *attribute, OrtOpAttrType type,
                        size_t *size) {
    ort->ReleaseStatus(ort->ReadOpAttr(attribute, type, NULL, 0, size));
    char *bytes = SCRATCH_NEW(scratch, char, *size + 1);
    if (*size) must(scratch, ort->ReadOpAttr(attribute, type, bytes, *size, size));
    return bytes;
}

static void set_floats(struct emitter *emitter, const char *name, const float *reals,
                       size_t count) {
    double *values = SCRATCH_NEW(emitter->scratch, double, count);
    for (size_t i = 0; i < count; i++) values[i] = reals[i];
    cld_set_floats(emitter->target, name, count, values);
}

// Each of the strings in `bytes` ends in a NUL.
static void set_strings(struct emitter *emitter, const char *name, const char *bytes, size_t size) {
    const char **values = SCRATCH_NEW(emitter->scratch, const char *, size);
    size_t count = 0;
    for (const char *text = bytes; text < bytes + size; text += strlen(text) + 1)
        values[count++] = text;
    cld_set_strings(emitter->target, name, count, values);
}

static void release_value(void *value) { ort->ReleaseValue(value); }

static void set_tensor(struct emitter *emitter, const char *name, const OrtOpAttr *attribute) {
    OrtValue *tensor;
    must(emitter->scratch, ort->OpAttr_GetTensorAttributeAsOrtValue(attribute, &tensor));
    scratch_own(emitter->scratch, tensor, release_value);
    cld_set_tensor(emitter->target, name, emit_tensor(emitter, tensor, name));
}

static void set_block(struct emitter *emitter, const struct graph *subgraph) {
    cld_block_begin(emitter->target);
    EACH (input, subgraph->inputs)
        if (!input->is_constant) emit_input(emitter, input, true);
    EACH (node, subgraph->nodes) emit_node(emitter, node);
    EACH (output, subgraph->outputs) emit_output(emitter, output);
    cld_set_block(emitter->target, subgraph->attribute, cld_block_end(emitter->target));
}

static void set_plain(struct emitter *emitter, const char *name, const OrtOpAttr *attribute,
                      OrtOpAttrType type) {
    size_t size = 0;
    const void *bytes = read_bytes(emitter->scratch, attribute, type, &size);
    if (type == ORT_OP_ATTR_STRING) cld_set_string(emitter->target, name, bytes);
    else if (type == ORT_OP_ATTR_STRINGS) set_strings(emitter, name, bytes, size);
    else if (type == ORT_OP_ATTR_FLOAT || type == ORT_OP_ATTR_FLOATS)
        set_floats(emitter, name, bytes, size / sizeof(float));
    else cld_set_ints(emitter->target, name, size / sizeof(int64_t), bytes);
}

struct attribute {
    const char *name;
    const OrtOpAttr *source;
};

static void set_attribute(struct emitter *emitter, const struct node *node,
                          struct attribute attribute) {
    for (size_t i = 0; i < node->subgraph_count; i++) {
        if (strcmp(node->subgraphs[i].attribute, attribute.name) != 0) continue;
        set_block(emitter, &node->subgraphs[i]);
        return;
    }
    // The type of an empty optional has no effect on any result.
    if (strcmp(node->op, "Optional") == 0 && strcmp(attribute.name, "type") == 0) return;
    OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
    ort->ReleaseStatus(ort->OpAttr_GetType(attribute.source, &type)); // It fails for other kinds.
    if (type == ORT_OP_ATTR_TENSOR) set_tensor(emitter, attribute.name, attribute.source);
    else if (type >= ORT_OP_ATTR_INT && type <= ORT_OP_ATTR_STRINGS)
        set_plain(emitter, attribute.name, attribute.source, type);
    else refuse(emitter, "attribute \"%s\" is of a kind that cld lacks", attribute.name);
}

static int compare_attributes(const void *a, const void *b) {
    return strcmp(((const struct attribute *)a)->name, ((const struct attribute *)b)->name);
}

// ONNX Runtime lists attributes in a hash table's order. Sorted, they give one program in every
// process, whose plans and weights the daemon then shares.
static void set_attributes(struct emitter *emitter, const struct node *node) {
    struct scratch *scratch = emitter->scratch;
    size_t count;
    must(scratch, ort->Node_GetNumAttributes(node->source, &count));
    const OrtOpAttr **sources = SCRATCH_NEW(scratch, const OrtOpAttr *, count);
    struct attribute *attributes = SCRATCH_NEW(scratch, struct attribute, count);
    must(scratch, ort->Node_GetAttributes(node->source, sources, count));
    for (size_t i = 0; i < count; i++) {
        attributes[i].source = sources[i];
        must(scratch, ort->OpAttr_GetName(sources[i], &attributes[i].name));
    }
    qsort(attributes, count, sizeof *attributes, compare_attributes);
    for (size_t i = 0; i < count; i++) set_attribute(emitter, node, attributes[i]);
}

// Nodes

void emit_node(struct emitter *emitter, const struct node *node) {
    if (cld_graph_status(emitter->target) != CLD_OK) return;
    cld_value *inputs =
        SCRATCH_NEW(emitter->scratch, cld_value, node->inputs.count + node->outputs.count);
    cld_value *outputs = inputs + node->inputs.count;
    for (size_t i = 0; i < node->inputs.count; i++)
        inputs[i] = id_of(emitter, node->inputs.items[i]);
    cld_operator op = {sizeof op, (uint32_t)node->opset, node->op, node->domain, node->name};
    cld_node(emitter->target, &op, node->inputs.count, inputs, node->outputs.count, outputs);
    for (size_t i = 0; i < node->outputs.count; i++)
        if (node->outputs.items[i]) set_id(emitter, node->outputs.items[i], outputs[i]);
        else cld_omit_output(emitter->target, i);
    set_attributes(emitter, node);
}
