// What the table of a job's transitions promises, whichever way a job takes through it.
#include "daemon/worker/jobs/state.h"
#include "tests/support/check.h"

#define STATE(state) (1U << (state))

// The states that a job can reach from `start` without entering any of `avoided`.
static unsigned reachable(enum job_state start, unsigned avoided) {
    unsigned reached = STATE(start);
    for (int round = 0; round < JOB_STATE_COUNT; round++)
        for (enum job_state from = 0; from < JOB_STATE_COUNT; from++)
            for (enum job_state to = 0; to < JOB_STATE_COUNT; to++)
                if (reached & STATE(from) && job_state_may_follow(to, from))
                    reached |= STATE(to) & ~avoided;
    return reached;
}

static void every_state_is_reached_and_leads_to_the_end(void **state) {
    (void)state;
    assert_int_equal(reachable(JOB_HELD, 0), STATE(JOB_STATE_COUNT) - 1);
    for (enum job_state from = 0; from < JOB_STATE_COUNT; from++)
        assert_true(reachable(from, 0) & STATE(JOB_DONE));
    assert_int_equal(reachable(JOB_DONE, 0), STATE(JOB_DONE));
}

static void no_job_uses_the_device_before_its_locks_and_its_turn(void **state) {
    (void)state;
    const unsigned on_device = STATE(JOB_RUNNING) | STATE(JOB_BATCHED);
    assert_false(reachable(JOB_HELD, STATE(JOB_AWAITING_LOCKS)) & on_device);
    assert_false(reachable(JOB_HELD, STATE(JOB_READY)) & on_device);
    assert_int_equal(reachable(JOB_FAILING, 0), STATE(JOB_FAILING) | STATE(JOB_DONE));
}

// A batch still writes to a member that has an error, so the member must outlive the batch.
static void an_error_ends_every_wait_but_that_for_a_batch_or_the_last_slice(void **state) {
    (void)state;
    unsigned uninterruptible = 0;
    for (enum job_state from = 0; from < JOB_STATE_COUNT; from++)
        if (!job_state_may_follow(JOB_FAILING, from)) uninterruptible |= STATE(from);
    assert_int_equal(uninterruptible, STATE(JOB_BATCHED) | STATE(JOB_BATCH_DRAINING) |
                                          STATE(JOB_DRAINING) | STATE(JOB_FAILING) |
                                          STATE(JOB_DONE));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_state_is_reached_and_leads_to_the_end),
        cmocka_unit_test(no_job_uses_the_device_before_its_locks_and_its_turn),
        cmocka_unit_test(an_error_ends_every_wait_but_that_for_a_batch_or_the_last_slice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
