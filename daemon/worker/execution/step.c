#include "daemon/worker/execution/step.h"

#include <math.h>

struct step piecewise_step(size_t pieces, double seconds) {
    return (struct step){seconds, 1, pieces, 1, 1, 1};
}

struct step bytes_step(size_t size, double seconds) {
    enum { GRAIN = 1 << 18 };
    return (struct step){seconds, 1, size, MAX(size, 1), GRAIN, GRAIN};
}

// Each part ends with the device half idle. So a launch of only a few slices stays whole, and a
// part has several groups for each compute unit if the groups are short enough. A part always has
// at least one group for each unit, which keeps whole the launches whose groups wait for each
// other.
struct step launch_step(const struct target *target, const struct launch *launch, double seconds) {
    if (launch->library) return piecewise_step(launch_pieces(launch), seconds);
    size_t units = (size_t)target->compute_units;
    bool on_cpu = target->vector_bytes;
    return (struct step){seconds, on_cpu ? 1.5 : 4,        launch_pieces(launch), launch->groups,
                         units,   units * (on_cpu ? 2 : 4)};
}

struct range step_part(const struct step *step, size_t done, double slice) {
    struct range rest = {done, MIN(step->pieces - done, step->round - done % step->round)};
    if (step->seconds <= step->whole_slices * slice) return rest;
    size_t even = (size_t)ceil((double)step->pieces / ceil(step->seconds / slice));
    double ample = step_part_seconds(step, (struct range){0, step->ample_grain});
    size_t grain = ample <= step->whole_slices * slice ? step->ample_grain : step->grain;
    return (struct range){done, MIN(rest.count, ROUND_UP(even, grain))};
}

double step_part_seconds(const struct step *step, struct range part) {
    return part.count == step->pieces ? step->seconds
                                      : step->seconds * (double)part.count / (double)step->pieces;
}
