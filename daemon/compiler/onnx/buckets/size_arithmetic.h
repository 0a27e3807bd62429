// Follows the arithmetic that a model does on padded sizes, as long as it stays linear in the
// slack.
#pragma once

#include "daemon/compiler/onnx/buckets/padded.h"

// For a call of which no input has a padded axis. Sets its first output, and returns true, if that
// is proved to be known numbers with slopes, or the same for every slack.
bool lower_size_arithmetic(const struct padded_call *padded);
