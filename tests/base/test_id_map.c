// The map of ids, against a plain array.
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#include "daemon/base/id_map.h"

enum { COUNT = 256, STEPS = 4000 };

// With a large shift, all ids share their low bits, and the tree is as deep as it can be.
static void check_random_changes(int shift) {
    static struct id_map_entry entries[COUNT];
    bool present[COUNT] = {0};
    struct id_map map = {0};
    unsigned seed = 1;
    for (int step = 0; step < STEPS; step++) {
        uint32_t changed = (uint32_t)rand_r(&seed) % COUNT;
        if (present[changed]) id_map_remove(&map, &entries[changed]);
        else id_map_add(&map, &entries[changed], changed << shift);
        present[changed] = !present[changed];
        for (uint32_t i = 0; i < COUNT; i++)
            assert_ptr_equal(id_map_find(&map, i << shift), present[i] ? &entries[i] : NULL);
    }
    while (id_map_first(&map)) id_map_remove(&map, id_map_first(&map));
    assert_null(map.root);
}

static void each_id_finds_its_own_entry(void **state) {
    (void)state;
    check_random_changes(0);
    check_random_changes(24);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_id_finds_its_own_entry)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
