#include "daemon/worker/lanes.h"

#include <semaphore.h>
#include <stdlib.h>

// A ring: the main thread starts and collects slices, and the waiter marks them done.
struct lane {
    struct worker *worker;
    struct slice slices[LANE_DEPTH];
    uint64_t started, collected;
    _Atomic uint64_t done;
    sem_t waiting;
    pthread_t waiter;
};

struct lanes {
    struct worker *worker;
    uint64_t counted_ns; // The device's time has been shared out up to here.
    struct lane all[STREAM_COUNT];
};

#define FOR_EACH_LANE(lane, lanes)                                                                 \
    for (struct lane *lane = (lanes)->all; lane < (lanes)->all + STREAM_COUNT; lane++)

static struct slice *slice_at(struct lane *lane, uint64_t number) {
    return &lane->slices[number % LANE_DEPTH];
}

static void *wait_for_slices(void *argument) {
    struct lane *lane = argument;
    for (;;) {
        if (sem_wait(&lane->waiting)) continue;
        struct slice *slice = slice_at(lane, lane->done);
        if (!slice->event) return NULL;
        event_wait(slice->event, &slice->error);
        slice->event = NULL;
        slice->ended_ns = monotonic_ns();
        lane->done++;
        worker_wake(lane->worker);
    }
}

struct lanes *lanes_new(struct worker *worker) {
    struct lanes *lanes = allocate(1, sizeof *lanes);
    lanes->worker = worker;
    FOR_EACH_LANE (lane, lanes) {
        lane->worker = worker;
        sem_init(&lane->waiting, 0, 0);
        start_thread(worker, &lane->waiter, wait_for_slices, lane);
    }
    return lanes;
}

void lanes_free(struct lanes *lanes) {
    FOR_EACH_LANE (lane, lanes) {
        sem_post(&lane->waiting);
        pthread_join(lane->waiter, NULL);
    }
    free(lanes);
}

struct job *lanes_job(const struct lanes *lanes, int lane, int position) {
    uint64_t number = lanes->all[lane].collected + position;
    return number < lanes->all[lane].started ? lanes->all[lane].slices[number % LANE_DEPTH].job
                                             : NULL;
}

double lanes_forecast(const struct lanes *lanes, int number) {
    const struct lane *lane = &lanes->all[number];
    double seconds = 0;
    for (uint64_t n = lane->collected; n < lane->started; n++)
        seconds += lane->slices[n % LANE_DEPTH].forecast.total;
    return seconds;
}

uint64_t lanes_oldest_ns(struct lanes *lanes) {
    uint64_t oldest = UINT64_MAX;
    FOR_EACH_LANE (lane, lanes)
        if (lane->collected < lane->started)
            oldest = MIN(oldest, slice_at(lane, lane->collected)->enqueued_ns);
    return oldest == UINT64_MAX ? 0 : oldest;
}

static void count_until(struct lanes *lanes, uint64_t time) {
    if (time <= lanes->counted_ns) return;
    uint64_t elapsed = time - lanes->counted_ns, busy = 0;
    lanes->counted_ns = time;
    FOR_EACH_LANE (lane, lanes) busy += lane->collected < lane->started;
    if (!busy) return;
    lanes->worker->busy_ns += elapsed;
    FOR_EACH_LANE (lane, lanes)
        if (lane->collected < lane->started)
            slice_at(lane, lane->collected)->device_ns += elapsed / busy;
}

struct slice *lanes_open(struct lanes *lanes, int lane, struct job *job) {
    count_until(lanes, monotonic_ns());
    struct slice *slice = slice_at(&lanes->all[lane], lanes->all[lane].started++);
    slice->job = job;
    slice->device_ns = 0;
    return slice;
}

void lanes_close(struct lanes *lanes, int number, bool wait) {
    struct lane *lane = &lanes->all[number];
    struct slice *slice = slice_at(lane, lane->started - 1);
    struct queue *queue = device_queue(lanes->worker->device, number);
    slice->enqueued_ns = monotonic_ns();
    if (wait) {
        queue_finish(queue, &slice->error);
        slice->ended_ns = monotonic_ns();
        lane->done++;
        return;
    }
    slice->event = queue_record_event(queue, &slice->error);
    if (slice->error.status) worker_give_up(lanes->worker, &slice->error);
    sem_post(&lane->waiting);
}

const struct slice *lanes_collect(struct lanes *lanes) {
    struct lane *earliest = NULL;
    struct slice *slice = NULL;
    FOR_EACH_LANE (lane, lanes) {
        struct slice *oldest = slice_at(lane, lane->collected);
        if (lane->collected == lane->done || (slice && slice->ended_ns <= oldest->ended_ns))
            continue;
        earliest = lane;
        slice = oldest;
    }
    if (!slice) return NULL;
    if (slice->error.status) worker_give_up(lanes->worker, &slice->error);
    count_until(lanes, slice->ended_ns);
    earliest->collected++;
    return slice;
}
