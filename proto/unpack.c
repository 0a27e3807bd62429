#include "proto/unpack.h"

#include <stdlib.h>

// Graphs of many small nodes expand the most, about twelve times.
enum { EXPANSION = 24, ALLOWANCE = 1 << 20, CEILING = 512 << 20, MALLOC_OVERHEAD = 16 };

static void *allocate_within_budget(void *data, size_t size) {
    size_t *budget = data;
    if (size > *budget || size + MALLOC_OVERHEAD > *budget) return NULL;
    *budget -= size + MALLOC_OVERHEAD;
    return malloc(size);
}

static void free_memory(void *data, void *memory) {
    (void)data;
    free(memory);
}

void *message_unpack(const ProtobufCMessageDescriptor *descriptor, const uint8_t *bytes,
                     size_t size) {
    return message_unpack_within(descriptor, bytes, size, CEILING);
}

void *message_unpack_within(const ProtobufCMessageDescriptor *descriptor, const uint8_t *bytes,
                            size_t size, size_t most) {
    if (most > CEILING) most = CEILING;
    size_t budget = size + ALLOWANCE + (size < most / EXPANSION ? size * EXPANSION : most);
    ProtobufCAllocator allocator = {allocate_within_budget, free_memory, &budget};
    return protobuf_c_message_unpack(descriptor, &allocator, size, bytes);
}

void message_free(void *message) { protobuf_c_message_free_unpacked(message, NULL); }

void *message_copy(const ProtobufCMessage *message) {
    uint8_t *bytes = malloc(protobuf_c_message_get_packed_size(message) + 1);
    void *copy = bytes ? protobuf_c_message_unpack(message->descriptor, NULL,
                                                   protobuf_c_message_pack(message, bytes), bytes)
                       : NULL;
    free(bytes);
    return copy;
}
