// Turns a photo into what an image model was trained on, as nodes of the model's own graph.
#pragma once

#include "cld.h"

enum { CHANNELS = 3 };

// From 8-bit pixels of [height, width, CHANNELS] to f32 of [1, CHANNELS, size, size], by the
// settings in the folder's preprocessor_config.json.
cld_value preprocess(cld_graph *graph, cld_value pixels, const char *folder);
