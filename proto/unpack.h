// Unpacks protobuf messages within a budget of memory. protobuf-c can allocate 72 times a message's
// size, so an untrusted message gets an allocator that fails past the budget.
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stddef.h>
#include <stdint.h>

// NULL if the bytes are malformed, or would take more memory than any ordinary message of their
// size. The result does not point into `bytes`.
void *message_unpack(const ProtobufCMessageDescriptor *descriptor, const uint8_t *bytes,
                     size_t size);
// As message_unpack, and NULL too if the message would take over `most` bytes beyond its own size.
void *message_unpack_within(const ProtobufCMessageDescriptor *descriptor, const uint8_t *bytes,
                            size_t size, size_t most);
// With no budget: for bytes that the daemon itself has packed.
void *message_unpack_trusted(const ProtobufCMessageDescriptor *descriptor, const uint8_t *bytes,
                             size_t size);
// Frees a message that a function of this file has made, or a submessage taken out of one.
void message_free(void *message);
// A copy that takes no more memory than it needs, or NULL if memory has run out.
void *message_copy(const ProtobufCMessage *message);
