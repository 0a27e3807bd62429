// Activation functions that other families build on. They compute in the type of x: widen it first.
#pragma once

#include "daemon/compiler/ir/builder.h"

tensor relu(tensor x);
tensor leaky_relu(tensor x, double alpha);
tensor thresholded_relu(tensor x, double alpha);
tensor elu(tensor x, double alpha);
tensor sigmoid(tensor x);
tensor hard_sigmoid(tensor x, double alpha, double beta);
tensor softplus(tensor x);
tensor softsign(tensor x);
tensor gelu(tensor x);
// GELU's approximation by tanh.
tensor tanh_gelu(tensor x);
