// How long work is likely to take on the device. The guesses are rough, and measurements
// correct them.
#pragma once

#include "daemon/compiler/codegen/plan.h"

#define COMMAND_SECONDS 5e-6

// In seconds. Only `work` grows with the data.
struct cost {
    double overhead, work;
};

struct cost plan_cost(const struct target *target, const struct plan *plan);
// Whether the plan is brief on one of a CPU's cores, and ends sooner so than by waking the others.
bool suits_one_thread(const struct target *target, const struct plan *plan);
// Seconds. `pinned` is for host memory that the device reaches by itself.
double transfer_seconds(size_t size, bool pinned);
double copy_seconds(const struct target *target, size_t size);
// What a launch is expected to take until it has been measured. This errs on the long side.
double first_estimate(const struct target *target, const struct launch *launch);

// The expected seconds of each of a list of launches. One factor for all would not do: a launch
// that is a hundred times as slow as its cost suggests would hide among the rest, and stay whole.
struct estimates {
    double total;
    struct estimate {
        double seconds;
        double least;          // A floor for `seconds`, if the launch's time depends on its data.
        double repeats;        // The times that it runs, each of which counts in `total`.
        uint64_t corrected_ns; // 0 until it has been measured.
    } * launches;
};

struct estimates *estimates_new(struct arena *arena, const struct target *target,
                                const struct launch *launches, size_t count);

// What a slice was expected to take.
struct forecast {
    struct estimates *estimates; // NULL if it has no launches.
    size_t first, last;          // The launches in the slice, whole or in part.
    double launches, total;      // Seconds: of those launches, and of all its commands.
    uint64_t made_ns;
};

// Corrects the estimates of the slice's launches by the time that it took.
void estimates_correct(const struct forecast *forecast, double measured, uint64_t now);
