// Programs that were built with other headers than the library's. A newer one is refused if it sets
// what the library does not know, and an older one gets defaults for what it lacks.
#include <stdio.h>

#include "cld_kernel.h"
#include "cld_math.h"
#include "cld_train.h"
#include "tests/client/client.h"

// Each of these passes one structure to a call, and returns the status that the call leads to.
typedef cld_status use_function(const void *options);

static char message[1024];

static cld_status note(cld_status status, const char *error) {
    snprintf(message, sizeof message, "%s", error);
    return status;
}

static cld_status graph_outcome(cld_graph *graph) {
    cld_status status = note(cld_graph_status(graph), cld_graph_error(graph));
    cld_graph_free(graph);
    return status;
}

static cld_status program_outcome(cld_program *program) {
    cld_status status = note(cld_program_status(program), cld_program_error(program));
    cld_program_free(program);
    return status;
}

static cld_status job_outcome(cld_job *job) {
    cld_status status = cld_wait(job, CLD_FOREVER);
    note(status, cld_job_error(job));
    cld_job_free(job);
    return status;
}

static cld_status net_outcome(cld_net *net) {
    cld_graph *graph = cld_net_graph(net);
    cld_status status = note(cld_graph_status(graph), cld_graph_error(graph));
    cld_net_free(net);
    return status;
}

static cld_net *new_net(const cld_net_options *options) {
    cld_model *model = cld_model_new(client, NULL);
    cld_net *net = cld_net_new(model, options);
    cld_model_free(model);
    return net;
}

static cld_value add_input(cld_graph *graph) {
    return cld_input(graph, "x", CLD_F32, CLD_SHAPE(1, SMALL));
}

// A second attempt to connect must not forget the refusal.
static cld_status use_in_connect(const void *options) {
    cld_client *other = cld_connect(options);
    cld_status status = cld_client_status(other);
    assert_int_equal(graph_outcome(cld_graph_new(other)), status);
    cld_client_free(other);
    return status;
}

static cld_status use_in_input(const void *port) {
    cld_graph *graph = cld_graph_new(client);
    cld_input_port(graph, port);
    return graph_outcome(graph);
}

static cld_status use_in_output(const void *port) {
    cld_graph *graph = cld_graph_new(client);
    cld_output_port(graph, port, add_input(graph));
    return graph_outcome(graph);
}

static cld_status use_in_node(const void *op) {
    cld_graph *graph = cld_graph_new(client);
    cld_value x = add_input(graph), y;
    cld_node(graph, op, 1, &x, 1, &y);
    return graph_outcome(graph);
}

static cld_status use_in_load(const void *options) {
    cld_graph *graph = cld_graph_new(client);
    cld_output(graph, "y", add_input(graph));
    cld_program *program = cld_load(graph, options);
    cld_graph_free(graph);
    return program_outcome(program);
}

static cld_status use_in_tensor(const void *options) {
    cld_tensor *tensor = cld_tensor_new(client, CLD_F32, CLD_SHAPE(SMALL), options);
    cld_job *job = cld_read(tensor, NULL, NULL);
    cld_tensor_free(tensor);
    return job_outcome(job);
}

static cld_status use_in_job(const void *options) {
    cld_job *event = cld_event_new(client, options);
    cld_event_complete(event);
    return job_outcome(event);
}

static cld_status use_in_apply(const void *operation) {
    return job_outcome(cld_apply(client, operation, NULL));
}

// This client may bring no kernels, so the daemon's denial shows that the library let them pass.
static cld_status use_in_build(const void *options) {
    cld_status status = program_outcome(cld_build(client, "", options));
    return status == CLD_DENIED ? CLD_OK : status;
}

// There is no such file, and the reader says so only if it has accepted the options.
static cld_status use_in_onnx(const void *options) {
    cld_graph *graph = cld_graph_new(client);
    cld_onnx_add_with(graph, "/no/model.onnx", 0, NULL, 0, NULL, options);
    cld_status status = graph_outcome(graph);
    return strstr(message, "cannot open") ? CLD_OK : status;
}

static cld_status use_in_model(const void *options) {
    cld_model *model = cld_model_new(client, options);
    cld_status status = cld_model_status(model);
    assert_int_equal(net_outcome(cld_net_new(model, NULL)), status);
    cld_model_free(model);
    return status;
}

static cld_status use_in_net(const void *options) { return net_outcome(new_net(options)); }

static cld_status use_in_net_load(const void *options) {
    cld_net *net = new_net(NULL);
    cld_output(cld_net_graph(net), "y", add_input(cld_net_graph(net)));
    cld_program *program = cld_net_load(net, options);
    cld_status status = note(cld_program_status(program), cld_program_error(program));
    cld_net_free(net);
    return status;
}

// The variable exists already, which is no reason to skip its options.
static cld_status use_in_variable(const void *options) {
    cld_net *net = new_net(NULL);
    cld_variable(net, "w", CLD_F32, CLD_SCALAR, NULL);
    cld_variable(net, "w", CLD_F32, CLD_SCALAR, options);
    return net_outcome(net);
}

static cld_status use_in_layer(const void *options) {
    cld_net *net = new_net(NULL);
    cld_linear(net, "out", add_input(cld_net_graph(net)), SMALL, 1, options);
    return net_outcome(net);
}

static cld_status use_in_pool(const void *options) {
    cld_graph *graph = cld_graph_new(client);
    cld_max_pool(graph, add_input(graph), CLD_SHAPE(2), options);
    return graph_outcome(graph);
}

static cld_status use_in_optimizer(const void *options) {
    cld_net *net = new_net(NULL);
    cld_minimize(net, cld_variable(net, "w", CLD_F32, CLD_SCALAR, NULL), options);
    return net_outcome(net);
}

static void expect_refusal(use_function *use, const void *options, const char *type) {
    assert_int_equal(use(options), CLD_UNSUPPORTED);
    assert_contains(message, type);
    assert_contains(message, "does not know");
}

// `known` is valid, and of the library's own `size`.
static void check_growth(use_function *use, const char *type, const void *known, uint32_t size) {
    enum { GROWTH = 16 };
    union {
        uint32_t size;
        max_align_t alignment;
        unsigned char bytes[256];
    } grown;
    // What lies past a caller's size is not the library's to look at.
    memset(&grown, 0xFF, sizeof grown);
    memcpy(&grown, known, size);
    assert_int_equal(use(&grown), CLD_OK);

    memset(grown.bytes + size, 0, GROWTH);
    grown.size = size + GROWTH;
    assert_int_equal(use(&grown), CLD_OK);
    for (size_t place = size; place < size + GROWTH; place += GROWTH - 1) {
        grown.bytes[place] = 1;
        expect_refusal(use, &grown, type);
        grown.bytes[place] = 0;
    }
    grown.size = UINT32_MAX;
    expect_refusal(use, &grown, type);
}

#define CHECK_GROWTH(use, type, ...)                                                               \
    check_growth(use, #type, CLD_SIZED(type, __VA_ARGS__), sizeof(type))

TEST(libcld_refuses_a_newer_field_unless_it_is_zero) {
    CHECK_GROWTH(use_in_connect, cld_connect_options, .weight = 1);
    CHECK_GROWTH(use_in_input, cld_port, .name = "x");
    CHECK_GROWTH(use_in_output, cld_port, .name = "y");
    CHECK_GROWTH(use_in_node, cld_operator, .op = "Relu");
    CHECK_GROWTH(use_in_load, cld_load_options, .deterministic = 1);
    CHECK_GROWTH(use_in_tensor, cld_tensor_options, .resizable = 1);
    CHECK_GROWTH(use_in_job, cld_job_options, .priority = CLD_PRIORITY_LOW);
    CHECK_GROWTH(use_in_build, cld_build_options, .file_name = "empty.cl");
    CHECK_GROWTH(use_in_apply, cld_operation, .op = "Relu", CLD_INPUTS(VECTOR(1, 2, 3, 4)));
}

TEST(the_other_libraries_refuse_a_newer_field_unless_it_is_zero) {
    CHECK_GROWTH(use_in_onnx, cld_onnx_options, .context = message);
    CHECK_GROWTH(use_in_model, cld_model_options, .seed = 1);
    CHECK_GROWTH(use_in_net, cld_net_options, .training = 1);
    CHECK_GROWTH(use_in_net_load, cld_load_options, .deterministic = 1);
    CHECK_GROWTH(use_in_variable, cld_variable_options, .scale = 1);
    CHECK_GROWTH(use_in_layer, cld_layer_options, .no_bias = 1);
    CHECK_GROWTH(use_in_pool, cld_layer_options, .stride = 1);
    CHECK_GROWTH(use_in_optimizer, cld_optimizer_options, .learning_rate = 1);
}

TEST(a_reserved_field_must_be_zero) {
    expect_refusal(use_in_input, CLD_SIZED(cld_port, .name = "x", .reserved = 1), "cld_port");
    expect_refusal(use_in_build, CLD_BUILD_OPTIONS(.reserved = 1), "cld_build_options");
    expect_refusal(use_in_onnx, CLD_ONNX_OPTIONS(.reserved = 1), "cld_onnx_options");
    expect_refusal(use_in_model, CLD_MODEL_OPTIONS(.reserved = 1), "cld_model_options");
}

// The compiler leaves padding after a shape's rank, which no initialiser has to clear.
TEST(padding_between_fields_may_hold_anything) {
    cld_port port;
    memset(&port, 0xFF, sizeof port);
    port.size = sizeof port;
    port.type = CLD_F32;
    port.name = "x";
    port.shape.rank = 0;
    port.shape.dims = NULL;
    port.dim_names = NULL;
    port.default_value = port.reserved = 0;
    assert_int_equal(use_in_input(&port), CLD_OK);
}

TEST(an_older_structure_ends_where_its_size_says) {
    cld_load_options load = {offsetof(cld_load_options, batching), .batching = 99};
    assert_int_equal(use_in_load(&load), CLD_OK);
    assert_int_equal(use_in_net_load(&load), CLD_OK);
    assert_int_equal(use_in_optimizer(&(cld_optimizer_options){sizeof(uint32_t), 99}), CLD_OK);
}

TEST(an_unknown_enum_value_is_refused) {
    assert_int_equal(use_in_input(CLD_SIZED(cld_port, .type = 99, .name = "x")), CLD_INVALID);
    assert_int_equal(use_in_load(CLD_LOAD_OPTIONS(.precision = 2)), CLD_INVALID);
    assert_int_equal(use_in_load(CLD_LOAD_OPTIONS(.matmul = 4)), CLD_INVALID);
    assert_int_equal(use_in_load(CLD_LOAD_OPTIONS(.batching = 3)), CLD_INVALID);
    assert_int_equal(use_in_job(CLD_JOB_OPTIONS(.priority = 3)), CLD_INVALID);
    assert_int_equal(use_in_net(CLD_NET_OPTIONS(.compute_type = 21)), CLD_INVALID);
    assert_int_equal(use_in_variable(CLD_VARIABLE_OPTIONS(.fill = 3)), CLD_INVALID);
    assert_int_equal(use_in_optimizer(CLD_OPTIMIZER_OPTIONS(.kind = 3)), CLD_INVALID);
}

TEST(an_unknown_flag_is_refused) {
    cld_program *adder = load_adder();
    cld_bindings inputs = CLD_BIND({"a", VECTOR(1)}, {"b", VECTOR(1)});
    expect_end(cld_prepare(adder, inputs, CLD_EXPLAIN_PLAN | 16, NULL), CLD_UNSUPPORTED, "flag 16");
    cld_program_free(adder);

    cld_model *model = cld_model_new(client, NULL);
    assert_int_equal(cld_model_restore(model, "/no/file", CLD_ALLOW_EXTRA | 4), CLD_UNSUPPORTED);
    assert_contains(cld_model_error(model), "flags 4");
    cld_model_free(model);
}

int main(void) { return run_client_tests(); }
