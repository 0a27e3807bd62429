// Finds what a newer peer has put in a message, and this release's schema lacks.
//
// Protobuf keeps an unknown field or enum value without a word, so a receiver that did not look for
// them would serve a request as if the sender had asked for something else.
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

struct unknown_part {
    char description[128]; // Such as "field 99 of Operand" or "value 9 of Load.precision".
};

// Looks at any depth for a field, an enum value or a flag bit that is not known, and describes the
// first. The message's type must not contain itself, since the search recurses.
bool message_find_unknown(const ProtobufCMessage *message, struct unknown_part *found);
