#include "daemon/server/workers/quarantine.h"

#include "daemon/base/log.h"

enum { MAX_FAULTS = 2, MAX_ACCOUNT_FAULTS = 3 * MAX_FAULTS };

static const struct digest *program_digest(const struct stored_program *program) {
    return program && program->loaded ? (const struct digest *)program->loaded->digest.data : NULL;
}

static struct suspect *find(struct quarantine *quarantine, const struct digest *digest) {
    for (size_t i = 0; digest && i < quarantine->count; i++)
        if (digest_equal(&quarantine->suspects[i].digest, digest)) return &quarantine->suspects[i];
    return NULL;
}

void quarantine_note_loss(struct quarantine *quarantine, const struct stored_program *program,
                          struct account *account) {
    account->has_lost_jobs = true;
    const struct digest *digest = program_digest(program);
    if (!digest || find(quarantine, digest)) return;
    size_t at = quarantine->count < MAX_SUSPECTS ? quarantine->count++
                                                 : quarantine->replaced++ % MAX_SUSPECTS;
    quarantine->suspects[at] = (struct suspect){*digest};
}

// A fault may depend on the inputs, so a suspect that has been seen to fault stays a suspect.
void quarantine_note_success(struct quarantine *quarantine, struct stored_program *program) {
    if (program) program->has_succeeded = true;
    struct suspect *suspect = find(quarantine, program_digest(program));
    if (suspect && !suspect->faults) *suspect = quarantine->suspects[--quarantine->count];
}

bool quarantine_applies(struct quarantine *quarantine, const struct stored_program *program,
                        const struct account *account, struct error *error) {
    if (account->faults >= MAX_ACCOUNT_FAULTS)
        error_set(error, CLD_DENIED,
                  "the programs of this user or tenant have brought workers down %u times, and its "
                  "jobs are refused until the daemon is reloaded",
                  account->faults);
    const struct suspect *suspect = find(quarantine, program_digest(program));
    if (suspect && suspect->faults >= MAX_FAULTS)
        error_set(error, CLD_DENIED,
                  "the program has brought its worker down %u times while it ran alone, and is "
                  "refused until the daemon is reloaded",
                  suspect->faults);
    return suspect || (program && account->has_lost_jobs && !program->has_succeeded);
}

void quarantine_note_fault(struct quarantine *quarantine, const struct digest *digest,
                           struct account *account) {
    account->faults += !account->administrator;
    struct suspect *suspect = find(quarantine, digest);
    const uint8_t *bytes = digest->bytes;
    if (suspect)
        log_warning("the program %02x%02x%02x%02x was alone on the device; that is fault %u of %d",
                    bytes[0], bytes[1], bytes[2], bytes[3], ++suspect->faults, MAX_FAULTS);
}

void quarantine_reset(struct quarantine *quarantine, const struct accounts *accounts) {
    quarantine->count = 0;
    for (size_t i = 0; i < accounts->all.count; i++) {
        accounts->all.items[i]->has_lost_jobs = false;
        accounts->all.items[i]->faults = 0;
    }
}
