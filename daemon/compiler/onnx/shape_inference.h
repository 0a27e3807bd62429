// Checks a model's types and shapes at load, before any job has given it sizes.
//
// The model is lowered twice, with every open dimension set to one size and then to another. An
// error is certain only if it does not depend on that size; any other is left for a job to meet.
#pragma once

#include "daemon/compiler/onnx/model.h"

// Also fills in `model->outputs`.
bool model_infer_shapes(struct model *model, struct error *error);
