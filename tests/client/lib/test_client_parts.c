// Parts of tensors, fills, mapped tensors and events.
#include "tests/client/client.h"

enum { DEPTH = 4, ROWS = 5, COLUMNS = 6, COUNT = DEPTH * ROWS * COLUMNS };

#define STRIDES(...) CLD_ARRAY(int64_t, __VA_ARGS__)
#define SCALAR(value) CLD_HOST(CLD_F32, CLD_SCALAR, FLOATS(value))
#define CUBE CLD_SHAPE(DEPTH, ROWS, COLUMNS)

static bool can_map(void) { return own_info().pid; }

// Each element is its own index.
static cld_tensor *numbered(cld_shape shape, bool mapped) {
    float *numbers = ramp((size_t)cld_shape_count(shape), 0);
    cld_tensor *tensor =
        cld_tensor_new(client, CLD_F32, shape, CLD_TENSOR_OPTIONS(.mapped = mapped));
    expect_success(cld_write(tensor, CLD_HOST(CLD_F32, shape, numbers), NULL));
    free(numbers);
    return tensor;
}

static const struct layout {
    int64_t offset, dims[3], strides[3];
} layouts[] = {
    {7, {1, 1, 9}, {0, 0, 1}},       // Dense.
    {37, {2, 3, 4}, {30, 6, 1}},     // A box.
    {0, {6, 5, 4}, {1, 6, 30}},      // Transposed.
    {119, {4, 5, 3}, {-30, -6, -2}}, // Backwards.
    {2, {3, 2, 2}, {31, 7, 2}},      // Pitches that are no multiples of each other.
    {5, {0, 5, 6}, {30, 6, 1}},      // Empty.
};

static size_t index_in(const struct layout *layout, int64_t n) {
    const int64_t *dims = layout->dims, *strides = layout->strides;
    return (size_t)(layout->offset + n / dims[2] / dims[1] * strides[0] +
                    n / dims[2] % dims[1] * strides[1] + n % dims[2] * strides[2]);
}

static void check_layout(const struct layout *layout, cld_shape of_tensor, bool mapped) {
    cld_tensor *tensor = numbered(of_tensor, mapped);
    cld_shape shape = cld_shape_of(3, layout->dims);
    cld_data view = cld_view(tensor, shape, (uint64_t)layout->offset, layout->strides);
    int64_t count = cld_shape_count(shape);
    size_t all = (size_t)cld_shape_count(of_tensor);
    float *picked = ramp(all, 0), *whole = ramp(all, 0), *news = ramp(all, 1000);
    for (int64_t n = 0; n < count; n++) picked[n] = whole[index_in(layout, n)];
    expect_array(cld_fetch(view, NULL), (size_t)count, picked);

    for (int64_t n = 0; n < count; n++) whole[index_in(layout, n)] = news[n];
    cld_job_free(cld_copy(view, CLD_HOST(CLD_F32, shape, news), NULL));
    expect_array(cld_read(tensor, NULL, NULL), all, whole);

    for (int64_t n = 0; n < count; n++) whole[index_in(layout, n)] = -1;
    cld_job_free(cld_fill(view, SCALAR(-1), NULL));
    expect_array(cld_read(tensor, NULL, NULL), all, whole);
    if (mapped) assert_memory_equal(cld_tensor_data(tensor), whole, all * sizeof *whole);
    free(picked);
    free(whole);
    free(news);
    cld_tensor_free(tensor);
}

TEST(views_are_read_written_and_filled) {
    for (size_t i = 0; i < sizeof layouts / sizeof *layouts; i++)
        for (int mapped = 0; mapped <= can_map(); mapped++) check_layout(&layouts[i], CUBE, mapped);
}

TEST(views_that_outlast_a_slice_are_copied_in_parts) {
    static const struct layout large[] = {
        {3, {5, 701, 301}, {500003, 700, 2}},       // Boxes of single elements.
        {1, {7, 60001, 3}, {420070, 7, 1}},         // Short rows.
        {2, {3, 11, 150001}, {1650132, 150012, 1}}, // Rows that are longer than a part's grain.
    };
    for (size_t i = 0; i < sizeof large / sizeof *large; i++)
        check_layout(&large[i], CLD_SHAPE(5000000), false);
}

TEST(rectangles_copy_between_tensors) {
    cld_tensor *from = numbered(CLD_SHAPE(3, 4), false),
               *to = cld_tensor_new(client, CLD_F32, CLD_SHAPE(3, 3), NULL);
    cld_shape size = CLD_SHAPE(2, 2);
    expect_success(cld_copy(cld_rectangle(to, CLD_SHAPE(1, 0), size),
                            cld_rectangle(from, CLD_SHAPE(0, 2), size), NULL));
    expect_floats(cld_read(to, NULL, NULL), 0, 0, 0, 2, 3, 0, 6, 7, 0);
    expect_floats(cld_fetch(cld_view(from, CLD_SHAPE(2, 2), 5, STRIDES(0, 1)), NULL), 5, 6, 5, 6);
    cld_tensor_free(from);
    cld_tensor_free(to);
}

TEST(a_copy_that_overlaps_itself_reads_before_it_writes) {
    for (int mapped = 0; mapped <= can_map(); mapped++) {
        cld_tensor *tensor = numbered(CLD_SHAPE(6), mapped);
        expect_success(cld_copy(cld_view(tensor, CLD_SHAPE(5), 1, NULL),
                                cld_view(tensor, CLD_SHAPE(5), 0, NULL), NULL));
        expect_floats(cld_read(tensor, NULL, NULL), 0, 0, 1, 2, 3, 4);
        expect_success(cld_write(tensor, cld_view(tensor, CLD_SHAPE(6), 5, STRIDES(-1)), NULL));
        expect_floats(cld_read(tensor, NULL, NULL), 4, 3, 2, 1, 0, 0);
        cld_tensor_free(tensor);
    }
}

TEST(fills_take_any_type_and_size) {
    enum { MANY = 20 << 20 };
    cld_tensor *tensor = cld_tensor_new(client, CLD_I16, CLD_SHAPE(MANY), NULL);
    expect_success(
        cld_fill(CLD_TENSOR(tensor), CLD_HOST(CLD_I16, CLD_SCALAR, &(int16_t){-300}), NULL));
    cld_job *job = cld_read(tensor, NULL, NULL);
    assert_int_equal(cld_wait(job, CLD_FOREVER), CLD_OK);
    const int16_t *elements = cld_job_output(job, NULL)->data;
    size_t right = 0;
    while (right < MANY && elements[right] == -300) right++;
    assert_int_equal(right, MANY);
    cld_job_free(job);
    expect_end(cld_fill(CLD_TENSOR(tensor), SCALAR(1), NULL), CLD_INVALID, "cannot take f32");
    expect_end(cld_fill(CLD_TENSOR(tensor), VECTOR(1, 2), NULL), CLD_INVALID, "one element");
    cld_tensor_free(tensor);
}

TEST(a_view_stays_inside_its_tensor) {
    cld_tensor *tensor = numbered(CLD_SHAPE(3, 4), false);
    const cld_data outside[] = {
        cld_view(tensor, CLD_SHAPE(4), 9, NULL),
        cld_view(tensor, CLD_SHAPE(1), UINT64_MAX, NULL),
        cld_view(tensor, CLD_SHAPE(2), 0, STRIDES(-1)),
        cld_view(tensor, CLD_SHAPE(5), 0, STRIDES(INT64_C(1) << 62)),
        cld_view(tensor, CLD_SHAPE(2, 2), 0, STRIDES(INT64_MAX, INT64_MIN)),
        cld_rectangle(tensor, CLD_SHAPE(0, 3), CLD_SHAPE(2, 2)),
        cld_rectangle(tensor, CLD_SHAPE(-1, 0), CLD_SHAPE(1, 1)),
    };
    for (size_t i = 0; i < sizeof outside / sizeof *outside; i++) {
        expect_end(cld_fetch(outside[i], NULL), CLD_INVALID, "outside its tensor");
        expect_end(cld_fill(outside[i], SCALAR(1), NULL), CLD_INVALID, "outside its tensor");
    }
    expect_end(cld_fetch(cld_rectangle(tensor, CLD_SHAPE(0), CLD_SHAPE(1, 1)), NULL), CLD_INVALID,
               "as many dimensions");
    expect_end(cld_fetch(cld_view(tensor, CLD_SHAPE(1 << 20), 0, STRIDES(0)), NULL),
               CLD_UNSUPPORTED, "1048576 rectangles");
    cld_tensor_free(tensor);
}

TEST(a_program_reads_and_writes_views) {
    cld_program *adder = load_adder();
    for (int mapped = 0; mapped <= can_map(); mapped++) {
        cld_tensor *tensor = numbered(CLD_SHAPE(4, 3), mapped);
        cld_data column = cld_view(tensor, CLD_SHAPE(4), 0, STRIDES(3));
        expect_success(cld_submit_with(
            adder, CLD_BIND({"a", column}, {"b", cld_view(tensor, CLD_SHAPE(4), 1, NULL)}),
            CLD_BIND({"sum", column}), NULL));
        expect_floats(cld_read(tensor, NULL, NULL), 1, 1, 2, 5, 4, 5, 9, 7, 8, 13, 10, 11);
        cld_tensor_free(tensor);
    }
    cld_program_free(adder);
}

TEST(a_mapped_tensor_is_read_and_written_in_place_and_in_order) {
    cld_tensor *tensor =
        cld_tensor_new(client, CLD_F32, CLD_SHAPE(SMALL), CLD_TENSOR_OPTIONS(.mapped = 1));
    if (can_map()) {
        cld_program *adder = load_adder();
        float *elements =
            memcpy(cld_tensor_data(tensor), FLOATS(1, 2, 3, 4), SMALL * sizeof(float));
        cld_data x = CLD_TENSOR(tensor);
        for (int i = 0; i < 9; i++)
            cld_job_free(
                cld_submit_with(adder, CLD_BIND({"a", x}, {"b", x}), CLD_BIND({"sum", x}), NULL));
        expect_success(
            cld_submit_with(adder, CLD_BIND({"a", x}, {"b", x}), CLD_BIND({"sum", x}), NULL));
        assert_memory_equal(elements, FLOATS(1024, 2048, 3072, 4096), SMALL * sizeof(float));
        cld_program_free(adder);
    } else {
        assert_contains(cld_tensor_error(tensor), "another machine");
        assert_null(cld_tensor_data(tensor));
    }
    cld_tensor_free(tensor);
}

TEST(an_event_holds_jobs_until_it_is_completed) {
    cld_tensor *tensor = numbered(CLD_SHAPE(2), false), *other = numbered(CLD_SHAPE(1), false);
    cld_job *first = cld_event_new(client, NULL), *second = cld_event_new(client, AFTER(first));
    cld_job *fill = cld_fill(CLD_TENSOR(tensor), SCALAR(7), AFTER(second)),
            *read = cld_read(tensor, NULL, NULL);
    cld_event_complete(second);
    expect_floats(cld_read(other, NULL, NULL), 0);
    assert_int_equal(cld_wait(second, 0), CLD_PENDING);
    assert_int_equal(cld_wait(read, 0), CLD_PENDING);
    cld_event_complete(first);
    cld_event_complete(first);
    expect_floats(read, 7, 7);
    assert_int_equal(cld_wait(fill, CLD_FOREVER), CLD_OK);
    assert_true(cld_job_time(fill, CLD_TIME_QUEUED) < cld_job_time(first, CLD_TIME_ENDED));
    assert_true(cld_job_time(first, CLD_TIME_ENDED) <= cld_job_time(fill, CLD_TIME_STARTED));
    assert_true(cld_job_time(fill, CLD_TIME_STARTED) < cld_job_time(fill, CLD_TIME_ENDED));
    expect_success(first);
    expect_success(second);
    cld_job_free(fill);
    cld_tensor_free(tensor);
    cld_tensor_free(other);
}

TEST(an_event_that_is_given_up_cancels_those_that_wait) {
    cld_tensor *tensor = numbered(CLD_SHAPE(2), false);
    cld_job *event = cld_event_new(client, NULL),
            *fill = cld_fill(CLD_TENSOR(tensor), SCALAR(7), AFTER(event));
    cld_job_free(event);
    expect_end(fill, CLD_CANCELLED, "waited for");
    expect_floats(cld_read(tensor, NULL, NULL), 0, 1);
    expect_end(cld_event_new(client, CLD_JOB_OPTIONS(.deadline_us = 1000)), CLD_DEADLINE, "waited");
    cld_tensor_free(tensor);
}

TEST(no_number_of_waiting_jobs_keeps_an_event_from_completing) {
    enum { UNDER_WAY = 4096 };
    cld_tensor *tensor = numbered(CLD_SHAPE(2), false);
    cld_job *event = cld_event_new(client, NULL);
    for (int i = 0; i < UNDER_WAY; i++)
        cld_job_free(cld_fill(CLD_TENSOR(tensor), SCALAR(7), AFTER(event)));
    expect_end(cld_read(tensor, NULL, NULL), CLD_BUSY, "too much under way");
    cld_event_complete(event);
    expect_floats(cld_read(tensor, NULL, NULL), 7, 7);
    expect_success(event);
    cld_tensor_free(tensor);
}

int main(void) { return run_client_tests(); }
