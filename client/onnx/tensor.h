// ONNX's tensors and types as cld's constants and ports.
#pragma once

#include "client/onnx/reader.h"

// These two add a tensor as a constant, or give CLD_NONE on failure. Error messages call it `name`.
cld_value tensor_add(struct reader *reader, const Onnx__Tensor *tensor, const char *name);
cld_value tensor_add_sparse(struct reader *reader, const Onnx__SparseTensor *sparse,
                            const char *name);
// Calls options->replace for a tensor of floats. Returns the replacement, or CLD_NONE.
cld_value tensor_replace(struct reader *reader, const Onnx__Tensor *tensor, const char *name,
                         const cld_onnx_options *options);

// `default_value` is CLD_NONE or a constant.
cld_value port_add_input(struct reader *reader, const Onnx__ValueInfo *info,
                         cld_value default_value);
void port_add_output(struct reader *reader, const Onnx__ValueInfo *info, cld_value value);
