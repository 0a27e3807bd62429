#include "proto/unknown.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "cld.pb-c.h"
#include "cld_kernel.h"

enum {
    EXPLAIN_FLAGS =
        CLD_EXPLAIN_GRAPH | CLD_EXPLAIN_PLAN | CLD_EXPLAIN_KERNELS | CLD_EXPLAIN_BATCHING,
    IMAGE_FLAGS = CLD_IMAGE_INTEGERS | CLD_IMAGE_BGRA,
    SAMPLER_FLAGS = CLD_SAMPLER_NORMALIZED | CLD_SAMPLER_LINEAR | CLD_SAMPLER_BORDER |
                    CLD_SAMPLER_REPEAT | CLD_SAMPLER_MIRROR,
};

// Returns true, so that a search can end in `return describe(...)`.
__attribute__((format(printf, 2, 3))) static bool describe(struct unknown_part *found,
                                                           const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(found->description, sizeof found->description, format, arguments);
    va_end(arguments);
    return true;
}

static bool find_in_flags(uint32_t flags, uint32_t known, const char *field,
                          struct unknown_part *found) {
    uint32_t unknown = flags & ~known;
    return unknown && describe(found, "flag %" PRIu32 " of %s", unknown & -unknown, field);
}

// To the schema a set of flags is a plain number. Blas.flags is not here, because each routine
// refuses the flags that it does not take.
static bool find_flag(const ProtobufCMessage *message, struct unknown_part *found) {
    if (message->descriptor == &cld__prepare__descriptor)
        return find_in_flags(((const Cld__Prepare *)message)->explain, EXPLAIN_FLAGS,
                             "Prepare.explain", found);
    if (message->descriptor != &cld__argument__descriptor) return false;
    const Cld__Argument *argument = (const Cld__Argument *)message;
    bool is_sampler = argument->kind == CLD__ARGUMENT__KIND__KIND_SAMPLER;
    return find_in_flags(argument->flags, is_sampler ? SAMPLER_FLAGS : IMAGE_FLAGS,
                         "Argument.flags", found);
}

// Gives a field's values as an array: of one value unless the field is repeated, and of none if it
// belongs to a oneof whose choice is another field.
static const void *field_values(const ProtobufCMessage *message,
                                const ProtobufCFieldDescriptor *field, size_t *count) {
    const void *member = (const char *)message + field->offset;
    const void *quantifier = (const char *)message + field->quantifier_offset;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        *count = *(const size_t *)quantifier;
        return *(const void *const *)member;
    }
    *count =
        !(field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) || *(const uint32_t *)quantifier == field->id;
    return member;
}

static bool find_in_field(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
                          struct unknown_part *found) {
    size_t count;
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        const ProtobufCMessage *const *children = field_values(message, field, &count);
        for (size_t i = 0; i < count; i++)
            if (children[i] && message_find_unknown(children[i], found)) return true;
    } else if (field->type == PROTOBUF_C_TYPE_ENUM) {
        const int *values = field_values(message, field, &count);
        for (size_t i = 0; i < count; i++)
            if (!protobuf_c_enum_descriptor_get_value(field->descriptor, values[i]))
                return describe(found, "value %d of %s.%s", values[i],
                                message->descriptor->short_name, field->name);
    }
    return false;
}

bool message_find_unknown(const ProtobufCMessage *message, struct unknown_part *found) {
    const ProtobufCMessageDescriptor *type = message->descriptor;
    if (message->n_unknown_fields)
        return describe(found, "field %" PRIu32 " of %s", message->unknown_fields[0].tag,
                        type->short_name);
    for (unsigned i = 0; i < type->n_fields; i++)
        if (find_in_field(message, &type->fields[i], found)) return true;
    return find_flag(message, found);
}
