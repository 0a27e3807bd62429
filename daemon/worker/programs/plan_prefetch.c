#include "daemon/worker/programs/plan_prefetch.h"

#include "daemon/worker/programs/plan_cache.h"

enum { MAX_AHEAD = 8 };

// Compares two packed plan keys. Whether the ranks are equal, some sizes are greater by one, and
// the rest are equal.
static bool has_grown(const int64_t *before, const int64_t *after, size_t count) {
    bool grown = false;
    for (size_t i = 0, next_rank = 0; i < count; i++) {
        int64_t step = after[i] - before[i];
        if (step != 0 && (step != 1 || i == next_rank)) return false;
        if (i == next_rank) next_rank += 1 + MAX(after[i], 0);
        grown |= step;
    }
    return grown;
}

void prefetch_plans(struct shape_history *history, struct program *program, const struct text *key,
                    struct worker_client *client) {
    const int64_t *before = (const int64_t *)history->key.characters,
                  *now = (const int64_t *)key->characters;
    size_t count = key->length / sizeof *now;
    bool grown = history->key.length == key->length && has_grown(before, now, count);
    history->growths = grown ? MIN(history->growths + 1, MAX_AHEAD + 1) : 0;

    // One growth may be chance. With each further one, the plans reach one job further ahead.
    for (int64_t ahead = 1; ahead < history->growths; ahead++) {
        struct text coming = {0};
        for (size_t i = 0; i < count; i++)
            text_add_bytes(&coming, &(int64_t){now[i] + ahead * (now[i] - before[i])}, sizeof *now);
        plan_cache_prefetch(program, &coming, client);
        text_deinit(&coming);
    }
    history->key.length = 0;
    text_add_bytes(&history->key, key->characters, key->length);
}
