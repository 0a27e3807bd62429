// What every row of the table of templates, and of the table of passes, must hold to.
#include "daemon/compiler/compile.h"
#include "daemon/compiler/ir/printer.h"
#include "daemon/compiler/ir/softmax.h"
#include "daemon/compiler/templates/template_use.h"
#include "daemon/compiler/templates/test_problems.h"
#include "daemon/compiler/templates/tiling.h"
#include "daemon/compiler/templates/tuning.h"
#include "kernels/files.h"
#include "tests/support/check.h"
#include "tests/support/targets.h"

static const struct target *const targets[] = {&cpu, &vnni_cpu, &portable_gpu, &ampere, &hopper};

static struct fixture {
    struct graph graph;
    node_list results;
    struct plan plan;
    struct text text, earlier_text;
} it;

static int clean_up(void **state) {
    (void)state;
    graph_deinit(&it.graph);
    plan_deinit(&it.plan);
    text_deinit(&it.text);
    text_deinit(&it.earlier_text);
    it = (struct fixture){0};
    return 0;
}

static void set_result(tensor result) {
    result->is_result = true;
    LIST_ADD(&it.graph.arena, it.results, result);
}

static void build_problem(const struct test_problem *problem) {
    clean_up(NULL);
    set_result(problem->build(&it.graph, problem->type));
}

static void plan(const struct compile_options *options, const struct listing *listing) {
    plan_init(&it.plan, &it.graph, &it.results, options, listing);
    assert_string_equal(it.graph.error.message, "");
}

// The first launch of the plan that uses the template, or NULL.
static const struct launch *launch_of(const struct kernel_template *kernel) {
    for (size_t i = 0; i < it.plan.launches.count; i++)
        if (!strcmp(it.plan.launches.items[i].kind, kernel->name))
            return &it.plan.launches.items[i];
    return NULL;
}

// Templates

TEST(each_template_has_its_own_name_and_a_file_that_exists) {
    for (size_t i = 0; i < template_count; i++) {
        for (size_t j = 0; j < i; j++)
            assert_string_not_equal(templates[i]->name, templates[j]->name);
        if (!templates[i]->file) continue;
        const struct kernel_file *file = kernel_files;
        while (file->name && strcmp(file->name, templates[i]->file) != 0) file++;
        assert_non_null(file->name);
    }
}

static use_set all_uses(void) {
    use_set uses = 0;
    for (size_t i = 0; i < template_count; i++)
        for (struct template_use use = {templates[i]}; use.form < FORM_COUNT; use.form++)
            if (problem_of(use)->build) uses |= use_bit(use);
    return uses;
}

static use_set planned_uses(void) {
    use_set uses = 0, by_tile[MOST_TILES] = {0};
    find_uses(&it.plan, by_tile);
    for (int tile = 0; tile < MOST_TILES; tile++) uses |= by_tile[tile];
    return uses;
}

// Otherwise the self-test would pass a template that it never ran, or blame one for another.
TEST(a_test_problem_gets_its_template_and_no_other) {
    use_set uses = all_uses();
    for (struct template_use use; next_use(&uses, &use);) {
        int reached = 0;
        for (size_t t = 0; t < LENGTH(targets); t++) {
            struct target target = *targets[t];
            if (!template_is_available(use.kernel, &target)) continue;
            reached++;
            int tile_count = use.kernel->tiling ? use.kernel->tiling->tile_count : 1;
            assert_true(tile_count <= MOST_TILES);
            for (int tile = 0; tile < tile_count; tile++) {
                struct compile_options options = options_for_test(use, &tile, &target);
                build_problem(problem_of(use));
                plan(&options, NULL);
                assert_int_equal(planned_uses(), use_bit(use));
                for (size_t i = 0; i < it.plan.launches.count; i++)
                    if (it.plan.launches.items[i].use)
                        assert_int_equal(it.plan.launches.items[i].tile, tile);
                assert_int_equal(it.plan.results.items[0].type, CLD_F32);
            }
        }
        assert_true(reached);
    }
}

TEST(rejected_templates_give_way_down_to_the_plain_loop_and_then_to_an_error) {
    use_set uses = all_uses();
    for (struct template_use use; next_use(&uses, &use);)
        for (size_t t = 0; t < LENGTH(targets); t++) {
            struct target target = *targets[t];
            struct compile_options options = {&target, CLD_PRECISION_F16};
            bool was_plain = false;
            for (build_problem(problem_of(use));
                 plan_init(&it.plan, &it.graph, &it.results, &options, NULL);
                 build_problem(problem_of(use))) {
                assert_true(planned_uses() && !(planned_uses() & target.rejected));
                was_plain = launch_of(templates[template_count - 1]);
                target.rejected |= planned_uses();
            }
            assert_true(was_plain);
            assert_contains(it.graph.error.message, "fails its self-test");
        }
}

TEST(the_problem_of_reductions_uses_shuffles_and_several_subgroups) {
    build_problem(&(struct test_problem){reduction_problem, CLD_F16});
    plan(&(struct compile_options){&hopper}, NULL);
    assert_int_equal(it.plan.launches.count, 2);
    assert_contains(it.plan.launches.items[0].source, "#define SHUFFLES 1");
    assert_contains(it.plan.launches.items[0].source, "COMBINE_ACROSS");
    assert_true(it.plan.launches.items[0].group_size > 32);
}

struct forced_choice {
    struct product_kind kind;
    int choice;
};

static int force_choice(void *context, const struct product_kind *kind) {
    const struct forced_choice *forced = context;
    assert_true(product_kind_equal(kind, &forced->kind));
    return forced->choice;
}

// Plans the tuner's trial of one choice.
static void plan_trial(const struct target *target, struct forced_choice forced) {
    clean_up(NULL);
    set_result(trial_product(&it.graph, &forced.kind));
    plan(&(struct compile_options){target, CLD_PRECISION_EXACT, CLD_MATMUL_AUTO, force_choice,
                                   &forced},
         NULL);
}

// The target, without the templates for int8 products that it would prefer to `kernel`.
static struct target preferring(const struct kernel_template *kernel, struct target target) {
    for (size_t i = 0; templates[i] != kernel; i++)
        if (templates[i]->operands == INT8_OPERANDS)
            target.rejected |= use_bit((struct template_use){templates[i], FORM_PRODUCT});
    return target;
}

static void try_each_rival(const struct kernel_template *kernel, const struct target *device) {
    const struct target own = preferring(kernel, *device), *target = &own;
    cld_type type = kernel->tiling->trial_type ? kernel->tiling->trial_type : CLD_F32;
    struct product_kind kind = {kernel, type, {1, 512, 1024, 256}, kernel->tiling->challenger};
    for (int choice = CHOICE_CLBLAST; choice <= last_choice(&kind); choice++) {
        if (!is_rival(&kind, choice)) continue;
        plan_trial(target, (struct forced_choice){kind, choice});
        const struct tile *tile = chosen_tile(kernel, choice);
        if (tile)
            assert_int_equal(
                launch_of(is_challenge(kernel, choice) ? kind.challenger : kernel)->groups,
                tiles_in(kind.sizes, tile->height, tile->width));
        else assert_non_null(it.plan.launches.items[0].library);
    }
    plan_trial(target, (struct forced_choice){kind, last_choice(&kind) + 1});
    assert_non_null(launch_of(kernel));
}

// A template is tuned only where those before it in the table have given way.
TEST(a_trial_runs_what_the_tuner_chose) {
    for (size_t t = 0; t < LENGTH(targets); t++) {
        struct target target = *targets[t];
        for (size_t i = 0; i < template_count; i++) {
            if (templates[i]->tiling && !templates[i]->tiling->estimate &&
                template_is_available(templates[i], &target))
                try_each_rival(templates[i], &target);
            if (templates[i]->file)
                target.rejected |= use_bit((struct template_use){templates[i], FORM_PRODUCT});
        }
    }
}

static const struct launch *large_product(int64_t rows, int64_t depth, int64_t columns) {
    clean_up(NULL);
    tensor weights = graph_input(&it.graph, 1, CLD_F16, SHAPE(columns, depth));
    set_result(matmul(graph_input(&it.graph, 0, CLD_F16, SHAPE(rows, depth)), transpose(weights)));
    plan(&(struct compile_options){&hopper}, NULL);
    return &it.plan.launches.items[0];
}

TEST(large_products_get_the_tile_that_fills_whole_waves) {
    assert_contains(large_product(6304, 3072, 768)->source, "HEIGHT 192\n#define WIDTH 192");
    assert_contains(large_product(4096, 3072, 768)->source, "HEIGHT 128\n#define WIDTH 192");
    assert_contains(large_product(4096, 4096, 4096)->source, "HEIGHT 128\n#define WIDTH 256");
    assert_string_equal(large_product(20000, 4096, 64)->kind, "matmul persistent");
    assert_string_not_equal(large_product(20000, 4096, 56)->kind, "matmul persistent");
}

// Passes

static tensor spelled_out_attention(struct graph *graph, cld_type type) {
    tensor queries = graph_input(graph, 0, type, SHAPE(200, 56));
    tensor keys = graph_input(graph, 1, type, SHAPE(136, 56));
    return matmul(softmax(matmul(queries, transpose(keys)), AXIS(1)), keys);
}

static const char *listing_after(const char *name) {
    clean_up(NULL);
    set_result(unary(NEGATE, spelled_out_attention(&it.graph, CLD_F32)));
    plan(&(struct compile_options){&cpu},
         &(struct listing){&it.text, name ? find_pass(name) : NULL});
    return text_string(&it.text);
}

static int occurrences(const char *text, const char *part) {
    int count = 0;
    for (; (text = strstr(text, part)); text++) count++;
    return count;
}

TEST(each_pass_is_found_by_its_name_and_can_be_printed_after) {
    for (size_t i = 0; i < pass_count; i++) {
        assert_ptr_equal(find_pass(passes[i].name), &passes[i]);
        assert_contains(listing_after(passes[i].name), "(result)");
        assert_int_equal(starts_with(text_string(&it.text), "Group 0"), passes[i].level == GROUPS);
    }
    assert_null(find_pass("nonsense"));
}

TEST(a_listing_shows_the_work_of_the_passes_so_far) {
    assert_int_equal(occurrences(listing_after("check-types"), "= matmul"), 2);
    assert_int_equal(occurrences(listing_after("fuse-attention"), "= matmul"), 0);
    assert_int_equal(occurrences(listing_after(NULL), "= attention"), 1);
    assert_contains(listing_after("fuse"), "over 200 row, 56 column: store t0 from 0 by 56 1\n");
}

static void print_both_levels(struct text *text, struct compilation *compilation) {
    text_deinit(text);
    compilation->order = graph_order(&it.graph, &it.results);
    print_nodes(text, &compilation->order);
    print_groups(text, &compilation->groups);
}

static void run_passes_one_by_one(void *context) {
    struct compilation *compilation = context;
    for (size_t i = 0; i < pass_count; i++) {
        print_both_levels(&it.earlier_text, compilation);
        if (passes[i].run(compilation)) continue;
        print_both_levels(&it.text, compilation);
        assert_string_equal(text_string(&it.text), text_string(&it.earlier_text));
    }
}

// Otherwise its work would not be validated.
TEST(a_pass_that_reports_no_change_has_made_none) {
    use_set uses = all_uses();
    for (struct template_use use; next_use(&uses, &use);)
        for (size_t t = 0; t < LENGTH(targets); t++) {
            build_problem(problem_of(use));
            struct compile_options options = {targets[t], CLD_PRECISION_F16};
            assert_true(graph_attempt(&it.graph, run_passes_one_by_one,
                                      &(struct compilation){&it.graph, &it.results, &options}));
        }
}

int main(void) { return run_tests_between(NULL, clean_up); }
