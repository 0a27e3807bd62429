// The functions that a model defines for itself. The daemon never sees them: calls are inlined.
#pragma once

#include "client/onnx/scope.h"

struct function {
    const Onnx__Function *message;
    struct body *body; // Made at the first call.
};

// An attribute, with the scope in which it was written.
struct argument {
    const Onnx__Attribute *attribute; // NULL if the attribute is absent.
    struct body *subgraph;
    struct scope *scope; // The scope whose names the subgraph sees.
};

bool functions_init(struct reader *reader);
void functions_deinit(struct reader *reader);
// The function that a node calls, or NULL if the node is an operator.
struct function *function_called_by(const struct reader *reader, const Onnx__Node *node);

// An attribute of a step, after following its references out through the calls that led here.
struct argument function_resolve(struct scope *scope, const struct step *step, size_t attribute);
// The version of a node's domain, which a function may import for itself. 0 on failure.
uint32_t function_opset(struct reader *reader, const struct scope *scope, const Onnx__Node *node);
