#include "daemon/worker/cost.h"

#define COMMAND_SECONDS 5e-6

struct cost launch_cost(const struct target *target, const struct launch *launch) {
    // For each compute unit.
    double flops = target->vector_bytes ? 50e9 : launch->on_tensor_cores ? 3e12 : 300e9;
    double bytes = 20e9;
    return (struct cost){COMMAND_SECONDS,
                         (launch->flops / flops + launch->bytes / bytes) / target->compute_units};
}

struct cost plan_cost(const struct target *target, const struct plan *plan) {
    struct cost total = {2 * COMMAND_SECONDS}; // With an upload and a download.
    for (size_t i = 0; i < plan->launches.count; i++) {
        struct cost cost = launch_cost(target, &plan->launches.items[i]);
        total.overhead += cost.overhead;
        total.work += cost.work;
    }
    return total;
}

struct cost transfer_cost(size_t size, bool direct) {
    return (struct cost){COMMAND_SECONDS, (double)size / (direct ? 25e9 : 3e9)};
}

void pace_add(struct pace *pace, double measured, double guessed) {
    const double kept = 0.875;
    pace->measured = kept * pace->measured + measured;
    pace->guessed = kept * pace->guessed + guessed;
}

double pace_factor(const struct pace *pace) {
    return pace->measured > 0 && pace->guessed > 0 ? pace->measured / pace->guessed : 1;
}
