// Infers the types and shapes of a model's outputs at load, before any job has given it sizes.
//
// The model is lowered twice, with every open dimension set to one size and then to another. An
// error is certain only if it does not depend on that size; any other is left for a job to meet.
#pragma once

#include "daemon/compiler/onnx/model.h"

// Fills in `model->outputs`. Fails if no job could run the model.
bool model_infer_shapes(struct model *model, struct error *error);
// model_infer_shapes judges no model that has an input of unknown rank. This fails if such a model
// runs at none of the usual ranks, and cld lacks one and the same thing at two of them.
bool model_try_ranks(const struct model *model, struct error *error);
// Whether some input of the block has a dimension of any size.
bool has_open_dims(const Cld__Block *program);
