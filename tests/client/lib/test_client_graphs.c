// Clients, devices, graphs and programs, and how errors pass from one to the next.
#include <stdio.h>

#include "cld_onnx.h"
#include "tests/client/client.h"

static void expect_refusal(cld_graph *graph, cld_status status, const char *part) {
    cld_program *program = cld_load(graph, NULL);
    cld_graph_free(graph);
    assert_contains(cld_program_error(program), part);
    assert_int_equal(cld_program_status(program), status);
    expect_end(cld_run(program, CLD_NOTHING), status, part);
    cld_program_free(program);
}

// Builds a graph with an input `x` and one mistake.
#define EXPECT_MISTAKE(part, mistake)                                                              \
    do {                                                                                           \
        cld_graph *graph = cld_graph_new(client);                                                  \
        cld_value x = cld_input(graph, "x", CLD_F32, CLD_SHAPE(2, 3));                             \
        mistake;                                                                                   \
        cld_output(graph, "y", cld_relu(graph, x));                                                \
        expect_refusal(graph, CLD_INVALID, part);                                                  \
    } while (0)

TEST(devices_are_listed_and_selected) {
    const cld_device *first = cld_device_at(client, 0);
    assert_ptr_equal(cld_device_find(client, NULL), first);
    assert_ptr_equal(cld_device_find(client, "0"), first);
    assert_ptr_equal(cld_device_find(client, first->name + 1), first);
    assert_ptr_equal(cld_device_find(client, first->kind == CLD_DEVICE_GPU ? "GPU" : "CPU"), first);
    assert_null(cld_device_find(client, "99"));
    assert_null(cld_device_at(client, -1));
    assert_true(first->memory > 0);
}

TEST(a_preferred_device_may_be_missing_and_a_required_one_may_not) {
    cld_client *easy = cld_connect(CLD_CONNECT_OPTIONS(.device = "abacus"));
    assert_int_equal(cld_client_status(easy), CLD_OK);
    assert_contains(cld_client_warning(easy), "abacus");
    cld_client *strict = cld_connect(CLD_CONNECT_OPTIONS(.require_device = 1, .device = "abacus"));
    expect_refusal(cld_graph_new(strict), CLD_UNSUPPORTED, "no device matches \"abacus\"");
    cld_client_free(easy);
    cld_client_free(strict);
}

TEST(a_missing_daemon_is_reported_by_everything) {
    const char *path = "/proc/self/absent.sock";
    cld_client *lonely = cld_connect(CLD_CONNECT_OPTIONS(.socket = path));
    assert_true(cld_status_can_retry(cld_client_status(lonely)));
    assert_null(cld_device_at(lonely, 0));
    expect_refusal(cld_graph_new(lonely), CLD_DISCONNECTED, path);
    cld_tensor *tensor = cld_tensor_new(lonely, CLD_F32, CLD_SCALAR, NULL);
    expect_end(cld_read(tensor, NULL, NULL), CLD_DISCONNECTED, path);
    cld_shared *shared = cld_shared_new(lonely, 1);
    assert_null(cld_shared_data(shared));
    cld_report *report = cld_report_new(lonely);
    assert_contains(cld_report_error(report), "start it");
    assert_null(cld_report_daemon(report));
    cld_report_free(report);
    cld_shared_free(shared);
    cld_tensor_free(tensor);
    cld_client_free(lonely);
}

TEST(null_is_an_object_that_ran_out_of_memory) {
    cld_graph *graph = cld_graph_new(NULL);
    cld_output(graph, "y", cld_softmax(graph, cld_f32(graph, 1), -1));
    cld_onnx_add(graph, "model.onnx", 0, NULL, 0, NULL);
    assert_null(cld_program_input(NULL, 0));
    assert_null(cld_next(NULL, CLD_FOREVER));
    assert_int_equal(cld_shared_status(cld_shared_new(NULL, 1)), CLD_NO_MEMORY);
    assert_int_equal(cld_report_status(cld_report_new(NULL)), CLD_NO_MEMORY);
    cld_cancel(NULL);
    expect_refusal(graph, CLD_NO_MEMORY, "out of memory");
    cld_program *adder = load_adder();
    expect_end(cld_run(adder, CLD_BIND({"a", CLD_TENSOR(NULL)})), CLD_NO_MEMORY, "out of memory");
    cld_program_free(adder);
}

TEST(a_graph_keeps_its_first_mistake) {
    EXPECT_MISTAKE("not a value", cld_add(graph, x, 99));
    EXPECT_MISTAKE("not a value", cld_output(graph, "z", CLD_NONE));
    EXPECT_MISTAKE("names no operator", CLD_OP(graph, NULL, x));
    EXPECT_MISTAKE("need names", cld_input(graph, NULL, CLD_F32, CLD_SCALAR));
    EXPECT_MISTAKE("no element type", cld_input(graph, "z", 8, CLD_SCALAR));
    EXPECT_MISTAKE("invalid shape", cld_input(graph, "z", CLD_F32, CLD_SHAPE(-2)));
    EXPECT_MISTAKE("open or negative", cld_constant(graph, CLD_F32, CLD_SHAPE(CLD_ANY), ""));
    EXPECT_MISTAKE("NULL", cld_constant(graph, CLD_F32, CLD_SCALAR, NULL));
    EXPECT_MISTAKE("before any node", cld_set_int(graph, "axis", 0));
    EXPECT_MISTAKE("no block to end", cld_block_end(graph));
    EXPECT_MISTAKE("never ended", cld_block_begin(graph));
    EXPECT_MISTAKE("first", (cld_graph_fail(graph, CLD_INVALID, "first"), cld_add(graph, x, 99)));
}

TEST(a_refused_program_names_the_cause_and_its_ports) {
    cld_graph *graph = cld_graph_new(client);
    cld_output(graph, "y", CLD_OP(graph, "Levitate", cld_input(graph, "x", CLD_F32, CLD_SCALAR)));
    cld_program *program = cld_load(graph, NULL);
    assert_string_equal(cld_program_input(program, 0)->name, "x");
    cld_program_free(program);
    expect_refusal(graph, CLD_UNSUPPORTED, "Levitate");
    assert_int_equal(own_info().programs, 0);
}

TEST(a_program_describes_itself) {
    cld_graph *graph = cld_graph_new(client);
    cld_port port = {sizeof port, CLD_F32, "x", CLD_SHAPE(CLD_ANY, 3),
                     (const char *[]){"batch", NULL}};
    cld_output(graph, "y\xff", cld_input_port(graph, &port));
    cld_graph_set_metadata(graph, "labels", "old");
    cld_graph_set_metadata(graph, "labels", "cat,dog");
    cld_program *twin = cld_load(graph, NULL);
    cld_program *other = cld_load(graph, CLD_LOAD_OPTIONS(.precision = CLD_PRECISION_F16));
    cld_program *program = load(graph);

    const cld_port *input = cld_program_input(program, 0);
    assert_int_equal(input->shape.dims[0], CLD_ANY);
    assert_string_equal(input->dim_names[0], "batch");
    assert_null(cld_program_input(program, 1));
    assert_string_equal(cld_program_output(program, 0)->name, "y\\xff");
    assert_string_equal(cld_program_metadata(program, "labels"), "cat,dog");
    assert_null(cld_program_metadata_key(program, 1));
    assert_ptr_equal(cld_program_device(program), cld_device_at(client, 0));
    assert_int_equal(strlen(cld_program_digest(program)), 64);
    assert_string_equal(cld_program_digest(program), cld_program_digest(twin));
    assert_string_not_equal(cld_program_digest(program), cld_program_digest(other));
    cld_program_free(program);
    cld_program_free(twin);
    cld_program_free(other);
}

TEST(shorthands_mean_what_they_say) {
    cld_graph *graph = cld_graph_new(client);
    cld_value x = cld_cast(graph, cld_input(graph, "x", CLD_U8, CLD_SHAPE(6)), CLD_F32);
    x = cld_transpose(graph, cld_reshape(graph, x, CLD_SHAPE(2, CLD_ANY)), CLD_SHAPE(1, 0));
    x = cld_gather(graph, x, CLD_I64S(graph, 2, 0), 0);        // [[3, 6], [1, 4]]
    x = cld_relu(graph, cld_sub(graph, x, cld_f32(graph, 2))); // [[1, 4], [0, 2]]
    x = cld_matmul(graph, x, x);                               // [[1, 12], [0, 4]]
    cld_value halves =
        cld_softmax(graph, cld_constant(graph, CLD_F32, CLD_SHAPE(2), FLOATS(7, 7)), -1);
    cld_value ratio = cld_div(graph, cld_sum(graph, x, 1), cld_mean(graph, x, 0));
    cld_output(graph, "y", cld_mul(graph, ratio, halves));
    cld_program *program = load(graph);
    expect_floats(cld_run(program, CLD_BIND({"x", CLD_HOST(CLD_U8, CLD_SHAPE(6), "\1\2\3\4\5\6")})),
                  13, 0.25f);
    cld_program_free(program);
}

TEST(an_input_with_a_default_may_be_left_out) {
    cld_graph *graph = cld_graph_new(client);
    cld_port port = {sizeof port, CLD_F32, "b", CLD_SHAPE(SMALL)};
    port.default_value = cld_constant(graph, CLD_F32, port.shape, FLOATS(10, 20, 30, 40));
    cld_value a = cld_input(graph, "a", CLD_F32, port.shape);
    cld_output(graph, "sum", cld_add(graph, a, cld_input_port(graph, &port)));
    cld_program *program = load(graph);
    cld_data data = VECTOR(1, 2, 3, 4);
    expect_floats(cld_run(program, CLD_BIND({"a", data})), 11, 22, 33, 44);
    expect_floats(cld_run(program, CLD_BIND({"a", data}, {"b", data})), 2, 4, 6, 8);
    cld_program_free(program);
}

TEST(blocks_see_the_values_around_them) {
    cld_graph *graph = cld_graph_new(client);
    cld_value x = cld_input(graph, "x", CLD_F32, CLD_SHAPE(SMALL));
    cld_block_begin(graph);
    cld_output(graph, NULL, cld_add(graph, x, x));
    cld_block doubled = cld_block_end(graph);
    cld_value y = CLD_OP(graph, "If", cld_constant(graph, CLD_BOOL, CLD_SCALAR, &(bool){true}));
    cld_set_block(graph, "then_branch", doubled);
    cld_block_begin(graph);
    cld_output(graph, NULL, cld_mul(graph, x, x));
    cld_set_block(graph, "else_branch", cld_block_end(graph));
    cld_output(graph, "y", y);
    cld_program *program = load(graph);
    expect_floats(cld_run(program, CLD_BIND({"x", VECTOR(1, 2, 3, 4)})), 2, 4, 6, 8);
    cld_program_free(program);
}

TEST(a_graph_can_grow_after_it_was_loaded) {
    enum { ROUNDS = 20, COUNT = 1001 };
    cld_graph *graph = cld_graph_new(client);
    cld_program *programs[ROUNDS];
    for (size_t i = 0; i < ROUNDS; i++) {
        float *values = ramp(COUNT, (float)i);
        cld_output(graph, (char[]){(char)('a' + i), 0},
                   cld_constant(graph, CLD_F32, CLD_SHAPE(COUNT), values));
        programs[i] = cld_load(graph, NULL);
        free(values);
    }
    cld_graph_free(graph);
    for (size_t i = 0; i < ROUNDS; i += ROUNDS - 1) {
        cld_job *job = cld_run(programs[i], CLD_NOTHING);
        assert_string_equal(cld_job_error(job), "");
        for (size_t j = 0; j <= i; j++)
            assert_int_equal(((const float *)cld_job_output_at(job, j)->data)[COUNT - 1],
                             j + COUNT - 1);
        assert_null(cld_job_output_at(job, i + 1));
        cld_job_free(job);
    }
    for (size_t i = 0; i < ROUNDS; i++) cld_program_free(programs[i]);
}

TEST(options_may_be_older_or_newer_than_the_library) {
    cld_client *older = cld_connect(
        &(cld_connect_options){offsetof(cld_connect_options, device), .device = "abacus"});
    assert_string_equal(cld_client_warning(older), "");
    struct {
        cld_connect_options known;
        uint64_t future;
    } grown = {{sizeof grown, .device = "abacus"}};
    cld_client *newer = cld_connect(&grown.known);
    assert_contains(cld_client_warning(newer), "abacus");
    cld_client_free(older);
    cld_client_free(newer);
}

int main(void) { return run_client_tests(); }
