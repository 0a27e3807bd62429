// Where a group's expression can be computed in vectors.
#pragma once

#include "daemon/compiler/codegen/writer.h"

// Whether vectors can run along `axis`, which may be -1. On a GPU each must be whole and aligned.
bool suits_vectors(const struct group *group, const struct target *target, int axis, int lanes);

// The axis along which the epilogue of the writer's product can take vectors of sums, or -1.
int epilogue_lane_axis(const struct writer *writer);
