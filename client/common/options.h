// Reads the public structures that begin with their size, for each library that takes one.
//
// The caller may be older or newer than the library. Fields that an older caller lacks are zero,
// which means the default. Fields that only a newer caller has must be zero, since the library
// could not do what they ask. So such a structure must never end in padding, whose bytes can be
// anything.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

// A greater size is an uninitialised one, and reading that far could fault.
enum { MAX_OPTIONS_SIZE = 4096 };

// The message, with CLD_UNSUPPORTED, for a structure that options_read refuses, or whose `reserved`
// field is not zero.
#define UNKNOWN_OPTION(type)                                                                       \
#type " has an option that this library, of release " CLD_RELEASE ", does not know"

// Fills `known`, of `size` bytes, from the caller's structure, which may be NULL. False if the
// caller has set a field that lies past those bytes.
__attribute__((warn_unused_result)) static inline bool options_read(void *known, size_t size,
                                                                    const void *given) {
    size_t given_size = given ? *(const uint32_t *)given : 0;
    memset(known, 0, size);
    if (given_size > MAX_OPTIONS_SIZE) return false;
    if (given) memcpy(known, given, given_size < size ? given_size : size);
    for (size_t i = size; i < given_size; i++)
        if (((const unsigned char *)given)[i]) return false;
    return true;
}
