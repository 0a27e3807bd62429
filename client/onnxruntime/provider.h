// The execution provider of one session.
#pragma once

#include "client/onnxruntime/runtime.h"

OrtStatus *provider_new(const OrtSessionOptions *options, OrtEp **result);
void provider_free(OrtEp *calls);
