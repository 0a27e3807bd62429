// SHA-256 digests, by which constants, programs and cache entries are known.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct digest {
    uint8_t bytes[32];
};

struct digest digest_of(const void *bytes, size_t size);
// Chains these bytes onto `digest`, which then stands for its earlier contents followed by them.
void digest_add(struct digest *digest, const void *bytes, size_t size);
bool digest_equal(const struct digest *a, const struct digest *b);
