#include "daemon/worker/batch.h"

#include "daemon/worker/admission.h"
#include "daemon/worker/operands.h"

enum {
    MAX_CONSIDERED = 4 * MAX_MEMBERS,
    MAX_BATCH_BYTES = 1 << 30,
    MAX_SPOILT = 8, // Then it is the padding that fails, and the stage is given up.
};

bool batch_can_take(const struct job *job) {
    if (!job->program || job->crew || job->alone || job->suspect || job->claims.count ||
        job->profiled || job->values.count || !job->stage->is_last ||
        job->program->batching.obstacle)
        return false;
    // Such a job could not run again.
    for (size_t i = 0; i < job->output_count; i++)
        if (overwrites_input(job, &job->outputs[i])) return false;
    return true;
}

// Choosing the members

// The two sizes in which members may differ, since the program's loader allows them to be padded.
enum extent { ROWS, LENGTH, EXTENT_COUNT };

static axis_set axes_with(const struct job *job, size_t input, enum extent extent) {
    const struct padding *padding = &job->program->batching.paddings[input];
    return extent == LENGTH ? padding->length_axes : padding->has_rows ? AXIS(0) : 0;
}

// 1 if no input has the extent. 0 if the job cannot be padded: it is empty, or its inputs disagree.
static int64_t extent_of(const struct job *job, enum extent extent) {
    int64_t size = -1;
    for (size_t i = 0; i < job->input_count; i++)
        for (int axis = 0; axis < job->inputs[i].shape.rank; axis++) {
            if (!(axes_with(job, i, extent) & AXIS(axis))) continue;
            if (size >= 0 && size != job->inputs[i].shape.dims[axis]) return 0;
            size = job->inputs[i].shape.dims[axis];
        }
    return size < 0 ? 1 : size;
}

static bool are_alike(const struct job *a, const struct job *b) {
    bool pads[EXTENT_COUNT];
    for (enum extent e = 0; e < EXTENT_COUNT; e++) pads[e] = extent_of(a, e) && extent_of(b, e);
    for (size_t i = 0; i < a->input_count; i++) {
        const struct shape *first = &a->inputs[i].shape, *second = &b->inputs[i].shape;
        if (!a->inputs[i].wire != !b->inputs[i].wire || first->rank != second->rank) return false;
        axis_set padded = 0;
        for (enum extent e = 0; e < EXTENT_COUNT; e++) padded |= pads[e] ? axes_with(a, i, e) : 0;
        for (int axis = 0; axis < first->rank; axis++)
            if (first->dims[axis] != second->dims[axis] && !(padded & AXIS(axis))) return false;
    }
    return a->class == b->class;
}

// What some members come to.
struct tally {
    int64_t jobs;
    int64_t most[EXTENT_COUNT];
    bool padded[EXTENT_COUNT];
    double work_each; // For each row and unit of length, as the longest member has it.
    double apart;     // Their time if each ran alone.
    size_t bytes;
};

static int64_t slot_extent(const struct tally *tally, enum extent extent) {
    return extent == LENGTH && tally->padded[LENGTH] ? round_length(tally->most[LENGTH])
                                                     : tally->most[extent];
}

static struct tally with_member(struct tally tally, const struct member *member) {
    struct cost cost = member->job->stage->cost;
    int64_t sizes[EXTENT_COUNT];
    for (enum extent e = 0; e < EXTENT_COUNT; e++) {
        sizes[e] = MAX(extent_of(member->job, e), 1);
        tally.padded[e] |= tally.jobs && sizes[e] != tally.most[e];
        tally.most[e] = MAX(tally.most[e], sizes[e]);
    }
    if (sizes[LENGTH] == tally.most[LENGTH])
        tally.work_each = cost.work / (double)sizes[ROWS] / (double)sizes[LENGTH];
    tally.jobs++;
    tally.apart += cost.overhead + cost.work;
    tally.bytes += member->need;
    return tally;
}

// Padding is work for nothing, and must cost less than the launches that the batch saves.
static bool is_worthwhile(const struct tally *tally, const struct job *first) {
    double work = tally->work_each * (double)round_slots(tally->jobs) *
                  (double)slot_extent(tally, ROWS) * (double)slot_extent(tally, LENGTH);
    return first->stage->cost.overhead + work <= tally->apart && tally->bytes <= MAX_BATCH_BYTES;
}

// The members so far of the same account will be charged too.
static bool fits_quota(const struct crew *crew, const struct member *member) {
    size_t need = member->need;
    for (size_t i = 0; i < crew->count; i++)
        if (crew->members[i].job->client->account == member->job->client->account)
            need += crew->members[i].need;
    return admission_is_free(member->job, need);
}

// `tallies[n]` comes to be that of the first n members.
static bool try_adding(struct crew *crew, struct tally *tallies, struct job *job) {
    struct member member = {job, admission_need(job)};
    if (job->error.status || job->alone || !fits_quota(crew, &member)) return false;
    struct tally tally = with_member(tallies[crew->count], &member);
    if (crew->count && !is_worthwhile(&tally, crew->members->job)) return false;
    crew->members[crew->count++] = member;
    tallies[crew->count] = tally;
    return true;
}

static void recruit(struct crew *crew, struct tally *tallies, struct job *first,
                    const struct fairness *fairness) {
    if (!try_adding(crew, tallies, first)) return;
    struct job *job = TAILQ_FIRST(&first->program->gathering.jobs);
    for (size_t seen = 0; job && seen < MAX_CONSIDERED && crew->count < MAX_MEMBERS;
         seen++, job = TAILQ_NEXT(job, batchable_link))
        if (job != first && are_alike(first, job) &&
            fairness_allows(fairness, &job->client->lines[job->class].party))
            try_adding(crew, tallies, job);
}

// Forming the batch

// The key has the shapes of one slot.
static void make_key(struct text *key, const struct job *first, const struct tally *tally) {
    key->length = 0;
    for (size_t i = 0; i < first->input_count; i++) {
        struct shape shape = first->inputs[i].shape;
        for (enum extent e = 0; e < EXTENT_COUNT; e++)
            for (int axis = 0; tally->padded[e] && axis < shape.rank; axis++)
                if (axes_with(first, i, e) & AXIS(axis)) shape.dims[axis] = slot_extent(tally, e);
        stage_key_add_input(key, first->inputs[i].wire ? &shape : NULL);
    }
}

static bool suits(const struct prepared_stage *stage, const struct crew *crew,
                  const struct tally *tally) {
    const struct plan *plan = &stage->executable->plan;
    size_t bytes = plan->scratch_size + 2 * tally->bytes;
    for (size_t i = 0; i < plan->results.count; i++) bytes += plan->results.items[i].size;
    bool good = stage->spoilt < MAX_SPOILT && bytes <= device_room(stage->program->worker) / 2;
    for (size_t i = 0; good && i < crew->count; i++)
        good = member_fits(crew->members[i].job, stage);
    return good;
}

// Asks for the stage that all could use, and makes do with fewer members until it is built.
static struct prepared_stage *find_stage(struct crew *crew, const struct tally *tallies,
                                         struct text *key) {
    struct job *first = crew->members->job;
    for (bool wanted = true; crew->count > 1; crew->count--, wanted = false) {
        make_key(key, first, &tallies[crew->count]);
        struct prepared_stage *stage = stage_for_batch(
            first->program, key, round_slots((int64_t)crew->count), first->client, wanted);
        if (stage && suits(stage, crew, &tallies[crew->count])) return stage;
        stage_release(stage);
    }
    return NULL;
}

struct job *batch_form(struct job *first, const struct fairness *fairness) {
    if (first->program->gathering.count < 2) return NULL;
    struct crew crew = {0};
    struct tally tallies[MAX_MEMBERS + 1] = {0};
    struct text key = {0};
    recruit(&crew, tallies, first, fairness);
    struct prepared_stage *stage = find_stage(&crew, tallies, &key);
    if (!stage) {
        text_deinit(&key);
        return NULL;
    }

    struct job *batch = job_new(first->client, first->class);
    batch->crew = arena_duplicate(&batch->arena, &crew, sizeof crew);
    batch->lease = lease_ref(first->lease);
    batch->program = first->program;
    batch->begun = true;
    batch->key = key;
    batch->stage = stage;
    uint64_t now = monotonic_ns();
    for (size_t i = 0; i < crew.count; i++) {
        struct job *job = crew.members[i].job;
        job->batch = batch;
        job->started_ns = now;
        admission_charge(job, crew.members[i].need);
    }
    return batch;
}

// Its end

bool batch_is_wanted(const struct job *batch) {
    for (size_t i = 0; i < batch->crew->count; i++)
        if (!batch->crew->members[i].job->error.status) return true;
    return false;
}

void batch_commit(struct job *batch) {
    for (size_t i = 0; i < batch->crew->count; i++) batch->crew->members[i].job->fed = true;
}

void batch_disband(struct job *batch) {
    const struct crew *crew = batch->crew;
    bool failed = batch->error.status;
    if (!failed) {
        batch_deliver(batch);
        gathering_expect(&batch->program->gathering, crew->count, monotonic_ns());
        batch->worker->counters.batches++;
        batch->worker->counters.batched_jobs += crew->count;
    }
    if (batch->error.status != CLD_CANCELLED)
        batch->stage->spoilt = failed * (batch->stage->spoilt + 1);
    for (size_t i = 0; i < crew->count; i++) {
        struct job *job = crew->members[i].job;
        job->batch = NULL;
        job->batch_size = (uint32_t)crew->count;
        job->fed = !failed;
        job->alone = true;
        admission_charge(job, 0);
        if (job->client->gone) job_abort(job, CLD_CANCELLED, "");
        job_wake(job);
    }
}
