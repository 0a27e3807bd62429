// How long work is likely to take on the device. The guesses are rough, and measurement mends them.
#pragma once

#include "daemon/codegen/plan.h"

// In seconds. Only `work` grows with the data.
struct cost {
    double overhead, work;
};

struct cost launch_cost(const struct target *target, const struct launch *launch);
struct cost plan_cost(const struct target *target, const struct plan *plan);
// `direct` is for memory that the device reaches by itself.
struct cost transfer_cost(size_t size, bool direct);

// Recent measured time, and what was guessed for it. It starts as {0}.
struct pace {
    double measured, guessed;
};

void pace_add(struct pace *pace, double measured, double guessed);
// What to multiply a guess by.
double pace_factor(const struct pace *pace);
