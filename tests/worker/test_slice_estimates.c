// How steps are cut into parts, and how their estimates follow what is measured.
#include "daemon/worker/execution/cost.h"
#include "daemon/worker/execution/step.h"
#include "tests/support/check.h"
#include "tests/support/targets.h"

#define SLICE 1e-3

// The seconds of the longest part. The parts must cover the step, and none may cross a round.
static double longest_part(const struct step *step) {
    double longest = 0;
    for (size_t done = 0; done < step->pieces;) {
        struct range part = step_part(step, done, SLICE);
        assert_int_equal(part.first, done);
        assert_in_range(part.count, 1, step->round - done % step->round);
        longest = MAX(longest, step_part_seconds(step, part));
        done += part.count;
    }
    return longest;
}

static void a_launch_is_cut_as_finely_as_its_groups_allow(void **state) {
    (void)state;
    const struct target *targets[] = {&cpu, &hopper};
    for (size_t t = 0; t < LENGTH(targets); t++)
        for (size_t waves = 100; waves < 2000; waves += 37)
            for (size_t rounds = 1; rounds < 4; rounds++) {
                struct launch launch = {.groups = waves * targets[t]->compute_units + 1,
                                        .rounds = rounds};
                struct step step = launch_step(targets[t], &launch, 100 * SLICE);
                assert_true(longest_part(&step) <= MAX(2, step.whole_slices) * SLICE);
            }
}

static void groups_that_may_wait_for_each_other_stay_together(void **state) {
    (void)state;
    struct launch launch = {.groups = (size_t)hopper.compute_units, .rounds = 1};
    struct step step = launch_step(&hopper, &launch, 1000 * SLICE);
    assert_int_equal(step_part(&step, 0, SLICE).count, launch.groups);
}

enum { LAUNCHES = 40, SLOW = 17 };

// Runs whole launches in slices, as their estimates allow. Launch SLOW is far slower than the rest.
static void run_once(struct estimates *estimates, double quick, double slow, uint64_t *now) {
    for (size_t next = 0; next < LAUNCHES;) {
        struct forecast forecast = {estimates, next, .made_ns = ++*now};
        double measured = 0;
        while (next < LAUNCHES &&
               slice_has_room(SLICE, forecast.total, estimates->launches[next].seconds)) {
            forecast.launches = forecast.total += estimates->launches[next].seconds;
            measured += next == SLOW ? slow : quick;
            forecast.last = next++;
        }
        estimates_correct(&forecast, measured, ++*now);
    }
}

static void a_slow_launch_is_found_among_quick_ones(void **state) {
    (void)state;
    const double quick = 10e-6, slow = 30 * SLICE;
    struct arena arena = {0};
    struct launch launches[LAUNCHES] = {0};
    struct estimates *estimates = estimates_new(&arena, &hopper, launches, LAUNCHES);
    uint64_t now = 0;
    for (int run = 0; run < 12; run++) run_once(estimates, quick, slow, &now);
    assert_true(estimates->launches[SLOW].seconds > slow / 2);
    assert_float_equal(estimates->total / (slow + (LAUNCHES - 1) * quick), 1, 0.05);
    arena_deinit(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_launch_is_cut_as_finely_as_its_groups_allow),
        cmocka_unit_test(groups_that_may_wait_for_each_other_stay_together),
        cmocka_unit_test(a_slow_launch_is_found_among_quick_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
