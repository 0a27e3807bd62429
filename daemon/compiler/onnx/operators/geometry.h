// Reads the attributes that convolution and pooling share: kernel_shape, strides, dilations, pads,
// auto_pad and ceil_mode. Each number is checked, and is small enough to multiply by any size.
#pragma once

#include "daemon/compiler/ir/convolve.h"
#include "daemon/compiler/onnx/operator.h"

enum auto_pad { EXPLICIT, SAME_UPPER, SAME_LOWER, VALID };

// An input of shape [batch, channels, spatial...].
tensor image_input(struct operator_call *call, size_t index);
// The sizes of x after its first two.
struct ints spatial_sizes(tensor x);

enum auto_pad padding_attribute(struct operator_call *call);
// Fills `into` from a list of `count` numbers, each `least` or more. If the list is empty, each is
// `least`.
void read_settings(struct operator_call *call, const char *name, struct ints list, int count,
                   int64_t least, int64_t *into);
// Reads a geometry of `rank` spatial axes, but for its positions: see place_windows.
struct geometry read_geometry(struct operator_call *call, size_t rank, struct ints kernel);
// Adds the positions of windows over `image`, and the padding that auto_pad asks for. Only a pool
// may have a window that is larger than the padded image, or negative padding.
void place_windows(struct operator_call *call, struct geometry *geometry, tensor image,
                   bool is_pool);
// Divides `total` padding between the two ends of spatial axis `i`. With a negative total, the
// first window starts inside the image.
void split_padding(struct geometry *geometry, int i, int64_t total, enum auto_pad padding);

// The geometry of convolving x with `weights`, whose shapes are checked against each other.
struct geometry convolution_geometry(struct operator_call *call, tensor x, tensor weights);
// Reshapes `values`, which is one value or one for each index of `axis` of x, to broadcast against
// x.
tensor along_axis(tensor values, tensor x, int axis);
// Adds input `index`, if it is given, to each channel.
tensor add_channel_bias(struct operator_call *call, tensor y, size_t index);
