#include "daemon/worker/execution/streams.h"

#include <semaphore.h>
#include <stdlib.h>

// A ring: the main thread starts and collects slices, and the stream's thread marks them done.
struct stream {
    struct worker *worker;
    struct slice slices[STREAM_DEPTH];
    uint64_t started, collected;
    _Atomic uint64_t done;
    sem_t waiting;
    pthread_t thread;
};

struct streams {
    struct worker *worker;
    uint64_t counted_ns; // The device's time has been shared out up to here.
    struct stream all[STREAM_COUNT];
};

#define FOR_EACH_STREAM(stream, streams)                                                           \
    for (struct stream *stream = (streams)->all; stream < (streams)->all + STREAM_COUNT; stream++)

static struct slice *slice_at(struct stream *stream, uint64_t number) {
    return &stream->slices[number % STREAM_DEPTH];
}

static void *wait_for_slices(void *argument) {
    struct stream *stream = argument;
    for (;;) {
        if (sem_wait(&stream->waiting)) continue;
        struct slice *slice = slice_at(stream, stream->done);
        if (!slice->event) return NULL;
        event_wait(slice->event, &slice->error);
        slice->event = NULL;
        slice->ended_ns = monotonic_ns();
        stream->done++;
        worker_wake(stream->worker);
    }
}

struct streams *streams_new(struct worker *worker) {
    struct streams *streams = allocate(1, sizeof *streams);
    streams->worker = worker;
    FOR_EACH_STREAM (stream, streams) {
        stream->worker = worker;
        sem_init(&stream->waiting, 0, 0);
        worker_start_thread(worker, &stream->thread, wait_for_slices, stream);
    }
    return streams;
}

void streams_free(struct streams *streams) {
    FOR_EACH_STREAM (stream, streams) {
        sem_post(&stream->waiting);
        pthread_join(stream->thread, NULL);
    }
    free(streams);
}

void *streams_owner(const struct streams *streams, int index, int position) {
    uint64_t number = streams->all[index].collected + position;
    return number < streams->all[index].started
               ? streams->all[index].slices[number % STREAM_DEPTH].owner
               : NULL;
}

double streams_forecast(const struct streams *streams, int index, int position) {
    const struct stream *stream = &streams->all[index];
    double seconds = 0;
    for (uint64_t n = stream->collected + position; n < stream->started; n++)
        seconds += stream->slices[n % STREAM_DEPTH].forecast.total;
    return seconds;
}

uint64_t streams_oldest_ns(struct streams *streams) {
    uint64_t oldest = UINT64_MAX;
    FOR_EACH_STREAM (stream, streams)
        if (stream->collected < stream->started)
            oldest = MIN(oldest, slice_at(stream, stream->collected)->enqueued_ns);
    return oldest == UINT64_MAX ? 0 : oldest;
}

static void count_until(struct streams *streams, uint64_t time) {
    if (time <= streams->counted_ns) return;
    uint64_t elapsed = time - streams->counted_ns, busy = 0;
    streams->counted_ns = time;
    FOR_EACH_STREAM (stream, streams) busy += stream->collected < stream->started;
    if (!busy) return;
    streams->worker->busy_ns += elapsed;
    FOR_EACH_STREAM (stream, streams)
        if (stream->collected < stream->started)
            slice_at(stream, stream->collected)->device_ns += elapsed / busy;
}

struct slice *streams_open_slice(struct streams *streams, int index, void *owner) {
    count_until(streams, monotonic_ns());
    struct slice *slice = slice_at(&streams->all[index], streams->all[index].started++);
    slice->owner = owner;
    slice->device_ns = 0;
    return slice;
}

void streams_close_slice(struct streams *streams, int index, enum slice_waiter waiter) {
    struct stream *stream = &streams->all[index];
    struct slice *slice = slice_at(stream, stream->started - 1);
    struct queue *queue = device_queue(streams->worker->device, index);
    slice->enqueued_ns = monotonic_ns();
    if (waiter != WAITER_STREAM) {
        if (waiter == WAITER_CALLER) queue_finish(queue, &slice->error);
        slice->ended_ns = monotonic_ns();
        stream->done++;
        return;
    }
    slice->event = queue_record_event(queue, &slice->error);
    if (slice->error.status) worker_give_up(streams->worker, &slice->error);
    sem_post(&stream->waiting);
}

const struct slice *streams_collect(struct streams *streams) {
    struct stream *earliest = NULL;
    struct slice *slice = NULL;
    FOR_EACH_STREAM (stream, streams) {
        struct slice *oldest = slice_at(stream, stream->collected);
        if (stream->collected == stream->done || (slice && slice->ended_ns <= oldest->ended_ns))
            continue;
        earliest = stream;
        slice = oldest;
    }
    if (!slice) return NULL;
    if (slice->error.status) worker_give_up(streams->worker, &slice->error);
    count_until(streams, slice->ended_ns);
    earliest->collected++;
    return slice;
}
