// Where data can be: host memory, shared memory and tensors.
#include "tests/client/client.h"

static cld_tensor *new_vector(int64_t count) {
    return cld_tensor_new(client, CLD_F32, CLD_SHAPE(count), NULL);
}

TEST(a_tensor_starts_as_zeros_and_keeps_what_is_written) {
    cld_tensor *tensor = new_vector(SMALL), *copy = new_vector(SMALL);
    expect_floats(cld_read(tensor, NULL, NULL), 0, 0, 0, 0);
    cld_job_free(cld_write(tensor, VECTOR(1, 2, 3, 4), NULL));
    cld_job_free(cld_write(copy, CLD_TENSOR(tensor), NULL));
    cld_tensor_free(tensor);
    expect_floats(cld_read(copy, NULL, NULL), 1, 2, 3, 4);
    expect_end(cld_write(copy, VECTOR(1, 2), NULL), CLD_INVALID, "");
    cld_tensor_free(copy);
}

TEST(an_output_can_overwrite_an_input_in_the_order_submitted) {
    cld_program *adder = load_adder();
    cld_tensor *total = new_vector(SMALL);
    cld_job *reads[50];
    for (size_t i = 0; i < 50; i++) {
        cld_job_free(cld_submit_with(
            adder, CLD_BIND({"a", CLD_TENSOR(total)}, {"b", VECTOR(1, 2, 3, 4)}),
            CLD_BIND({"sum", CLD_TENSOR(total)}), CLD_JOB_OPTIONS(.priority = (int32_t)i % 3)));
        reads[i] = cld_read(total, NULL, NULL);
    }
    for (size_t i = 1; i <= 50; i++) expect_floats(reads[i - 1], i, 2 * i, 3 * i, 4 * i);
    cld_tensor_free(total);
    cld_program_free(adder);
}

TEST(a_resizable_tensor_grows_like_a_cache) {
    cld_graph *graph = cld_graph_new(client);
    cld_value past = cld_input(graph, "past", CLD_F32, CLD_SHAPE(CLD_ANY));
    cld_value present =
        CLD_OP(graph, "Concat", past, cld_input(graph, "new", CLD_F32, CLD_SHAPE(2)));
    cld_set_int(graph, "axis", 0);
    cld_output(graph, "present", present);
    cld_program *program = load(graph);
    cld_tensor *cache =
        cld_tensor_new(client, CLD_F32, CLD_SHAPE(0), CLD_TENSOR_OPTIONS(.resizable = 1));
    for (int64_t step = 1; step <= 2; step++) {
        cld_job *job = cld_submit_with(
            program, CLD_BIND({"past", CLD_TENSOR(cache)}, {"new", VECTOR(step, -step)}),
            CLD_BIND({"present", CLD_TENSOR(cache)}), NULL);
        assert_int_equal(cld_wait(job, CLD_FOREVER), CLD_OK);
        assert_int_equal(cld_job_output(job, "present")->shape.dims[0], 2 * step);
        assert_null(cld_job_output(job, "present")->data);
        cld_job_free(job);
    }
    expect_floats(cld_read(cache, NULL, NULL), 1, -1, 2, -2);
    cld_tensor_free(cache);
    cld_program_free(program);
}

TEST(an_output_goes_to_ordinary_memory) {
    cld_program *adder = load_adder();
    float *zeros = calloc(LARGE, sizeof *zeros), *values = ramp(LARGE, 1);
    for (int64_t count = SMALL; count <= LARGE; count += LARGE - SMALL) {
        float *sum = calloc((size_t)count, sizeof *sum);
        cld_shape shape = CLD_SHAPE(count);
        cld_job *job =
            cld_submit_with(adder,
                            CLD_BIND({"a", CLD_HOST(CLD_F32, shape, values)},
                                     {"b", CLD_HOST(CLD_F32, shape, zeros)}),
                            CLD_BIND({"sum", cld_host_target(CLD_F32, shape, sum)}), NULL);
        assert_int_equal(cld_wait(job, CLD_FOREVER), CLD_OK);
        assert_ptr_equal(cld_job_output(job, "sum")->data, sum);
        cld_job_free(job);
        assert_memory_equal(sum, values, (size_t)count * sizeof *sum);
        free(sum);
    }
    cld_tensor *tensor = new_vector(SMALL);
    cld_job_free(cld_write(tensor, VECTOR(1, 2, 3, 4), NULL));
    cld_data target = cld_host_target(CLD_F32, CLD_SHAPE(SMALL), zeros);
    expect_success(cld_read(tensor, &target, NULL));
    assert_memory_equal(zeros, values, SMALL * sizeof *zeros);
    cld_tensor_free(tensor);
    free(zeros);
    free(values);
    cld_program_free(adder);
}

TEST(ordinary_memory_is_untouched_by_a_job_that_fails_or_is_freed) {
    cld_program *adder = load_adder();
    cld_bindings inputs = CLD_BIND({"a", VECTOR(1, 2, 3, 4)}, {"b", VECTOR(1, 2, 3, 4)});
    float sum[SMALL] = {0};
    cld_data good = cld_host_target(CLD_F32, CLD_SHAPE(SMALL), sum);
    struct {
        cld_binding binding;
        const char *cause;
    } cases[] = {
        {{"sum", cld_host_target(CLD_F32, CLD_SHAPE(2), sum)}, "not the result's"},
        {{"sum", cld_host_target(CLD_I32, good.shape, sum)}, "not the result's"},
        {{"sum", cld_host_target(CLD_F32, good.shape, NULL)}, "NULL"},
        {{"product", good}, "no such output"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        expect_end(cld_submit_with(adder, inputs, CLD_BIND(cases[i].binding), NULL), CLD_INVALID,
                   cases[i].cause);
    expect_end(cld_run(adder, CLD_BIND({"a", good}, {"b", good})), CLD_INVALID, "for an output");

    cld_job *event = cld_event_new(client, NULL);
    cld_job_free(cld_submit_with(adder, inputs, CLD_BIND({"sum", good}), AFTER(event)));
    cld_event_complete(event);
    expect_success(event);
    while (own_info().jobs) usleep(1000);
    assert_memory_equal(sum, FLOATS(0, 0, 0, 0), sizeof sum);
    cld_program_free(adder);
}

TEST(shared_memory_is_read_and_written_in_place) {
    cld_program *adder = load_adder();
    cld_shared *shared = cld_shared_new(client, 9 * sizeof(float));
    float *memory = cld_shared_data(shared);
    memcpy(memory + 1, FLOATS(1, 2, 3, 4), SMALL * sizeof(float));
    cld_data input = CLD_SHARED(CLD_F32, CLD_SHAPE(SMALL), shared, sizeof(float));
    cld_data output = CLD_SHARED(CLD_F32, CLD_SHAPE(SMALL), shared, 5 * sizeof(float));
    cld_job *job = cld_submit_with(adder, CLD_BIND({"a", input}, {"b", input}),
                                   CLD_BIND({"sum", output}), NULL);
    assert_int_equal(cld_wait(job, CLD_FOREVER), CLD_OK);
    assert_memory_equal(memory, FLOATS(0, 1, 2, 3, 4, 2, 4, 6, 8), 9 * sizeof(float));
    assert_ptr_equal(cld_job_output(job, "sum")->data, memory + 5);

    cld_tensor *tensor = new_vector(SMALL);
    cld_job_free(cld_write(tensor, output, NULL));
    expect_floats(cld_read(tensor, &input, NULL), 2, 4, 6, 8);
    assert_int_equal(memory[1], 2);
    cld_shared_free(shared);
    expect_floats(job, 2, 4, 6, 8); // The job keeps the memory of its output.
    cld_tensor_free(tensor);
    cld_program_free(adder);
}

// The second job's input is partly the first job's output, and is submitted before that is written.
TEST(a_job_reads_what_the_one_before_it_writes_to_shared_memory) {
    cld_program *adder = load_adder();
    cld_shared *shared = cld_shared_new(client, 3 * SMALL * sizeof(float));
    float *values = cld_shared_data(shared);
    for (size_t i = 0; i < 3 * SMALL; i++) values[i] = 100;
    cld_data middle = CLD_SHARED(CLD_F32, CLD_SHAPE(SMALL), shared, SMALL * sizeof(float));
    cld_data all = CLD_SHARED(CLD_F32, CLD_SHAPE(3 * SMALL), shared, 0);
    cld_tensor *copy = cld_tensor_new(client, CLD_F32, CLD_SHAPE(3 * SMALL), NULL);
    cld_job *first =
        cld_submit_with(adder, CLD_BIND({"a", VECTOR(1, 2, 3, 4)}, {"b", VECTOR(1, 2, 3, 4)}),
                        CLD_BIND({"sum", middle}), NULL);
    cld_job *second = cld_write(copy, all, AFTER(first));
    cld_job_free(first);
    expect_success(second);
    assert_memory_equal(values + SMALL, FLOATS(2, 4, 6, 8), SMALL * sizeof(float));
    expect_floats(cld_read(copy, NULL, NULL), 100, 100, 100, 100, 2, 4, 6, 8, 100, 100, 100, 100);
    cld_tensor_free(copy);
    cld_shared_free(shared);
    cld_program_free(adder);
}

TEST(host_inputs_can_be_strided) {
    const float *matrix = FLOATS(1, 2, 3, 4, 5, 6);
    cld_shape shape = CLD_SHAPE(3, 2);
    cld_tensor *tensor = cld_tensor_new(client, CLD_F32, shape, NULL);
    const struct {
        const float *start;
        int64_t strides[2];
        float expected[6];
    } cases[] = {{matrix, {4, 12}, {1, 4, 2, 5, 3, 6}},
                 {matrix + 4, {-8, 4}, {5, 6, 3, 4, 1, 2}},
                 {matrix, {0, 4}, {1, 2, 1, 2, 1, 2}}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        cld_job_free(cld_write(
            tensor, cld_host_strided(CLD_F32, shape, cases[i].start, cases[i].strides), NULL));
        expect_array(cld_read(tensor, NULL, NULL), 6, cases[i].expected);
    }
    cld_tensor_free(tensor);
}

TEST(large_data_arrives_whole_and_its_buffers_are_reused) {
    cld_program *adder = load_adder();
    cld_job *jobs[3];
    float *values = ramp(LARGE, 0);
    for (size_t i = 0; i < 3; i++) {
        float addend = (float)i;
        cld_data repeated = cld_host_strided(CLD_F32, CLD_SHAPE(LARGE), &addend, &(int64_t){0});
        jobs[i] = cld_run(
            adder, CLD_BIND({"a", CLD_HOST(CLD_F32, CLD_SHAPE(LARGE), values)}, {"b", repeated}));
    }
    for (size_t i = 0; i < 3; i++) {
        float *expected = ramp(LARGE, (float)i);
        expect_array(jobs[i], LARGE, expected);
        free(expected);
    }
    uint32_t buffers = own_info().shared;
    cld_data data = CLD_HOST(CLD_F32, CLD_SHAPE(LARGE), values);
    for (size_t i = 0; i < 10; i++)
        expect_success(cld_run(adder, CLD_BIND({"a", data}, {"b", data})));
    assert_int_equal(own_info().shared, buffers);
    free(values);
    cld_program_free(adder);
}

TEST(a_transfer_can_be_larger_than_a_frame) {
    enum { COUNT = 17 << 20 };
    float *values = ramp(COUNT, 0);
    cld_tensor *tensor = new_vector(COUNT);
    cld_job_free(cld_write(tensor, CLD_HOST(CLD_F32, CLD_SHAPE(COUNT), values), NULL));
    expect_array(cld_read(tensor, NULL, NULL), COUNT, values);
    cld_tensor_free(tensor);
    free(values);
}

TEST(a_long_pipeline_of_large_jobs_holds_few_buffers) {
    enum { JOBS = 1200, COUNT = 9000 };
    float *values = ramp(JOBS + COUNT, 0);
    cld_tensor *tensor = new_vector(COUNT);
    cld_job *reads[JOBS];
    for (size_t i = 0; i < JOBS; i++) {
        cld_job_free(cld_write(tensor, CLD_HOST(CLD_F32, CLD_SHAPE(COUNT), values + i), NULL));
        reads[i] = cld_read(tensor, NULL, NULL);
    }
    assert_in_range(own_info().shared, 1, 128);
    for (size_t i = 0; i < JOBS; i++) expect_array(reads[i], COUNT, values + i);
    cld_tensor_free(tensor);
    free(values);
}

TEST(empty_data_needs_no_elements) {
    cld_program *adder = load_adder();
    cld_data empty = CLD_HOST(CLD_F32, CLD_SHAPE(0), NULL);
    expect_array(cld_run(adder, CLD_BIND({"a", empty}, {"b", empty})), 0, FLOATS(0));
    cld_program_free(adder);
}

TEST(bad_data_fails_its_job_alone) {
    cld_program *adder = load_adder();
    cld_shared *shared = cld_shared_new(client, 18);
    cld_client *stranger = cld_connect(NULL);
    cld_tensor *foreign = cld_tensor_new(stranger, CLD_F32, CLD_SHAPE(SMALL), NULL);
    cld_tensor *shapeless = new_vector(CLD_ANY);
    cld_data good = VECTOR(1, 2, 3, 4);
    const struct {
        cld_binding binding;
        const char *cause;
    } cases[] = {
        {{"b", CLD_HOST(CLD_F32, good.shape, NULL)}, "input \"b\": its elements are NULL"},
        {{"b", CLD_HOST(CLD_F32, CLD_SHAPE(INT64_MAX, 2), "")}, "too large"},
        {{"b", CLD_HOST(CLD_I32, good.shape, good.elements)}, "i32"},
        {{"b", VECTOR(1, 2, 3)}, "Add"},
        {{"b", CLD_SHARED(CLD_F32, good.shape, shared, 4)}, "past the end"},
        {{"b", CLD_SHARED(CLD_F32, good.shape, shared, 2)}, "no multiple"},
        {{"b", CLD_TENSOR(foreign)}, "another client"},
        {{"b", CLD_TENSOR(shapeless)}, "open or negative"},
        {{"b"}, "no data"},
        {{NULL, good}, "no name"},
        {{"c", good}, "\"c\""},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        expect_end(cld_run(adder, CLD_BIND({"a", good}, cases[i].binding)), CLD_INVALID,
                   cases[i].cause);
    cld_bindings inputs = CLD_BIND({"a", good}, {"b", good});
    expect_end(cld_submit_with(adder, inputs, CLD_BIND({"sum", good}), NULL), CLD_INVALID,
               "ordinary memory");
    expect_floats(cld_run(adder, inputs), 2, 4, 6, 8);
    cld_tensor_free(shapeless);
    cld_tensor_free(foreign);
    cld_client_free(stranger);
    cld_shared_free(shared);
    cld_program_free(adder);
}

int main(void) { return run_client_tests(); }
