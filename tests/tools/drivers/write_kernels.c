// Writes the kernels that a GPU would get for each template, form of product and tile.
//
// usage: write_kernels GPU FOLDER
#include <stdio.h>

#include "daemon/compiler/codegen/kernel_source.h"
#include "daemon/compiler/compile.h"
#include "daemon/compiler/templates/template_use.h"
#include "daemon/compiler/templates/test_problems.h"
#include "daemon/compiler/templates/tiling.h"
#include "tests/support/targets.h"

#define INTEL(name, features)                                                                      \
    { name, 0, 32, 256, FEATURE_SUBGROUPS | (features), .has_few_registers = true }
#define AMD(name, features)                                                                        \
    { name, 0, 32, 256, FEATURE_SUBGROUPS | (features) }
#define NVIDIA(name, features)                                                                     \
    { name, 0, 128, 1024, AMPERE_FEATURES | FEATURE_DP4A | (features) }

static const struct target gpus[] = {
    INTEL("xe", 0),
    INTEL("arc", FEATURE_XMX_8),
    INTEL("xe-hpc", FEATURE_XMX_16),
    AMD("rdna2", FEATURE_DOT2),
    AMD("rdna3", FEATURE_WMMA_RDNA3),
    AMD("rdna4", FEATURE_WMMA_RDNA4),
    AMD("cdna", FEATURE_MFMA),
    NVIDIA("ampere", 0),
    NVIDIA("hopper", FEATURE_WGMMA),
};

static bool write_source(const char *source, const char *path) {
    struct text text = {0};
    source_expand(&text, source);
    FILE *file = fopen(path, "we");
    bool written = file && fputs(text_string(&text), file) >= 0;
    if (file) written &= !fclose(file);
    if (!written) perror(path);
    text_deinit(&text);
    return written;
}

// The problem gets an activation, since an epilogue needs registers too. A tile that does not fit
// the GPU gives no file.
static bool write_problem(const struct test_problem *problem, const struct compile_options *options,
                          use_set use, int tile, const char *path) {
    struct graph graph = {0};
    struct plan plan = {0};
    tensor result = problem->build(&graph, problem->type);
    if (result->type == CLD_F32) result = multiply(result, unary(ERF, result));
    result->is_result = true;
    bool written = plan_init(&plan, &graph, &(node_list){&result, 1}, options, NULL);
    if (!written) fprintf(stderr, "%s: %s\n", path, graph.error.message);
    for (size_t i = 0; written && i < plan.launches.count; i++) {
        const struct launch *launch = &plan.launches.items[i];
        if (launch->use == use && launch->tile == tile)
            written = write_source(launch->source, path);
    }
    plan_deinit(&plan);
    graph_deinit(&graph);
    return written;
}

static bool write_use(struct template_use use, struct target target, const char *folder) {
    if (!problem_of(use)->build || !use.kernel->file) return true;
    if (!template_is_available(use.kernel, &target)) return true;
    struct arena arena = {0};
    bool written = true;
    for (int tile = 0; tile < (use.kernel->tiling ? use.kernel->tiling->tile_count : 1); tile++) {
        struct compile_options options = options_for_test(use, &tile, &target);
        const char *path =
            arena_format(&arena, "%s/%s, tile %d.cl", folder, use_name(&arena, use), tile);
        written &= write_problem(problem_of(use), &options, use_bit(use), tile, path);
    }
    arena_deinit(&arena);
    return written;
}

static bool write_all(const struct target *gpu, const char *folder) {
    struct arena arena = {0};
    bool written = write_problem(&(struct test_problem){reduction_problem, CLD_F16},
                                 &(struct compile_options){gpu}, 0, 0,
                                 arena_format(&arena, "%s/reduction.cl", folder));
    for (size_t i = 0; i < template_count; i++)
        for (struct template_use use = {templates[i]}; use.form < FORM_COUNT; use.form++)
            written &= write_use(use, *gpu, folder);
    arena_deinit(&arena);
    return written;
}

int main(int argc, char **argv) {
    for (size_t i = 0; argc == 3 && i < LENGTH(gpus); i++)
        if (!strcmp(argv[1], gpus[i].name)) return !write_all(&gpus[i], argv[2]);
    fputs("usage: write_kernels GPU FOLDER\n", stderr);
    return 2;
}
