#include "client/onnx/tensor.h"

#include <stdlib.h>
#include <string.h>

#include "client/onnx/file.h"
#include "proto/types.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "elements are copied as ONNX stores them");

// A few bytes can describe a sparse tensor of any size. A dense tensor inside a file has this limit
// too.
enum { MAX_SPARSE_BYTES = INT32_MAX };

#define REMEDY "; cld-exec runs such a model, and leaves that part to ONNX Runtime on the CPU"

static bool check_type(struct reader *reader, int32_t type, const char *role, const char *name) {
    static const char *const unsupported[] = {
        [8] = "string", [14] = "complex64", [15] = "complex128"};
    if (type_size(type)) return true;
    if (type <= 0)
        return reader_fail(reader, CLD_INVALID, "%s \"%s\" has no element type", role, name);
    if ((size_t)type < sizeof unsupported / sizeof *unsupported)
        return reader_fail(reader, CLD_UNSUPPORTED,
                           "%s \"%s\" has elements of type %s, which cld does not support" REMEDY,
                           role, name, unsupported[type]);
    return reader_fail(reader, CLD_UNSUPPORTED,
                       "%s \"%s\" has elements of ONNX type %d, which cld does not know", role,
                       name, type);
}

// Constants

// The dense elements of a tensor, however the file encodes them.
struct elements {
    const uint8_t *bytes;
    size_t size, count;
    bool packed; // Elements of under 8 bits have no gaps between them.
    struct window window;
    uint8_t *converted;
};

static void elements_deinit(struct elements *elements) {
    window_deinit(&elements->window);
    free(elements->converted);
}

static bool measure(struct reader *reader, const char *name, int32_t type, size_t rank,
                    const int64_t *dims, size_t *size) {
    if (!check_type(reader, type, "tensor", name)) return false;
    if (rank > MAX_WIRE_RANK)
        return reader_fail(reader, CLD_UNSUPPORTED, "tensor \"%s\" has more than %d dimensions",
                           name, MAX_WIRE_RANK);
    return tensor_bytes(type, rank, dims, size) ||
           reader_fail(reader, CLD_INVALID, "tensor \"%s\" has negative or huge dimensions", name);
}

struct field {
    const void *items;
    size_t count, item_size;
};

#define FIELD(tensor, name)                                                                        \
    (struct field) { (tensor)->name, (tensor)->n_##name, sizeof *(tensor)->name }

static struct field typed_field(const Onnx__Tensor *tensor) {
    switch (tensor->data_type) {
    case CLD_F32: return FIELD(tensor, float_data);
    case CLD_F64: return FIELD(tensor, double_data);
    case CLD_I64: return FIELD(tensor, int64_data);
    case CLD_U32:
    case CLD_U64: return FIELD(tensor, uint64_data);
    default: return FIELD(tensor, int32_data);
    }
}

static bool read_typed(struct reader *reader, const Onnx__Tensor *tensor, const char *name,
                       struct elements *elements) {
    struct field field = typed_field(tensor);
    size_t size = type_size(tensor->data_type);
    if (field.count != elements->size / size)
        return reader_fail(reader, CLD_INVALID, "tensor \"%s\" has %zu %s, and its shape needs %zu",
                           name, field.count, elements->packed ? "bytes" : "elements",
                           elements->size / size);
    const uint8_t *items = field.items;
    elements->bytes = items;
    if (size == field.item_size) return true;
    // An element that is narrower than its field's items, as f16 and bf16 are, is in the item's low
    // bytes.
    elements->bytes = elements->converted = reader_allocate(reader, field.count, size);
    if (!elements->converted) return false;
    for (size_t i = 0; i < field.count; i++)
        memcpy(elements->converted + i * size, items + i * field.item_size, size);
    return true;
}

static bool read_elements(struct reader *reader, const Onnx__Tensor *tensor, const char *name,
                          struct elements *elements) {
    if (!measure(reader, name, tensor->data_type, tensor->n_dims, tensor->dims, &elements->size))
        return false;
    if (tensor->has_segment)
        return reader_fail(reader, CLD_UNSUPPORTED, "tensor \"%s\" is stored in segments", name);
    elements->count = elements->size / type_size(tensor->data_type);
    // A typed field has an item for each packed byte, except that 6-bit floats have an item each.
    int bits = type_bits(tensor->data_type);
    elements->packed = bits < 8 && (bits != 6 || tensor->external || tensor->raw_data.len);
    if (elements->packed) elements->size = packed_bytes(tensor->data_type, elements->size);
    if (tensor->external) {
        if (elements->size && !file_map_external(reader, tensor, elements->size, &elements->window))
            return false;
        elements->bytes = elements->window.bytes;
        return true;
    }
    if (!tensor->raw_data.len) return read_typed(reader, tensor, name, elements);
    elements->bytes = tensor->raw_data.data;
    return tensor->raw_data.len == elements->size ||
           reader_fail(reader, CLD_INVALID, "tensor \"%s\" has %zu bytes, and its shape needs %zu",
                       name, tensor->raw_data.len, elements->size);
}

cld_value tensor_add(struct reader *reader, const Onnx__Tensor *tensor, const char *name) {
    struct elements elements = {0};
    cld_value value = CLD_NONE;
    if (read_elements(reader, tensor, name, &elements) && reader_charge(reader, elements.size))
        value = (elements.packed ? cld_packed_constant : cld_constant)(
            reader->graph, tensor->data_type, cld_shape_of((int32_t)tensor->n_dims, tensor->dims),
            elements.bytes);
    elements_deinit(&elements);
    return value;
}

cld_value tensor_replace(struct reader *reader, const Onnx__Tensor *tensor, const char *name,
                         const cld_onnx_options *options) {
    cld_type type = tensor->data_type;
    if (type != CLD_F32 && type != CLD_F16 && type != CLD_BF16 && type != CLD_F64) return CLD_NONE;
    struct elements elements = {0};
    cld_value value = CLD_NONE;
    if (read_elements(reader, tensor, name, &elements))
        value =
            options->replace(options->context, name, type,
                             cld_shape_of((int32_t)tensor->n_dims, tensor->dims), elements.bytes);
    elements_deinit(&elements);
    return value;
}

// Where value number `index` goes in the dense tensor, or -1. The indices are either one flat
// position for each value, or its coordinates.
static int64_t sparse_position(cld_shape shape, bool flat, const struct elements *indices,
                               size_t index) {
    int64_t total = cld_shape_count(shape), position = 0;
    if (flat) shape = cld_shape_of(1, &total);
    for (int32_t axis = 0; axis < shape.rank; axis++) {
        int64_t coordinate;
        memcpy(&coordinate, indices->bytes + (index * shape.rank + axis) * sizeof coordinate,
               sizeof coordinate);
        if (coordinate < 0 || coordinate >= shape.dims[axis]) return -1;
        position = position * shape.dims[axis] + coordinate;
    }
    return position;
}

static uint8_t packed_element(const struct elements *elements, int bits, size_t index) {
    size_t first = index * bits, last = first + bits - 1;
    unsigned pair = elements->bytes[first / 8] | elements->bytes[last / 8] << 8;
    return (uint8_t)(pair >> first % 8 & ((1U << bits) - 1));
}

static bool scatter(struct reader *reader, const Onnx__SparseTensor *sparse, const char *name,
                    uint8_t *dense) {
    struct elements values = {0}, indices = {0};
    size_t size = type_size(sparse->values->data_type);
    bool flat = sparse->indices->n_dims == 1;
    bool valid = read_elements(reader, sparse->values, name, &values) &&
                 read_elements(reader, sparse->indices, name, &indices) &&
                 sparse->indices->data_type == CLD_I64 &&
                 indices.count == values.count * (flat ? 1 : sparse->n_dims);
    for (size_t i = 0; valid && i < values.count; i++) {
        int64_t position =
            sparse_position(cld_shape_of((int32_t)sparse->n_dims, sparse->dims), flat, &indices, i);
        valid = position >= 0;
        if (valid && values.packed)
            dense[position] = packed_element(&values, type_bits(sparse->values->data_type), i);
        else if (valid) memcpy(dense + position * size, values.bytes + i * size, size);
    }
    elements_deinit(&values);
    elements_deinit(&indices);
    return valid ||
           reader_fail(reader, CLD_INVALID, "sparse tensor \"%s\" has invalid indices", name);
}

cld_value tensor_add_sparse(struct reader *reader, const Onnx__SparseTensor *sparse,
                            const char *name) {
    cld_type type = sparse->values ? sparse->values->data_type : 0;
    size_t size = 0;
    if (!sparse->values || !measure(reader, name, type, sparse->n_dims, sparse->dims, &size) ||
        size > MAX_SPARSE_BYTES) {
        reader_fail(reader, CLD_INVALID,
                    "sparse tensor \"%s\" has no values, or is over 2 GiB when dense", name);
        return CLD_NONE;
    }
    uint8_t *dense = reader_charge(reader, size) ? reader_allocate(reader, size, 1) : NULL;
    cld_value value = CLD_NONE;
    if (dense && (!sparse->indices || scatter(reader, sparse, name, dense)))
        value = cld_constant(reader->graph, type,
                             cld_shape_of((int32_t)sparse->n_dims, sparse->dims), dense);
    free(dense);
    return value;
}

// Ports

struct port {
    cld_port port;
    int64_t dims[MAX_WIRE_RANK];
    const char *dim_names[MAX_WIRE_RANK];
};

static const char *container_name(const Onnx__Type *type) {
    if (type->has_sequence) return "a sequence";
    if (type->has_map) return "a map";
    if (type->has_optional) return "an optional";
    if (type->has_sparse_tensor) return "a sparse tensor";
    return type->has_opaque ? "an opaque value" : NULL;
}

static bool describe_port(struct reader *reader, const Onnx__ValueInfo *info, const char *role,
                          struct port *port) {
    port->port = (cld_port){.size = sizeof(cld_port), .name = info->name, .shape.rank = CLD_ANY};
    const char *container = info->type ? container_name(info->type) : NULL;
    if (container && reader->subgraph_depth &&
        (info->type->has_sequence || info->type->has_optional))
        return true;
    if (container)
        return reader_fail(
            reader, CLD_UNSUPPORTED,
            "%s \"%s\" is %s, and a model's inputs and outputs must be dense tensors" REMEDY, role,
            info->name, container);
    const Onnx__TensorType *type = info->type ? info->type->tensor : NULL;
    if (!type) return true;
    if (type->element_type && !check_type(reader, type->element_type, role, info->name))
        return false;
    port->port.type = type->element_type;
    if (!type->shape) return true;
    if (type->shape->n_dims > MAX_WIRE_RANK)
        return reader_fail(reader, CLD_UNSUPPORTED, "%s \"%s\" has more than %d dimensions", role,
                           info->name, MAX_WIRE_RANK);
    for (size_t i = 0; i < type->shape->n_dims; i++) {
        const Onnx__Dimension *dimension = type->shape->dims[i];
        port->dims[i] = dimension->value < 0 ? CLD_ANY : dimension->value;
        port->dim_names[i] = dimension->name;
        if (*dimension->name) port->port.dim_names = port->dim_names;
    }
    port->port.shape = cld_shape_of((int32_t)type->shape->n_dims, port->dims);
    return true;
}

cld_value port_add_input(struct reader *reader, const Onnx__ValueInfo *info,
                         cld_value default_value) {
    struct port port;
    if (!describe_port(reader, info, "input", &port)) return CLD_NONE;
    port.port.default_value = default_value;
    return cld_input_port(reader->graph, &port.port);
}

void port_add_output(struct reader *reader, const Onnx__ValueInfo *info, cld_value value) {
    struct port port;
    if (describe_port(reader, info, "output", &port))
        cld_output_port(reader->graph, &port.port, value);
}
