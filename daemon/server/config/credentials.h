// Who a remote client is: the user or tenant whose token it knows, or else the one that has the
// name in its certificate. Tokens are kept and compared as digests, so timing tells nothing of
// them.
#pragma once

#include "daemon/server/config/config.h"

struct credentials {
    char certificate_name[256]; // Or "".
    bool has_token;
    struct digest token;
};

void credentials_init(struct credentials *credentials, const char *certificate_name);
// An empty token is none.
void credentials_add_token(struct credentials *credentials, const uint8_t *bytes, size_t size);

// Reads the token files of a configuration, and checks that no two sections share a credential.
bool credentials_read(struct config *config, struct error *error);
const struct section *credentials_find(const struct config *config,
                                       const struct credentials *credentials, struct error *error);
