// Operators by name, and BLAS. The numbers are small and whole, so every result is exact.
#include <math.h>

#include "cld_math.h"
#include "tests/client/client.h"

#define MATRIX(rows, columns, ...) CLD_HOST(CLD_F32, CLD_SHAPE(rows, columns), FLOATS(__VA_ARGS__))
#define ZEROS(...) CLD_HOST(CLD_F32, CLD_SHAPE(__VA_ARGS__), NULL)
#define DOUBLES(...) CLD_ARRAY(double, __VA_ARGS__)

static cld_tensor *resident(cld_data data) {
    cld_tensor *tensor = cld_tensor_new(client, data.type, data.shape, NULL);
    expect_success(cld_write(tensor, data, NULL));
    return tensor;
}

TEST(an_operator_is_one_call) {
    cld_tensor *x = resident(VECTOR(1, 2, 3, 4));
    expect_success(
        cld_apply(client,
                  CLD_OPERATION(.op = "Add", CLD_INPUTS(CLD_TENSOR(x), VECTOR(1, 1, 1, 1)),
                                CLD_OUTPUTS(CLD_TENSOR(x))),
                  NULL));
    expect_floats(
        cld_apply(client,
                  CLD_OPERATION(.op = "Clip", CLD_INPUTS(CLD_TENSOR(x), {0},
                                                         CLD_HOST(CLD_F32, CLD_SCALAR, FLOATS(4)))),
                  NULL),
        2, 3, 4, 4);
    cld_job *split =
        cld_apply(client,
                  CLD_OPERATION(.op = "Split", CLD_INPUTS(CLD_TENSOR(x)), .output_count = 2,
                                CLD_ATTRIBUTES(cld_int_attribute("num_outputs", 2))),
                  NULL);
    assert_true(gives(split, 2, FLOATS(2, 3)));
    assert_memory_equal(cld_job_output(split, "1")->data, FLOATS(4, 5), 2 * sizeof(float));
    cld_job_free(split);
    expect_end(cld_apply(client, CLD_OPERATION(.op = "Nothing", CLD_INPUTS(CLD_TENSOR(x))), NULL),
               CLD_UNSUPPORTED, "Nothing");
    expect_end(cld_apply(client,
                         CLD_OPERATION(.op = "Add", CLD_INPUTS(CLD_TENSOR(x), VECTOR(1, 2))), NULL),
               CLD_INVALID, "Add");
    cld_tensor_free(x);
}

TEST(vectors) {
    cld_tensor *y = resident(VECTOR(1, 2, 3, 4));
    cld_data front = cld_view(y, CLD_SHAPE(3), 0, NULL), back = cld_view(y, CLD_SHAPE(3), 1, NULL);
    expect_success(cld_axpy(client, 10, front, back, NULL));
    expect_floats(cld_read(y, NULL, NULL), 1, 12, 23, 34);
    expect_floats(cld_axpy(client, 2, VECTOR(1, 2), VECTOR(10, 20), NULL), 12, 24);
    expect_floats(cld_dot(client, back, VECTOR(1, 0, 2), NULL), 80);
    expect_floats(cld_nrm2(client, VECTOR(3, 4), NULL), 5);
    expect_floats(cld_nrm2(client, cld_view(y, CLD_SHAPE(0), 0, NULL), NULL), 0);
    cld_tensor_free(y);
}

TEST(shared_memory_is_changed_in_place) {
    cld_shared *shared = cld_shared_new(client, 3 * sizeof(double));
    double *y = memcpy(cld_shared_data(shared), DOUBLES(1, 2, 3), 3 * sizeof(double));
    expect_success(cld_axpy(client, 1, CLD_HOST(CLD_F64, CLD_SHAPE(2), DOUBLES(0x1p-40, 1)),
                            CLD_SHARED(CLD_F64, CLD_SHAPE(2), shared, sizeof(double)), NULL));
    assert_memory_equal(y, DOUBLES(1, 2 + 0x1p-40, 4), 3 * sizeof(double));
    cld_shared_free(shared);
}

TEST(a_matrix_and_vectors) {
    cld_data a = MATRIX(2, 3, 1, 2, 3, 4, 5, 6);
    expect_floats(cld_gemv(client, 0, 2, a, VECTOR(1, 0, 1), 3, VECTOR(1, 1), NULL), 11, 23);
    expect_floats(
        cld_gemv(client, CLD_TRANSPOSE_A, 1, a, VECTOR(1, 2), 0, VECTOR(NAN, NAN, NAN), NULL), 9,
        12, 15);
    expect_floats(cld_ger(client, 2, VECTOR(1, 2), VECTOR(1, 0, 3), a, NULL), 3, 2, 9, 8, 5, 18);
}

// Large enough to be cut into parts by a daemon whose slices are short.
enum { M = 300, N = 270, K = 280 };

static float *pattern(size_t count, size_t period) {
    float *values = calloc(count, sizeof *values);
    for (size_t i = 0; i < count; i++) values[i] = (float)(i % period) - 2;
    return values;
}

// Element (row, column) of a matrix of this size, which may be stored transposed.
static float at(const float *matrix, bool transposed, int row, int column, int rows, int columns) {
    return matrix[transposed ? column * rows + row : row * columns + column];
}

static cld_data matrix_data(const float *matrix, bool transposed, const int64_t dims[3]) {
    return CLD_HOST(CLD_F32, cld_shape_of(2, dims + transposed), matrix);
}

TEST(gemm_in_every_transposition) {
    float *a = pattern(M * K, 7), *b = pattern(K * N, 11), *c = pattern(M * N, 13),
          *expected = pattern(M * N, 1);
    for (uint32_t flags = 0; flags <= (CLD_TRANSPOSE_A | CLD_TRANSPOSE_B); flags++) {
        bool turns_a = flags & CLD_TRANSPOSE_A, turns_b = flags & CLD_TRANSPOSE_B;
        for (int i = 0; i < M * N; i++) {
            expected[i] = 3 * c[i];
            for (int k = 0; k < K; k++)
                expected[i] += 2 * at(a, turns_a, i / N, k, M, K) * at(b, turns_b, k, i % N, K, N);
        }
        expect_array(cld_gemm(client, flags, 2, matrix_data(a, turns_a, (int64_t[]){M, K, M}),
                              matrix_data(b, turns_b, (int64_t[]){K, N, K}), 3,
                              CLD_HOST(CLD_F32, CLD_SHAPE(M, N), c), NULL),
                     M * N, expected);
    }
    free(a), free(b), free(c), free(expected);
    cld_tensor *square = resident(MATRIX(2, 2, 1, 2, 3, 4));
    expect_success(cld_gemm(client, 0, 1, CLD_TENSOR(square), CLD_TENSOR(square), 0,
                            CLD_TENSOR(square), NULL));
    expect_floats(cld_read(square, NULL, NULL), 7, 10, 15, 22);
    cld_tensor_free(square);
}

TEST(syrk_changes_one_triangle) {
    float *a = pattern(N * K, 7), *c = pattern(N * N, 13), *expected = pattern(N * N, 1);
    for (int transposed = 0; transposed < 2; transposed++) {
        for (int i = 0; i < N * N; i++) {
            bool counts = transposed ? i / N <= i % N : i / N >= i % N;
            expected[i] = counts ? 3 * c[i] : c[i];
            for (int k = 0; counts && k < K; k++)
                expected[i] +=
                    2 * at(a, transposed, i / N, k, N, K) * at(a, transposed, i % N, k, N, K);
        }
        expect_array(cld_syrk(client, transposed ? CLD_TRANSPOSE_A | CLD_UPPER : 0, 2,
                              matrix_data(a, transposed, (int64_t[]){N, K, N}), 3,
                              CLD_HOST(CLD_F32, CLD_SHAPE(N, N), c), NULL),
                     N * N, expected);
    }
    free(a), free(c), free(expected);
}

// The triangle has ones on its diagonal and just below it, and nonsense above.
TEST(trsm_solves_from_either_side) {
    float *a = pattern(M * M, 1), *x = pattern(M * M, 7), *b = pattern(M * M, 1);
    for (int i = 0; i < M * M; i++) a[i] = i % M > i / M ? 99 : i / M - i % M <= 1;
    for (int right = 0; right < 2; right++) {
        for (int i = 0; i < M * M; i++)
            b[i] = (x[i] + (right ? (i % M + 1 < M ? x[i + 1] : 0) : (i >= M ? x[i - M] : 0))) / 2;
        cld_job *job =
            cld_trsm(client, right ? CLD_RIGHT : 0, 2, CLD_HOST(CLD_F32, CLD_SHAPE(M, M), a),
                     CLD_HOST(CLD_F32, CLD_SHAPE(M, M), b), NULL);
        assert_int_equal(cld_wait(job, CLD_FOREVER), CLD_OK);
        const float *found = cld_job_output(job, NULL)->data;
        for (int i = 0; i < M * M; i++) assert_true(found[i] == x[i]); // == takes -0 for 0.
        cld_job_free(job);
    }
    free(a), free(x), free(b);
    expect_floats(cld_trsm(client, CLD_UPPER | CLD_TRANSPOSE_A | CLD_UNIT_DIAGONAL, 1,
                           MATRIX(2, 2, 9, 2, 9, 9), MATRIX(2, 1, 1, 5), NULL),
                  1, 3);
}

TEST(a_thin_matrix_is_padded_block_by_block) {
    enum { DEPTH = 100000 };
    cld_tensor *thin = cld_tensor_new(client, CLD_F32, CLD_SHAPE(1, DEPTH), NULL);
    expect_success(cld_fill(CLD_TENSOR(thin), CLD_HOST(CLD_F32, CLD_SCALAR, FLOATS(2)), NULL));
    expect_floats(cld_syrk(client, 0, 1, CLD_TENSOR(thin), 0, ZEROS(1, 1), NULL), 4 * DEPTH);
    cld_tensor_free(thin);
}

TEST(empty_sums_are_zero) {
    cld_data wide = CLD_HOST(CLD_F32, CLD_SHAPE(0, 2), NULL), c = MATRIX(2, 2, 1, 2, 3, 4);
    expect_floats(cld_gemm(client, CLD_TRANSPOSE_A, 1, wide, wide, 0, c, NULL), 0, 0, 0, 0);
    expect_floats(cld_syrk(client, CLD_TRANSPOSE_A, 1, wide, 1, c, NULL), 1, 2, 3, 4);
    expect_end(cld_syrk(client, CLD_TRANSPOSE_A, 1, wide, 0, c, NULL), CLD_UNSUPPORTED, "empty");
}

TEST(wrong_operands_are_named) {
    cld_data a = MATRIX(2, 3, 1, 2, 3, 4, 5, 6);
    expect_end(cld_gemm(client, 0, 1, a, a, 0, ZEROS(2, 3), NULL), CLD_INVALID,
               "not A f32[2,3], B f32[2,3], C f32[2,3]");
    expect_end(cld_gemv(client, 0, 1, a, VECTOR(1, 2), 0, ZEROS(2), NULL), CLD_INVALID, "x f32[2]");
    expect_end(cld_ger(client, 1, VECTOR(1, 2), VECTOR(1, 2), a, NULL), CLD_INVALID, "ger takes");
    expect_end(cld_syrk(client, 0, 1, a, 0, ZEROS(3, 3), NULL), CLD_INVALID, "syrk takes");
    expect_end(cld_trsm(client, 0, 1, a, a, NULL), CLD_INVALID, "a square A");
    expect_end(cld_axpy(client, 1, a, ZEROS(5), NULL), CLD_INVALID, "of one size");
    expect_end(cld_dot(client, VECTOR(1), CLD_HOST(CLD_F64, CLD_SHAPE(1), DOUBLES(1)), NULL),
               CLD_INVALID, "f32 alone or f64 alone");
    expect_end(cld_gemv(client, CLD_UPPER, 1, a, VECTOR(1, 2, 3), 0, ZEROS(2), NULL), CLD_INVALID,
               "flags");
}

int main(void) { return run_client_tests(); }
