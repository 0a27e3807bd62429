// Gives each product its template.
#include "daemon/compiler/passes/product_walk.h"

static bool select_template(tensor product, const struct compile_options *options) {
    assign_template(product, find_template(product, options), options);
    return true;
}

bool select_templates(struct compilation *compilation) {
    return rewrite_products(compilation, select_template);
}
