// Who gets a permit for planning or compiling. No thread waits: the tests look at the tickets.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "daemon/base/allocate.h"
#include "daemon/base/fair_semaphore.h"

enum { USUAL = 8, MAX_THREADS = 64 };

// Threads that each ask again as soon as they have given a permit back.
struct contenders {
    struct fair_semaphore semaphore;
    struct thread {
        struct requester requester;
        struct ticket ticket;
        size_t turns;
    } threads[MAX_THREADS];
    size_t count;
};

static void contenders_init(struct contenders *contenders) {
    *contenders = (struct contenders){0};
    semaphore_init(&contenders->semaphore, USUAL);
    contenders->semaphore.patience_ns = UINT64_MAX / 2;
}

// Adds `count` threads, and returns the first of them.
static struct thread *join(struct contenders *contenders, size_t count,
                           struct requester requester) {
    struct thread *first = &contenders->threads[contenders->count];
    for (struct thread *thread = first; thread < first + count; thread++) {
        thread->requester = requester;
        semaphore_request(&contenders->semaphore, &thread->ticket, &thread->requester);
    }
    contenders->count += count;
    return first;
}

// All work is equally long, so the oldest holder is always the next to be done.
static void work(struct contenders *contenders, size_t turns) {
    while (turns--) {
        struct thread *thread = contenders->threads;
        while (&thread->ticket != TAILQ_FIRST(&contenders->semaphore.holding)) thread++;
        thread->turns++;
        semaphore_release(&contenders->semaphore, &thread->ticket);
        semaphore_request(&contenders->semaphore, &thread->ticket, &thread->requester);
        assert_in_range(contenders->semaphore.held, USUAL, USUAL + SPARE_PERMITS);
    }
}

static size_t turns_of(const struct thread *first, size_t count) {
    size_t turns = 0;
    while (count--) turns += first[count].turns;
    return turns;
}

static void accounts_share_by_weight_however_many_clients_they_have(void **state) {
    (void)state;
    struct contenders contenders;
    contenders_init(&contenders);
    for (uint64_t client = 1; client <= 16; client++)
        join(&contenders, 2, (struct requester){1, client, 1});
    const struct thread *lone = join(&contenders, USUAL, (struct requester){2, 17, 3});
    work(&contenders, 1000);
    assert_in_range(turns_of(lone, USUAL), 650, 780);
}

static void the_clients_of_an_account_share_equally(void **state) {
    (void)state;
    struct contenders contenders;
    contenders_init(&contenders);
    join(&contenders, 40, (struct requester){1, 1, 1});
    const struct thread *modest = join(&contenders, USUAL, (struct requester){1, 2, 1});
    work(&contenders, 1000);
    assert_in_range(turns_of(modest, USUAL), 480, 520);
}

static void a_newcomer_need_not_wait_for_work_that_never_ends(void **state) {
    (void)state;
    struct contenders contenders;
    contenders_init(&contenders);
    join(&contenders, 2 * USUAL, (struct requester){1, 1, 1});
    assert_true(join(&contenders, 1, (struct requester){1, 2, 1})->ticket.granted);
    assert_false(join(&contenders, 1, (struct requester){1, 3, 1})->ticket.granted);
    assert_true(join(&contenders, 1, (struct requester){2, 4, 1})->ticket.granted);
    assert_true(join(&contenders, 1, (struct requester){3, 5, 1})->ticket.granted);
    const struct thread *late = join(&contenders, 1, (struct requester){4, 6, 1});
    assert_false(late->ticket.granted);
    work(&contenders, 1);
    assert_true(late->ticket.granted);
}

static void background_work_goes_last_but_is_not_starved(void **state) {
    (void)state;
    struct contenders contenders;
    contenders_init(&contenders);
    join(&contenders, 2 * USUAL, (struct requester){1, 1, 1});
    const struct thread *ahead =
        join(&contenders, 2, (struct requester){2, 2, 1, .background = true});
    work(&contenders, 100);
    assert_int_equal(turns_of(ahead, 2), 0);

    contenders.semaphore.patience_ns = 0;
    semaphore_reconsider(&contenders.semaphore);
    assert_true(ahead[0].ticket.granted);
    assert_false(ahead[1].ticket.granted);
}

static void awaited_work_passes_its_own_background_work(void **state) {
    (void)state;
    struct contenders contenders;
    contenders_init(&contenders);
    struct thread *ahead =
        join(&contenders, 2 * USUAL, (struct requester){1, 1, 1, .background = true});
    struct thread *last = &ahead[2 * USUAL - 1];
    assert_false(last->ticket.granted);
    last->requester.background = false;
    semaphore_reconsider(&contenders.semaphore);
    assert_true(last->ticket.granted);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(accounts_share_by_weight_however_many_clients_they_have),
        cmocka_unit_test(the_clients_of_an_account_share_equally),
        cmocka_unit_test(a_newcomer_need_not_wait_for_work_that_never_ends),
        cmocka_unit_test(background_work_goes_last_but_is_not_starved),
        cmocka_unit_test(awaited_work_passes_its_own_background_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
