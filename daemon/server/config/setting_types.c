#include "daemon/server/config/setting_types.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/settings.h"
#include "daemon/server/config/limits.h"
#include "proto/tcp.h"

#define READER(name)                                                                               \
    bool name(const struct setting_type *type __attribute__((unused)),                             \
              struct arena *arena __attribute__((unused)), const char *text, void *field)

static int find_word(const char *word, const char *const *words, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (words[i] && strcasecmp(word, words[i]) == 0) return (int)i;
    return -1;
}

// Returns the decimal number that starts the text, or NAN, and points `unit` at the rest.
static double split_number(const char *text, const char **unit) {
    char *end;
    double number = strtod(text, &end);
    *unit = end + strspn(end, " \t");
    return isdigit((unsigned char)*text) && !strpbrk(text, "xX") ? number : NAN;
}

static bool is_unlimited(const char *text, uint64_t *field) {
    *field = UNLIMITED;
    return strcasecmp(text, "unlimited") == 0;
}

static bool store_whole(double number, uint64_t *field) {
    if (!(number < (double)INT64_MAX)) return false;
    *field = (uint64_t)number;
    return true;
}

static READER(read_text) {
    *(const char **)field = text;
    return *text;
}

static READER(read_address) {
    return address_parse(&(struct address){0}, text) && read_text(type, arena, text, field);
}

READER(read_choice) {
    *(int32_t *)field = find_word(text, type->words, LENGTH(type->words));
    return *(int32_t *)field >= 0;
}

static READER(read_size) {
    static const char prefixes[] = "kmgt";
    static const char *const units[] = {"", "b", "ib"};
    const char *unit;
    double size = split_number(text, &unit);
    const char *prefix = *unit ? strchr(prefixes, tolower((unsigned char)*unit)) : NULL;
    if (prefix) size *= (double)(UINT64_C(1024) << 10 * (prefix - prefixes));
    else if (strchr(text, '.')) size = NAN; // 1.000 may mean a thousand.
    return is_unlimited(text, field) ||
           (find_word(prefix ? unit + 1 : unit, units, LENGTH(units)) >= 0 &&
            store_whole(size, field));
}

static READER(read_count) {
    const char *unit;
    return is_unlimited(text, field) ||
           (!text[strspn(text, "0123456789")] && store_whole(split_number(text, &unit), field));
}

static bool is_auto_limit(const char *text, uint64_t *field) {
    *field = LIMIT_AUTO;
    return strcasecmp(text, "auto") == 0;
}

static READER(read_size_quota) {
    return is_auto_limit(text, field) || read_size(type, arena, text, field);
}

static READER(read_count_quota) {
    return is_auto_limit(text, field) || read_count(type, arena, text, field);
}

static READER(read_time) {
    enum { LONGEST_DAYS = 365 };
    static const char *const units[] = {"us", "ms", "s", "min", "h"};
    static const double sizes[] = {1, 1e3, 1e6, 60e6, 3600e6};
    const char *unit;
    double time = split_number(text, &unit);
    int found = time == 0 && !*unit ? 0 : find_word(unit, units, LENGTH(units));
    return found >= 0 && time * sizes[found] <= LONGEST_DAYS * 24 * 3600e6 &&
           store_whole(time * sizes[found], field);
}

static READER(read_busy_wait) {
    enum { LONGEST_US = 1000000 };
    uint64_t time = 0;
    bool is_auto = strcasecmp(text, "auto") == 0;
    if (!is_auto && (!read_time(type, arena, text, &time) || time > LONGEST_US)) return false;
    *(int32_t *)field = is_auto ? BUSY_WAIT_AUTO : (int32_t)time;
    return true;
}

static READER(read_slice) {
    enum { SHORTEST_US = 50 };
    return strcasecmp(text, "auto") == 0 ||
           (read_time(type, arena, text, field) && *(uint64_t *)field >= SHORTEST_US);
}

static READER(read_weight) {
    uint64_t weight = 0;
    bool good = read_count(type, arena, text, &weight) && weight >= 1 && weight <= MAX_WEIGHT;
    *(uint32_t *)field = (uint32_t)weight;
    return good;
}

static READER(read_mode) {
    size_t digits = strspn(text, "01234567");
    *(int32_t *)field = (int32_t)strtol(text, NULL, 8);
    return !text[digits] && (digits == 3 || (digits == 4 && *text == '0'));
}

const struct setting_type text_value = {"some text", read_text, sizeof(char *)};
const struct setting_type path_value = {"a path", read_text, sizeof(char *)};
const struct setting_type address_value = {
    "an address and a port, such as 0.0.0.0:7443 or [::1]:7443", read_address, sizeof(char *)};
const struct setting_type size_value = {"a size such as 512M or 2G, or unlimited", read_size,
                                        sizeof(uint64_t)};
const struct setting_type size_quota_value = {"a size such as 512M or 2G, auto or unlimited",
                                              read_size_quota, sizeof(uint64_t)};
const struct setting_type count_quota_value = {"a whole number, auto or unlimited",
                                               read_count_quota, sizeof(uint64_t)};
const struct setting_type time_value = {"0, or a time such as 30s or 5min", read_time,
                                        sizeof(uint64_t)};
const struct setting_type slice_value = {"auto, or a time from 50us up, such as 2ms", read_slice,
                                         sizeof(uint64_t)};
const struct setting_type busy_wait_value = {
    "auto, 0, or a time such as 200us or 5ms, up to 1000ms", read_busy_wait, sizeof(int32_t)};
const struct setting_type weight_value = {"a whole number from 1 to 1000", read_weight,
                                          sizeof(uint32_t)};
const struct setting_type mode_value = {"permissions such as 660", read_mode, sizeof(int32_t)};
