#include "client/train/arguments.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

bool matches(const char *patterns, const char *name) {
    for (;; patterns++) {
        char pattern[1024];
        int length = (int)strcspn(patterns, ",");
        snprintf(pattern, sizeof pattern, "%.*s", length, patterns);
        if (fnmatch(pattern, name, 0) == 0) return true;
        patterns += length;
        if (!*patterns) return false;
    }
}

bool shape_equal(cld_shape a, cld_shape b) {
    return a.rank == b.rank &&
           (a.rank == 0 || memcmp(a.dims, b.dims, (size_t)a.rank * sizeof *a.dims) == 0);
}

struct description describe(cld_type type, cld_shape shape) {
    enum { LONGEST_DIM = 24 };
    struct description it;
    size_t length = snprintf(it.text, sizeof it.text, "%s[", cld_type_name(type));
    for (int32_t i = 0; i < shape.rank && length + LONGEST_DIM < sizeof it.text; i++)
        length += sprintf(it.text + length, "%s%" PRId64, i ? "," : "", shape.dims[i]);
    sprintf(it.text + length, "]");
    return it;
}
