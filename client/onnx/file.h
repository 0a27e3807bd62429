// The files of a model: the model itself, and its external data.
#pragma once

#include "client/onnx/reader.h"

// A part of a file, mapped for reading.
struct window {
    const uint8_t *bytes;
    void *mapping;
    size_t mapping_size;
};

// Reads and unpacks the file, or the bytes in its place, as reader->model.
bool file_read_model(struct reader *reader);
// Maps the `size` bytes that a tensor keeps outside the model.
bool file_map_external(struct reader *reader, const Onnx__Tensor *tensor, size_t size,
                       struct window *window);
void window_deinit(struct window *window);
