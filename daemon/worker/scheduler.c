#include "daemon/worker/scheduler.h"

#include <stdlib.h>

#include "daemon/worker/admission.h"
#include "daemon/worker/batch.h"
#include "daemon/worker/call.h"
#include "daemon/worker/lanes.h"
#include "daemon/worker/seclusion.h"
#include "daemon/worker/slicing.h"

// In seconds. A CPU's slices are longer, since handing one over takes a processor from its kernels.
static const struct tempo {
    double slice;
    double queuing;     // The longest slice that another is queued behind.
    double overlapping; // The longest job that leaves room for another beside it.
    double batching;    // The longest that gains from company.
    bool overtakes;     // A higher class gets on sooner beside a lower one than behind it.
} gpu_tempo = {0.5e-3, 1e-3, 2e-3, 2e-3, true}, cpu_tempo = {8e-3, 4e-3, 1e-3, 32e-3};

enum { NO_LANE = -1 };

struct scheduler {
    struct worker *worker;
    struct tempo tempo;
    struct fairness fairness;
    struct lanes *lanes;
    struct reservations *reservations;
};

struct scheduler *scheduler_new(struct worker *worker) {
    struct scheduler *scheduler = allocate(1, sizeof *scheduler);
    *scheduler = (struct scheduler){
        worker, device_info(worker->device)->vector_bytes ? cpu_tempo : gpu_tempo,
        .lanes = lanes_new(worker)};
    if (worker->settings->slice_us)
        scheduler->tempo.slice = (double)worker->settings->slice_us * 1e-6;
    fairness_init(&scheduler->fairness, (uint64_t)(scheduler->tempo.slice * 1e9));
    scheduler->reservations = reservations_new(worker, &scheduler->fairness);
    return scheduler;
}

void scheduler_free(struct scheduler *scheduler) {
    lanes_free(scheduler->lanes);
    reservations_free(scheduler->reservations);
    free(scheduler);
}

double scheduler_slice_seconds(const struct scheduler *scheduler) { return scheduler->tempo.slice; }

struct reservations *scheduler_reservations(const struct scheduler *scheduler) {
    return scheduler->reservations;
}

void scheduler_forget(struct scheduler *scheduler, struct client *client) {
    for (int class = 0; class < CLASS_COUNT; class ++)
        fairness_forget(&scheduler->fairness, &client->lines[class].party);
}

// Ready jobs

static struct line *line_of(const struct job *job) { return &job->client->lines[job->class]; }

static void keep_out_of_batches(struct job *job) {
    if (job->batchable) gathering_remove(&job->program->gathering, job);
    job->batchable = false;
}

// A job that has had memory goes first, so that a client's jobs do not all hold some at once.
void scheduler_add(struct scheduler *scheduler, struct job *job) {
    if (job->crew || job->charged) TAILQ_INSERT_HEAD(&line_of(job)->jobs, job, ready_link);
    else TAILQ_INSERT_TAIL(&line_of(job)->jobs, job, ready_link);
    fairness_add_ready(&scheduler->fairness, &line_of(job)->party, monotonic_ns());
    job->ready = true;
    job->batchable = batch_can_take(job) && job_seconds(job) <= scheduler->tempo.batching;
    if (job->batchable) gathering_add(&job->program->gathering, job);
}

void scheduler_withdraw(struct scheduler *scheduler, struct job *job) {
    if (!job->ready) return;
    TAILQ_REMOVE(&line_of(job)->jobs, job, ready_link);
    fairness_drop_ready(&scheduler->fairness, &line_of(job)->party);
    keep_out_of_batches(job);
    job->ready = false;
}

// Slices. Those of a batch count for its members in equal parts, as their slots are equal.

static size_t payer_count(const struct job *job) { return job->crew ? job->crew->count : 1; }

static struct job *payer(struct job *job, size_t index) {
    return job->crew ? job->crew->members[index].job : job;
}

static void finish_slice(struct scheduler *scheduler, const struct slice *slice, uint64_t now) {
    struct job *job = slice->job;
    for (size_t i = 0; i < payer_count(job); i++) {
        uint64_t part = slice->device_ns / payer_count(job);
        job_add_time(payer(job, i), part);
        fairness_end_slice(&scheduler->fairness, &line_of(payer(job, i))->party, part, now);
    }
    estimates_mend(&slice->forecast, (double)slice->device_ns * 1e-9, now);
    if (job->stage) {
        job->stage->wait_ns = slice->ended_ns - slice->enqueued_ns;
    } else if (job->run.call) {
        job->lease->program->call_wait_ns = slice->ended_ns - slice->enqueued_ns;
    }
    if (call_prints(job)) seclusion_collect_output(&job->text);
    if (job->suspect) {
        scheduler->worker->suspect = NULL;
        worker_reply(scheduler->worker, 0, NULL, -1);
    }
    job->slices--;
    job_wake(job);
}

void scheduler_collect(struct scheduler *scheduler) {
    for (const struct slice *slice; (slice = lanes_collect(scheduler->lanes));)
        finish_slice(scheduler, slice, monotonic_ns());
    reservations_collect(scheduler->reservations, monotonic_ns());
}

static void start_slice(struct scheduler *scheduler, struct job *job, int lane) {
    bool alone = scheduler->worker->counters.queued == 1 && !lanes_job(scheduler->lanes, lane, 0);
    for (size_t i = 0; i < payer_count(job); i++)
        fairness_start_slice(&scheduler->fairness, &line_of(payer(job, i))->party);
    if (job->suspect) {
        scheduler->worker->suspect = job;
        worker_reply(scheduler->worker, 0, NULL, -1);
        channel_flush(&scheduler->worker->link);
    }
    keep_out_of_batches(job);
    job->run.bindings.lane = lane;
    job->slices++;
    struct slice *slice = lanes_open(scheduler->lanes, lane, job);
    if (!job_feed(job, scheduler->tempo.slice, &slice->forecast))
        scheduler_withdraw(scheduler, job);
    lanes_close(scheduler->lanes, lane, alone && !job->ready && job_ends_soon(job));
}

// Choosing a lane

// What is on the device, as it concerns one job.
struct traffic {
    bool all_small, all_lower;
    unsigned kin; // Runs of its program, in its class.
};

static struct traffic traffic_for(const struct scheduler *scheduler, const struct job *job) {
    struct traffic traffic = {true, true};
    for (int lane = 0; lane < STREAM_COUNT; lane++) {
        const struct job *other, *before = NULL;
        for (int at = 0; (other = lanes_job(scheduler->lanes, lane, at)); at++, before = other) {
            traffic.all_small &= job_seconds(other) <= scheduler->tempo.overlapping;
            traffic.all_lower &= other->class < job->class;
            traffic.kin +=
                other != before && other->program == job->program && other->class == job->class;
        }
    }
    return traffic;
}

static int if_room(const struct scheduler *scheduler, int lane) {
    bool is_full = lanes_job(scheduler->lanes, lane, LANE_DEPTH - 1) ||
                   lanes_forecast(scheduler->lanes, lane) > scheduler->tempo.queuing;
    return is_full ? NO_LANE : lane;
}

// Two runs keep the device busy. Nobody else, and no urgent job, is kept waiting for the sake of a
// larger batch.
static bool waits_for_company(const struct scheduler *scheduler, const struct job *job,
                              unsigned runs, uint64_t *retry_ns) {
    if (!job->batchable || job->class == CLASS_HIGH) return job->batchable && runs >= 2;
    struct gathering *gathering = &job->program->gathering;
    size_t ready = 0;
    for (int class = 0; class < CLASS_COUNT; class ++)
        ready += scheduler->fairness.classes[class].ready;
    return runs >= 2 || (ready == gathering->count &&
                         gathering_goes_on(gathering, runs, monotonic_ns(), retry_ns));
}

static int choose_lane(const struct scheduler *scheduler, const struct job *job,
                       uint64_t *retry_ns) {
    if (scheduler->worker->suspect) return NO_LANE;
    if (job->suspect) return lanes_oldest_ns(scheduler->lanes) ? NO_LANE : 0;
    // All kernels print to one file.
    if (call_prints(job) && lanes_oldest_ns(scheduler->lanes)) return NO_LANE;
    if (job->run.bound) return if_room(scheduler, job->run.bindings.lane);
    if (job->claims.count || job->profiled || job->run.call) return if_room(scheduler, 0);
    struct traffic traffic = traffic_for(scheduler, job);
    if (waits_for_company(scheduler, job, traffic.kin, retry_ns)) return NO_LANE;
    bool overlaps = (traffic.all_small && job_seconds(job) <= scheduler->tempo.overlapping) ||
                    (traffic.all_lower && scheduler->tempo.overtakes);
    int usable = !overlaps ? 1 : job->class == CLASS_HIGH ? STREAM_COUNT : STREAM_COUNT - 1;
    for (int lane = 0; lane < usable; lane++)
        if (!lanes_job(scheduler->lanes, lane, 0)) return lane;
    return if_room(scheduler, 0);
}

uint64_t scheduler_watch(struct scheduler *scheduler, uint64_t now) {
    uint64_t oldest = lanes_oldest_ns(scheduler->lanes),
             limit = 1000 * scheduler->worker->settings->hang_us;
    if (!oldest || !limit) return 0;
    if (now < oldest + limit) return oldest + limit;
    struct error error = {0};
    error_set(&error, CLD_DEVICE_LOST, "%s was still running at the daemon's hang limit of %.0f ms",
              scheduler->worker->settings->privacy ? "a kernel" : "a slice of work",
              (double)limit * 1e-6);
    worker_give_up(scheduler->worker, &error);
}

bool scheduler_feed(struct scheduler *scheduler, uint64_t *retry_ns) {
    uint64_t now = monotonic_ns();
    struct party *party = fairness_choose(&scheduler->fairness, now, retry_ns);
    if (!party || reservations_hold_device(scheduler->reservations, now, retry_ns)) return false;
    struct line *line = CONTAINER(party, struct line, party);
    if (!TAILQ_EMPTY(&line->reservations)) {
        if (lanes_oldest_ns(scheduler->lanes)) return false;
        reservations_grant(scheduler->reservations, line, now);
        return true;
    }
    struct job *job = TAILQ_FIRST(&line->jobs);
    int lane = choose_lane(scheduler, job, retry_ns);
    if (lane == NO_LANE) return false;

    struct job *batch = job->batchable ? batch_form(job, &scheduler->fairness) : NULL;
    if (batch) {
        scheduler_add(scheduler, batch);
        for (size_t i = 0; i < payer_count(batch); i++)
            scheduler_withdraw(scheduler, payer(batch, i));
        start_slice(scheduler, batch, lane);
    } else if (job->run.bound || admission_grant(job)) {
        start_slice(scheduler, job, lane);
    }
    return true;
}
