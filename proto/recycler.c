#include "proto/recycler.h"

#include <stdatomic.h>
#include <stdlib.h>

struct spare_block {
    size_t size;
};

#define FOR_EACH_SLOT(slot, recycler)                                                              \
    for (struct spare_block *_Atomic *slot = (recycler)->spares;                                   \
         RECYCLES && slot < (recycler)->spares + RECYCLER_SLOTS; slot++)

void *recycler_take(struct recycler *recycler, size_t size) {
    FOR_EACH_SLOT (slot, recycler) {
        struct spare_block *spare = *slot ? atomic_exchange(slot, NULL) : NULL;
        if (spare && spare->size == size) return spare;
        free(spare);
    }
    return malloc(size);
}

void recycler_give(struct recycler *recycler, void *block, size_t size) {
    if (!block) return;
    struct spare_block *spare = block;
    spare->size = size;
    FOR_EACH_SLOT (slot, recycler) {
        struct spare_block *none = NULL;
        if (!*slot && atomic_compare_exchange_strong(slot, &none, spare)) return;
    }
    free(block);
}
