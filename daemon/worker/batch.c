#include "daemon/worker/batch.h"

#include "daemon/worker/admission.h"
#include "daemon/worker/operands.h"

enum {
    MAX_CONSIDERED = 4 * MAX_MEMBERS,
    MAX_BATCH_BYTES = 1 << 30,
    MAX_SPOILT = 8, // Then it is the padding that fails, and the stage is given up.
};

static int64_t rows_of(const struct job *job) {
    int64_t rows = 0;
    for (const struct operand *input = job->inputs; input < job->inputs + job->input_count;
         input++) {
        if (!input->wire) continue;
        if (!input->shape.rank || !input->size || (rows && rows != input->shape.dims[0])) return 0;
        rows = input->shape.dims[0];
    }
    return rows;
}

bool batch_can_take(const struct job *job) {
    if (!job->program || job->crew || job->alone || job->suspect || job->claims.count ||
        job->profiled || job->values.count || !job->stage->is_last ||
        job->program->batching.obstacle || job->program->batching.refuted)
        return false;
    const Cld__Block *ports = program_block(job->program);
    for (size_t i = 0; i < job->input_count; i++)
        if (job->inputs[i].wire && ports->inputs[i]->n_dims && ports->inputs[i]->dims[0] != CLD_ANY)
            return false;
    // Such a job could not run again.
    for (size_t i = 0; i < job->output_count; i++)
        if (overwrites_input(job, &job->outputs[i])) return false;
    return rows_of(job);
}

// Choosing the members

static axis_set padded_axes(const struct job *job, size_t input) {
    return job->program->batching.paddings[input].axes;
}

// The size of its padded dimension: 1 if it has none, and 0 if its inputs disagree.
static int64_t length_of(const struct job *job) {
    int64_t length = 0;
    for (size_t i = 0; i < job->input_count; i++)
        for (int axis = 1; axis < job->inputs[i].shape.rank; axis++) {
            if (!(padded_axes(job, i) & AXIS(axis))) continue;
            if (length && length != job->inputs[i].shape.dims[axis]) return 0;
            length = job->inputs[i].shape.dims[axis];
        }
    return MAX(length, 1);
}

static bool are_alike(const struct job *a, const struct job *b) {
    for (size_t i = 0; i < a->input_count; i++) {
        const struct shape *first = &a->inputs[i].shape, *second = &b->inputs[i].shape;
        if (first->rank != second->rank) return false;
        for (int axis = 1; axis < first->rank; axis++)
            if (first->dims[axis] != second->dims[axis] && !(padded_axes(a, i) & AXIS(axis)))
                return false;
    }
    return a->class == b->class;
}

// What some members come to.
struct tally {
    int64_t rows, longest;
    bool padded;
    double work_each; // For each row and unit of length, at most.
    double apart;     // Their time if each ran alone.
    size_t bytes;
};

static int64_t batch_length(const struct tally *tally) {
    return tally->padded ? round_length(tally->longest) : tally->longest;
}

static struct tally with_member(struct tally tally, const struct member *member) {
    struct cost cost = member->job->stage->cost;
    int64_t length = length_of(member->job);
    tally.padded |= tally.rows && length != tally.longest;
    if (length >= tally.longest) tally.work_each = cost.work / (double)(member->rows * length);
    tally.longest = MAX(tally.longest, length);
    tally.rows += member->rows;
    tally.apart += cost.overhead + cost.work;
    tally.bytes += member->need;
    return tally;
}

// Padding is work for nothing, and must cost less than the launches that the batch saves.
static bool is_worthwhile(const struct tally *tally, const struct job *first) {
    double together = first->stage->cost.overhead +
                      tally->work_each * (double)(round_rows(tally->rows) * batch_length(tally));
    return together <= tally->apart && tally->bytes <= MAX_BATCH_BYTES;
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
    struct member member = {job, tallies[crew->count].rows, rows_of(job), admission_need(job)};
    if (job->error.status || job->alone || !length_of(job) || !fits_quota(crew, &member))
        return false;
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

static void make_key(struct text *key, const struct job *first, const struct tally *tally) {
    key->length = 0;
    for (size_t i = 0; i < first->input_count; i++) {
        struct shape shape = first->inputs[i].shape;
        shape.dims[0] = round_rows(tally->rows);
        for (int axis = 1; axis < shape.rank; axis++)
            if (padded_axes(first, i) & AXIS(axis)) shape.dims[axis] = batch_length(tally);
        stage_key_add_input(key, first->inputs[i].wire ? &shape : NULL);
    }
}

// Whether each of the member's own results is a corner of the batch's.
static bool results_fit(const struct member *member, const struct plan *plan) {
    const struct plan *own = &member->job->stage->executable->plan;
    for (size_t i = 0; i < plan->results.count; i++) {
        const struct result *part = &own->results.items[i], *whole = &plan->results.items[i];
        if (part->type != whole->type || part->shape.rank != whole->shape.rank ||
            part->shape.dims[0] != member->rows)
            return false;
        for (int axis = 1; axis < part->shape.rank; axis++)
            if (part->shape.dims[axis] > whole->shape.dims[axis]) return false;
    }
    return true;
}

static bool suits(const struct prepared_stage *stage, const struct crew *crew,
                  const struct tally *tally) {
    const struct plan *plan = &stage->executable->plan;
    size_t bytes = plan->scratch_size + 2 * tally->bytes;
    for (size_t i = 0; i < plan->results.count; i++) bytes += plan->results.items[i].size;
    bool good = stage->spoilt < MAX_SPOILT && bytes <= device_room(stage->program->worker) / 2;
    for (size_t i = 0; good && i < crew->count; i++) good = results_fit(&crew->members[i], plan);
    return good;
}

// Asks for the stage that all could use, and makes do with fewer members until it is built.
static struct prepared_stage *find_stage(struct crew *crew, const struct tally *tallies,
                                         struct text *key) {
    struct job *first = crew->members->job;
    for (bool wanted = true; crew->count > 1; crew->count--, wanted = false) {
        make_key(key, first, &tallies[crew->count]);
        struct prepared_stage *stage = stage_for_batch(first->program, key, first->client, wanted);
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
    crew.rows = tallies[crew.count].rows;
    batch->crew = arena_duplicate(&batch->arena, &crew, sizeof crew);
    batch->lease = lease_ref(first->lease);
    batch->program = first->program;
    batch->begun = true;
    batch->key = key;
    batch->stage = stage;
    uint64_t now = nanoseconds();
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
        gathering_expect(&batch->program->gathering, crew->count, nanoseconds());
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
