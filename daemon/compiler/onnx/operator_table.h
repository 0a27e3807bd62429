// The table of operators: a row for each, gathered from the files of their families.
#pragma once

#include "daemon/compiler/onnx/operator_call.h"

enum { OLDEST_OPSET = 1, NEWEST_OPSET = 28 };
enum { MANY = 1 << 16 }; // The most inputs or outputs of a variadic operator.

// The domain of the operators that cld adds to ONNX's.
#define OWN_DOMAIN "cld"
// The domain of ONNX Runtime's "contrib" operators, which its optimiser and quantisers write.
#define CONTRIB_DOMAIN "com.microsoft"

struct operator_info {
    const char *name;
    tensor (*lower)(struct operator_call *call); // Returns the first output.
    int required_inputs, max_inputs, max_outputs;
    // Every attribute of every opset, separated by spaces. Any other is refused at load.
    const char *attributes;
    int variant;        // Handed to `lower` in the call.
    const char *limits; // For the manual: what the specification has and cld does not.
    const char *domain; // NULL for ONNX's default domain.
    // The names of further inputs, after `max_inputs`, which cld lacks. They must be omitted.
    const char *lacking_inputs;
    // Attributes that turn on what cld lacks. They must be omitted, 0 or "NONE".
    const char *lacking_attributes;
    bool differentiates;   // It takes gradients with respect to every input but its first.
    bool takes_containers; // Its inputs may be sequences and empty optionals. See container.h.
};

// Starts a family's rows, which a row of zeros ends. operator_table.c lists the families.
#define OPERATOR_FAMILY(name) const struct operator_info name##_operators[]

// The NULL-ended list of families.
extern const struct operator_info *const operator_families[];
// NULL for an unknown operator.
const struct operator_info *operator_find(const char *domain, const char *name);
