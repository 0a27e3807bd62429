// A strided convolution of a few channels, as a network's first layer is, is also one of stride 1
// on an image whose pixels are blocks of the original's. Its channels then fill whole runs.
#pragma once

#include "daemon/compiler/ir/product.h"

// Rewrites the convolution so, if that is shallower than padding each pixel to `run` channels.
void move_space_to_depth(tensor product, int64_t run);
