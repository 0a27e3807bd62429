// A job's data: which operand belongs to which port, and its way to and from the device.
// Each call sets the job's error if it fails.
#pragma once

#include "daemon/worker/job.h"

// operands.c

// At submission: takes references to all that the job names, and its places in line.
void operands_hold(struct job *job);
// Gives a copy its source, which came from another device. Borrows `fd`.
void operands_supply(struct job *job, const Cld__Operand *source, int fd);
void operands_release(struct job *job);
// Once it has its turns: checks the operands against the ports, and makes the first stage's key.
void operands_match(struct job *job);
// Learns an operand's type, shape and host address. Messages call it `what`.
bool operand_inspect(struct job *job, struct operand *operand, const char *what, bool is_input);
// Checks that an output can take a result, and makes its type and shape the result's.
bool output_accept(struct job *job, struct operand *output, cld_type type,
                   const struct shape *shape, size_t size);
bool operands_overlap(const struct operand *a, const struct operand *b);
bool overwrites_input(const struct job *job, const struct operand *output);
void outputs_describe(struct job *job, Cld__Completion *completion);

// turns.c

// Takes the job's turns at all its tensors, if it can. Until it starts, it may lose them again.
bool operands_have_turns(struct job *job);
void operands_give_up_turns(struct job *job);
// Wakes the jobs that have waited long enough for another account's. Returns when to call again, or
// 0.
uint64_t turns_expire(struct worker *worker, uint64_t now);

// transfer.c

// Memory that lasts as long as the job: on the device, and on the host for data that travels.
struct place job_borrow(struct job *job, size_t size);
void *job_host_room(struct job *job, size_t size);
// Takes the reference, which may be NULL.
struct place job_keep(struct job *job, struct block *block);
// `share` is where the host's side lies, or NULL.
void job_add_transfer(struct job *job, transfer_list *list, struct place place, char *host,
                      size_t size, const struct share *share);

// Finds where on the host those outputs go that the client gave no place.
void outputs_place_on_host(struct job *job);
// The same, after checking the outputs against the results of the last stage.
void outputs_place(struct job *job);
// Where an output of a plan or a copy is to be written. It is then taken to where it belongs.
struct place output_place(struct job *job, struct operand *output);
// Finds room for the data of a stage, and lists its transfers.
void stage_bind(struct job *job);
// The part of that which concerns no operand: the header and the scratch block.
void run_bind_plan(struct job *job);
// Once all is enqueued: gives the results to their tensors.
void outputs_commit(struct job *job);
// Whether that, and the job's turns, must instead wait until its checks of indices have passed.
bool outputs_await_checks(const struct job *job);

// places.c

// The elements that a claim finds. NULL stands for zeros.
static inline struct block *claim_block(const struct claim *claim) {
    return claim->has_snapshot ? claim->snapshot : claim->resident->block;
}

static inline bool claim_needs_block(const struct claim *claim) {
    return claim->writes ? !block_is_writable(claim_block(claim)) : !claim_block(claim);
}

// Gives the tensor its new block, once all of the move is enqueued. Before that, a job that is
// cancelled would leave it with another's bytes.
void renewal_commit(const struct renewal *renewal);

// Where an operand's own elements lie on the device, if they do and are dense.
struct place operand_home(struct job *job, const struct operand *operand);
// Tells that the job writes there.
void operand_will_change(struct job *job, const struct operand *operand);
// A dense copy that is the job's own. An operand with no place gives zeros.
struct place operand_fetch(struct job *job, const struct operand *operand);
// Takes dense elements to where the operand belongs, at the end of the run.
void operand_store(struct job *job, const struct operand *operand, struct place from);
