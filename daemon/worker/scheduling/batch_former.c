#include "daemon/worker/scheduling/batch_former.h"

#include "daemon/worker/jobs/demand.h"

enum {
    MAX_CONSIDERED = 4 * MAX_BATCH_SIZE,
    MAX_BATCH_BYTES = 1 << 30,
    MAX_FAILED_BATCHES = 8, // In a row. Then the padding is at fault, and the plan is given up.
};

// The two sizes in which members may differ, since the program's loader allows them to be padded.
enum extent { ROWS, LENGTH, EXTENT_COUNT };

static axis_set axes_with(const struct job *job, size_t input, enum extent extent) {
    const struct padding *padding = &job->program->batching.paddings[input];
    return extent == LENGTH ? padding->length_axes : padding->has_rows ? AXIS(0) : 0;
}

// 1 if no input has the extent. 0 if the job cannot be padded: it is empty, or its inputs disagree.
static int64_t extent_of(const struct job *job, enum extent extent) {
    int64_t size = -1;
    for (size_t i = 0; i < job->operands.input_count; i++)
        for (int axis = 0; axis < job->operands.inputs[i].shape.rank; axis++) {
            if (!(axes_with(job, i, extent) & AXIS(axis))) continue;
            if (size >= 0 && size != job->operands.inputs[i].shape.dims[axis]) return 0;
            size = job->operands.inputs[i].shape.dims[axis];
        }
    return size < 0 ? 1 : size;
}

static bool are_alike(const struct job *a, const struct job *b) {
    bool pads[EXTENT_COUNT];
    for (enum extent e = 0; e < EXTENT_COUNT; e++) pads[e] = extent_of(a, e) && extent_of(b, e);
    for (size_t i = 0; i < a->operands.input_count; i++) {
        const struct shape *first = &a->operands.inputs[i].shape,
                           *second = &b->operands.inputs[i].shape;
        if (!a->operands.inputs[i].wire != !b->operands.inputs[i].wire ||
            first->rank != second->rank)
            return false;
        axis_set padded = 0;
        for (enum extent e = 0; e < EXTENT_COUNT; e++) padded |= pads[e] ? axes_with(a, i, e) : 0;
        for (int axis = 0; axis < first->rank; axis++)
            if (first->dims[axis] != second->dims[axis] && !(padded & AXIS(axis))) return false;
    }
    return a->scheduling.class == b->scheduling.class;
}

// The totals of some members.
struct batch_totals {
    int64_t jobs;
    int64_t most[EXTENT_COUNT];
    bool padded[EXTENT_COUNT];
    double work_each; // For each row and unit of length, as the longest member has it.
    double apart;     // The members' time if each ran alone.
    size_t bytes;
};

// The members that have been chosen so far.
struct batch_draft {
    struct admission *admission;
    size_t count;
    struct job *members[MAX_BATCH_SIZE];
    size_t needs[MAX_BATCH_SIZE];                   // Bytes of each member's quota.
    struct batch_totals totals[MAX_BATCH_SIZE + 1]; // `totals[n]` is of the first n members.
};

static int64_t slot_extent(const struct batch_totals *totals, enum extent extent) {
    return extent == LENGTH && totals->padded[LENGTH] ? round_length(totals->most[LENGTH])
                                                      : totals->most[extent];
}

static struct batch_totals with_member(struct batch_totals totals, const struct job *job,
                                       size_t need) {
    struct cost cost = job->plan->executable->cost;
    int64_t sizes[EXTENT_COUNT];
    for (enum extent e = 0; e < EXTENT_COUNT; e++) {
        sizes[e] = MAX(extent_of(job, e), 1);
        totals.padded[e] |= totals.jobs && sizes[e] != totals.most[e];
        totals.most[e] = MAX(totals.most[e], sizes[e]);
    }
    if (sizes[LENGTH] == totals.most[LENGTH])
        totals.work_each = cost.work / (double)sizes[ROWS] / (double)sizes[LENGTH];
    totals.jobs++;
    totals.apart += cost.overhead + cost.work;
    totals.bytes += need;
    return totals;
}

// Padding is wasted work, and must cost less than the launches that the batch saves.
static bool is_worthwhile(const struct batch_totals *totals, const struct job *first) {
    double work = totals->work_each * (double)round_slots(totals->jobs) *
                  (double)slot_extent(totals, ROWS) * (double)slot_extent(totals, LENGTH);
    return first->plan->executable->cost.overhead + work <= totals->apart &&
           totals->bytes <= MAX_BATCH_BYTES;
}

// Earlier members of the same account will be charged too.
static bool fits_quota(const struct batch_draft *draft, const struct job *job, size_t need) {
    for (size_t i = 0; i < draft->count; i++)
        if (draft->members[i]->client->account == job->client->account) need += draft->needs[i];
    return admission_is_immediate(draft->admission, job, need);
}

static bool try_adding(struct batch_draft *draft, struct job *job) {
    size_t need = job_demand(job).charged;
    if (job->error.status || !fits_quota(draft, job, need)) return false;
    struct batch_totals totals = with_member(draft->totals[draft->count], job, need);
    if (draft->count && !is_worthwhile(&totals, draft->members[0])) return false;
    draft->members[draft->count] = job;
    draft->needs[draft->count] = need;
    draft->totals[++draft->count] = totals;
    return true;
}

static void choose_members(struct batch_draft *draft, struct job *first) {
    if (!try_adding(draft, first)) return;
    const struct fairness *fairness = &draft->admission->queues->fairness;
    struct job *job = TAILQ_FIRST(&first->scheduling.window->jobs);
    for (size_t seen = 0; job && seen < MAX_CONSIDERED && draft->count < MAX_BATCH_SIZE;
         seen++, job = TAILQ_NEXT(job, scheduling.window_link))
        if (job != first && are_alike(first, job) &&
            fairness_allows(fairness, &run_queue_of(job)->entity))
            try_adding(draft, job);
}

// Finding the plan

// A batch's plan key has the shapes of one slot.
static void make_key(struct text *key, const struct job *first, const struct batch_totals *totals) {
    key->length = 0;
    for (size_t i = 0; i < first->operands.input_count; i++) {
        struct shape shape = first->operands.inputs[i].shape;
        for (enum extent e = 0; e < EXTENT_COUNT; e++)
            for (int axis = 0; totals->padded[e] && axis < shape.rank; axis++)
                if (axes_with(first, i, e) & AXIS(axis)) shape.dims[axis] = slot_extent(totals, e);
        plan_key_add_input(key, first->operands.inputs[i].wire ? &shape : NULL);
    }
}

static bool suits(const struct cached_plan *cached, const struct batch_draft *draft) {
    const struct plan *plan = &cached->executable->plan;
    size_t bytes = plan->scratch_size + 2 * draft->totals[draft->count].bytes;
    for (size_t i = 0; i < plan->results.count; i++) bytes += plan->results.items[i].size;
    bool good = cached->failed_batches < MAX_FAILED_BATCHES &&
                bytes <= memory_available(cached->program->programs->memory) / 2;
    for (size_t i = 0; good && i < draft->count; i++)
        good = batch_data_fits(draft->members[i], cached);
    return good;
}

// Asks for the plan that all members could use. Until that plan is built, drops members to fit a
// smaller one.
static struct cached_plan *find_plan(struct batch_draft *draft) {
    struct job *first = draft->members[0];
    struct cached_plan *cached = NULL;
    struct text key = {0};
    for (bool wanted = true; draft->count > 1; draft->count--, wanted = false) {
        make_key(&key, first, &draft->totals[draft->count]);
        cached = plan_cache_acquire_batch(first->program, &key, round_slots((int64_t)draft->count),
                                          first->client, wanted);
        if (cached && suits(cached, draft)) break;
        plan_cache_release(cached);
        cached = NULL;
    }
    text_deinit(&key);
    return cached;
}

struct batch *batch_form(struct admission *admission, struct job *first) {
    if (first->scheduling.window->count < 2) return NULL;
    struct batch_draft draft = {admission};
    choose_members(&draft, first);
    struct cached_plan *plan = find_plan(&draft);
    if (!plan) return NULL;
    for (size_t i = 0; i < draft.count; i++) admission_charge(draft.members[i], draft.needs[i]);
    return batch_new(admission, draft.members, draft.count, plan);
}
