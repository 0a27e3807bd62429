// Jobs: pipelining, event loops, waiting for others, cancelling, threads and forks.
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>

#include "tests/client/client.h"

static cld_job *submit_sum(cld_program *adder, float number, const cld_job_options *options) {
    return cld_submit_with(adder,
                           CLD_BIND({"a", VECTOR(number, 0, 0, 0)}, {"b", VECTOR(1, 2, 3, 4)}),
                           CLD_NOTHING, options);
}

static bool adds(cld_program *adder, float number) {
    cld_job *job = submit_sum(adder, number, NULL);
    bool right = gives(job, SMALL, FLOATS(number + 1, 2, 3, 4));
    cld_job_free(job);
    return right;
}

TEST(a_pipeline_can_be_longer_than_any_buffer) {
    enum { JOBS = 10000 };
    static cld_job *jobs[JOBS];
    cld_program *adder = load_adder();
    for (size_t i = 0; i < JOBS; i++) jobs[i] = submit_sum(adder, i, NULL);
    for (size_t i = JOBS; i > 0; i--) expect_floats(jobs[i - 1], i, 2, 3, 4);
    assert_int_equal(own_info().jobs, 0);
    cld_program_free(adder);
}

TEST(an_event_loop_hears_of_each_job_once) {
    enum { JOBS = 100 };
    cld_program *adder = load_adder();
    int heard[JOBS] = {0};
    for (size_t i = 0; i < JOBS; i++) // The last job fails before it is sent.
        submit_sum(adder, i,
                   CLD_JOB_OPTIONS(.priority = i == JOBS - 1 ? -1 : 0, .user_data = &heard[i]));
    assert_true(adds(adder, 0)); // cld_wait reports this job, so the event loop must not.
    struct pollfd watched = {cld_fd(client), POLLIN};
    for (size_t left = JOBS; left;) {
        assert_int_equal(poll(&watched, 1, -1), 1);
        for (cld_job *job; (job = cld_next(client, 0)); left--) {
            ++*(int *)cld_job_user_data(job);
            cld_job_free(job);
        }
    }
    for (size_t i = 0; i < JOBS; i++) assert_int_equal(heard[i], 1);
    assert_null(cld_next(client, CLD_FOREVER));
    assert_int_equal(poll(&watched, 1, 0), 0);
    cld_program_free(adder);
}

TEST(a_job_waits_for_those_it_comes_after) {
    cld_program *adder = load_adder();
    cld_shared *shared = cld_shared_new(client, SMALL * sizeof(float));
    cld_data total = CLD_SHARED(CLD_F32, CLD_SHAPE(SMALL), shared, 0);
    cld_job *previous = submit_sum(adder, 0, NULL);
    for (size_t i = 0; i < 30; i++) {
        cld_job *next = cld_submit_with(adder, CLD_BIND({"a", total}, {"b", VECTOR(1, 2, 3, 4)}),
                                        CLD_BIND({"sum", total}), AFTER(previous));
        cld_job_free(previous);
        previous = next;
    }
    expect_floats(previous, 30, 60, 90, 120);
    cld_shared_free(shared);
    cld_program_free(adder);
}

TEST(a_failure_cancels_those_that_come_after) {
    cld_program *adder = load_adder();
    cld_job *failing = cld_submit(adder, CLD_BIND({"absent", VECTOR(1)}));
    cld_job *second = submit_sum(adder, 0, AFTER(failing));
    expect_end(submit_sum(adder, 0, AFTER(second)), CLD_CANCELLED, "waited for");
    expect_end(submit_sum(adder, 0, AFTER(failing)), CLD_CANCELLED, "absent");
    expect_end(second, CLD_CANCELLED, "waited for");
    expect_end(failing, CLD_INVALID, "absent");
    cld_program_free(adder);
}

TEST(a_cancelled_job_takes_effect_only_if_it_says_so) {
    enum { JOBS = 200 };
    cld_program *adder = load_adder();
    cld_tensor *total = cld_tensor_new(client, CLD_F32, CLD_SHAPE(SMALL), NULL);
    cld_job *jobs[JOBS];
    for (size_t i = 0; i < JOBS; i++)
        jobs[i] =
            cld_submit_with(adder, CLD_BIND({"a", CLD_TENSOR(total)}, {"b", VECTOR(1, 0, 0, 0)}),
                            CLD_BIND({"sum", CLD_TENSOR(total)}), NULL);
    for (size_t i = JOBS; i > 0; i--) cld_cancel(jobs[i - 1]);
    float done = 0;
    for (size_t i = 0; i < JOBS; i++) {
        if (cld_wait(jobs[i], CLD_FOREVER) == CLD_OK) done++;
        else assert_int_equal(cld_job_status(jobs[i]), CLD_CANCELLED);
        cld_cancel(jobs[i]);
        cld_job_free(jobs[i]);
    }
    expect_floats(cld_read(total, NULL, NULL), done, 0, 0, 0);
    cld_tensor_free(total);
    cld_program_free(adder);
}

TEST(preparing_needs_shapes_alone_and_can_explain) {
    cld_program *adder = load_adder();
    cld_data shape = CLD_HOST(CLD_F32, CLD_SHAPE(SMALL), NULL);
    cld_job *job =
        cld_prepare(adder, CLD_BIND({"a", shape}, {"b", shape}), CLD_EXPLAIN_KERNELS, NULL);
    assert_int_equal(cld_wait(job, CLD_FOREVER), CLD_OK);
    assert_contains(cld_job_text(job), "Kernel 0");
    cld_job_free(job);
    cld_program_free(adder);
}

TEST(a_job_tells_its_times) {
    cld_program *adder = load_adder();
    cld_job *job = submit_sum(adder, 0, NULL);
    assert_int_equal(cld_wait(job, CLD_FOREVER), CLD_OK);
    assert_in_range(cld_job_time(job, CLD_TIME_QUEUED), 1, cld_job_time(job, CLD_TIME_STARTED));
    assert_in_range(cld_job_time(job, CLD_TIME_STARTED), 1, cld_job_time(job, CLD_TIME_ENDED));
    cld_job_free(job);
    cld_program_free(adder);
}

TEST(objects_can_be_freed_in_any_order) {
    enum { OBJECTS = 4, ORDERS = 24 };
    for (size_t order = 0; order < ORDERS; order++) {
        cld_program *adder = load_adder();
        cld_tensor *tensor = cld_tensor_new(client, CLD_F32, CLD_SHAPE(SMALL), NULL);
        cld_shared *shared = cld_shared_new(client, SMALL * sizeof(float));
        cld_job *job = cld_submit_with(
            adder, CLD_BIND({"a", CLD_TENSOR(tensor)}, {"b", VECTOR(1, 2, 3, 4)}),
            CLD_BIND({"sum", CLD_SHARED(CLD_F32, CLD_SHAPE(SMALL), shared, 0)}), NULL);
        size_t left[OBJECTS] = {0, 1, 2, 3};
        for (size_t count = OBJECTS, digits = order; count; digits /= count--) {
            size_t *chosen = &left[digits % count];
            if (*chosen == 0) cld_client_free(client);
            if (*chosen == 1) cld_program_free(adder);
            if (*chosen == 2) cld_tensor_free(tensor);
            if (*chosen == 3) cld_shared_free(shared);
            *chosen = left[count - 1];
        }
        if (order % 2) expect_floats(job, 1, 2, 3, 4);
        else cld_job_free(job);
        client = cld_connect(NULL);
    }
}

// Threads and forks

enum { THREADS = 6, ROUNDS = 200 };

struct thread_pool {
    cld_program *adder;
    pthread_t threads[THREADS];
    atomic_int next_number, mistakes;
};

static void *work(void *argument) {
    enum { COUNT = 9000 };
    struct thread_pool *pool = argument;
    float *values = ramp(COUNT, (float)pool->next_number++);
    cld_tensor *tensor = cld_tensor_new(client, CLD_F32, CLD_SHAPE(COUNT), NULL);
    for (size_t i = 0; i < ROUNDS; i++) {
        cld_job_free(cld_write(tensor, CLD_HOST(CLD_F32, CLD_SHAPE(COUNT), values), NULL));
        cld_job *read = cld_read(tensor, NULL, NULL);
        pool->mistakes +=
            !adds(pool->adder, (float)pool->next_number++) + !gives(read, COUNT, values);
        cld_job_free(read);
    }
    cld_tensor_free(tensor);
    free(values);
    return NULL;
}

static void pool_start(struct thread_pool *pool) {
    *pool = (struct thread_pool){.adder = load_adder()};
    for (size_t i = 0; i < THREADS; i++) pthread_create(&pool->threads[i], NULL, work, pool);
}

static void pool_finish(struct thread_pool *pool) {
    for (size_t i = 0; i < THREADS; i++) pthread_join(pool->threads[i], NULL);
    assert_int_equal(pool->mistakes, 0);
    cld_program_free(pool->adder);
}

static void expect_child(pid_t child) {
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

TEST(threads_share_one_client) {
    struct thread_pool pool;
    pool_start(&pool);
    pool_finish(&pool);
}

// AddressSanitizer's allocator can stay locked in a child that is forked beside busy threads.
#ifndef __SANITIZE_ADDRESS__
TEST(a_fork_can_come_while_threads_are_at_work) {
    struct thread_pool pool;
    pool_start(&pool);
    for (size_t i = 0; i < 10; i++) {
        pid_t child = fork();
        if (child == 0) _exit(!adds(pool.adder, -5));
        expect_child(child);
    }
    pool_finish(&pool);
}
#endif

TEST(a_child_keeps_programs_and_shared_memory_and_loses_tensors_and_jobs) {
    cld_program *adder = load_adder();
    cld_tensor *tensor = cld_tensor_new(client, CLD_F32, CLD_SHAPE(SMALL), NULL);
    cld_shared *shared = cld_shared_new(client, SMALL * sizeof(float));
    cld_data total = CLD_SHARED(CLD_F32, CLD_SHAPE(SMALL), shared, 0);
    cld_job *pending = submit_sum(adder, 0, NULL);
    pid_t child = fork();
    if (child == 0) {
        cld_job *job = cld_submit_with(adder, CLD_BIND({"a", total}, {"b", VECTOR(5, 6, 7, 8)}),
                                       CLD_BIND({"sum", total}), NULL);
        _exit(!(cld_wait(job, CLD_FOREVER) == CLD_OK && own_info().programs == 1 &&
                cld_wait(pending, CLD_FOREVER) == CLD_DISCONNECTED &&
                cld_wait(cld_read(tensor, NULL, NULL), CLD_FOREVER) == CLD_DISCONNECTED));
    }
    expect_child(child);
    assert_memory_equal(cld_shared_data(shared), FLOATS(5, 6, 7, 8), SMALL * sizeof(float));
    expect_floats(pending, 1, 2, 3, 4);
    expect_floats(cld_read(tensor, NULL, NULL), 0, 0, 0, 0);
    cld_shared_free(shared);
    cld_tensor_free(tensor);
    cld_program_free(adder);
}

TEST(a_child_keeps_the_outputs_that_its_parent_has_freed) {
    float *values = ramp(LARGE, 1);
    cld_tensor *tensor = cld_tensor_new(client, CLD_F32, CLD_SHAPE(LARGE), NULL);
    cld_job *zeros = cld_read(tensor, NULL, NULL);
    assert_int_equal(cld_wait(zeros, CLD_FOREVER), CLD_OK);
    int gate[2];
    assert_int_equal(pipe(gate), 0);
    pid_t child = fork();
    close(child == 0 ? gate[1] : gate[0]);
    if (child == 0)
        _exit(read(gate[0], &(char){0}, 1) != 0 ||
              *(const float *)cld_job_output(zeros, NULL)->data != 0);
    cld_job_free(zeros);
    cld_job_free(cld_write(tensor, CLD_HOST(CLD_F32, CLD_SHAPE(LARGE), values), NULL));
    expect_array(cld_read(tensor, NULL, NULL), LARGE, values);
    close(gate[1]);
    expect_child(child);
    cld_tensor_free(tensor);
    free(values);
}

int main(void) { return run_client_tests(); }
