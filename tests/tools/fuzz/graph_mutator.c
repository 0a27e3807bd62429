// Changing the bytes of a graph nearly always breaks its encoding. This changes its fields instead.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/compiler/onnx/operator.h"
#include "proto/types.h"
#include "tests/tools/fuzz/target.h"

struct field {
    const ProtobufCFieldDescriptor *descriptor;
    char *message;
};

struct mutation {
    struct arena arena;
    LIST(struct field) fields;
    unsigned short seed[3];
};

static size_t below(struct mutation *mutation, size_t bound) {
    return (size_t)nrand48(mutation->seed) % bound;
}

#define ONE_OF(type, ...) ((type[]){__VA_ARGS__})[below(mutation, LENGTH(((type[]){__VA_ARGS__})))]

static void *take(void *arena, size_t size) { return arena_allocate(arena, size, 1); }
static void leave(void *arena, void *memory) { (void)arena, (void)memory; }

static bool is_list(struct field field) {
    return field.descriptor->label == PROTOBUF_C_LABEL_REPEATED;
}
static size_t *count_of_items(struct field field) {
    return (size_t *)(field.message + field.descriptor->quantifier_offset);
}
static char **items_of(struct field field) {
    return (char **)(field.message + field.descriptor->offset);
}

static size_t item_size(struct field field) {
    ProtobufCType type = field.descriptor->type;
    return type == PROTOBUF_C_TYPE_UINT32 || type == PROTOBUF_C_TYPE_ENUM ||
                   type == PROTOBUF_C_TYPE_BOOL
               ? 4
               : 8;
}

static void list_fields(struct mutation *mutation, ProtobufCMessage *message) {
    for (size_t i = 0; message && i < message->descriptor->n_fields; i++) {
        struct field field = {&message->descriptor->fields[i], (char *)message};
        bool nests = field.descriptor->type == PROTOBUF_C_TYPE_MESSAGE;
        size_t count = is_list(field) ? *count_of_items(field) : 1;
        for (size_t n = 0; n < count; n++) LIST_ADD(&mutation->arena, mutation->fields, field);
        void **items = (void **)(is_list(field) ? *items_of(field) : (char *)items_of(field));
        for (size_t n = 0; nests && n < count; n++) list_fields(mutation, items[n]);
    }
}

static int64_t some_integer(struct mutation *mutation, int64_t old) {
    if (below(mutation, 4))
        return ONE_OF(int64_t, (int64_t)((uint64_t)old + 1), (int64_t)((uint64_t)old - 1), 0, 1, 2,
                      3, -1, 16);
    return ONE_OF(int64_t, -2, 7, 64, 257, 65537, 1 << 22, INT32_MAX, INT64_C(1) << 32,
                  INT64_C(1) << 38, INT64_MAX, INT64_MIN);
}

static const char *some_operator(struct mutation *mutation) {
    const char *chosen = NULL;
    size_t seen = 0;
    for (const struct operator_info *const *family = operator_families; *family; family++)
        for (const struct operator_info *info = *family; info->name; info++)
            if (below(mutation, ++seen) == 0) chosen = info->name;
    return chosen;
}

static void change_item(struct mutation *mutation, struct field field, void *item) {
    ProtobufCBinaryData *data = item;
    int64_t number = 0;
    switch (field.descriptor->type) {
    case PROTOBUF_C_TYPE_MESSAGE: break;
    case PROTOBUF_C_TYPE_DOUBLE:
        *(double *)item = ONE_OF(double, 0, 0.5, 2, -1, 1e-30, 1e30, INFINITY, NAN);
        break;
    case PROTOBUF_C_TYPE_STRING:
        if (strcmp(field.descriptor->name, "op") == 0)
            *(const char **)item = some_operator(mutation);
        break;
    case PROTOBUF_C_TYPE_BYTES:
        number = some_integer(mutation, 0);
        if (data->len >= sizeof number)
            memcpy(data->data + sizeof number * below(mutation, data->len / sizeof number), &number,
                   sizeof number);
        break;
    default:
        memcpy(&number, item, item_size(field));
        number = some_integer(mutation, number);
        memcpy(item, &number, item_size(field));
    }
}

// A list loses an item, repeats one, or has one changed.
static void change(struct mutation *mutation, struct field field) {
    if (!is_list(field)) {
        change_item(mutation, field, items_of(field));
        return;
    }
    size_t *count = count_of_items(field), size = item_size(field);
    if (!*count) return;
    char *items =
        memcpy(take(&mutation->arena, (*count + 1) * size), *items_of(field), *count * size);
    char *item = items + size * below(mutation, *count);
    *items_of(field) = items;
    switch (below(mutation, 6)) {
    case 0: memmove(item, items + size * --*count, size); break;
    case 1: memcpy(items + size * (*count)++, item, size); break;
    default: change_item(mutation, field, item);
    }
}

static void refit_constants(struct mutation *mutation, const Cld__Graph *graph, size_t limit) {
    for (size_t i = 0, size; graph && i < graph->n_constants; i++) {
        Cld__Constant *constant = graph->constants[i];
        if (!tensor_bytes(constant->type, constant->n_dims, constant->dims, &size) || size > limit)
            continue;
        uint8_t *bytes = take(&mutation->arena, size);
        for (size_t at = 0; at < size && constant->data.len; at++)
            bytes[at] = constant->data.data[at % constant->data.len];
        constant->data = (ProtobufCBinaryData){size, bytes};
    }
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t limit, unsigned seed) {
    struct mutation mutation = {.seed = {0, seed >> 16, seed}};
    Cld__Load *load =
        cld__load__unpack(&(ProtobufCAllocator){take, leave, &mutation.arena}, size, bytes);
    bool by_field = load && below(&mutation, 4);
    if (by_field) {
        list_fields(&mutation, &load->base);
        for (size_t n = 1 + below(&mutation, 3); n--;)
            change(&mutation, mutation.fields.items[below(&mutation, mutation.fields.count)]);
        refit_constants(&mutation, load->graph, limit);
        by_field = cld__load__get_packed_size(load) <= limit;
    }
    size = by_field ? cld__load__pack(load, bytes) : LLVMFuzzerMutate(bytes, size, limit);
    arena_deinit(&mutation.arena);
    return size;
}
