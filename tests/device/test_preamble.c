// A build log names the client's files and lines, whether or not the compiler heeds #line.
#include "daemon/device/preamble.h"
#include "tests/support/check.h"

static void check_log(const char *log, const char *expected) {
    Cld__Property header = CLD__PROPERTY__INIT;
    header.key = "lib/scale.h";
    Cld__Source source = CLD__SOURCE__INIT;
    source.file_name = "k.cl";
    source.n_headers = 1;
    source.headers = (Cld__Property *[]){&header};
    struct text text = {0};
    remap_build_log(&text, &source, log, "/cache/header-7-ab", 24);
    assert_string_equal(text_string(&text), expected);
    text_deinit(&text);
}

TEST(lines_of_the_source_are_counted_from_its_start) {
    check_log("<kernel>:26:38: error: a\n<kernel>:127:5: note: b\n",
              "k.cl:1:38: error: a\nk.cl:102:5: note: b\n");
}

TEST(headers_get_their_own_names) {
    check_log("In file included from <kernel>:27:\n/cache/header-7-ab0:3:1: error: a",
              "In file included from k.cl:2:\nlib/scale.h:2:1: error: a");
}

TEST(the_rest_of_a_log_is_unchanged) {
    const char *logs[] = {
        "",         "error: k.cl:2:5: a", "<kernel>:24:9: note: a define",
        "<kernel>", "<kernel>:",          "/cache/header-7-ab1:3:1: no such header"};
    for (size_t i = 0; i < LENGTH(logs); i++) check_log(logs[i], logs[i]);
}

int main(void) { return run_tests_between(NULL, NULL); }
