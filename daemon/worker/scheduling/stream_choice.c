#include "daemon/worker/scheduling/stream_choice.h"

#include "daemon/worker/scheduling/batch.h"

// The work on the device, as it concerns one job.
struct device_load {
    bool all_small, all_lower;
    unsigned own_runs; // Of the job's program, in the job's class.
};

static double owner_seconds(const struct job *owner) {
    const struct batch *batch = owner->scheduling.batch;
    return batch ? batch->plan->executable->estimates->total : job_seconds(owner);
}

static struct device_load load_for(const struct streams *streams, const struct time_limits *limits,
                                   const struct job *job) {
    struct device_load load = {true, true};
    int class = job->scheduling.class;
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        const struct job *other, *before = NULL;
        for (int at = 0; (other = streams_owner(streams, stream, at)); at++, before = other) {
            load.all_small &= owner_seconds(other) <= limits->overlapping;
            load.all_lower &= other->scheduling.class < class;
            load.own_runs += other != before && other->program == job->program &&
                             other->scheduling.class == class;
        }
    }
    return load;
}

// One slice waits behind the one that runs.
static int if_room(const struct streams *streams, const struct time_limits *limits, int stream) {
    bool is_full =
        streams_owner(streams, stream, 1) || streams_forecast(streams, stream, 0) > limits->queuing;
    return is_full ? NO_STREAM : stream;
}

// Jobs with tensors rely on the order of one stream, so no other stream keeps the device busy while
// the worker learns that a slice has ended. Brief slices, such as a language model's sampling
// between two steps, would not last until then. So more may wait behind those.
static int if_room_in_order(const struct streams *streams, const struct time_limits *limits) {
    bool is_full = streams_owner(streams, 0, STREAM_DEPTH - 1) ||
                   streams_forecast(streams, 0, 0) > limits->queuing ||
                   streams_forecast(streams, 0, 1) > limits->queuing / 4;
    return is_full ? NO_STREAM : 0;
}

// Two runs keep the device busy. Neither an urgent job nor another program's job is kept waiting
// for the sake of a larger batch.
static bool waits_for_batch(const struct run_queues *queues, const struct job *job, unsigned runs,
                            uint64_t *retry_ns) {
    struct batch_window *window = job->scheduling.window;
    if (!window) return false;
    if (runs >= 2) return true;
    size_t ready = 0;
    for (int i = 0; i < CLASS_COUNT; i++) ready += queues->fairness.classes[i].ready;
    return job->scheduling.class != CLASS_HIGH && ready == window->count &&
           batch_window_stays_open(window, runs, monotonic_ns(), retry_ns);
}

int choose_stream(struct streams *streams, const struct run_queues *queues, const struct job *job,
                  uint64_t *retry_ns) {
    const struct time_limits *limits = &queues->limits;
    const struct batch *batch = job->scheduling.batch;
    if (batch) return if_room(streams, limits, batch->commands.bindings.stream);
    if (job->order->suspect) return streams_oldest_ns(streams) ? NO_STREAM : 0;
    // All kernels print to one file.
    if (job_prints(job) && streams_oldest_ns(streams)) return NO_STREAM;
    if (job->operands.claims.count) return if_room_in_order(streams, limits);
    if (job->state == JOB_RUNNING) return if_room(streams, limits, job->commands.bindings.stream);
    // Only the first stream can be timed.
    if (job->commands.profile || job->kind->first_stream) return if_room(streams, limits, 0);

    struct device_load load = load_for(streams, limits, job);
    if (waits_for_batch(queues, job, load.own_runs, retry_ns)) return NO_STREAM;
    bool overlaps = (load.all_small && job_seconds(job) <= limits->overlapping) ||
                    (load.all_lower && limits->overtakes);
    // The last stream is kept for urgent jobs.
    int usable = !overlaps                             ? 1
                 : job->scheduling.class == CLASS_HIGH ? STREAM_COUNT
                                                       : STREAM_COUNT - 1;
    for (int stream = 0; stream < usable; stream++)
        if (!streams_owner(streams, stream, 0)) return stream;
    return if_room(streams, limits, 0);
}
