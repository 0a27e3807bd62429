// NumPy's .npy files. bf16, which NumPy lacks, is a two-byte void, as ml_dtypes saves it. Every
// storage type is a one-byte void, so a file does not say which of them it holds.
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "cld.h"

enum { ARRAY_MAX_RANK = 64, NPY_PROBLEM_SIZE = 256 };

// Dense, row-major and little-endian, however the file had it.
struct array {
    cld_type type;
    int32_t rank;
    int64_t dims[ARRAY_MAX_RANK];
    void *elements;   // The caller frees them.
    bool holds_codes; // The elements are of some storage type, and `type` is u8.
};

static inline bool is_storage_type(cld_type type) { return type >= CLD_F8E4M3FN; }

static inline cld_shape array_shape(const struct array *array) {
    return cld_shape_of(array->rank, array->dims);
}

// The size of the elements, or -1 if it overflows.
int64_t array_bytes(cld_type type, cld_shape shape);

// On failure there is nothing to free, and `problem` says why.
bool npy_read(FILE *file, struct array *array, char problem[NPY_PROBLEM_SIZE]);
// On failure errno says why.
bool npy_write(FILE *file, cld_type type, cld_shape shape, const void *elements);
