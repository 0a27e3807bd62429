#include "daemon/compiler/passes/pipeline.h"

#include "daemon/compiler/ir/printer.h"
#include "daemon/compiler/ir/validator.h"

#define PASS_ROW(name, function, level, summary) {name, function, level, summary},
const struct pass passes[] = {PASS_TABLE(PASS_ROW)};
const size_t pass_count = LENGTH(passes);

const struct pass *find_pass(const char *name) {
    for (const struct pass *pass = passes; pass < passes + pass_count; pass++)
        if (!strcmp(pass->name, name)) return pass;
    return NULL;
}

// Lowering runs the transforms itself, since a gradient is an operator whose result later operators
// read. This pass only lets their work be validated and printed like any other's.
bool accept_lowered_graph(struct compilation *compilation) {
    (void)compilation;
    return true;
}

static bool is_listed(const struct listing *listing, const struct pass *pass) {
    if (!listing) return false;
    return listing->after ? pass == listing->after
                          : pass->level == NODES && pass[1].level == GROUPS;
}

static void print(struct text *text, const struct compilation *compilation, enum ir_level level) {
    if (level == NODES) print_nodes(text, &compilation->order);
    else print_groups(text, &compilation->groups);
}

static void validate(const struct compilation *compilation, const struct pass *pass) {
    struct graph *graph = compilation->graph;
    if (pass->level == NODES)
        validate_nodes(graph, compilation->results, &compilation->order, pass->name);
    else validate_groups(graph, compilation->results, &compilation->groups, pass->name);
}

static bool ends_its_level(const struct pass *pass) {
    return pass + 1 == passes + pass_count || pass[1].level != pass->level;
}

struct pipeline_run {
    struct compilation *compilation;
    const struct listing *listing;
};

static void run_each_pass(void *context) {
    const struct pipeline_run *run = context;
    struct compilation *compilation = run->compilation;
    for (const struct pass *pass = passes; pass < passes + pass_count; pass++) {
        bool changed = pass->run(compilation);
        if (changed && pass->level == NODES)
            compilation->order = graph_order(compilation->graph, compilation->results);
        if (compilation->options->is_further_size ? ends_its_level(pass) : changed)
            validate(compilation, pass);
        if (is_listed(run->listing, pass)) print(run->listing->text, compilation, pass->level);
    }
}

bool run_passes(struct compilation *compilation, const struct listing *listing) {
    return graph_attempt(compilation->graph, run_each_pass,
                         &(struct pipeline_run){compilation, listing});
}
