// A client's own OpenCL C.
#include <stdio.h>

#include "cld_kernel.h"
#include "tests/client/client.h"

static const char source[] =
    "#define AT get_global_id(0)\n"
    "typedef struct { int count; float step; } ruler;\n"
    "kernel void scale(global float *x, float by) { x[AT] *= by; }\n"
    "kernel void add(global const float *a, constant float *b, global float *sum) {\n"
    "    sum[AT] = a[AT] + b[AT]; }\n"
    "kernel void values(global float *y, float3 v, ruler r, uchar u, long l) {\n"
    "    y[0] = v.z; y[1] = r.count * r.step; y[2] = u; y[3] = l >> 40; }\n"
    "kernel void where(global float *y) {\n"
    "    int z = get_global_id(2) - get_global_offset(2);\n"
    "    if (!get_local_id(0)) y[z] = 100 * get_local_size(0) + 10 * get_global_id(2) + "
    "get_work_dim(); }\n"
    "kernel void reverse(global float *x, local float *room) {\n"
    "    local float fixed[64];\n"
    "    room[AT] = fixed[AT] = x[AT]; barrier(CLK_LOCAL_MEM_FENCE);\n"
    "    x[AT] = room[3 - AT] + fixed[3 - AT]; }\n"
    "kernel void sample(read_only image2d_t image, sampler_t how, float2 at, global float *y) {\n"
    "    y[0] = read_imagef(image, how, at).x; }\n"
    "kernel void paint(write_only image2d_t image) {\n"
    "    write_imageui(image, (int2)(AT, 0), (uint4)(1, 2, 3, 4) * (uint)(AT + 1)); }\n"
    "kernel void say(int n) { printf(\"%d\\tis\\033 it\\n\", n); }\n";

static cld_program *program;

static int set_up(void **state) {
    connect_client(state);
    cld_client_free(client);
    client = cld_connect(CLD_CONNECT_OPTIONS(.own_kernels = 1));
    program = cld_build(client, source, NULL);
    assert_string_equal(cld_program_error(program), "");
    return 0;
}

static int tear_down(void **state) {
    cld_program_free(program);
    return free_client(state);
}

#define CALL(kernel, range, ...) cld_call(program, kernel, range, CLD_ARGUMENTS(__VA_ARGS__), NULL)
#define OUT(count) cld_out(CLD_F32, CLD_SHAPE(count))

TEST(buffers_can_be_anywhere) {
    expect_floats(
        CALL("add", CLD_RANGE(2), cld_in(VECTOR(1, 2, 3)), cld_in(VECTOR(10, 20, 30)), OUT(3)), 11,
        22, 0);
    float *large = ramp(LARGE, 0), *doubled = ramp(LARGE, 0);
    for (int i = 0; i < LARGE; i++) doubled[i] *= 2;
    for (int i = 0; i < 2; i++)
        expect_array(CALL("scale", CLD_RANGE(LARGE),
                          cld_inout(CLD_HOST(CLD_F32, CLD_SHAPE(LARGE), large)), cld_float(2)),
                     LARGE, doubled);
    free(large), free(doubled);

    cld_shared *shared = cld_shared_new(client, SMALL * sizeof(float));
    float *elements = memcpy(cld_shared_data(shared), FLOATS(1, 2, 3, 4), SMALL * sizeof(float));
    for (size_t first = 0; first < 2; first++)
        expect_success(
            CALL("scale", CLD_RANGE(2),
                 cld_inout(CLD_SHARED(CLD_F32, CLD_SHAPE(2), shared, first * sizeof(float))),
                 cld_float(2)));
    assert_memory_equal(elements, FLOATS(2, 8, 6, 4), SMALL * sizeof(float));
    cld_shared_free(shared);
}

TEST(tensors_and_their_views_change_in_place) {
    for (int mapped = 0; mapped < 2; mapped++) {
        cld_tensor *x =
            cld_tensor_new(client, CLD_F32, CLD_SHAPE(SMALL), CLD_TENSOR_OPTIONS(.mapped = mapped));
        cld_job_free(cld_write(x, VECTOR(1, 2, 3, 4), NULL));
        cld_job_free(CALL("scale", CLD_RANGE(4), cld_inout(CLD_TENSOR(x)), cld_float(2)));
        cld_job_free(CALL("scale", CLD_RANGE(2), cld_inout(cld_view(x, CLD_SHAPE(2), 0, NULL)),
                          cld_float(3)));
        cld_job_free(CALL("scale", CLD_RANGE(2), cld_inout(cld_view(x, CLD_SHAPE(2), 2, NULL)),
                          cld_float(5)));
        cld_job_free(CALL("scale", CLD_RANGE(2),
                          cld_inout(cld_view(x, CLD_SHAPE(2), 1, CLD_ARRAY(int64_t, 2))),
                          cld_float(-1)));
        cld_job_free(CALL("scale", CLD_RANGE(0), cld_inout(CLD_TENSOR(x)), cld_float(0)));
        expect_floats(cld_read(x, NULL, NULL), 6, -12, 30, -40);
        cld_tensor_free(x);
    }
}

TEST(values_ranges_and_local_memory) {
    const struct {
        int32_t count;
        float step;
    } ruler = {4, 0.5F};
    expect_floats(CALL("values", CLD_RANGE(1), OUT(4), cld_by_value(VECTOR(1, 2, 3)),
                       cld_by_value(CLD_HOST(CLD_U8, CLD_SHAPE(sizeof ruler), &ruler)),
                       cld_by_value(CLD_HOST(CLD_U8, CLD_SCALAR, &(uint8_t){200})),
                       cld_by_value(CLD_HOST(CLD_I64, CLD_SCALAR, &(int64_t){INT64_C(5) << 40}))),
                  3, 2, 200, 5);
    cld_range range = {3, .global = {4, 1, 2}, .local = {4, 1, 1}, .offset = {0, 0, 5}};
    expect_floats(CALL("where", range, OUT(2)), 453, 463);
    range = (cld_range){1, .global = {4}, .local = {4}};
    expect_floats(CALL("reverse", range, cld_inout(VECTOR(1, 2, 3, 4)), cld_local(16)), 8, 6, 4, 2);
    expect_end(CALL("reverse", range, cld_inout(VECTOR(1, 2, 3, 4)), cld_local(1 << 30)),
               CLD_INVALID, "bytes of local memory, and the device has");
}

TEST(images_and_samplers) {
    cld_argument image = cld_in(CLD_HOST(CLD_F32, CLD_SHAPE(1, 4), FLOATS(1, 2, 4, 8)));
    const struct {
        uint32_t flags;
        float x, expected;
    } samples[] = {{0, 2.5F, 4},
                   {0, 9, 8},
                   {CLD_SAMPLER_BORDER, 9, 0},
                   {CLD_SAMPLER_LINEAR, 2, 3},
                   {CLD_SAMPLER_NORMALIZED | CLD_SAMPLER_REPEAT, 1.375F, 2},
                   {CLD_SAMPLER_NORMALIZED | CLD_SAMPLER_MIRROR, 1.375F, 4}};
    for (size_t i = 0; i < sizeof samples / sizeof *samples; i++)
        expect_floats(CALL("sample", CLD_RANGE(1), image, cld_sampler(samples[i].flags),
                           cld_by_value(VECTOR(samples[i].x, 0.5F)), OUT(1)),
                      samples[i].expected);

    cld_job *job = CALL("paint", CLD_RANGE(2),
                        cld_image(cld_out(CLD_U8, CLD_SHAPE(1, 3, 4)), CLD_IMAGE_INTEGERS));
    assert_int_equal(cld_wait(job, CLD_FOREVER), CLD_OK);
    assert_memory_equal(cld_job_output(job, "image")->data,
                        CLD_ARRAY(uint8_t, 1, 2, 3, 4, 2, 4, 6, 8, 0, 0, 0, 0), 12);
    cld_job_free(job);
    expect_end(CALL("paint", CLD_RANGE(1), cld_out(CLD_U8, CLD_SHAPE(1, 1, 3))), CLD_INVALID,
               "1, 2 or 4");
    expect_end(CALL("paint", CLD_RANGE(1), cld_out(CLD_F64, CLD_SHAPE(1, 1))), CLD_UNSUPPORTED,
               "no images of 1 channels of f64");
    expect_end(CALL("sample", CLD_RANGE(1), image, cld_sampler(CLD_SAMPLER_REPEAT),
                    cld_by_value(VECTOR(0, 0)), OUT(1)),
               CLD_INVALID, "normalized");
}

TEST(each_job_gets_what_it_printed) {
    cld_job *jobs[3];
    for (int i = 0; i < 3; i++) jobs[i] = CALL("say", CLD_RANGE(1), cld_int(i));
    for (int i = 0; i < 3; i++) {
        char expected[] = "0\tis? it\n";
        expected[0] += i;
        assert_int_equal(cld_wait(jobs[i], CLD_FOREVER), CLD_OK);
        assert_string_equal(cld_job_text(jobs[i]), expected);
        cld_job_free(jobs[i]);
    }
}

TEST(a_call_must_match_the_signature) {
    cld_argument x = cld_inout(VECTOR(1, 2, 3, 4));
    expect_end(CALL("absent", CLD_RANGE(1), x), CLD_INVALID, "no kernel \"absent\"; it has ");
    expect_end(CALL("scale", CLD_RANGE(1), x), CLD_INVALID, "takes 2 arguments, not 1");
    expect_end(
        CALL("scale", CLD_RANGE(1), x, cld_int(2)), CLD_INVALID,
        "argument 1, float by, needs a value of that type from the host, not a value of i32[]");
    expect_end(CALL("scale", CLD_RANGE(1), x, cld_by_value(VECTOR(1, 2))), CLD_INVALID, "float by");
    expect_end(CALL("scale", CLD_RANGE(1), x, x), CLD_INVALID, "not a buffer of f32[4]");
    expect_end(CALL("scale", CLD_RANGE(1), cld_float(1), cld_float(1)), CLD_INVALID,
               "needs a buffer");
    expect_end(CALL("scale", CLD_RANGE(1), cld_out(CLD_I32, CLD_SHAPE(1)), cld_float(1)),
               CLD_INVALID, "not a buffer of i32[1]");
    expect_end(CALL("reverse", CLD_RANGE(1), x, x), CLD_INVALID, "local memory");
    expect_end(CALL("where", CLD_RANGE(1, 1, 1, 1), x), CLD_INVALID, "1 to 3 sizes");
    expect_end(CALL("where", CLD_RANGE(-1), x), CLD_INVALID, "negative");
    expect_end(CALL("where", ((cld_range){1, .global = {4}, .local = {3}}), x), CLD_INVALID,
               "4 is no multiple of the local size 3");
    expect_end(CALL("where", ((cld_range){1, .global = {1 << 20}, .local = {1 << 20}}), x),
               CLD_INVALID, "a group has at most");
    expect_end(cld_submit(program, CLD_NOTHING), CLD_INVALID, "no graph to run");
}

TEST(a_program_tells_of_its_kernels) {
    const cld_kernel_info *reverse = cld_program_kernel(program, "reverse");
    assert_true(reverse->max_group_size >= 4);
    assert_true(reverse->local_memory >= 64 * sizeof(float));
    assert_int_equal(reverse->parameters[1]->kind, CLD_PARAMETER_LOCAL);
    const cld_parameter *vector = cld_program_kernel(program, "values")->parameters[1];
    assert_string_equal(vector->name, "v");
    assert_int_equal(vector->type, CLD_F32);
    assert_int_equal(vector->width, 3);
    assert_non_null(cld_program_kernel_at(program, 7));
    assert_null(cld_program_kernel_at(program, 8));
}

// y = -(3 * (relu(x) + c)) + relu(x), with a range and a shape that follow x.
TEST(kernels_are_nodes_between_operators) {
    cld_graph *graph = cld_graph_new(client);
    cld_value x = cld_input(graph, "x", CLD_F32, CLD_SHAPE(CLD_ANY)),
              by = cld_input(graph, "by", CLD_F32, CLD_SCALAR);
    cld_value positive = cld_relu(graph, x), shape = CLD_OP(graph, "Shape", x);
    cld_range range = {.sizes = shape};
    cld_value sum =
        cld_call_in_graph(graph, program, "add", range,
                          CLD_ARGUMENTS(cld_in(cld_in_graph(positive)), cld_in(VECTOR(10, 20, 30)),
                                        cld_out_shaped(CLD_F32, shape)),
                          NULL);
    cld_value scaled = cld_call_in_graph(
        graph, program, "scale", range,
        CLD_ARGUMENTS(cld_inout(cld_in_graph(sum)), cld_by_value(cld_in_graph(by))), NULL);
    cld_value again =
        cld_call_in_graph(graph, program, "add", range,
                          CLD_ARGUMENTS(cld_in(cld_in_graph(x)), cld_in(cld_in_graph(sum)),
                                        cld_out_shaped(CLD_F32, shape)),
                          NULL);
    cld_output(graph, "y", cld_sub(graph, positive, scaled));
    cld_output(graph, "again", again);
    cld_program *mixed = load(graph);

    for (int i = 2; i < 4; i++) {
        cld_job *job =
            cld_submit(mixed, CLD_BIND({"x", CLD_HOST(CLD_F32, CLD_SHAPE(i), FLOATS(-1, 2, 3))},
                                       {"by", CLD_HOST(CLD_F32, CLD_SCALAR, FLOATS(i))}));
        assert_int_equal(cld_wait(job, CLD_FOREVER), CLD_OK);
        assert_memory_equal(cld_job_output(job, "again")->data, FLOATS(9, 24, 36),
                            i * sizeof(float));
        expect_array(job, i, FLOATS(-10 * i, 2 - 22 * i, 3 - 33 * i));
    }
    cld_program_free(mixed);
}

TEST(an_unknown_flag_of_an_argument_is_refused) {
    expect_end(CALL("scale", CLD_RANGE(1), cld_image(cld_inout(VECTOR(1)), 4), cld_float(2)),
               CLD_UNSUPPORTED, "flag 4 of Argument.flags");
    cld_graph *graph = cld_graph_new(client);
    cld_argument x = cld_inout(cld_in_graph(cld_input(graph, "x", CLD_F32, CLD_SHAPE(1))));
    cld_output(graph, "y",
               cld_call_in_graph(graph, program, "scale", CLD_RANGE(1),
                                 CLD_ARGUMENTS(cld_image(x, 4), cld_float(2)), NULL));
    cld_program *refused = cld_load(graph, NULL);
    assert_contains(cld_program_error(refused), "flag 4 of Argument.flags");
    cld_program_free(refused);
    cld_graph_free(graph);
}

TEST(no_gradient_passes_a_kernel_unnoticed) {
    cld_graph *graph = cld_graph_new(client);
    cld_value x = cld_input(graph, "x", CLD_F32, CLD_SHAPE(SMALL)), gradient;
    cld_value scaled =
        cld_call_in_graph(graph, program, "scale", CLD_RANGE(SMALL),
                          CLD_ARGUMENTS(cld_inout(cld_in_graph(x)), cld_float(2)), NULL);
    const cld_operator op = {sizeof op, 1, "Gradient", "cld"};
    cld_node(graph, &op, 2, (cld_value[]){cld_add(graph, x, scaled), x}, 1, &gradient);
    cld_output(graph, "gradient", gradient);
    cld_program *refused = cld_load(graph, NULL);
    assert_contains(cld_program_error(refused),
                    "gradient of Kernel \"scale\": a client's kernel has none");
    cld_program_free(refused);
    cld_graph_free(graph);
}

TEST(only_a_client_that_asked_can_bring_kernels) {
    cld_client *plain = cld_connect(NULL);
    cld_program *refused = cld_build(plain, source, NULL);
    assert_int_equal(cld_program_status(refused), CLD_DENIED);
    assert_contains(cld_program_error(refused), "own_kernels");
    cld_program_free(refused);
    cld_client_free(plain);
}

TEST(published_tensors_come_as_copies) {
    char name[32];
    snprintf(name, sizeof name, "for kernels of %d", getpid());
    cld_client *plain = cld_connect(NULL);
    cld_tensor *original = cld_tensor_new(plain, CLD_F32, CLD_SHAPE(2), NULL);
    expect_success(cld_write(original, VECTOR(1, 2), NULL));
    expect_success(cld_publish_tensor(original, name, CLD_ACCESS_WRITE));
    cld_tensor *copy = cld_open_tensor(client, name), *absent = cld_open_tensor(client, "absent");
    expect_success(CALL("scale", CLD_RANGE(2), cld_inout(CLD_TENSOR(copy)), cld_float(2)));
    expect_floats(cld_read(copy, NULL, NULL), 2, 4);
    expect_floats(cld_read(original, NULL, NULL), 1, 2);
    assert_contains(cld_tensor_error(absent), "nothing has the name");
    expect_end(cld_publish_tensor(copy, "mine", CLD_ACCESS_READ), CLD_DENIED, "cannot publish");
    cld_tensor_free(absent);
    cld_tensor_free(copy);
    cld_tensor_free(original);
    cld_client_free(plain);
}

int main(void) { return run_tests_between(set_up, tear_down); }
