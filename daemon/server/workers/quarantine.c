#include "daemon/server/workers/quarantine.h"

#include "daemon/base/log.h"

enum { MOST_FAULTS = 2, MOST_ACCOUNT_FAULTS = 3 * MOST_FAULTS };

static const struct digest *digest_in(const struct source *source) {
    return source && source->loaded ? (const struct digest *)source->loaded->digest.data : NULL;
}

static struct suspect *find(struct suspects *suspects, const struct digest *digest) {
    for (size_t i = 0; digest && i < suspects->count; i++)
        if (digest_equal(&suspects->all[i].digest, digest)) return &suspects->all[i];
    return NULL;
}

void suspects_add(struct suspects *suspects, const struct source *source) {
    const struct digest *digest = digest_in(source);
    if (!digest || find(suspects, digest)) return;
    size_t at =
        suspects->count < MAX_SUSPECTS ? suspects->count++ : suspects->replaced++ % MAX_SUSPECTS;
    suspects->all[at] = (struct suspect){*digest};
}

// A fault may depend on the inputs, so one that has been seen is not forgotten.
void suspects_acquit(struct suspects *suspects, struct source *source) {
    if (source) source->has_succeeded = true;
    struct suspect *suspect = find(suspects, digest_in(source));
    if (suspect && !suspect->faults) *suspect = suspects->all[--suspects->count];
}

bool suspects_include(struct suspects *suspects, const struct source *source,
                      const struct account *account, struct error *error) {
    if (account->faults >= MOST_ACCOUNT_FAULTS)
        error_set(error, CLD_DENIED,
                  "the programs of this user or tenant have brought workers down %u times, and its "
                  "jobs are refused until the daemon is reloaded",
                  account->faults);
    const struct suspect *suspect = find(suspects, digest_in(source));
    if (suspect && suspect->faults >= MOST_FAULTS)
        error_set(error, CLD_DENIED,
                  "the program has brought its worker down %u times while it ran alone, and is "
                  "refused until the daemon is reloaded",
                  suspect->faults);
    return suspect || (source && account->has_lost_jobs && !source->has_succeeded);
}

void suspects_blame(struct suspects *suspects, const struct digest *digest,
                    struct account *account) {
    account->faults += !account->administrator;
    struct suspect *suspect = find(suspects, digest);
    const uint8_t *bytes = digest->bytes;
    if (suspect)
        log_warning("the program %02x%02x%02x%02x was alone on the device; that is fault %u of %d",
                    bytes[0], bytes[1], bytes[2], bytes[3], ++suspect->faults, MOST_FAULTS);
}

void suspects_pardon(struct suspects *suspects, const struct accounts *accounts) {
    suspects->count = 0;
    for (size_t i = 0; i < accounts->all.count; i++) {
        accounts->all.items[i]->has_lost_jobs = false;
        accounts->all.items[i]->faults = 0;
    }
}
