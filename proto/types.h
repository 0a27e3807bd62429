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
// "f32", "i64", "bool"; "unknown" for a number that is no type.
const char *type_name(int32_t type);

// The size of a dense tensor. False for an unknown type, a negative dimension, or dimensions that
// would pass MAX_TENSOR_BYTES even if each 0 among them were a 1.
bool tensor_bytes(int32_t type, size_t rank, const int64_t *dims, size_t *bytes);
