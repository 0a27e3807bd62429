#include "daemon/base/digest.h"

#include <openssl/sha.h>
#include <string.h>

struct digest digest_of(const void *bytes, size_t size) {
    struct digest digest;
    SHA256(size ? bytes : (const void *)"", size, digest.bytes);
    return digest;
}

void digest_add(struct digest *digest, const void *bytes, size_t size) {
    struct digest pair[] = {*digest, digest_of(bytes, size)};
    *digest = digest_of(pair, sizeof pair);
}

bool digest_equal(const struct digest *a, const struct digest *b) {
    return !memcmp(a, b, sizeof *a);
}
