// The compiler, with no device and no socket.
#include <math.h>

#include "daemon/compiler/codegen/lifetimes.h"
#include "daemon/compiler/compile.h"
#include "daemon/compiler/ir/channels.h"
#include "daemon/compiler/ir/convolve.h"
#include "daemon/compiler/onnx/operators/normalization.h"
#include "daemon/compiler/transforms/gradient.h"
#include "tests/support/check.h"
#include "tests/support/targets.h"

static const float weights[1024 * 1024];

static struct fixture {
    struct graph graph;
    struct plan plan;
    tensor (*formula)(struct graph *graph);
    node_list results;
    struct text kinds;
} it;

static int clean_up(void **state) {
    (void)state;
    graph_deinit(&it.graph);
    plan_deinit(&it.plan);
    text_deinit(&it.kinds);
    it = (struct fixture){0};
    return 0;
}

static void build(void *context) {
    (void)context;
    tensor result = it.formula(&it.graph);
    result->is_result = true;
    LIST_ADD(&it.graph.arena, it.results, result);
}

// The kind of each launch of a job, or the error.
static const char *launches(tensor (*formula)(struct graph *), const struct target *target,
                            int32_t precision) {
    clean_up(NULL);
    it.formula = formula;
    struct compile_options options = {target, precision, CLD_MATMUL_NATIVE};
    if (!graph_attempt(&it.graph, build, NULL) ||
        !plan_init(&it.plan, &it.graph, &it.results, &options, NULL))
        return it.graph.error.message;
    for (size_t i = 0; i < it.plan.launches.count; i++)
        text_add(&it.kinds, "%s%s", i ? ", " : "", it.plan.launches.items[i].kind);
    return text_string(&it.kinds);
}

static tensor layer(tensor x, size_t index) {
    static const struct digest digest;
    tensor matrix = graph_weight(x->graph, 2 * index, CLD_F32, SHAPE(1024, 1024), weights, &digest);
    tensor bias = graph_weight(x->graph, 2 * index + 1, CLD_F32, SHAPE(1024), weights, &digest);
    return unary(TANH, add(matmul(x, matrix), times(bias, 2)));
}

static tensor two_layers(struct graph *graph) {
    return layer(layer(graph_input(graph, 0, CLD_F32, SHAPE(8, 512, 1024)), 0), 1);
}

TEST(bias_and_activation_join_the_product_and_weights_are_packed_once) {
    assert_string_equal(launches(two_layers, &cpu, 0), "matmul cpu, matmul cpu");
    assert_int_equal(it.plan.setup.count, 4);
}

TEST(operands_are_narrowed_only_when_asked_for) {
    assert_string_equal(launches(two_layers, &ampere, 0), "matmul tiled, matmul tiled");
    assert_string_equal(launches(two_layers, &hopper, 0), "matmul bf16x6, matmul bf16x6");
    assert_string_equal(launches(two_layers, &hopper, CLD_PRECISION_F16),
                        "pack, matmul persistent, matmul persistent");
}

static int64_t queries;
static cld_type element;

static tensor attention(struct graph *graph) {
    tensor q = graph_input(graph, 0, element, SHAPE(12, queries, 64));
    tensor k = graph_input(graph, 1, element, SHAPE(12, 300, 64));
    return matmul(softmax(times(matmul(q, transpose(k)), 0.125), AXIS(2)), k);
}

TEST(attention_is_one_launch) {
    queries = 128, element = CLD_F32;
    assert_string_equal(launches(attention, &cpu, 0), "attention cpu");
    assert_string_equal(launches(attention, &ampere, 0), "attention tf32");
    assert_string_equal(launches(attention, &hopper, 0), "attention split");
    element = CLD_F16;
    assert_string_equal(launches(attention, &cpu, 0), "attention cpu");
    assert_string_equal(launches(attention, &portable_gpu, 0), "attention tiled");
    assert_string_equal(launches(attention, &ampere, 0), "attention mma");
    assert_string_equal(launches(attention, &hopper, 0), "attention wgmma");
    queries = 1;
    assert_string_equal(launches(attention, &cpu, 0), "attention cpu vector");
    assert_string_equal(launches(attention, &portable_gpu, 0), "attention vector");
    assert_string_equal(launches(attention, &hopper, 0), "attention skinny");
    element = CLD_F32;
    assert_string_equal(launches(attention, &hopper, 0), "attention vector");
}

static tensor self_attention(struct graph *graph) {
    tensor x = graph_input(graph, 0, CLD_F32, SHAPE(12, queries, 64));
    return matmul(softmax(matmul(x, transpose(x)), AXIS(2)), x);
}

TEST(the_memory_of_attention_grows_with_its_length) {
    size_t sizes[2];
    for (int i = 0; i < 2; i++) {
        queries = 1 << (15 + i);
        assert_string_equal(launches(self_attention, &portable_gpu, 0), "attention tiled");
        sizes[i] = it.plan.scratch_size;
    }
    assert_true(sizes[1] <= 2 * sizes[0]);
}

static tensor few_rows(struct graph *graph) {
    return layer(graph_input(graph, 0, CLD_F32, SHAPE(queries, 1024)), 0);
}

TEST(few_rows_still_fill_the_device) {
    queries = 1;
    assert_string_equal(launches(few_rows, &hopper, 0), "matmul vector");
    queries = 32;
    assert_string_equal(launches(few_rows, &ampere, 0), "matmul tiled, reduce");
    assert_string_equal(launches(few_rows, &hopper, 0), "matmul bf16x6");
    assert_contains(it.plan.launches.items[0].source, "#define SPLIT 1");
}

static tensor gradient_of_filters(struct graph *graph) {
    tensor x = channels_first(graph_input(graph, 0, element, SHAPE(61, 56, 56, 64)));
    tensor g = channels_first(graph_input(graph, 1, element, SHAPE(61, 56, 56, 64)));
    tensor filters = graph_input(graph, 2, element, SHAPE(64, 64, 3, 3));
    struct geometry geometry = {2};
    for (int i = 0; i < 2; i++) {
        geometry.kernel[i] = 3, geometry.positions[i] = 56;
        geometry.strides[i] = geometry.dilations[i] = geometry.before[i] = 1;
    }
    tensor y = multiply(convolve(x, filters, &geometry, 1), g);
    return unary(COPY, *gradients_of(y, &filters, 1));
}

TEST(the_gradient_of_filters_fills_the_device_and_reads_the_image_where_it_lies) {
    element = CLD_F32;
    assert_string_equal(launches(gradient_of_filters, &hopper, 0), "map, matmul tiled, reduce");
    assert_true(it.plan.launches.items[1].groups >= 132);
    element = CLD_F16;
    assert_string_equal(launches(gradient_of_filters, &hopper, 0), "map, matmul wgmma, reduce");
    assert_true(it.plan.launches.items[1].groups >= 132);
}

static tensor normalized(tensor x, axis_set axes) {
    tensor centered = subtract(x, mean(x, axes));
    return divide(centered, unary(SQRT, plus(mean(square(centered), axes), 1e-5)));
}

static tensor group_norm(struct graph *graph) {
    tensor x = graph_input(graph, 0, CLD_F32, SHAPE(2, 12, 5, 7));
    tensor grouped = normalized(reshape(x, SHAPE(2, 3, 140)), AXIS(2));
    return multiply(reshape(grouped, x->shape), graph_input(graph, 1, CLD_F32, SHAPE(12, 1, 1)));
}

static tensor residual_norm(struct graph *graph) {
    tensor x = graph_input(graph, 0, CLD_F32, SHAPE(7, 1024));
    return normalized(add(x, layer(x, 0)), AXIS(1));
}

TEST(the_reductions_of_a_row_share_a_kernel) {
    assert_string_equal(launches(group_norm, &cpu, 0), "reduce");
    assert_string_equal(launches(residual_norm, &cpu, 0), "matmul cpu, reduce");
}

static tensor norm_and_layer(struct graph *graph) {
    return layer(normalized(graph_input(graph, 0, CLD_F32, SHAPE(queries, 1024)), AXIS(1)), 0);
}

// The product of squeeze-and-excitation, and a narrow layer.
static tensor scaled_channels(struct graph *graph) {
    tensor x = graph_input(graph, 0, CLD_F16, SHAPE(4, queries, 256));
    tensor scaled = multiply(x, graph_input(graph, 1, CLD_F16, SHAPE(4, 1, 256)));
    return matmul(scaled, transpose(graph_input(graph, 2, CLD_F16, SHAPE(64, 256))));
}

TEST(a_product_computes_its_rows_where_that_is_quicker_than_a_launch) {
    queries = 40;
    assert_string_equal(launches(norm_and_layer, &ampere, CLD_PRECISION_F16), "matmul sliced");
    assert_string_equal(launches(scaled_channels, &hopper, CLD_PRECISION_F16), "matmul sliced");
    queries = 4000;
    assert_string_equal(launches(norm_and_layer, &ampere, CLD_PRECISION_F16), "reduce, matmul mma");
    assert_string_equal(launches(scaled_channels, &hopper, CLD_PRECISION_F16), "matmul wgmma");
}

// A residual connection around a layer whose rows are rolled, as in shifted windows.
static tensor rolled_residual(struct graph *graph) {
    tensor x = layer(graph_input(graph, 0, CLD_F32, SHAPE(4096, 1024)), 0);
    tensor order = graph_input(graph, 1, CLD_I64, SHAPE(4096));
    tensor y = layer(gather(normalized(x, AXIS(1)), order, 0), 1);
    tensor sum = add(x, gather(y, order, 0));
    return add(sum, layer(normalized(sum, AXIS(1)), 2));
}

TEST(what_only_moves_or_adds_narrowed_results_is_narrowed_too) {
    launches(rolled_residual, &hopper, CLD_PRECISION_F16);
    assert_true(it.plan.launches.count > 5);
    for (size_t i = 0; i + 1 < it.plan.launches.count; i++)
        assert_contains(it.plan.launches.items[i].source, "#define TYPE_out f16");
}

static tensor many_views(struct graph *graph) {
    tensor x = graph_input(graph, 0, CLD_F32, SHAPE(6, 10));
    tensor transposed = reshape(transpose(unary(EXP, x)), SHAPE(5, 12));
    return unary(ABS, slice(transposed, 0, 4, 3, -2));
}

TEST(views_cost_no_launch) { assert_string_equal(launches(many_views, &cpu, 0), "map"); }

static tensor channel_sums(struct graph *graph) {
    return reduce(ADD, square(graph_input(graph, 0, CLD_F32, SHAPE(64, 56, 56, 64))), AXES(0, 3));
}

TEST(a_sum_over_a_batch_of_images_is_spread_over_the_device) {
    const struct target *targets[] = {&cpu, &hopper};
    for (size_t i = 0; i < LENGTH(targets); i++) {
        assert_string_equal(launches(channel_sums, targets[i], 0), "reduce, reduce");
        assert_true(it.plan.launches.items[0].groups >= (size_t)targets[i]->compute_units);
    }
    const struct launch *totals = &it.plan.launches.items[1];
    assert_int_equal(totals->groups * totals->group_size, 16 * 64); // A team for each vector.
}

static tensor long_chain(struct graph *graph) {
    tensor x = graph_input(graph, 0, CLD_F32, SHAPE(100));
    for (int i = 0; i < 100000; i++) x = unary(SIN, x);
    return x;
}

TEST(a_long_chain_is_cut_into_kernels_that_reuse_memory) {
    launches(long_chain, &cpu, 0);
    assert_in_range(it.plan.launches.count, 100, 1000);
    assert_int_equal(it.plan.scratch_size, 2 * 512);
}

static tensor mismatch(struct graph *graph) {
    graph->label = "MatMul \"fc1\"";
    return matmul(graph_input(graph, 0, CLD_F32, SHAPE(8, 384)),
                  graph_input(graph, 1, CLD_F32, SHAPE(512, 10)));
}

static tensor stray_view(struct graph *graph) {
    return view(graph_input(graph, 0, CLD_F32, SHAPE(4)), (struct layout){SHAPE(3), {INT64_MAX}});
}

static tensor doubles(struct graph *graph) {
    return unary(EXP, graph_input(graph, 0, CLD_F64, SHAPE(4)));
}

TEST(errors_name_their_cause) {
    assert_string_equal(launches(mismatch, &cpu, 0),
                        "MatMul \"fc1\": inner sizes differ, [8,384] x [512,10]");
    assert_contains(launches(stray_view, &cpu, 0), "reach outside");
    assert_string_equal(launches(doubles, &portable_gpu, 0),
                        "f64 needs the extension cl_khr_fp64, which a GPU lacks");
}

static int64_t position(const struct layout *layout, int64_t index) {
    int64_t at = layout->offset;
    for (int i = layout->shape.rank; i-- && layout->shape.dims[i]; index /= layout->shape.dims[i])
        at += index % layout->shape.dims[i] * layout->strides[i];
    return at;
}

static struct layout random_layout(unsigned *seed) {
    struct layout layout = {{1 + rand_r(seed) % 3}, .offset = rand_r(seed) % 30};
    for (int i = 0; i < layout.shape.rank; i++) {
        layout.shape.dims[i] = 1 + rand_r(seed) % 6;
        layout.strides[i] = rand_r(seed) % 19 - 6;
    }
    return layout;
}

TEST(composed_layouts_reach_the_same_elements) {
    unsigned seed = 1, composed = 0;
    for (int trial = 0; trial < 200000; trial++) {
        struct layout walk = random_layout(&seed), inner = random_layout(&seed), both;
        if (!layout_fits(&walk, shape_count(&inner.shape)) || !layout_compose(&walk, &inner, &both))
            continue;
        composed++;
        for (int64_t i = 0; i < shape_count(&walk.shape); i++)
            assert_int_equal(position(&both, i), position(&inner, position(&walk, i)));
    }
    assert_true(composed > 1000);
}

TEST(buffers_alive_together_never_overlap) {
    enum { PERIOD = 8192 };
    struct lifetime all[300];
    unsigned seed = 2;
    size_t sum = 0;
    for (size_t i = 0; i < LENGTH(all); i++) {
        all[i] = (struct lifetime){1 + rand_r(&seed) % 5000, i, i + rand_r(&seed) % 9};
        sum += all[i].size;
    }
    size_t total = place_lifetimes(all, LENGTH(all), PERIOD);
    assert_true(total < sum / 10);
    for (size_t i = 0; i < LENGTH(all); i++) {
        assert_true(all[i].offset + all[i].size <= total);
        assert_true(all[i].offset % PERIOD + all[i].size <= PERIOD);
        for (size_t j = i + 1; j < LENGTH(all) && all[j].first <= all[i].last; j++)
            assert_true(all[i].offset + all[i].size <= all[j].offset ||
                        all[j].offset + all[j].size <= all[i].offset);
    }
}

TEST(every_16_bit_float_survives_the_host) {
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++)
        for (cld_type type = CLD_F16; type <= CLD_BF16; type += CLD_BF16 - CLD_F16) {
            uint16_t back;
            union scalar value = scalar_narrow(type, scalar_read(type, &bits, 0));
            scalar_write(type, value, &back, 0);
            if (!isnan(value.real)) assert_int_equal(back, bits);
        }
}

int main(void) { return run_tests_between(NULL, clean_up); }
