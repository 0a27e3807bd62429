#include "daemon/worker/execution/profile.h"

enum { MAX_PROFILED = 1 << 16 }; // Launches, so that the completion fits in a frame.

static Cld__Launch *describe(struct arena *arena, const struct launch *launch) {
    Cld__Launch *entry = ARENA_NEW(arena, Cld__Launch, 1);
    cld__launch__init(entry);
    entry->kind = (char *)launch->kind;
    entry->label = arena_format(arena, "%s", launch->label);
    entry->flops = launch->flops;
    entry->bytes = launch->bytes;
    return entry;
}

struct event **profile_add(struct profile *profile, const struct launch *launch,
                           struct range part) {
    struct arena *arena = profile->arena;
    profile->is_full |= !part.first && profile->launches.count == MAX_PROFILED;
    if (profile->is_full) return NULL;
    if (!part.first) LIST_ADD(arena, profile->launches, describe(arena, launch));
    LIST_ADD(arena, profile->parts, {profile->launches.items[profile->launches.count - 1]});
    return &profile->parts.items[profile->parts.count - 1].event;
}

void profile_finish(struct profile *profile) {
    for (size_t i = 0; i < profile->parts.count; i++) {
        const struct profiled_part *part = &profile->parts.items[i];
        if (!part->event) continue;
        uint64_t start_ns = 0, end_ns = 0;
        event_times(part->event, &start_ns, &end_ns);
        if (!part->launch->end_ns) part->launch->start_ns = part->launch->end_ns = start_ns;
        part->launch->end_ns += end_ns - start_ns;
    }
}
