#include "daemon/server/objects/charges.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/base/recycle.h"

static struct recycler spare_charges;

static struct charge *find_charge(const struct charges *shared, const struct account *account) {
    struct charge *charge;
    LIST_FOREACH (charge, shared, link)
        if (charge->account == account) break;
    return charge;
}

struct charge *charge_new(struct account *account, enum quota_resource resource, uint64_t amount,
                          struct charges *shared, struct error *error) {
    if (error->status) return NULL;
    struct charge *charge = shared ? find_charge(shared, account) : NULL;
    if (charge) return charge_ref(charge);
    uint64_t limit = account->policy.limits[resource], used = account->used[resource];
    if (used > limit || amount > limit - used) {
        error_set(error, CLD_OVER_QUOTA,
                  "this needs %" PRIu64 " more%s; the %s quota is %" PRIu64 ", and %" PRIu64
                  " of it is in use",
                  amount, resource == RESOURCE_HOST_MEMORY ? " bytes" : "",
                  resource_names[resource], limit, used);
        return NULL;
    }
    account->used[resource] += amount;
    charge = allocate_recycled(&spare_charges, sizeof *charge);
    *charge = (struct charge){account, resource, amount, 1, shared};
    if (shared) LIST_INSERT_HEAD(shared, charge, link);
    return charge;
}

struct charge *charge_ref(struct charge *charge) {
    charge->references++;
    return charge;
}

void charge_add_part(struct charge *charge, struct charge *part) {
    charge->parts = reallocate(charge->parts, charge->part_count + 1, sizeof *charge->parts);
    charge->parts[charge->part_count++] = part;
}

void charge_drop(struct charge **pointer) {
    struct charge *charge = *pointer;
    *pointer = NULL;
    if (!charge || --charge->references) return;
    charge->account->used[charge->resource] -= charge->amount;
    if (charge->listed) LIST_REMOVE(charge, link);
    while (charge->part_count) charge_drop(&charge->parts[--charge->part_count]);
    free(charge->parts);
    recycler_give(&spare_charges, charge, sizeof *charge);
}

void charges_deinit(struct charges *shared) {
    for (struct charge *charge; (charge = LIST_FIRST(shared)); charge->listed = false)
        LIST_REMOVE(charge, link);
}
