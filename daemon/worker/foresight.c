#include "daemon/worker/foresight.h"

#include "daemon/worker/stages.h"

enum { MOST_AHEAD = 8 };

// Whether the ranks are equal, some sizes are greater by one, and the rest are equal.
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

void foresee(struct trail *trail, struct program *program, const struct text *key,
             const struct client *client) {
    const int64_t *before = (const int64_t *)trail->key.characters,
                  *now = (const int64_t *)key->characters;
    size_t count = key->length / sizeof *now;
    bool grown = trail->key.length == key->length && has_grown(before, now, count);
    trail->steps = grown ? MIN(trail->steps + 1, MOST_AHEAD + 1) : 0;

    // One step may be chance. From the second on, the horizon recedes with each.
    for (int64_t ahead = 1; ahead < trail->steps; ahead++) {
        struct text coming = {0};
        for (size_t i = 0; i < count; i++)
            text_add_bytes(&coming, &(int64_t){now[i] + ahead * (now[i] - before[i])}, sizeof *now);
        stage_expect(program, &coming, client);
        text_deinit(&coming);
    }
    trail->key.length = 0;
    text_add_bytes(&trail->key, key->characters, key->length);
}
