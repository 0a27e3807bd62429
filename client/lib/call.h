// The arguments of kernels and of BLAS.
#pragma once

#include "cld_kernel.h"
#include "client/lib/operands.h"

// The kinds of cld_argument are the protocol's Argument.Kind.
#define ARGUMENT(kind) CLD__ARGUMENT__KIND__KIND_##kind

// An argument's data. A scalar made by cld_int and the like lies in the argument's own `number`.
static inline cld_data argument_data(const cld_argument *argument) {
    bool inside = argument->kind == ARGUMENT(VALUE) && argument->data.place == CLD_PLACE_NONE &&
                  argument->data.type;
    return inside ? cld_host(argument->data.type, CLD_SCALAR, &argument->number) : argument->data;
}

// Appends the argument to a repeated field of a request. Error messages call it `name`.
bool arguments_add(struct operands *operands, const char *name, const cld_argument *argument,
                   Cld__Argument ***field, size_t *count);

// How many sizes Call.local gets: the range's rank, or 0 if the driver is to choose.
size_t range_local_rank(const cld_range *range);
