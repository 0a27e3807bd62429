// Normalisations that other families build on. They work in f32 at least, and keep the type of x.
#pragma once

#include "daemon/graph/builder.h"

tensor softmax(tensor x, axis_set axes);
tensor log_softmax(tensor x, axis_set axes);
