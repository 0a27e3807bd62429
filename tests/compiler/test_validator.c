// The validator, on graphs and groups that are broken on purpose.
#include "daemon/compiler/ir/channels.h"
#include "daemon/compiler/ir/convolve.h"
#include "daemon/compiler/ir/product.h"
#include "daemon/compiler/ir/validator.h"
#include "daemon/compiler/passes/pipeline.h"
#include "tests/support/check.h"
#include "tests/support/targets.h"

// A sound graph with every kind of primitive.
static struct fixture {
    struct graph graph;
    node_list results;
    struct compilation compilation;
    tensor x, sum, choice, view, gather, concat, reduction, product, convolution;
    tensor scan, scatter, merge, suppress;
} it;

static tensor input(cld_type type, struct shape shape) {
    return graph_input(&it.graph, it.graph.node_count, type, shape);
}

static tensor result(tensor x) {
    x->is_result = true;
    LIST_ADD(&it.graph.arena, it.results, x);
    return x;
}

// The node of this primitive from which x is made, by way of first operands.
static tensor find(enum primitive primitive, tensor x) {
    while (x->primitive != primitive) x = x->operands[0];
    return x;
}

static void build(void *context) {
    (void)context;
    static const struct geometry geometry = {2, {3, 3}, {1, 1}, {1, 1}, .positions = {4, 4}};
    it.x = input(CLD_F32, SHAPE(6, 10));
    tensor lines = input(CLD_F32, SHAPE(2, 5, 4)), indices = input(CLD_I64, SHAPE(3));
    it.sum = add(it.x, unary(EXP, it.x));
    it.choice = result(where(less(it.x, it.sum), it.x, it.sum));
    it.view = result(slice(it.sum, 1, 2, 4, 2));
    it.gather = result(gather(it.sum, indices, 0));
    it.concat = result(CONCAT_OF(0, it.x, it.sum));
    it.reduction = result(reduce(ADD, it.sum, AXIS(1)));
    it.product = find(MATMUL, result(matmul(it.sum, input(CLD_F32, SHAPE(10, 7)))));
    it.convolution =
        find(MATMUL, result(convolve(input(CLD_F32, SHAPE(2, 8, 6, 6)),
                                     input(CLD_F32, SHAPE(5, 8, 3, 3)), &geometry, 1)));
    it.scan = result(scan(ADD, lines, 1));
    it.scatter = result(scatter(ADD, lines, input(CLD_I64, lines->shape), lines));
    it.merge = result(argsort(lines, 1, false));
    it.suppress = find(SUPPRESS, result(suppress(lines, input(CLD_BOOL, SHAPE(2, 5)),
                                                 like(lines, 0.5), integer(&it.graph, 3))));
}

static int clean_up(void **state) {
    (void)state;
    graph_deinit(&it.graph);
    it = (struct fixture){0};
    return 0;
}

static void start_afresh(void) {
    static const struct compile_options options = {&cpu, .matmul = CLD_MATMUL_NATIVE};
    clean_up(NULL);
    assert_true(graph_attempt(&it.graph, build, NULL));
    it.compilation = (struct compilation){&it.graph, &it.results, &options};
}

static void start_after_passes(void) {
    start_afresh();
    run_passes(&it.compilation, NULL);
    assert_string_equal(it.graph.error.message, "");
}

static void validate_the_nodes(void *context) {
    (void)context;
    node_list order = graph_order(&it.graph, &it.results);
    validate_nodes(&it.graph, &it.results, &order, "test");
}

static void validate_the_groups(void *context) {
    (void)context;
    validate_groups(&it.graph, &it.results, &it.compilation.groups, "test");
}

#define ASSERT_REFUSED(start, damage, validate, rule)                                              \
    do {                                                                                           \
        start();                                                                                   \
        (void)(damage);                                                                            \
        assert_false(graph_attempt(&it.graph, validate, NULL));                                    \
        assert_int_equal(it.graph.error.status, CLD_INTERNAL);                                     \
        assert_contains(it.graph.error.message, rule);                                             \
    } while (0)

#define BAD_NODE(damage, rule) ASSERT_REFUSED(start_afresh, damage, validate_the_nodes, rule)
#define BAD_LATE_NODE(damage, rule)                                                                \
    ASSERT_REFUSED(start_after_passes, damage, validate_the_nodes, rule)
#define BAD_GROUP(damage, rule)                                                                    \
    ASSERT_REFUSED(start_after_passes, damage, validate_the_groups, rule)

static struct layout *layout_of(tensor view) { return (struct layout *)view->layout; }

static struct sliding_window *window(void) {
    return (struct sliding_window *)it.convolution->matmul.window;
}

TEST(a_sound_graph_passes) {
    start_after_passes();
    assert_true(graph_attempt(&it.graph, validate_the_nodes, NULL));
    assert_true(graph_attempt(&it.graph, validate_the_groups, NULL));
}

TEST(the_passes_stop_at_a_broken_graph_and_name_the_node) {
    start_afresh();
    it.sum->label = "Add \"bias\"";
    it.sum->operand_count = 1;
    assert_false(run_passes(&it.compilation, NULL));
    assert_string_equal(it.graph.error.message, "Add \"bias\": after the pass lower, %4 (add) is "
                                                "invalid: it has the wrong number of operands");
}

TEST(cycles_and_stray_results_are_refused) {
    BAD_NODE(it.sum->operands[1]->operands[0] = it.sum, "an operand does not come before it");
    BAD_NODE(it.sum->operands[0] = it.sum, "an operand does not come before it");
    BAD_NODE(it.view->is_result = false, "a result is missing, listed twice or not marked");
    BAD_NODE(result(it.view), "a result is missing, listed twice or not marked");
}

TEST(wrong_types_are_refused) {
    BAD_NODE(it.x->type = 99, "no tensor can have its type");
    BAD_NODE(it.sum->operands[1] = cast(it.x, CLD_F16), "an operand has the wrong type");
    BAD_NODE(it.choice->operands[0] = it.x, "an operand has the wrong type");
    BAD_NODE(it.sum->primitive = XOR, "it is not defined on its operands' type");
    BAD_NODE(it.sum->primitive = LESS, "its type does not follow from its operands'");
    BAD_NODE(it.sum->stored = CLD_I32, "it is stored in an unsuitable type");
    BAD_NODE(it.choice->stored = CLD_F16, "it is stored in an unsuitable type");
    BAD_NODE(it.x->stored = CLD_F16, "a leaf is stored in another type");
}

TEST(what_varies_is_not_constant) {
    BAD_NODE(it.x->constant = true, "yet is marked constant");
    BAD_NODE(it.sum->constant = true, "yet an operand varies");
}

TEST(wrong_shapes_are_refused) {
    BAD_NODE(it.x->shape.dims[0] = -6, "no tensor can have its type and shape");
    BAD_NODE(it.sum->operands[0] = transpose(it.x), "an operand has another shape");
    BAD_NODE(it.concat->shape.dims[0]++, "its pieces do not add up");
    BAD_NODE(it.concat->axis = 1, "a piece has another type or shape");
    BAD_NODE(it.concat->axis = 2, "it has no such axis");
    BAD_NODE(it.reduction->combine.axes = AXIS(0), "its shape does not follow");
    BAD_NODE(it.reduction->combine.axes = AXIS(2), "one that does not exist");
    BAD_NODE(it.reduction->combine.by = LESS, "an unsuitable primitive");
    BAD_NODE(it.scan->shape.dims[1]++, "its operand has another type or shape");
    BAD_NODE(it.scatter->operands[1] = it.scan, "its indices are not i64");
    BAD_NODE(it.merge->merge.width = 0, "its runs are empty");
    BAD_NODE(it.suppress->operands[0] = it.suppress->operands[2], "the wrong type or shape");
}

TEST(views_and_gathers_stay_inside_their_operands) {
    BAD_NODE(layout_of(it.view)->offset += 2, "it reaches outside its operand");
    BAD_NODE(layout_of(it.view)->strides[1] = -2, "it reaches outside its operand");
    BAD_NODE(layout_of(it.view)->strides[0] = INT64_MAX, "it reaches outside its operand");
    BAD_NODE(it.view->shape.dims[0]--, "its layout has another shape");
    BAD_NODE(it.gather->gather.extent++, "it reaches outside its table");
    BAD_NODE(it.gather->gather.step = -1, "it reaches outside its table");
    BAD_NODE(it.gather->gather.step = INT64_MAX, "it reaches outside its table");
}

TEST(products_agree_with_their_operands) {
    BAD_NODE(it.product->matmul.depth++, "an operand has another depth");
    BAD_NODE(it.product->shape.dims[0]++, "an operand has other batches");
    BAD_NODE(it.product->shape.dims[ROW_AXIS]++, "its left operand has other rows");
    BAD_NODE(it.product->shape.dims[COLUMN_AXIS]++, "its right operand has other columns");
    BAD_NODE(it.product->operands[0] = it.sum, "does not have five axes");
    BAD_NODE(it.product->operand_count = 1, "the wrong number of operands");
    BAD_NODE(window()->positions[0]++, "not the image's windows");
    BAD_NODE(window()->filter_gradient = true, "not the image's windows");
    BAD_NODE(window()->strides[1] = 0, "not positive");
    BAD_NODE(window()->depthwise = true, "its columns are not the image's channels");
    BAD_LATE_NODE(it.product->matmul.depth = 1000, "its right operand is too small");
    BAD_LATE_NODE(it.product->matmul.whole_depth = 1000, "its parts do not cover its depth");
    BAD_LATE_NODE(find(PACK, it.product->operands[1])->panel *= 2, "once packed");
}

static struct group **place_of(tensor stored) {
    struct group **place = it.compilation.groups.items;
    while ((*place)->result != stored) place++;
    return place;
}

static struct group *group_of(tensor stored) { return *place_of(stored); }

static struct term *term_of(tensor stored, enum term_kind kind) {
    struct term **term = group_of(stored)->terms.items;
    while ((*term)->kind != kind) term++;
    return *term;
}

static void swap_groups(tensor a, tensor b) {
    struct group **first = place_of(a), **second = place_of(b), *group = *first;
    *first = *second;
    *second = group;
}

static struct group *product_group(void) {
    struct group **place = it.compilation.groups.items;
    while ((*place)->product != it.product) place++;
    return *place;
}

TEST(groups_stay_inside_their_tensors) {
    BAD_GROUP(term_of(it.view, TERM_LOAD)->access.offset += 2, "reads outside a tensor");
    BAD_GROUP(term_of(it.gather, TERM_POSITION)->access.offset = -1, "reads outside a tensor");
    BAD_GROUP(group_of(it.view)->store.offset++, "its group stores outside it");
    BAD_GROUP(group_of(it.view)->domain.dims[0] = 0, "an empty dimension");
}

TEST(groups_load_only_what_earlier_groups_stored) {
    BAD_GROUP(swap_groups(it.sum, it.view), "not in memory yet");
    BAD_GROUP(swap_groups(it.sum, it.gather), "not in memory yet");
    BAD_GROUP(term_of(it.choice, TERM_COMPUTE)->kind = TERM_LOAD, "not in memory yet");
    BAD_GROUP(it.compilation.groups.count--, "a result is not stored exactly once");
    BAD_GROUP(group_of(it.view)->domain.dims[0]--, "a result is not stored exactly once");
}

TEST(groups_agree_with_their_nodes) {
    BAD_GROUP(term_of(it.sum, TERM_COMPUTE)->kind = TERM_ALIAS, "of the wrong kind for its node");
    BAD_GROUP(term_of(it.sum, TERM_COMPUTE)->operands[0] = NULL, "lacks the term of an operand");
    BAD_GROUP(term_of(it.sum, TERM_LOAD)->index = 0, "is misplaced");
    BAD_GROUP(group_of(it.sum)->root = group_of(it.view)->root, "a term of another group");
    BAD_GROUP(group_of(it.sum)->roles[0] = ROLE_INNER, "reduction that is not there");
    BAD_GROUP(product_group()->roles[0] = ROLE_OUTER, "each sum of its product once");
    BAD_GROUP(product_group()->reduces = true, "both a product and a reduction");
}

int main(void) { return run_tests_between(NULL, clean_up); }
