// The .npy format. tests/client/cldctl/test_cldctl.py checks it against NumPy itself.
#include "client/cldctl/npy.h"
#include "tests/support/check.h"

#define HEADER(description, order, shape)                                                          \
    "{'descr': '" description "', 'fortran_order': " order ", 'shape': " shape ", }\n"

static struct array array;
static char problem[NPY_PROBLEM_SIZE];

static int free_array(void **state) {
    (void)state;
    free(array.elements);
    array = (struct array){0};
    return 0;
}

static bool read_bytes(const void *bytes, size_t size) {
    free_array(NULL);
    FILE *file = tmpfile();
    fwrite(bytes, 1, size, file);
    rewind(file);
    bool read = npy_read(file, &array, problem);
    fclose(file);
    return read;
}

static bool read_parts(int version, const char *header, const void *elements, size_t size) {
    char bytes[1024] = "\x93NUMPY";
    bytes[6] = (char)version;
    bytes[8] = (char)strlen(header);
    char *end = stpcpy(bytes + (version == 1 ? 10 : 12), header);
    memcpy(end, elements, size);
    return read_bytes(bytes, (size_t)(end - bytes) + size);
}

static size_t write_bytes(char **bytes, cld_type type, cld_shape shape, const void *elements) {
    size_t size;
    FILE *file = open_memstream(bytes, &size);
    assert_true(npy_write(file, type, shape, elements));
    fclose(file);
    return size;
}

TEST(every_version_is_read) {
    const float values[] = {1, 2, 3};
    for (int version = 1; version <= 3; version++) {
        assert_true(read_parts(version, HEADER("<f4", "False", "(3,)"), values, sizeof values));
        assert_int_equal(array.type, CLD_F32);
        assert_int_equal(array.rank, 1);
        assert_memory_equal(array.elements, values, sizeof values);
    }
    assert_false(read_parts(4, HEADER("<f4", "False", "(3,)"), values, sizeof values));
    assert_contains(problem, "version 4");
}

TEST(other_writers_spell_the_header_differently) {
    assert_true(
        read_parts(1, "{\"shape\":(1L,2L),\"fortran_order\":False,\"descr\":\"u1\"}", "ab", 2));
    assert_int_equal(array.type, CLD_U8);
    assert_int_equal(array.dims[1], 2);
}

TEST(columns_become_rows) {
    assert_true(read_parts(1, HEADER("|u1", "True", "(2, 3, 2)"), "agciekbhdjfl", 12));
    assert_memory_equal(array.elements, "abcdefghijkl", 12);
}

TEST(big_endian_elements_are_swapped) {
    assert_true(read_parts(1, HEADER(">i4", "False", "(2,)"), "dcbahgfe", 8));
    assert_memory_equal(array.elements, "abcdefgh", 8);
}

TEST(what_is_written_is_read_back) {
    const char *elements = "forty-eight bytes make six of the widest element";
    const cld_shape shapes[] = {CLD_SCALAR, CLD_SHAPE(6), CLD_SHAPE(2, 3), CLD_SHAPE(2, 0, 3)};
    for (cld_type type = 1; type <= CLD_BF16; type++) {
        for (size_t i = 0; cld_type_size(type) && i < sizeof shapes / sizeof *shapes; i++) {
            char *bytes;
            size_t size = write_bytes(&bytes, type, shapes[i], elements);
            size_t element_bytes = (size_t)array_bytes(type, shapes[i]);
            assert_int_equal((size - element_bytes) % 64, 0);
            assert_true(read_bytes(bytes, size));
            assert_int_equal(array.type, type);
            assert_int_equal(array.rank, shapes[i].rank);
            assert_int_equal(array_bytes(type, array_shape(&array)), element_bytes);
            assert_memory_equal(array.elements, elements, element_bytes);
            free(bytes);
        }
    }
}

TEST(a_file_cut_anywhere_is_refused) {
    char *bytes;
    size_t size = write_bytes(&bytes, CLD_U8, CLD_SHAPE(4), "abcd");
    for (size_t kept = 0; kept < size; kept++) {
        assert_false(read_bytes(bytes, kept));
        assert_contains(problem, kept ? "cut off" : "empty");
    }
    free(bytes);
}

TEST(refusals_name_their_cause) {
    static const char *const cases[][2] = {
        {HEADER("<c8", "False", "(1,)"), "'<c8'"},
        {HEADER("|O", "False", "(1,)"), "'|O'"},
        {"{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': (1,)}", "structured"},
        {HEADER("<f4", "Maybe", "(1,)"), "damaged"},
        {HEADER("<f4", "False", "(-1,)"), "damaged"},
        {HEADER("<f4", "False", "(99999999999999999999,)"), "damaged"},
        {"{'descr': '<f4', 'fortran_order': False}", "damaged"},
        {"{'descr", "damaged"},
        {HEADER("<f4", "False", "(4294967296, 4294967296)"), "too large"},
        {HEADER("<f4", "False", "(1000000000000,)"), "cut off"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_false(read_parts(1, cases[i][0], "12345678", 8));
        assert_contains(problem, cases[i][1]);
    }
    assert_false(read_bytes("PK\3\4 an archive", 15));
    assert_contains(problem, "not a .npy file");
}

int main(void) { return run_tests_between(NULL, free_array); }
