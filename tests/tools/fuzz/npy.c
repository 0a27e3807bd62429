// An input is a .npy file. One that is read must also survive being written and read again.
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "client/cldctl/npy.h"
#include "tests/tools/fuzz/target.h"

static bool read_bytes(const void *bytes, size_t size, struct array *array) {
    char problem[NPY_PROBLEM_SIZE] = "";
    FILE *file = fmemopen((void *)bytes, size, "r");
    bool good = npy_read(file, array, problem);
    fclose(file);
    assert(good || *problem);
    return good;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    struct array first, second;
    if (!read_bytes(bytes, size, &first)) return 0;
    char *written;
    FILE *file = open_memstream(&written, &size);
    npy_write(file, first.type, array_shape(&first), first.elements);
    fclose(file);
    if (!read_bytes(written, size, &second)) abort();
    assert(first.type == second.type && first.rank == second.rank);
    assert(!memcmp(first.dims, second.dims, first.rank * sizeof *first.dims));
    assert(!memcmp(first.elements, second.elements, array_bytes(first.type, array_shape(&first))));
    free(first.elements);
    free(second.elements);
    free(written);
    return 0;
}
