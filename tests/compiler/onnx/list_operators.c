// Prints docs/reference/operators.md from the operator table.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/compiler/onnx/operator.h"

static const char introduction[] =
    "# Operators\n\n"
    "cld runs these %zu operators of ONNX's default domain, in opsets %d to %d, as ONNX specifies\n"
    "them. Elements can be bool, 8 to 64-bit integers, f16, bf16, f32 or f64, or of a\n"
    "[storage type](onnx.md#storage-types). Strings and complex numbers are refused at load, and "
    "so\n"
    "is any operator or attribute that is not listed.\n\n"
    "Other pages give [cld's answers where ONNX leaves a choice](onnx.md), and the operators of\n"
    "the domain `cld`, for [gradients](training.md#gradients) and for\n"
    "[a client's own kernels](protocol.md#a-clients-own-kernels).\n\n"
    "This page is generated from the operator table. After `./dev test` has built the generator:\n"
    "\n```\nbuild/plain/tests/bin/list_operators > docs/reference/operators.md\n```\n\n"
    "| Operator | Attributes, of all opsets | Limits |\n|---|---|---|\n";

static const char contrib_introduction[] =
    "\n## The domain `com.microsoft`\n\n"
    "cld also runs these %zu of ONNX Runtime's own operators, which its optimiser and quantisers\n"
    "write. A node is refused at load if it has an input that cld lacks, or sets an attribute "
    "that\n"
    "cld lacks to anything but 0 or `NONE`. See [how they "
    "compute](onnx.md#optimised-and-quantised-models).\n\n"
    "| Operator | Attributes | Attributes that cld lacks | Inputs that cld lacks | Limits |\n"
    "|---|---|---|---|---|\n";

typedef LIST(struct operator_info) operator_list;

static int by_name(const void *a, const void *b) {
    return strcmp(((const struct operator_info *)a)->name, ((const struct operator_info *)b)->name);
}

// The operators of a domain, by name. NULL is the default domain.
static operator_list operators_of(struct arena *arena, const char *domain) {
    operator_list all = {0};
    for (const struct operator_info *const *family = operator_families; *family; family++)
        for (const struct operator_info *info = *family; info->name; info++)
            if (domain && info->domain ? !strcmp(info->domain, domain) : domain == info->domain)
                LIST_ADD(arena, all, *info);
    if (!all.items) exit(EXIT_FAILURE);
    qsort(all.items, all.count, sizeof *all.items, by_name);
    return all;
}

static const char *or_empty(const char *text) { return text ? text : ""; }

int main(void) {
    struct arena arena = {0};
    operator_list all = operators_of(&arena, NULL);
    printf(introduction, all.count, OLDEST_OPSET, NEWEST_OPSET);
    for (const struct operator_info *info = all.items; info < all.items + all.count; info++)
        printf("| %s | %s | %s |\n", info->name, or_empty(info->attributes),
               or_empty(info->limits));

    all = operators_of(&arena, CONTRIB_DOMAIN);
    printf(contrib_introduction, all.count);
    for (const struct operator_info *info = all.items; info < all.items + all.count; info++)
        printf("| %s | %s | %s | %s | %s |\n", info->name, or_empty(info->attributes),
               or_empty(info->lacking_attributes), or_empty(info->lacking_inputs),
               or_empty(info->limits));
    arena_deinit(&arena);
    return EXIT_SUCCESS;
}
