#include "util.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <utf8proc.h>

void *checked(void *memory) {
    if (!memory) errx(EXIT_FAILURE, "out of memory");
    return memory;
}

// The capacity is implied: the next power of two.
void *grow(void *items, size_t count, size_t size) {
    if (count & (count - 1)) return items;
    return checked(reallocarray(items, count ? 2 * count : 1, size));
}

bool is_utf8(const char *text, size_t length) {
    return utf8proc_decompose((const uint8_t *)text, (ssize_t)length, NULL, 0, 0) >= 0;
}

char *printable(const char *text, size_t length) {
    char *copy = checked(malloc(length + 1)), *end = copy;
    for (const char *stop = text + length; text < stop;) {
        int32_t point;
        ssize_t size = utf8proc_iterate((const uint8_t *)text, stop - text, &point);
        if (size < 0) *end++ = '?';
        else if (point != ' ' && utf8proc_category(point) != UTF8PROC_CATEGORY_CC)
            end = mempcpy(end, text, (size_t)size);
        else if (end > copy && end[-1] != ' ') *end++ = ' ';
        text += size < 0 ? 1 : size;
    }
    if (end > copy && end[-1] == ' ') end--;
    *end = '\0';
    return copy;
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
