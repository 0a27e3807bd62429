// A client's kernel as a node of a graph. docs/reference/protocol.md describes the operator
// cld.Kernel.
#include <stdlib.h>
#include <string.h>

#include "client/lib/arguments.h"
#include "client/lib/call.h"
#include "client/lib/graph.h"
#include "client/lib/program.h"

cld_data cld_in_graph(cld_value value) { return (cld_data){CLD_PLACE_GRAPH, .offset = value}; }

cld_argument cld_out_shaped(cld_type type, cld_value shape) {
    return (cld_argument){ARGUMENT(RETURN), .data.type = type, .number = shape};
}

static void *allocate_in(void *arena, size_t size) { return arena_allocate(arena, size, 1); }
static void leave_in(void *arena, void *memory) { (void)arena, (void)memory; }

static uint8_t *pack(struct arena *arena, const Cld__Source *source, size_t *size) {
    uint8_t *bytes = ARENA_NEW(arena, uint8_t, *size = cld__source__get_packed_size(source));
    if (bytes) cld__source__pack(source, bytes);
    return bytes;
}

// Returns the source's index among the graph's sources. Equal sources are kept once.
static size_t add_source(cld_graph *graph, const Cld__Source *source) {
    struct arena scratch = {.error = &graph->error};
    size_t size, other_size, index = 0;
    const uint8_t *bytes = pack(&scratch, source, &size);
    for (; bytes && index < graph->message.n_sources; index++) {
        const uint8_t *other = pack(&scratch, graph->message.sources[index], &other_size);
        if (other && other_size == size && memcmp(bytes, other, size) == 0) break;
    }
    if (bytes && index == graph->message.n_sources)
        arena_append(&graph->arena, &graph->message.sources, &graph->message.n_sources,
                     cld__source__unpack(
                         &(ProtobufCAllocator){allocate_in, leave_in, &graph->arena}, size, bytes));
    arena_deinit(&scratch);
    return index;
}

static cld_value constant_of(cld_graph *graph, const cld_data *data) {
    size_t bytes;
    if (!measure_tensor("a kernel's argument", NULL, data->type, data->shape, &bytes,
                        &graph->error))
        return CLD_NONE;
    void *dense = bytes && data->elements ? malloc(bytes) : NULL;
    if (dense) gather_elements(dense, data);
    else if (bytes && data->elements) error_no_memory(&graph->error);
    cld_value value = cld_constant(graph, data->type, data->shape, dense);
    free(dense);
    return value;
}

static bool is_new(const cld_argument *argument) {
    return argument->kind == ARGUMENT(RETURN) && argument->data.place == CLD_PLACE_NONE;
}

static cld_value input_for(cld_graph *graph, const cld_argument *argument) {
    cld_data data = argument_data(argument);
    if (argument->kind == ARGUMENT(LOCAL) || argument->kind == ARGUMENT(SAMPLER)) return CLD_NONE;
    if (is_new(argument))
        return argument->number
                   ? (cld_value)argument->number
                   : cld_constant(graph, CLD_I64, CLD_SHAPE(data.shape.rank), data.shape.dims);
    if (data.place == CLD_PLACE_GRAPH)
        return graph_check_value(graph, (cld_value)data.offset, "Kernel") ? (cld_value)data.offset
                                                                          : CLD_NONE;
    if (data.place == CLD_PLACE_HOST) return constant_of(graph, &data);
    cld_graph_fail(graph, CLD_INVALID,
                   "in a graph, a kernel takes the graph's values or host data");
    return CLD_NONE;
}

static bool check(cld_graph *graph, const cld_program *program, cld_range range,
                  cld_arguments arguments) {
    if (!graph_is_ok(graph) || !error_inherit(&graph->error, ERROR_OF(program))) return false;
    if (!program->load.graph || !program->load.graph->n_sources)
        return error_set(&graph->error, CLD_INVALID, "the program has no OpenCL C");
    return range.rank > 3 ? error_set(&graph->error, CLD_INVALID, "a range has 1 to 3 sizes")
                          : graph_check_array(graph, arguments.count, arguments.items, "Kernel");
}

static size_t count_outputs(cld_arguments arguments) {
    size_t count = 0;
    for (size_t i = 0; arguments.items && i < arguments.count; i++)
        count += arguments.items[i].kind == ARGUMENT(WRITE) ||
                 arguments.items[i].kind == ARGUMENT(RETURN);
    return count;
}

cld_value cld_call_in_graph(cld_graph *graph, const cld_program *program, const char *kernel,
                            cld_range range, cld_arguments arguments, cld_value *outputs) {
    size_t count = arguments.count, output_count = count_outputs(arguments);
    for (size_t i = 0; outputs && i < output_count; i++) outputs[i] = CLD_NONE;
    if (!check(graph, program, range, arguments)) return CLD_NONE;
    cld_value *inputs = ARENA_NEW(&graph->arena, cld_value, count + 1);
    int64_t *kinds = ARENA_NEW(&graph->arena, int64_t, 3 * count);
    if (!outputs) outputs = ARENA_NEW(&graph->arena, cld_value, output_count);
    if (!graph_is_ok(graph)) return CLD_NONE;

    int64_t *flags = kinds + count, *numbers = flags + count;
    inputs[0] = range.sizes ? range.sizes : cld_i64s(graph, range.rank, range.global);
    for (size_t i = 0; i < count; i++) {
        const cld_argument *argument = &arguments.items[i];
        inputs[i + 1] = input_for(graph, argument);
        kinds[i] = argument->kind == ARGUMENT(RETURN) && !is_new(argument) ? ARGUMENT(WRITE)
                                                                           : argument->kind;
        flags[i] = argument->flags;
        numbers[i] = is_new(argument)                    ? argument->data.type
                     : argument->kind == ARGUMENT(LOCAL) ? (int64_t)argument->number
                                                         : 0;
    }
    size_t source = add_source(graph, program->load.graph->sources[0]);
    cld_node(graph, &(cld_operator){sizeof(cld_operator), 1, "Kernel", "cld", kernel}, count + 1,
             inputs, output_count, outputs);
    cld_set_int(graph, "source", (int64_t)source);
    cld_set_string(graph, "kernel", kernel);
    cld_set_ints(graph, "kinds", count, kinds);
    cld_set_ints(graph, "flags", count, flags);
    cld_set_ints(graph, "numbers", count, numbers);
    if (range.local[0] || range.local[1] || range.local[2])
        cld_set_ints(graph, "local", 3, range.local);
    cld_set_ints(graph, "offset", 3, range.offset);
    return output_count ? outputs[0] : CLD_NONE;
}
