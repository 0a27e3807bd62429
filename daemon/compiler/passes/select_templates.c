// Gives each product its template. Attention goes first, in a pass of its own: its template does
// away with the product that makes its scores, which must not have been packed or cut by then.
#include "daemon/compiler/passes/product_walk.h"

static bool select_if_attention(tensor product, const struct compile_options *options) {
    const struct kernel_template *kernel = find_template(product, options);
    if (kernel->fuses_attention) assign_template(product, kernel, options);
    return kernel->fuses_attention;
}

bool fuse_attention(struct compilation *compilation) {
    return rewrite_products(compilation, select_if_attention);
}

static bool select_template(tensor product, const struct compile_options *options) {
    assign_template(product, find_template(product, options), options);
    return true;
}

bool select_templates(struct compilation *compilation) {
    return rewrite_products(compilation, select_template);
}
