#include "client/onnx/function.h"

#include <stdlib.h>
#include <string.h>

// Older models import no opsets, and mean opset 1.
enum { FIRST_IR_WITH_OPSETS = 3 };

static const char *plain_domain(const char *domain) {
    return strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

static int compare_functions(const void *left, const void *right) {
    const Onnx__Function *a = ((const struct function *)left)->message;
    const Onnx__Function *b = ((const struct function *)right)->message;
    int order = strcmp(plain_domain(a->domain), plain_domain(b->domain));
    if (!order) order = strcmp(a->name, b->name);
    return order ? order : strcmp(a->overload, b->overload);
}

bool functions_init(struct reader *reader) {
    size_t count = reader->model->n_functions;
    struct function *functions = reader_allocate(reader, count, sizeof *functions);
    if (!functions) return false;
    reader->functions = functions;
    for (size_t i = 0; i < count; i++) functions[i].message = reader->model->functions[i];
    qsort(functions, count, sizeof *functions, compare_functions);
    return true;
}

void functions_deinit(struct reader *reader) {
    for (size_t i = 0; reader->functions && i < reader->model->n_functions; i++)
        body_free(reader->functions[i].body);
    free(reader->functions);
}

struct function *function_called_by(const struct reader *reader, const Onnx__Node *node) {
    Onnx__Function wanted = {.domain = node->domain, .name = node->op, .overload = node->overload};
    return bsearch(&(struct function){&wanted}, reader->functions, reader->model->n_functions,
                   sizeof(struct function), compare_functions);
}

static size_t find_attribute(Onnx__Attribute *const *attributes, size_t count, const char *name) {
    size_t index = 0;
    while (index < count && strcmp(attributes[index]->name, name) != 0) index++;
    return index;
}

struct argument function_resolve(struct scope *scope, const struct step *step, size_t attribute) {
    const Onnx__Attribute *written = step->node->attributes[attribute];
    if (!*written->reference) return (struct argument){written, step->subgraphs[attribute], scope};
    struct argument argument = {0};
    const struct call *call = scope->call;
    if (!call) return argument;

    const Onnx__Node *caller = call->step->node;
    size_t given = find_attribute(caller->attributes, caller->n_attributes, written->reference);
    if (given < caller->n_attributes) argument = function_resolve(call->caller, call->step, given);
    const Onnx__Function *function = call->function;
    size_t fallback = find_attribute(function->defaults, function->n_defaults, written->reference);
    if (!argument.attribute && fallback < function->n_defaults)
        argument.attribute = function->defaults[fallback];
    return argument;
}

static const Onnx__Opset *find_opset(Onnx__Opset *const *opsets, size_t count, const char *domain) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(plain_domain(opsets[i]->domain), domain) == 0) return opsets[i];
    return NULL;
}

uint32_t function_opset(struct reader *reader, const struct scope *scope, const Onnx__Node *node) {
    const char *domain = plain_domain(node->domain);
    const Onnx__Function *function = scope->call ? scope->call->function : NULL;
    const Onnx__Opset *opset =
        function ? find_opset(function->opsets, function->n_opsets, domain) : NULL;
    if (!opset) opset = find_opset(reader->model->opsets, reader->model->n_opsets, domain);
    if (opset && opset->version >= 1 && opset->version <= INT32_MAX)
        return (uint32_t)opset->version;
    // An operator of a foreign domain is passed on, for the daemon to list among those it lacks.
    if (!opset && (*domain || reader->model->ir_version < FIRST_IR_WITH_OPSETS)) return 1;
    if (opset) reader_fail(reader, CLD_INVALID, "the opset of %s has an invalid version", node->op);
    else
        reader_fail(reader, CLD_INVALID, "it imports no opset for %s: the file may be cut off",
                    node->op);
    return 0;
}
