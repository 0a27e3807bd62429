#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/server/config.h"

static bool read_bytes(struct config *config, const char *text, size_t size, struct error *error) {
    int fd = memfd_create("cld.ini", 0);
    assert_int_equal(write(fd, text, size), size);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    bool good = config_init(config, &(struct config_flags){.file = path}, error);
    close(fd);
    return good;
}

static struct config read_good(const char *text) {
    struct config config;
    struct error error = {0};
    if (!read_bytes(&config, text, strlen(text), &error)) fail_msg("%s: %s", text, error.message);
    return config;
}

static void expect_mistake(const char *text, size_t size, const char *words) {
    struct config config;
    struct error error = {0};
    assert_false(read_bytes(&config, text, size, &error));
    if (!strstr(error.message, words)) fail_msg("\"%s\" lacks \"%s\"", error.message, words);
    config_deinit(&config);
}

static void an_empty_file_keeps_the_defaults(void **state) {
    (void)state;
    struct config config = read_good("");
    assert_int_equal(config.cld.workers.cache_bytes, 1 << 30);
    assert_int_equal(config.cld.workers.matmul, CLD_MATMUL_AUTO);
    assert_int_equal(config.cld.workers.kernels, KERNELS_AUTO);
    config_deinit(&config);
}

static void loose_files_mean_the_same_as_a_clean_one(void **state) {
    (void)state;
    static const char *const texts[] = {
        "[cld]\ncache_dir = /a b#c\ncache_size = 512M\nmatmul = clblast\nkernels = gpu\n",
        "cache_dir=/a b#c\ncache_size=536870912\nmatmul=clblast\nkernels=gpu",
        "cache_dir =\u00A0/a b#c\rcache_size = 512M\rmatmul = clblast\rkernels = gpu\r",
        "\xEF\xBB\xBF[cld]\r\ncache_dir = /a b#c\r\ncache_size = 0.5 GiB\r\nmatmul = clblast\r\n"
        "kernels = gpu\r\n",
        "[ CLD ]\n  Cache-Dir : '/a b#c'  \n\tcache size = 512 mb # half\n\n; note\n"
        "    MATMUL = \"CLBlast\" # quoted\n  # note\n kernels = GPU ; why not\n",
    };
    for (size_t i = 0; i < LENGTH(texts); i++) {
        struct config config = read_good(texts[i]);
        assert_string_equal(config.cld.workers.cache_dir, "/a b#c");
        assert_int_equal(config.cld.workers.cache_bytes, 512 << 20);
        assert_int_equal(config.cld.workers.matmul, CLD_MATMUL_CLBLAST);
        assert_int_equal(config.cld.workers.kernels, KERNELS_GPU);
        config_deinit(&config);
    }
}

static void a_time_has_its_unit(void **state) {
    (void)state;
    static const struct {
        const char *text;
        int32_t microseconds;
    } cases[] = {{"", BUSY_WAIT_AUTO},
                 {"busy_wait = Auto", BUSY_WAIT_AUTO},
                 {"busy_wait = 0", 0},
                 {"busy_wait = 200us", 200},
                 {"busy wait = 1.5 MS", 1500}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct config config = read_good(cases[i].text);
        assert_int_equal(config.cld.workers.busy_wait_us, cases[i].microseconds);
        config_deinit(&config);
    }
}

static void sections_inherit_from_everyone_wherever_that_stands(void **state) {
    (void)state;
    struct config config =
        read_good("[ User : root ]\nweight = 3\nhandles = Unlimited\n"
                  "[tenant \"a b\"]\nsocket = /s\nsocket_mode = 0660\n"
                  "[everyone]\nhandles = 10\ndevice memory = 1.5G\nhighest_priority = LOW\n"
                  "[user 0]\njobs = 5\n[cld]\ndevice_memory = 1K\nkeep_warm = 2 min\n");
    const struct policy *root = config_user_policy(&config, 0),
                        *other = config_user_policy(&config, 7);
    assert_int_equal(root->weight, 3);
    assert_int_equal(root->limits[RESOURCE_HANDLES], UNLIMITED);
    assert_int_equal(root->limits[RESOURCE_JOBS], 5);
    assert_int_equal(root->limits[RESOURCE_DEVICE_MEMORY], 3 << 29);
    assert_int_equal(other->weight, 1);
    assert_int_equal(other->limits[RESOURCE_HANDLES], 10);
    const struct section *tenant = &config.named.items[1];
    assert_string_equal(tenant->name, "a b");
    assert_int_equal(tenant->socket_mode, 0660);
    assert_int_equal(tenant->policy.highest_priority, CLD_PRIORITY_LOW);
    assert_int_equal(config.cld.workers.device_memory, 1024);
    assert_int_equal(config.cld.workers.keep_warm_us, 120000000);
    config_deinit(&config);
}

static void a_mistake_names_its_line(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"# one\n\ncolour = red\n", "line 3: unknown setting \"colour\""},
        {"matmul = auto\nmatmul = native\n", "line 2: matmul is set twice"},
        {"kernels = fast\n", "line 1: kernels must be auto, portable, sm80 or gpu, not \"fast\""},
        {"busy_wait = 5\n", "line 1: busy_wait must be auto, 0, or a time"},
        {"busy_wait = 1001ms\n", "line 1: busy_wait must be"},
        {"socket =\n", "line 1: socket must be a path"},
        {"cache_size = 1,5G\n", "line 1: cache_size must be a size"},
        {"cache_size = -1\n", "line 1: cache_size must be a size"},
        {"cache_size = 1e30\n", "line 1: cache_size must be a size"},
        {"cache_size = 5 parsecs\n", "line 1: cache_size must be a size"},
        {"weight = 2\n", "line 1: weight belongs under [everyone], not under [cld]"},
        {"[everyone]\nweight = 0\n", "line 2: weight must be a whole number from 1 to 1000"},
        {"[everyone]\njobs = 1.000\n", "line 2: jobs must be a whole number"},
        {"[everyone]\nhost_memory = 1.5\n", "line 2: host_memory must be a size"},
        {"[user no such one]\njobs = 1\n", "line 2: there is no user \"no such one\""},
        {"[user root]\njobs = 1\n[user 0]\njobs = 2\n", "line 4: jobs is set twice"},
        {"[user]\njobs = 1\n", "line 2: jobs is under [user]"},
        {"[tenant a]\njobs = 1\n", "line 2: [tenant a] needs a socket"},
        {"[model a]\npad = n\n", "line 2: [model a] needs a path"},
        {"[model a123456789b123456789c123456789d123456789e123456789]\npath = m\n",
         "has over 48 bytes"},
        {"socket_mode = 999\n", "line 1: socket_mode must be permissions"},
        {"keep_warm = 5\n", "line 1: keep_warm must be 0, or a time"},
        {"[other]\nmatmul = auto\n", "line 2: matmul is under [other]"},
        {"matmul = auto\nnonsense\ncolour = red\n", "line 2: expected NAME = VALUE"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++)
        expect_mistake(cases[i][0], strlen(cases[i][0]), cases[i][1]);

    static const char utf16[] = "\xFF\xFEm\0=\0";
    expect_mistake(utf16, sizeof utf16 - 1, "is not UTF-8 text");
}

static void only_a_comment_may_be_overlong(void **state) {
    (void)state;
    char text[1024];
    int size = snprintf(text, sizeof text, "#%0300d\nsocket = /%0300d\n", 0, 0);
    expect_mistake(text, (size_t)size, "line 2: the line has over");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_empty_file_keeps_the_defaults),
        cmocka_unit_test(loose_files_mean_the_same_as_a_clean_one),
        cmocka_unit_test(a_time_has_its_unit),
        cmocka_unit_test(sections_inherit_from_everyone_wherever_that_stands),
        cmocka_unit_test(a_mistake_names_its_line),
        cmocka_unit_test(only_a_comment_may_be_overlong),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
