// A step is one piece of work for the device, such as a launch or a copy. Nothing on the device can
// be interrupted, so a step that would outlast a slice is enqueued in parts.
#pragma once

#include "daemon/compiler/codegen/plan.h"
#include "daemon/device/device.h"

struct step {
    double seconds;      // Expected, for the whole step.
    double whole_slices; // The step is cut only if it takes longer than this many slices.
    size_t pieces;       // Bytes, work-groups or blocks.
    size_t round;        // No part crosses a multiple of this many pieces.
    size_t grain;        // A part has a multiple of this many pieces.
    size_t ample_grain;  // A larger grain, which is used if such a part still fits a slice.
};

struct step launch_step(const struct target *target, const struct launch *launch, double seconds);
struct step bytes_step(size_t size, double seconds);
// Each part is a single piece.
struct step piecewise_step(size_t pieces, double seconds);

// The part that follows the first `done` pieces, for slices of that many seconds.
struct range step_part(const struct step *step, size_t done, double slice);
double step_part_seconds(const struct step *step, struct range part);

// Whether a part of `seconds` fits in a slice of which `used` seconds are taken. A slice that has
// hardly begun takes any part.
static inline bool slice_has_room(double slice, double used, double seconds) {
    return used + seconds <= slice || used <= slice / 8;
}
