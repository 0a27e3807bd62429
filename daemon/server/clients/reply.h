// Building replies to clients.
#pragma once

#include "cld.pb-c.h"

// An initialiser for a reply with one body: REPLY(request_id, LOADED, .loaded = &loaded).
#define REPLY(id, body, ...)                                                                       \
    (&(Cld__Reply){PROTOBUF_C_MESSAGE_INIT(&cld__reply__descriptor), .request_id = (id),           \
                   .body_case = CLD__REPLY__BODY_##body, __VA_ARGS__})
