#include "proto/unpack.h"

#include <stdalign.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/param.h>

#include "proto/recycler.h"

// Graphs of many small nodes expand the most, about twelve times.
enum { EXPANSION = 24, ALLOWANCE = 1 << 20, CEILING = 512 << 20, MALLOC_OVERHEAD = 16 };

// protobuf-c allocates each part of a message by itself: each submessage, string and array. The
// parts that fit share a slab, which is freed with the last of them.
struct slab {
    _Atomic size_t references;
    size_t used;
    alignas(max_align_t) char bytes[4 << 10];
};

struct part {
    struct slab *slab; // NULL if the part is an allocation of its own.
    alignas(max_align_t) char bytes[];
};

struct unpacking {
    size_t budget;
    struct slab *slab; // Or NULL.
};

static struct recycler slabs;

static struct slab *slab_new(void) {
    struct slab *slab = RECYCLES ? recycler_take(&slabs, sizeof *slab) : NULL;
    if (!slab) return NULL;
    slab->references = 1;
    slab->used = 0;
    return slab;
}

static void slab_unref(struct slab *slab) {
    if (slab && --slab->references == 0) recycler_give(&slabs, slab, sizeof *slab);
}

static struct part *part_in_slab(struct slab *slab, size_t size) {
    struct part *part = (struct part *)(slab->bytes + slab->used);
    part->slab = slab;
    slab->references++;
    slab->used += roundup(size, alignof(struct part));
    return part;
}

static void *part_new(void *context, size_t size) {
    struct unpacking *unpacking = context;
    struct slab *slab = unpacking->slab;
    size_t whole = sizeof(struct part) + size;
    if (size > unpacking->budget || whole + MALLOC_OVERHEAD > unpacking->budget) return NULL;
    unpacking->budget -= whole + MALLOC_OVERHEAD;
    if (slab && whole <= sizeof slab->bytes - slab->used) return part_in_slab(slab, whole)->bytes;
    struct part *part = malloc(whole);
    if (!part) return NULL;
    part->slab = NULL;
    return part->bytes;
}

static void part_free(void *context, void *bytes) {
    (void)context;
    struct part *part = (struct part *)((char *)bytes - offsetof(struct part, bytes));
    if (part->slab) slab_unref(part->slab);
    else free(part);
}

static void *unpack(const ProtobufCMessageDescriptor *descriptor, const uint8_t *bytes, size_t size,
                    struct unpacking unpacking) {
    ProtobufCAllocator allocator = {part_new, part_free, &unpacking};
    void *message = protobuf_c_message_unpack(descriptor, &allocator, size, bytes);
    slab_unref(unpacking.slab);
    return message;
}

void *message_unpack(const ProtobufCMessageDescriptor *descriptor, const uint8_t *bytes,
                     size_t size) {
    return message_unpack_within(descriptor, bytes, size, CEILING);
}

void *message_unpack_within(const ProtobufCMessageDescriptor *descriptor, const uint8_t *bytes,
                            size_t size, size_t most) {
    if (most > CEILING) most = CEILING;
    size_t budget = size + ALLOWANCE + (size < most / EXPANSION ? size * EXPANSION : most);
    return unpack(descriptor, bytes, size, (struct unpacking){budget, slab_new()});
}

void *message_unpack_trusted(const ProtobufCMessageDescriptor *descriptor, const uint8_t *bytes,
                             size_t size) {
    return unpack(descriptor, bytes, size, (struct unpacking){SIZE_MAX, slab_new()});
}

void message_free(void *message) {
    protobuf_c_message_free_unpacked(message, &(ProtobufCAllocator){.free = part_free});
}

void *message_copy(const ProtobufCMessage *message) {
    uint8_t *bytes = malloc(protobuf_c_message_get_packed_size(message) + 1);
    void *copy = bytes ? unpack(message->descriptor, bytes, protobuf_c_message_pack(message, bytes),
                                (struct unpacking){SIZE_MAX})
                       : NULL;
    free(bytes);
    return copy;
}
