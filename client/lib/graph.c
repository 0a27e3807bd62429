// Graphs, with their ports, constants and blocks.
#include "client/lib/graph.h"

#include <stdlib.h>
#include <string.h>

#include "client/lib/arguments.h"
#include "client/lib/client.h"
#include "proto/types.h"

// Small constants travel in the message, for as long as that leaves room for the nodes.
enum { INLINE_CONSTANT_LIMIT = 1 << 10, INLINE_TOTAL_LIMIT = FRAME_MAX_SIZE / 8 };

void *graph_append(cld_graph *graph, const ProtobufCMessageDescriptor *descriptor,
                   void *array_address, size_t *count) {
    void *message = arena_allocate(&graph->arena, 1, descriptor->sizeof_message);
    if (!message) return NULL;
    protobuf_c_message_init(descriptor, message);
    return arena_append(&graph->arena, array_address, count, message) ? message : NULL;
}

bool graph_check_value(cld_graph *graph, cld_value value, const char *user) {
    return (value != CLD_NONE && value <= graph->message.value_count) ||
           error_set(&graph->error, CLD_INVALID, "\"%s\": %u is not a value of this graph", user,
                     value);
}

bool graph_check_array(cld_graph *graph, size_t count, const void *items, const char *user) {
    return !count || items ||
           error_set(&graph->error, CLD_INVALID, "\"%s\": an array of %zu is NULL", user, count);
}

cld_graph *cld_graph_new(cld_client *client) {
    cld_graph *graph = client ? malloc(sizeof *graph) : NULL;
    if (!graph) return NULL;
    *graph = (cld_graph){.client = client_ref(client),
                         .arena.error = &graph->error,
                         .message = CLD__GRAPH__INIT,
                         .blob.fd = -1};
    // Building needs no daemon, but a client that found none passes that on, unless one has come.
    client_lock(client);
    if (client->connection.attempt_failed) connection_open(client, &graph->error);
    client_unlock(client);
    cld_block_begin(graph);
    return graph;
}

void cld_graph_free(cld_graph *graph) {
    if (!graph) return;
    client_unref(graph->client);
    blob_deinit(&graph->blob);
    arena_deinit(&graph->arena);
    error_deinit(&graph->error);
    free(graph);
}

cld_status cld_graph_status(const cld_graph *graph) { return error_status(ERROR_OF(graph)); }

const char *cld_graph_error(const cld_graph *graph) { return error_message(ERROR_OF(graph)); }

void cld_graph_fail(cld_graph *graph, cld_status status, const char *message) {
    if (status == CLD_OK || status >= CLD_PENDING) status = CLD_INVALID;
    if (graph) error_set(&graph->error, status, "%s", message ? message : cld_status_name(status));
}

void cld_graph_set_metadata(cld_graph *graph, const char *key, const char *value) {
    char *kept_key = graph_is_ok(graph) ? arena_text(&graph->arena, key) : NULL;
    if (!kept_key) return;
    Cld__Property *property = NULL;
    for (size_t i = 0; i < graph->message.n_metadata; i++)
        if (strcmp(graph->message.metadata[i]->key, kept_key) == 0)
            property = graph->message.metadata[i];
    if (!property) property = GRAPH_APPEND(graph, property, &graph->message, metadata);
    if (!property) return;
    property->key = kept_key;
    property->value = arena_text(&graph->arena, value);
}

// Blocks

void cld_block_begin(cld_graph *graph) {
    if (!graph_is_ok(graph)) return;
    struct open_block block = {.outer = graph->current,
                               .index = (cld_block)graph->message.n_blocks};
    block.message = GRAPH_APPEND(graph, block, &graph->message, blocks);
    graph->current = ARENA_COPY(&graph->arena, &block, 1);
}

cld_block cld_block_end(cld_graph *graph) {
    if (!graph_is_ok(graph)) return 0;
    const struct open_block *block = graph->current;
    if (block->outer) graph->current = block->outer;
    else error_set(&graph->error, CLD_INVALID, "cld_block_end has no block to end");
    return block->index;
}

// Ports

static void describe_shape(cld_graph *graph, Cld__Port *message, const cld_port *port) {
    message->unranked = port->shape.rank == CLD_ANY;
    if (message->unranked) return;
    bool valid = port->shape.rank == 0 || (port->shape.rank > 0 && port->shape.dims);
    for (int32_t i = 0; valid && i < port->shape.rank; i++) valid = port->shape.dims[i] >= CLD_ANY;
    if (!valid) {
        error_set(&graph->error, CLD_INVALID, "\"%s\" has an invalid shape", message->name);
        return;
    }
    message->n_dims = (size_t)port->shape.rank;
    message->dims = ARENA_COPY(&graph->arena, port->shape.dims, message->n_dims);
    for (size_t i = 0; port->dim_names && i < message->n_dims; i++)
        arena_append(&graph->arena, &message->dim_names, &message->n_dim_names,
                     arena_text(&graph->arena, port->dim_names[i]));
}

static bool describe_port(cld_graph *graph, Cld__Port *message, const cld_port *given) {
    cld_port port;
    if (!options_read(&port, sizeof port, given) || port.reserved)
        return error_set(&graph->error, CLD_UNSUPPORTED, UNKNOWN_OPTION(cld_port));
    if (!message) return false;
    message->name = arena_text(&graph->arena, port.name);
    if (!message->name) return false;
    if (!graph->current->outer && !*message->name)
        return error_set(&graph->error, CLD_INVALID, "a program's inputs and outputs need names");
    if (port.type && !type_size(port.type))
        return error_set(&graph->error, CLD_INVALID, "\"%s\": %d is no element type", message->name,
                         port.type);
    if (port.default_value) graph_check_value(graph, port.default_value, message->name);
    message->type = (Cld__Type)port.type;
    message->default_value = port.default_value;
    describe_shape(graph, message, &port);
    return graph_is_ok(graph);
}

cld_value cld_input_port(cld_graph *graph, const cld_port *port) {
    if (!graph_is_ok(graph)) return CLD_NONE;
    Cld__Port *message = GRAPH_APPEND(graph, port, graph->current->message, inputs);
    if (!describe_port(graph, message, port)) return CLD_NONE;
    message->value = ++graph->message.value_count;
    return message->value;
}

cld_value cld_input(cld_graph *graph, const char *name, cld_type type, cld_shape shape) {
    return cld_input_port(graph, &(cld_port){sizeof(cld_port), type, name, shape});
}

void cld_output_port(cld_graph *graph, const cld_port *port, cld_value value) {
    if (!graph_is_ok(graph)) return;
    Cld__Port *message = GRAPH_APPEND(graph, port, graph->current->message, outputs);
    if (describe_port(graph, message, port) && graph_check_value(graph, value, message->name))
        message->value = value;
}

void cld_output(cld_graph *graph, const char *name, cld_value value) {
    cld_output_port(graph, &(cld_port){sizeof(cld_port), .name = name, .shape.rank = CLD_ANY},
                    value);
}

// Constants

static void store_elements(cld_graph *graph, Cld__Constant *constant, const uint8_t *data,
                           size_t bytes) {
    if (bytes == 0) return;
    if (!data) {
        error_set(&graph->error, CLD_INVALID, "a constant has NULL for its elements");
    } else if (bytes <= INLINE_CONSTANT_LIMIT && graph->inline_bytes < INLINE_TOTAL_LIMIT) {
        constant->data = (ProtobufCBinaryData){bytes, ARENA_COPY(&graph->arena, data, bytes)};
        graph->inline_bytes += bytes;
    } else if (blob_append(&graph->blob, data, bytes, &constant->offset, &graph->error)) {
        constant->blob = 1;
    }
}

static cld_value add_constant(cld_graph *graph, cld_type type, cld_shape shape, const void *data,
                              bool packed) {
    size_t bytes;
    if (!graph_is_ok(graph) ||
        !measure_tensor("a constant", NULL, type, shape, &bytes, &graph->error))
        return CLD_NONE;
    Cld__Constant *constant = GRAPH_APPEND(graph, constant, &graph->message, constants);
    if (!constant) return CLD_NONE;
    constant->value = ++graph->message.value_count;
    constant->type = (Cld__Type)type;
    constant->n_dims = (size_t)shape.rank;
    constant->dims = ARENA_COPY(&graph->arena, shape.dims, constant->n_dims);
    constant->packed = packed;
    store_elements(graph, constant, data, packed ? packed_bytes(type, bytes) : bytes);
    return graph_is_ok(graph) ? constant->value : CLD_NONE;
}

cld_value cld_constant(cld_graph *graph, cld_type type, cld_shape shape, const void *data) {
    return add_constant(graph, type, shape, data, false);
}

cld_value cld_packed_constant(cld_graph *graph, cld_type type, cld_shape shape, const void *data) {
    return add_constant(graph, type, shape, data, type_bits(type) < 8);
}

cld_value cld_f32(cld_graph *graph, float scalar) {
    return cld_constant(graph, CLD_F32, CLD_SCALAR, &scalar);
}

cld_value cld_i64s(cld_graph *graph, size_t count, const int64_t *list) {
    return cld_constant(graph, CLD_I64, CLD_SHAPE((int64_t)count), list);
}
