// A device in simulated time, which runs one slice at a time for clients that send one job at a
// time.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "daemon/base/allocate.h"
#include "daemon/worker/scheduling/fairness.h"

enum { US = 1000, SLICE = 500 * US, SECOND = 1000000 * US };

struct actor {
    struct scheduling_entity entity;
    uint64_t job_ns, pause_ns; // The pause is from the end of one job to the next job.
    uint64_t slice_ns;         // The shortest slice that a job can be cut to.
    uint64_t next_ns, left_ns, got_ns, longest_wait_ns;
    uint64_t longest_gap_ns; // Between the slices of one job.
};

static struct actor actor(struct scheduling_entity *account, uint32_t weight, uint64_t job_us,
                          uint64_t pause_us) {
    return (struct actor){
        {account, account->class, weight}, job_us * US, pause_us * US, SLICE, SECOND};
}

static uint64_t serve(struct fairness *fairness, struct actor *chosen, uint64_t now) {
    uint64_t slice = MIN(chosen->left_ns, chosen->slice_ns);
    chosen->longest_wait_ns = MAX(chosen->longest_wait_ns, now - chosen->next_ns);
    if (chosen->left_ns < chosen->job_ns)
        chosen->longest_gap_ns = MAX(chosen->longest_gap_ns, now - chosen->next_ns);
    fairness_start_slice(fairness, &chosen->entity);
    chosen->left_ns -= slice;
    chosen->got_ns += slice;
    if (!chosen->left_ns) fairness_drop_ready(fairness, &chosen->entity);
    fairness_end_slice(fairness, &chosen->entity, slice, now + slice);
    chosen->next_ns = now + slice + (chosen->left_ns ? 0 : chosen->pause_ns);
    return now + slice;
}

// Simulates one second.
static void simulate(struct actor *actors, size_t count) {
    struct fairness fairness;
    fairness_init(&fairness, SLICE);
    for (uint64_t now = SECOND; now < 2ULL * SECOND;) {
        uint64_t arrival = UINT64_MAX, retry;
        for (struct actor *one = actors; one < actors + count; one++) {
            if (!one->left_ns && one->next_ns <= now) {
                one->left_ns = one->job_ns;
                fairness_add_ready(&fairness, &one->entity, one->next_ns);
            }
            if (!one->left_ns) arrival = MIN(arrival, one->next_ns);
        }
        struct actor *chosen = (struct actor *)fairness_choose(&fairness, now, &retry);
        now = chosen ? serve(&fairness, chosen, now) : retry ? MIN(retry, arrival) : arrival;
    }
}

static void assert_ratio(uint64_t a, uint64_t b, double expected) {
    assert_float_equal((double)a / (double)b / expected, 1, 0.03);
}

static void weights_hold_whatever_the_sizes_of_the_jobs(void **state) {
    (void)state;
    static const uint64_t sizes[] = {100, 700, 30000};
    for (size_t i = 0; i < LENGTH(sizes) * LENGTH(sizes); i++) {
        struct scheduling_entity account = {NULL, CLASS_NORMAL, 1};
        struct actor actors[] = {actor(&account, 1, sizes[i / LENGTH(sizes)], 50),
                                 actor(&account, 3, sizes[i % LENGTH(sizes)], 50)};
        simulate(actors, LENGTH(actors));
        assert_ratio(actors[1].got_ns, actors[0].got_ns, 3);
    }
}

static void more_clients_and_heavier_ones_gain_an_account_nothing(void **state) {
    (void)state;
    struct scheduling_entity crowd = {NULL, CLASS_NORMAL, 1}, single = {NULL, CLASS_NORMAL, 2};
    struct actor actors[] = {actor(&single, 1, 300, 50), actor(&crowd, 1000, 5000, 0),
                             actor(&crowd, 1000, 200, 50), actor(&crowd, 500, 900, 0)};
    simulate(actors, LENGTH(actors));
    assert_ratio(actors[0].got_ns, actors[1].got_ns + actors[2].got_ns + actors[3].got_ns, 2);
    assert_ratio(actors[1].got_ns, actors[3].got_ns, 2);
}

static void a_higher_class_goes_first_and_starves_nobody(void **state) {
    (void)state;
    struct scheduling_entity low = {NULL, CLASS_LOW, 1000}, normal = {NULL, CLASS_NORMAL, 1000},
                             high = {NULL, CLASS_HIGH, 1};
    struct actor actors[] = {actor(&high, 1, 9000, 0), actor(&normal, 1, 9000, 0),
                             actor(&low, 1, 9000, 0)};
    simulate(actors, LENGTH(actors));
    assert_true(actors[0].got_ns > 0.88 * SECOND);
    assert_in_range(actors[1].longest_wait_ns, 0, 22 * SLICE);
    assert_in_range(actors[2].got_ns, SECOND / 25, SECOND / 19);
}

static void an_urgent_job_waits_one_slice_at_most(void **state) {
    (void)state;
    struct scheduling_entity normal = {NULL, CLASS_NORMAL, 1}, high = {NULL, CLASS_HIGH, 1};
    struct actor actors[] = {actor(&high, 1, 50, 70), actor(&normal, 1, 90000, 0)};
    simulate(actors, LENGTH(actors));
    assert_in_range(actors[0].longest_wait_ns, 0, SLICE);
    assert_true(actors[1].got_ns > 0.9 * SECOND);
}

static void the_device_does_not_wait_for_a_client_that_is_seldom_there(void **state) {
    (void)state;
    struct scheduling_entity account = {NULL, CLASS_NORMAL, 1};
    struct actor actors[] = {actor(&account, 1000, 100, 3000), actor(&account, 1, 90000, 0)};
    simulate(actors, LENGTH(actors));
    assert_true(actors[0].got_ns + actors[1].got_ns > 0.99 * SECOND);
}

static void a_client_pays_for_keeping_the_device_idle(void **state) {
    (void)state;
    struct scheduling_entity account = {NULL, CLASS_NORMAL, 1};
    struct actor actors[] = {actor(&account, 1, 10, 900), actor(&account, 1, 90000, 0)};
    simulate(actors, LENGTH(actors));
    assert_true(actors[1].got_ns > 0.48 * SECOND);
}

static void time_away_gains_no_device_time(void **state) {
    (void)state;
    struct scheduling_entity first = {NULL, CLASS_NORMAL, 1}, second = {NULL, CLASS_NORMAL, 1};
    struct actor actors[] = {actor(&first, 1, 9000, 0), actor(&second, 1, 9000, 0)};
    actors[1].next_ns += SECOND / 2;
    simulate(actors, LENGTH(actors));
    assert_ratio(actors[0].got_ns, actors[1].got_ns, 3);
}

static void a_lower_class_whose_slices_are_long_is_not_always_overdue(void **state) {
    (void)state;
    struct scheduling_entity low = {NULL, CLASS_LOW, 1}, high = {NULL, CLASS_HIGH, 1};
    struct actor actors[] = {actor(&high, 1, 9000, 0), actor(&low, 1, 900000, 0)};
    actors[1].slice_ns = 30 * (uint64_t)SLICE;
    simulate(actors, LENGTH(actors));
    assert_in_range(actors[0].longest_wait_ns, 0, actors[1].slice_ns);
    assert_ratio(actors[0].got_ns, actors[1].got_ns, 20.0 / 30);
}

static void a_client_that_is_far_under_its_share_goes_next(void **state) {
    (void)state;
    for (int apart = 0; apart < 2; apart++) {
        struct scheduling_entity busy = {NULL, CLASS_NORMAL, 1}, own = {NULL, CLASS_NORMAL, 1};
        struct actor actors[] = {actor(&busy, 1, 90000, 0), actor(&busy, 1, 90000, 0),
                                 actor(&busy, 1, 90000, 0),
                                 actor(apart ? &own : &busy, 1, 700, 32100)};
        struct actor *light = &actors[LENGTH(actors) - 1];
        light->entity.left_ns = 1; // The client has run before.
        light->next_ns += SECOND / 20;
        simulate(actors, LENGTH(actors));
        assert_in_range(light->longest_wait_ns, 0, SLICE);
        assert_int_equal(light->longest_gap_ns, 0);
    }
}

static void long_work_is_not_queued_behind_a_client_with_credit(void **state) {
    (void)state;
    struct scheduling_entity account = {NULL, CLASS_NORMAL, 1};
    struct scheduling_entity heavy = {&account, CLASS_NORMAL, 1, .turn_ns = SLICE};
    struct scheduling_entity light = {&account, CLASS_NORMAL, 1, .credit = SLICE};
    struct fairness fairness;
    uint64_t retry;
    fairness_init(&fairness, SLICE);
    fairness_add_ready(&fairness, &heavy, SECOND);
    fairness_start_slice(&fairness, &light);
    assert_null(fairness_choose(&fairness, SECOND, &retry));
    fairness_end_slice(&fairness, &light, US, SECOND + US);
    assert_ptr_equal(fairness_choose(&fairness, SECOND + US, &retry), &heavy);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(weights_hold_whatever_the_sizes_of_the_jobs),
        cmocka_unit_test(more_clients_and_heavier_ones_gain_an_account_nothing),
        cmocka_unit_test(a_higher_class_goes_first_and_starves_nobody),
        cmocka_unit_test(an_urgent_job_waits_one_slice_at_most),
        cmocka_unit_test(the_device_does_not_wait_for_a_client_that_is_seldom_there),
        cmocka_unit_test(a_client_pays_for_keeping_the_device_idle),
        cmocka_unit_test(time_away_gains_no_device_time),
        cmocka_unit_test(a_lower_class_whose_slices_are_long_is_not_always_overdue),
        cmocka_unit_test(a_client_that_is_far_under_its_share_goes_next),
        cmocka_unit_test(long_work_is_not_queued_behind_a_client_with_credit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
