#include "daemon/worker/admission.h"

#include <inttypes.h>

#include "daemon/worker/operands.h"
#include "daemon/worker/pressure.h"
#include "daemon/worker/scheduler.h"

// What a stage takes, in bytes.
struct demand {
    size_t charged; // To the account.
    size_t kept;    // The part of that which later stages hold on to.
    size_t blocks;  // From the pool, for that and for tensors that have had none so far.
    bool lasts;     // Some of those stay with tensors that had none, or a smaller one.
};

static void demand_block(const struct job *job, struct demand *demand, size_t size, bool charged) {
    demand->charged += charged ? size : 0;
    demand->blocks += pool_block_size(job->worker->pool, size);
}

static void demand_result(const struct job *job, struct demand *demand,
                          const struct operand *output, size_t size) {
    bool fits = output && output->resident && output->resident->size == size &&
                !overwrites_input(job, output);
    demand->lasts |=
        output && output->resident && (!output->resident->block || size > output->resident->size);
    if (!fits || claim_needs_block(output->claim)) demand_block(job, demand, size, !fits);
}

// For the tensors that a job uses and that have no memory on the device yet.
static void demand_tensors(const struct job *job, struct demand *demand,
                           const struct operand *operands, size_t count, bool overwritten) {
    for (const struct operand *operand = operands; operand < operands + count; operand++) {
        const struct resident *held =
            operand->view || (operand->resident && !overwritten) ? operand->claim->resident : NULL;
        demand->lasts |= held && !held->block && !held->share;
        if (held && claim_needs_block(operand->claim) && !(held->share && held->share->memory))
            demand_block(job, demand, held->size, held->share);
    }
}

static struct demand demand_of(const struct job *job) {
    struct demand demand = {job->hidden_bytes, .blocks = job->hidden_bytes};
    bool copies = !job->program && job->submit->work_case == CLD__SUBMIT__WORK_COPY;
    if (!job->values.count) demand_tensors(job, &demand, job->inputs, job->input_count, false);
    demand_tensors(job, &demand, job->outputs, job->output_count, true);
    for (size_t i = job->values.count; i < job->input_count; i++) {
        const struct operand *input = &job->inputs[i];
        bool goes_straight =
            copies &&
            (input->view ? view_is_dense(input->view)
                         : !input->claim && (job->outputs->resident || job->outputs->view));
        if (!input->resident && !goes_straight) demand_block(job, &demand, input->size, true);
    }
    if (copies && job->outputs->claim &&
        !(job->outputs->view && view_is_dense(job->outputs->view) &&
          !overwrites_input(job, job->outputs)))
        demand_result(job, &demand, job->outputs, job->outputs->size);
    if (!job->program) return demand;
    const struct plan *plan = &job->stage->executable->plan;
    for (size_t i = 0; i < plan->results.count; i++)
        demand_result(job, &demand, job->stage->is_last ? &job->outputs[i] : NULL,
                      plan->results.items[i].size);
    demand.kept = demand.charged;
    demand_block(job, &demand, plan->scratch_size, true);
    // The program's receipt covers its constants as they came, and not what a plan adds to them.
    demand.charged +=
        plan->constant_bytes - MIN(plan->constant_bytes, job->program->model.weight_bytes);
    return demand;
}

size_t admission_need(const struct job *job) { return demand_of(job).charged; }

// The pool's spare blocks count as free.
static struct supply supply_of(const struct worker *worker, size_t wanted) {
    size_t spare = pool_spare_bytes(worker->pool);
    struct supply supply = device_supply(worker->device, wanted - MIN(wanted, spare));
    supply.free += spare;
    return supply;
}

size_t device_room(const struct worker *worker) { return supply_of(worker, 0).free; }

void admission_charge(struct job *job, size_t size) {
    job->client->running += size - job->charged;
    job->client->account->running += size - job->charged;
    job->charged = size;
    client_touch(job->client, 0);
}

// Waiting

void admission_wake(struct worker *worker) {
    if (worker->crowded) {
        job_wake(worker->crowded);
        return;
    }
    struct account *account;
    TAILQ_FOREACH (account, &worker->accounts, link)
        if (!TAILQ_EMPTY(&account->cramped)) job_wake(TAILQ_FIRST(&account->cramped));
}

static void stop_waiting(struct job *job) {
    if (!job->cramped) return;
    TAILQ_REMOVE(&job->client->account->cramped, job, cramped_link);
    job->cramped = false;
    if (job->worker->crowded == job) job->worker->crowded = NULL;
    admission_wake(job->worker);
}

void admission_withdraw(struct job *job) {
    scheduler_withdraw(job->worker->scheduler, job);
    stop_waiting(job);
    admission_wake(job->worker);
}

static void drop_stage(struct job *job) {
    stage_release(job->stage);
    job->stage = NULL;
}

static void start_waiting(struct job *job) {
    struct worker *worker = job->worker;
    bool frees = job->stage || !job->cramped;
    scheduler_withdraw(worker->scheduler, job);
    drop_stage(job);
    if (!job->cramped) TAILQ_INSERT_TAIL(&job->client->account->cramped, job, cramped_link);
    job->cramped = true;
    // Others that wait may have been counting on this job to end.
    struct job *first =
        worker->crowded ? worker->crowded : TAILQ_FIRST(&job->client->account->cramped);
    if (frees && first != job) job_wake(first);
}

// Whether a job that is not waiting itself is sure to give memory back to the device.
static bool holds_memory(const struct job *job) {
    return !job->cramped && (job->charged || job->stage) &&
           (!job->claims.count || job->turns.taken);
}

enum { RELIEF_FOR_QUOTA = 1, RELIEF_FROM_OWN = 2, RELIEF_FROM_OTHERS = 4 };

// Whose jobs will give memory back, as bits.
static unsigned coming_relief(const struct job *job) {
    unsigned relief = 0;
    const struct job *other;
    TAILQ_FOREACH (other, &job->worker->jobs, link) {
        if (other == job || !holds_memory(other)) continue;
        if (other->client->account != job->client->account) relief |= RELIEF_FROM_OTHERS;
        else relief |= RELIEF_FROM_OWN | (other->charged ? RELIEF_FOR_QUOTA : 0);
    }
    return relief;
}

// False if there is nothing to wait for. Other accounts are held back only while their own jobs are
// in the way, or one account could stop them with a long job and a large one.
static bool wait_for_device(struct job *job) {
    struct worker *worker = job->worker;
    unsigned relief = coming_relief(job);
    if (!relief) return false;
    start_waiting(job);
    if (relief & RELIEF_FROM_OTHERS) {
        if (!worker->crowded) worker->crowded = job;
    } else if (worker->crowded == job) {
        worker->crowded = NULL;
        admission_wake(worker);
    }
    return true;
}

static bool yields_to(const struct job *job, const struct job *other) {
    return other && other != job && other->class >= job->class && !job->charged;
}

// A job that fits in a corner of the reserve is in nobody's way on the device. `blocks` is 0 until
// it has a stage.
static bool is_behind_others(const struct job *job, size_t blocks) {
    enum { SMALL_SHARE = 64 };
    const struct job *crowded = job->worker->crowded;
    const struct account *account = job->client->account;
    size_t capacity = device_info(job->worker->device)->capacity;
    bool small = !job->cramped && blocks + (job->program ? job->program->model.weight_bytes : 0) <=
                                      capacity / SMALL_SHARE;
    return job != crowded && ((!small && yields_to(job, crowded)) ||
                              ((!small || account->limit < capacity) &&
                               yields_to(job, TAILQ_FIRST(&account->cramped))));
}

static bool defers(struct job *job, size_t blocks) {
    if (!is_behind_others(job, blocks)) return false;
    start_waiting(job);
    return true;
}

bool admission_defers(struct job *job) { return defers(job, 0); }

// False if it cannot be had now.
static bool make_room(struct worker *worker, size_t size) {
    while (supply_of(worker, MIN(size, device_info(worker->device)->capacity)).free < size)
        if (!pressure_evict(worker)) return false;
    return true;
}

bool admission_retry(struct job *job) {
    struct worker *worker = job->worker;
    const struct prepared_stage *stage = job->stage;
    bool built_for_less = stage->error.status == CLD_OVER_QUOTA &&
                          stage->fixed_size > stage->limit &&
                          stage->fixed_size <= job->client->account->limit;
    if (!built_for_less) {
        if (stage->error.status != CLD_NO_MEMORY ||
            stage->fixed_size > device_info(worker->device)->capacity)
            return false;
        // Packing holds a constant twice for a while. A second failure gets all the room there is.
        bool roomy = make_room(worker, job->retried ? SIZE_MAX : stage->fixed_size * 3 / 2);
        pool_trim(worker->pool);
        if (!roomy && wait_for_device(job)) return true;
        if (job->retried++ == 2) return false;
    }
    drop_stage(job);
    job_wake(job);
    return true;
}

static bool fits_account(const struct job *job, size_t need) {
    const struct account *account = job->client->account;
    return account->standing + account->running + need <= account->limit;
}

bool admission_is_free(const struct job *job, size_t need) {
    return !job->cramped && !is_behind_others(job, need) && fits_account(job, need) &&
           pressure_is_low(need);
}

// The job's program counts, since the job keeps its constants on the device.
static struct holder holder_for(const struct job *job, const struct demand *demand) {
    struct holder holder = holder_of(job->client, !demand->lasts);
    holder.jobs = job->client->account->running + (job->stage ? job->stage->fixed_size : 0);
    return holder;
}

// Whether the job's blocks can be had, with the reserve that its client must leave. If not, the job
// waits or has failed.
static bool find_room(struct job *job, const struct demand *demand) {
    struct worker *worker = job->worker;
    const struct device_info *info = device_info(worker->device);
    size_t size = demand->blocks;
    // With no hope of room the job goes on, and the allocation that fails says why.
    if (!size || size > info->capacity) return true;
    struct holder holder = holder_for(job, demand);
    struct supply supply = supply_of(worker, size);
    while (!supply_allows(supply, size, &holder)) {
        supply = supply_of(worker, size + reserve_for(supply, size, &holder));
        if (supply_allows(supply, size, &holder)) break;
        if (pressure_evict(worker)) continue;
        if (wait_for_device(job)) return false;
        job_wake(job);
        return error_set(&job->error, CLD_NO_MEMORY,
                         "the job needs %zu bytes; %" PRIu64 " of the %" PRIu64
                         " on %s are free, and %" PRIu64 " are kept for other clients",
                         size, supply.free, supply.capacity, info->description->name,
                         reserve_for(supply, size, &holder));
    }
    return true;
}

static bool find_pages(struct job *job) {
    if (job->started_ns || (pressure_admit_operands(job, job->inputs, job->input_count) &&
                            pressure_admit_operands(job, job->outputs, job->output_count)))
        return true;
    job_wake(job);
    return false;
}

bool admission_grant(struct job *job) {
    struct account *account = job->client->account;
    struct demand demand = demand_of(job);
    if (defers(job, demand.blocks)) return false;
    pressure_check_plans(job->worker);
    if (!fits_account(job, demand.charged)) {
        if (account_has_room(account, job->charged + demand.charged, "the job", &job->error) &&
            coming_relief(job) & RELIEF_FOR_QUOTA) {
            start_waiting(job);
        } else {
            account_has_room(account, account->running + demand.charged,
                             "the job, with others that are half done,", &job->error);
            job_wake(job);
        }
        return false;
    }
    if (!find_room(job, &demand) || !find_pages(job)) return false;
    stop_waiting(job);
    pressure_commit(job, demand.blocks);
    job->kept = job->charged + demand.kept;
    admission_charge(job, job->charged + demand.charged);
    return true;
}

void admission_end_stage(struct job *job) {
    pressure_commit(job, 0);
    admission_charge(job, job->kept);
    admission_wake(job->worker);
}

void admission_leave(struct job *job) {
    pressure_leave(job);
    admission_charge(job, 0);
    stop_waiting(job);
    admission_wake(job->worker);
}
