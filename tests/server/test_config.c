#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/server/config/config_reader.h"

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

static void sections_inherit_from_everyone_whatever_their_order(void **state) {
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
        {"kernels = fast\n",
         "line 1: kernels must be auto, portable, gpu, sm80 or cooperative, not \"fast\""},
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
        {"[user no such one]\njobs = 1\n", "line 1: there is no user \"no such one\""},
        {"[user root]\njobs = 1\n[user 0]\njobs = 2\n", "line 4: jobs is set twice"},
        {"[user]\njobs = 1\n", "line 1: unknown section [user]"},
        {"[tenant a]\njobs = 1\n", "line 1: [tenant a] needs a socket"},
        {"[model a]\npad = n\n", "line 1: [model a] needs a path"},
        {"socket_mode = 999\n", "line 1: socket_mode must be permissions"},
        {"keep_warm = 5\n", "line 1: keep_warm must be 0, or a time"},
        {"[other]\nmatmul = auto\n", "line 1: unknown section [other]"},
        {"[evryone]\n", "line 1: unknown section [evryone]"},
        {"[model a]\n", "line 1: [model a] needs a path"},
        {"[everyone\njobs = 1\n", "line 1: the title [everyone lacks its"},
        {"[user] root\n", "line 1: unknown section [user]"},
        {"[everyone] for all\n", "line 1: expected NAME = VALUE, not \"for all\""},
        {"[everyone] jobs = 5 handles = 6\n", "line 1: \"handles = 6\" needs a line of its own"},
        {"socket = /s socket_mode=660\n", "\"socket_mode=660\" needs a line of its own"},
        {"cache_dir = /c [everyone]\n", "\"[everyone]\" needs a line of its own"},
        {"cache_dir = /c // fast disk\n", "a comment starts with # or ;"},
        {"cache_dir = /c;\n", "cache_dir has a \";\""},
        {"cache_dir = /c,\n", "cache_dir has a \",\""},
        {"exclude_devices = cpu; intel\n", "exclude_devices has a \";\""},
        {"exclude_devices = [cpu, intel]\n", "exclude_devices has a \"[\""},
        {"exclude_devices = \"cpu\", \"intel\"\n", "needs one pair of quotes"},
        {"cache_dir = \"/c\n", "needs one pair of quotes"},
        {"cache_dir = /c”\n", "needs one pair of quotes"},
        {"cache_dir = \"/c\"/d\n", "needs one pair of quotes"},
        {"cache_dir == /c\n", "with a single \"=\""},
        {"cache_dir = /caf\xE9\n", "is not UTF-8"},
        {"cache_dir = $CLD_NOT_SET/c\n", "line 1: $CLD_NOT_SET is not set"},
        {"cache_dir = $(pwd)/c\n", "starts $NAME or ${NAME}"},
        {"cache_dir = ${HOME:-/tmp}/c\n", "starts $NAME or ${NAME}"},
        {"cache_dir = ~no-such-user/c\n", "no home folder for ~no-such-user"},
        {"cache_dir = %h/c\n", "has a % specifier"},
        {"cache_dir = /my\\ files\n", "has a backslash"},
        {"socket = unix:///run/s\n", "has a scheme or a drive"},
        {"cache_size = 1.000\n", "cache_size must be a size"},
        {"matmul = auto\nnonsense\ncolour = red\n", "line 2: expected NAME = VALUE"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++)
        expect_mistake(cases[i][0], strlen(cases[i][0]), cases[i][1]);

    static const char utf16[] = "\xFF\xFEm\0=\0";
    expect_mistake(utf16, sizeof utf16 - 1, "is not UTF-8 text");
}

static void a_setting_may_follow_its_title(void **state) {
    (void)state;
    struct config config = read_good("[everyone] jobs = 5 # few\n[user root]weight=2\n"
                                     "[model “a b”] path = /m\nshape = x=1 key=2,3\n"
                                     "[cld] # a note\u2028cache_size = 1K\n");
    assert_int_equal(config_user_policy(&config, 7)->limits[RESOURCE_JOBS], 5);
    assert_int_equal(config_user_policy(&config, 0)->weight, 2);
    assert_string_equal(config.named.items[1].name, "a b");
    assert_string_equal(config.named.items[1].model.shape, "x=1 key=2,3");
    assert_int_equal(config.cld.workers.cache_bytes, 1024);
    config_deinit(&config);
}

static void every_path_is_read_as_a_shell_would(void **state) {
    (void)state;
    setenv("HOME", "/home/me", true);
    setenv("CLD_DISK", "/disk", true);
    const char *const cases[][2] = {
        {"$HOME/x", "/home/me/x"},
        {"${HOME}x", "/home/mex"},
        {"~/x", "/home/me/x"},
        {"~", "/home/me"},
        {"~root", strdupa(getpwnam("root")->pw_dir)},
        {"'$CLD_DISK/a$$b'", "/disk/a$b"},
        {"“~/a b” # curly", "/home/me/a b"},
        {"‘/Ann’s files’", "/Ann’s files"},
        {"„/x“", "/x"},
        {"`/x`", "/x"},
        {"\"/a ; b #c\"; note", "/a ; b #c"},
        {"\u200B/a\u00A0b", "/a b"},
        {"/a~b/100%", "/a~b/100%"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        char text[512];
        const char *typed = cases[i][0];
        snprintf(text, sizeof text,
                 "cache_dir = %s\nkey = %s\n[tenant t]\nsocket = %s\n[model m]\npath = %s", typed,
                 typed, typed, typed);
        struct config config = read_good(text);
        assert_string_equal(config.cld.workers.cache_dir, cases[i][1]);
        assert_string_equal(config.cld.key, cases[i][1]);
        assert_string_equal(config.named.items[0].socket, cases[i][1]);
        assert_string_equal(config.named.items[1].model.path, cases[i][1]);
        config_deinit(&config);
    }
    struct config config;
    assert_true(
        config_init(&config, &(struct config_flags){.cache_dir = "~/c"}, &(struct error){0}));
    assert_string_equal(config.cld.workers.cache_dir, "/home/me/c");
    config_deinit(&config);
}

static void long_lines_and_titles_stay_whole(void **state) {
    (void)state;
    char text[1024];
    snprintf(text, sizeof text, "#%0300d\n[model %0128d]\npath = /%0300d\n", 0, 0, 0);
    struct config config = read_good(text);
    assert_int_equal(strlen(config.named.items->name), 128);
    assert_int_equal(strlen(config.named.items->model.path), 301);
    config_deinit(&config);
    int size = snprintf(text, sizeof text, "[model %0129d]\npath = m\n", 0);
    expect_mistake(text, (size_t)size, "line 1: the name in the title has over 128 bytes");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_empty_file_keeps_the_defaults),
        cmocka_unit_test(loose_files_mean_the_same_as_a_clean_one),
        cmocka_unit_test(a_time_has_its_unit),
        cmocka_unit_test(sections_inherit_from_everyone_whatever_their_order),
        cmocka_unit_test(a_mistake_names_its_line),
        cmocka_unit_test(a_setting_may_follow_its_title),
        cmocka_unit_test(every_path_is_read_as_a_shell_would),
        cmocka_unit_test(long_lines_and_titles_stay_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
