#include "daemon/worker/execution/cost.h"

#include <math.h>

// The seconds that the launch would work if it had this many `flops`.
static double work_of(const struct target *target, const struct launch *launch, double flops) {
    // For each compute unit.
    double flop_rate = target->vector_bytes ? 50e9 : launch->on_tensor_cores ? 3e12 : 300e9;
    double byte_rate = 20e9;
    return (flops / flop_rate + launch->bytes / byte_rate) / target->compute_units;
}

struct cost plan_cost(const struct target *target, const struct plan *plan) {
    // With an upload and a download.
    struct cost total = {2 * COMMAND_SECONDS};
    for (size_t i = 0; i < plan->launches.count; i++) {
        const struct launch *launch = &plan->launches.items[i];
        total.overhead += launch_repeats(launch) * COMMAND_SECONDS;
        total.work += launch_repeats(launch) * work_of(target, launch, launch->flops);
    }
    return total;
}

bool suits_one_thread(const struct target *target, const struct plan *plan) {
    enum { MOST_LAUNCHES = 256, WAKINGS_PER_JOB = 3 };
    const double waking = 10e-6, brief = 500e-6;
    double launches = 0, shared = 0;
    for (size_t i = 0; i < plan->launches.count; i++) {
        const struct launch *launch = &plan->launches.items[i];
        launches += launch_repeats(launch);
        shared +=
            launch_repeats(launch) * work_of(target, launch, launch->flops + launch->slow_flops);
    }
    double alone = shared * target->compute_units;
    return launches <= MOST_LAUNCHES && alone <= brief &&
           alone <= shared + waking * (launches + WAKINGS_PER_JOB);
}

// A large transfer that is not pinned mostly meets pages that have yet to be faulted in.
double transfer_seconds(size_t size, bool pinned) {
    enum { LARGE = 4 << 20 };
    return COMMAND_SECONDS + (double)size / (pinned ? 25e9 : size < LARGE ? 3e9 : 1e9);
}

// A CPU copies on one thread, often to pages that it has yet to fault in.
double copy_seconds(const struct target *target, size_t size) {
    return COMMAND_SECONDS + (double)size / (target->vector_bytes ? 2e9 : 25e9);
}

// A long launch starts with a short part, which is soon measured. Its first groups can be the
// slowest by far, since they fault in the pages of its result.
double first_estimate(const struct target *target, const struct launch *launch) {
    const double long_work = 4e-3;
    double work = work_of(target, launch, launch->flops + launch->slow_flops);
    return COMMAND_SECONDS + (work > long_work ? 8 : 2) * work;
}

struct estimates *estimates_new(struct arena *arena, const struct target *target,
                                const struct launch *launches, size_t count) {
    struct estimates *estimates = ARENA_NEW(arena, struct estimates, 1);
    estimates->launches = ARENA_NEW(arena, struct estimate, count);
    for (size_t i = 0; i < count; i++) {
        const struct launch *launch = &launches[i];
        double flops = launch->flops + (launch->varies ? 4 * launch->slow_flops : 0);
        estimates->launches[i] = (struct estimate){
            first_estimate(target, launch), (COMMAND_SECONDS + work_of(target, launch, flops)) / 4,
            launch_repeats(launch)};
        estimates->total += launch_repeats(launch) * estimates->launches[i].seconds;
    }
    return estimates;
}

// The blame for a slow slice goes to all of its launches. They then fall into more slices, until
// each is measured by itself. A launch that was measured before moves half-way, unless it ran
// alone.
void estimates_correct(const struct forecast *forecast, double measured, uint64_t now) {
    if (!forecast->estimates) return;
    double others = forecast->total - forecast->launches;
    double ratio = fmax((measured - others) / forecast->launches, measured / forecast->total);
    double damped = forecast->first == forecast->last ? ratio : sqrt(ratio);
    for (size_t i = forecast->first; i <= forecast->last; i++) {
        struct estimate *estimate = &forecast->estimates->launches[i];
        if (estimate->corrected_ns > forecast->made_ns) continue;
        double seconds =
            fmax(estimate->seconds * (estimate->corrected_ns ? damped : ratio), estimate->least);
        forecast->estimates->total += estimate->repeats * (seconds - estimate->seconds);
        estimate->seconds = seconds;
        estimate->corrected_ns = now;
    }
}
