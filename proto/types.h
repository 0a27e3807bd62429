// Element types, and the limits of tensors and graphs, on which both ends must agree.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_TENSOR_BYTES (INT64_C(1) << 40)
enum {
    MAX_WIRE_RANK = 8,
    MAX_BLOCK_NESTING = 32, // Levels of blocks below a graph's block 0.
};

// Bytes per element, or 0 for a number that is no type.
size_t type_size(int32_t type);
// The bits of an element that carry its value.
int type_bits(int32_t type);
// "f32", "i64", "bool"; "unknown" for a number that is no type.
const char *type_name(int32_t type);
// True for the floats of 8 bits or fewer and the integers of 2 or 4, which have no arithmetic.
bool type_is_storage(int32_t type);

// The size of a dense tensor. False for an unknown type, a negative dimension, or dimensions that
// would pass MAX_TENSOR_BYTES even if each 0 among them were a 1.
bool tensor_bytes(int32_t type, size_t rank, const int64_t *dims, size_t *bytes);
// The size of a dense tensor once its elements, if they have under 8 bits, are packed.
size_t packed_bytes(int32_t type, size_t dense_bytes);
