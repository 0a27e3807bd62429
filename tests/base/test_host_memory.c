// Reading the limits on the host's memory, and the reserve that one client must leave to others.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/base/allocate.h"
#include "daemon/base/meminfo.h"
#include "daemon/server/io/parent_folders.h"

#define MEMINFO                                                                                    \
    { "proc/meminfo", "MemTotal:  1000 kB\nMemFree: 1 kB\nMemAvailable:  800 kB\n" }
#define GIB (UINT64_C(1) << 30)

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

// `files` are pairs of a path and its text, up to a NULL.
static void expect_supply(uint64_t capacity, uint64_t free, const char *const files[][2]) {
    char root[] = "/tmp/cld-XXXXXX";
    assert_non_null(mkdtemp(root));
    struct arena arena = {0};
    for (size_t i = 0; files[i][0]; i++) {
        const char *path = arena_format(&arena, "%s/%s", root, files[i][0]);
        assert_true(make_folders_above(path, 0700));
        FILE *file = fopen(path, "we");
        fputs(files[i][1], file);
        fclose(file);
    }
    struct supply supply = meminfo_physical(root);
    nftw(root, remove_one, 8, FTW_DEPTH | FTW_PHYS);
    arena_deinit(&arena);
    assert_int_equal(supply.capacity, capacity);
    assert_int_equal(supply.free, free);
}

#define EXPECT_SUPPLY(capacity, free, ...)                                                         \
    expect_supply(capacity, free, (const char *const[][2]){MEMINFO, __VA_ARGS__, {NULL}})

static void with_no_limit_the_machine_counts(void **state) {
    (void)state;
    EXPECT_SUPPLY(1024000, 819200, {"proc/self/cgroup", "4:memory:/\n0::/a\n"},
                  {"sys/fs/cgroup/a/memory.max", "max\n"},
                  {"sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"});
}

static void swap_makes_room_but_adds_no_capacity(void **state) {
    (void)state;
    EXPECT_SUPPLY(1024000, 307200,
                  {"proc/meminfo", "MemTotal: 1000 kB\nMemAvailable: 100 kB\nSwapFree: 400 kB\n"});
    EXPECT_SUPPLY(1024000, 1024000,
                  {"proc/meminfo", "MemTotal: 1000 kB\nMemAvailable: 100 kB\nSwapFree: 4000 kB\n"});
}

static void the_tightest_cgroup_counts_less_its_page_cache(void **state) {
    (void)state;
    EXPECT_SUPPLY(
        5000, 1600, {"proc/self/cgroup", "0::/a/b/c\n"},
        {"sys/fs/cgroup/a/b/c/memory.max", "5000\n"},
        {"sys/fs/cgroup/a/b/c/memory.current", "1000\n"}, {"sys/fs/cgroup/a/b/memory.max", "max\n"},
        {"sys/fs/cgroup/a/memory.max", "9000\n"}, {"sys/fs/cgroup/a/memory.current", "8000\n"},
        {"sys/fs/cgroup/a/memory.stat",
         "anon 7\nfile 900\ninactive_file 100\nactive_file 200\nslab_reclaimable 300\n"});
    EXPECT_SUPPLY(4000, 0, {"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/memory.max", "max\n"},
                  {"sys/fs/cgroup/memory.high", "4000\n"},
                  {"sys/fs/cgroup/memory.current", "4100\n"});
}

static void a_cgroup_of_version_1_counts_too(void **state) {
    (void)state;
    EXPECT_SUPPLY(6000, 4030, {"proc/self/cgroup", "5:cpu:/x\n4:blkio,memory:/a/b\n0::/\n"},
                  {"sys/fs/cgroup/memory/a/b/memory.limit_in_bytes", "9223372036854771712\n"},
                  {"sys/fs/cgroup/memory/a/memory.limit_in_bytes", "6000\n"},
                  {"sys/fs/cgroup/memory/a/memory.usage_in_bytes", "2000\n"},
                  {"sys/fs/cgroup/memory/a/memory.stat",
                   "active_file 1\ntotal_inactive_file 10\ntotal_active_file 20\n"});
}

static void a_container_sees_only_a_part_of_the_tree(void **state) {
    (void)state;
    EXPECT_SUPPLY(3000, 2500, {"proc/self/cgroup", "4:memory:/docker/id/inner\n"},
                  {"sys/fs/cgroup/memory/inner/memory.usage_in_bytes", "500\n"},
                  {"sys/fs/cgroup/memory/inner/memory.stat", "hierarchical_memory_limit 3000\n"});
}

// A new client takes all the bytes that it may, while its account already holds `account` bytes.
static uint64_t fill(struct supply *supply, uint64_t account) {
    enum { STEP = 1 << 20 };
    struct holder holder = {.account = account};
    for (; supply_allows(*supply, STEP, &holder); supply->free -= STEP)
        holder.client += STEP, holder.account += STEP;
    return holder.client;
}

static void one_client_gets_most_and_each_newcomer_some(void **state) {
    (void)state;
    struct supply supply = {16 * GIB, 16 * GIB};
    uint64_t first = fill(&supply, 0);
    assert_in_range(first, 15 * GIB, 16 * GIB - GIB / 2);
    uint64_t sibling = fill(&supply, first);
    assert_in_range(sibling, GIB / 4, GIB / 2);
    assert_in_range(fill(&supply, first + sibling), 1, GIB / 32);
    assert_true(
        supply_allows(supply, GIB / 8, &(struct holder){first, first + sibling, .is_job = true}));
    for (int account = 0; account < 7; account++) assert_true(fill(&supply, 0));
    assert_true(
        supply_allows(supply, supply.free, &(struct holder){first, first, .unlimited = true}));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(with_no_limit_the_machine_counts),
        cmocka_unit_test(swap_makes_room_but_adds_no_capacity),
        cmocka_unit_test(the_tightest_cgroup_counts_less_its_page_cache),
        cmocka_unit_test(a_cgroup_of_version_1_counts_too),
        cmocka_unit_test(a_container_sees_only_a_part_of_the_tree),
        cmocka_unit_test(one_client_gets_most_and_each_newcomer_some),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
