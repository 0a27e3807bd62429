// Computes a small graph of floats on the host, slowly, to give the self-test its right answers.
#pragma once

#include "daemon/compiler/ir/graph.h"

// The elements of `result`, in its graph's arena. Every input must have `known` elements, and
// afterwards every node has. It covers what constant folding does, and EXP, COPY and products but
// for the gradient of filters.
const union scalar *evaluate(struct node *result);
