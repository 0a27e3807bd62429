// The arguments of kernels and of BLAS.
#pragma once

#include "cld_kernel.h"
#include "client/lib/operands.h"

// A cld_argument's kind is that of the protocol.
#define ARGUMENT(kind) CLD__ARGUMENT__KIND__KIND_##kind

// A scalar that is kept in the argument itself, since it has no other place.
static inline cld_data argument_data(const cld_argument *argument) {
    bool inside = argument->kind == ARGUMENT(VALUE) && argument->data.place == CLD_PLACE_NONE &&
                  argument->data.type;
    return inside ? cld_host(argument->data.type, CLD_SCALAR, &argument->number) : argument->data;
}

// Appends to a repeated field. Messages call it `name`.
bool arguments_add(struct operands *operands, const char *name, const cld_argument *argument,
                   Cld__Argument ***field, size_t *count);

// The number of its sizes that the protocol's `local` has.
size_t range_local_rank(const cld_range *range);
