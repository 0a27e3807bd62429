// SHA-256.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct digest {
    uint8_t bytes[32];
};

struct digest digest_of(const void *bytes, size_t size);
// A digest of all that `digest` stands for, followed by these bytes.
void digest_add(struct digest *digest, const void *bytes, size_t size);
bool digest_equal(const struct digest *a, const struct digest *b);
