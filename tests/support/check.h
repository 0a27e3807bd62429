// cmocka, with tests that register themselves, and a few more assertions.
#pragma once

#include <dirent.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { MAX_TESTS = 100 };

static struct CMUnitTest registered_tests[MAX_TESTS];
static size_t registered_count;

#define TEST(title)                                                                                \
    static void title(void);                                                                       \
    static void run_##title(void **state) {                                                        \
        (void)state;                                                                               \
        title();                                                                                   \
    }                                                                                              \
    __attribute__((constructor)) static void register_##title(void) {                              \
        if (registered_count == MAX_TESTS) abort();                                                \
        registered_tests[registered_count++] = (struct CMUnitTest){#title, run_##title};           \
    }                                                                                              \
    static void title(void)

// Runs every TEST of the file, each between the two fixtures, which may be NULL.
static inline int run_tests_between(CMFixtureFunction before, CMFixtureFunction after) {
    for (size_t i = 0; i < registered_count; i++) {
        registered_tests[i].setup_func = before;
        registered_tests[i].teardown_func = after;
    }
    return _cmocka_run_group_tests("tests", registered_tests, registered_count, NULL, NULL);
}

static inline void check_contains(const char *text, const char *part, const char *file, int line) {
    if (!*part || strstr(text, part)) return;
    print_error("\"%s\" does not contain \"%s\"\n", text, part);
    _fail(file, line);
}

#define assert_contains(text, part) check_contains(text, part, __FILE__, __LINE__)

static inline size_t count_descriptors(void) {
    DIR *folder = opendir("/proc/self/fd");
    size_t count = 0;
    while (folder && readdir(folder)) count++;
    if (folder) closedir(folder);
    return count;
}
