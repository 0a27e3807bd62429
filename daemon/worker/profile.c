#include "daemon/worker/profile.h"

struct event **profile_add(struct profile *profile, struct arena *arena,
                           const struct launch *launch) {
    Cld__Launch *entry = ARENA_NEW(arena, Cld__Launch, 1);
    cld__launch__init(entry);
    entry->kind = (char *)launch->kind;
    entry->label = arena_format(arena, "%s", launch->label);
    entry->flops = launch->flops;
    entry->bytes = launch->bytes;
    LIST_ADD(arena, profile->launches, entry);
    LIST_ADD(arena, profile->events, NULL);
    return &profile->events.items[profile->events.count - 1];
}

void profile_finish(struct profile *profile) {
    for (size_t i = 0; i < profile->events.count; i++) {
        Cld__Launch *entry = profile->launches.items[i];
        if (profile->events.items[i])
            event_times(profile->events.items[i], &entry->start_ns, &entry->end_ns);
    }
}
