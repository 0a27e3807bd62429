// Products and convolutions of f16 with sums in f32, by Intel's XMX, AMD's WMMA, MFMA and dot
// products, or plain mixed arithmetic. It is a challenger: see struct tiling.
#include "daemon/compiler/templates/tensor_cores.h"
#include "daemon/compiler/templates/test_problems.h"
#include "daemon/compiler/templates/tiling.h"

struct matrix_instruction {
    feature_set feature;
    const char *file;
    int subgroup_size;
};

// A device gets the first that it has.
static const struct matrix_instruction instructions[] = {
    {FEATURE_XMX_8, "intel/xmx.cl", 8},
    {FEATURE_XMX_16, "intel/xmx.cl", 16},
    {FEATURE_WMMA_RDNA3, "amd/wmma_rdna3.cl", 32},
    {FEATURE_WMMA_RDNA4, "amd/wmma_rdna4.cl", 32},
    {FEATURE_MFMA, "amd/mfma.cl", 64},
    {FEATURE_DOT2, "amd/dot2.cl", 32},
    {0, "gpu/mixed_fma.cl", 32},
};

static const struct matrix_instruction *instruction_of(const struct target *target) {
    const struct matrix_instruction *instruction = instructions;
    while (!has_features(target, instruction->feature)) instruction++;
    return instruction;
}

enum { SUMS_EACH }; // A tile's parameter: the sums of one work-item.

static const struct tile tiles[] = {
    {128, 128, {[SUMS_EACH] = 64}, .least_waves = 1},
    {128, 64, {[SUMS_EACH] = 32}, .least_waves = 1},
    {64, 64, {[SUMS_EACH] = 16}, .least_waves = 1},
    {32, 32, {[SUMS_EACH] = 16}},
};

static bool fits(const struct tile *tile, const struct node *product, const struct target *target) {
    (void)product;
    return has_registers_for(target, tile->parameters[SUMS_EACH]);
}

static const struct tiling tiling = {
    tiles,
    LENGTH(tiles),
    fits,
    .store_cost = 128,
    .trial_type = CLD_F16,
    .trial_transposes_right = true,
};

static bool matches(tensor product, const struct compile_options *options) {
    return suits_16_bits(product, options) && product->type != CLD_BF16 &&
           !is_filter_gradient(product);
}

// A subgroup's block is square, or twice as high as it is wide.
static void launch(struct writer *writer, const struct node *product) {
    const struct matrix_instruction *instruction = instruction_of(writer->planner->target);
    const struct tile *tile = product->matmul.tile;
    int each = tile->parameters[SUMS_EACH], block = each * instruction->subgroup_size;
    int block_width = 1 << __builtin_ctz(block) / 2;
    define_number(writer, "HEIGHT", tile->height);
    define_number(writer, "WIDTH", tile->width);
    define_number(writer, "BLOCK_HEIGHT", block / block_width);
    define_number(writer, "BLOCK_WIDTH", block_width);
    define_number(writer, "SUBGROUP", instruction->subgroup_size);
    TEXT_ADD_ALL(&writer->body, "#include \"", instruction->file, "\"\n");
    launch_tiles(writer, sizes_of(product), tile->height, tile->width,
                 (size_t)tile->height * tile->width / each);
    charge_whole_tiles(writer, product);
}

const struct kernel_template matmul_cooperative_template = {
    .name = "matmul cooperative",
    .file = "gpu/matmul_cooperative.cl",
    .needs = {GPU_ONLY, .group_size = 256},
    .matches = matches,
    .deepest = 1 << 14,
    .tiling = &tiling,
    .narrows = true,
    .arrange = arrange_in_aligned_rows,
    .right_operand = RIGHT_TRANSPOSED,
    .launch = launch,
    .tests = {[FORM_PRODUCT] = {transposed_problem, CLD_F16},
              [FORM_CONVOLUTION] = {convolution_problem, CLD_F16}},
};
