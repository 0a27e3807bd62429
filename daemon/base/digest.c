#include "daemon/base/digest.h"

// OpenSSL 3's other calls look the algorithm up each time, which costs more than a short hash does.
#define OPENSSL_API_COMPAT 10101
#include <openssl/sha.h>
#include <string.h>

struct digest digest_of(const void *bytes, size_t size) {
    struct digest digest;
    SHA256_CTX state;
    SHA256_Init(&state);
    SHA256_Update(&state, bytes, size);
    SHA256_Final(digest.bytes, &state);
    return digest;
}

void digest_add(struct digest *digest, const void *bytes, size_t size) {
    struct digest pair[] = {*digest, digest_of(bytes, size)};
    *digest = digest_of(pair, sizeof pair);
}

bool digest_equal(const struct digest *a, const struct digest *b) {
    return !memcmp(a, b, sizeof *a);
}
