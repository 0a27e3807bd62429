#include "daemon/compiler/passes/products.h"

#include <math.h>

#include "daemon/compiler/passes/attention_pattern.h"
#include "daemon/compiler/passes/deep_products.h"
#include "daemon/compiler/passes/filter_gradients.h"
#include "daemon/compiler/passes/pipeline.h"
#include "daemon/compiler/passes/tiles.h"

int64_t batch_count(const struct node *x) {
    return shape_count_over(&x->shape, AXES(0, BATCH_AXES));
}

struct product_sizes sizes_of(const struct node *product) {
    return (struct product_sizes){batch_count(product), product->shape.dims[ROW_AXIS],
                                  product->shape.dims[COLUMN_AXIS], product->matmul.depth};
}

double flops_of(struct product_sizes sizes) {
    return 2.0 * (double)(sizes.batches * sizes.rows * sizes.columns) * (double)sizes.depth;
}

bool batch_stride(const struct layout *operand, int64_t *stride) {
    struct layout batches = *operand;
    batches.shape.rank = BATCH_AXES;
    batches = layout_simplify(&batches);
    *stride = batches.strides[0];
    return batches.shape.rank <= 1 && *stride >= 0;
}

bool is_aligned(const struct layout *operand, int along, int64_t count) {
    int64_t misfit = operand->shape.dims[along] | operand->offset;
    for (int i = 0; i < operand->shape.rank; i++)
        if (i != along && operand->shape.dims[i] > 1) misfit |= operand->strides[i];
    return operand->strides[along] == 1 && misfit % count == 0;
}

tensor with_aligned_channels(tensor image, int64_t run) {
    struct layout layout;
    memory_of(image, &layout);
    if (is_aligned(&layout, COLUMN_AXIS, run)) return image;
    int64_t channels = size_of(image, COLUMN_AXIS);
    const int64_t before[5] = {0}, after[5] = {[COLUMN_AXIS] = ROUND_UP(channels, run) - channels};
    return unary(COPY, pad(image, before, after, like(image, 0)));
}

static void align_channels(tensor product, int64_t run) {
    tensor image = product->operands[0], aligned = with_aligned_channels(image, run);
    if (aligned == image) return;
    int64_t channels = size_of(image, COLUMN_AXIS);
    tensor filters = split_axis(product->operands[1], ROW_AXIS, channels);
    const int64_t before[6] = {0},
                  after[6] = {[COLUMN_AXIS] = size_of(aligned, COLUMN_AXIS) - channels};
    product->operands[0] = aligned;
    product->operands[1] =
        merge_axes(pad(filters, before, after, like(filters, 0)), ROW_AXIS, ROW_AXIS + 2);
    product->matmul.depth = size_of(product->operands[1], ROW_AXIS);
}

tensor resized_product(tensor product, int axis, int64_t size) {
    struct node draft = {.primitive = MATMUL,
                         product->type,
                         .shape = product->shape,
                         OPERANDS(product->operands[0], product->operands[1]),
                         .matmul = product->matmul};
    draft.shape.dims[axis] = size;
    return graph_add(product->graph, &draft);
}

tensor sum_of_parts(tensor parts) { return cast(reduce(ADD, widen(parts), AXIS(0)), parts->type); }

static void add_operand(tensor product, tensor operand) {
    tensor *operands = ARENA_NEW(&product->graph->arena, tensor, product->operand_count + 1);
    for (size_t i = 0; i < product->operand_count; i++) operands[i] = product->operands[i];
    operands[product->operand_count++] = operand;
    product->operands = operands;
}

// Matrices that the batch repeats are packed once.
static tensor packed(tensor x, cld_type type, int64_t panel, int64_t lines, int64_t length) {
    struct layout layout;
    tensor memory = memory_of(x, &layout);
    for (int i = 0; i < BATCH_AXES; i++)
        if (layout.strides[i] == 0) layout.shape.dims[i] = 1;
    struct node draft = {.primitive = PACK,
                         type,
                         .shape = layout.shape,
                         OPERANDS(view(memory, layout)),
                         .panel = panel};
    struct shape shape = x->shape;
    draft.shape.dims[ROW_AXIS] = shape.dims[ROW_AXIS] = lines;
    draft.shape.dims[COLUMN_AXIS] = shape.dims[COLUMN_AXIS] = length;
    return broadcast(graph_add(x->graph, &draft), shape);
}

// Depthwise convolution

static bool is_depthwise(tensor product, const struct compile_options *options) {
    (void)options;
    return product->matmul.window && product->matmul.window->depthwise;
}

static void arrange_for_depthwise(tensor product, const struct compile_options *options) {
    bool in_fours = !options->target->vector_bytes && size_of(product, COLUMN_AXIS) % 4 == 0;
    for (int i = 0; i < 2; i++) {
        struct layout layout;
        memory_of(product->operands[i], &layout);
        if (!is_aligned(&layout, COLUMN_AXIS, in_fours ? 4 : 1))
            product->operands[i] = unary(COPY, product->operands[i]);
    }
}

// CPU

// The kernels read such an operand a number at a time. Decoding f16 so takes several times as long
// as the product. bf16 is quick to decode, and is worth a pass of its own only if it is read often.
static void widen_beforehand(tensor product, size_t operand) {
    enum { MANY_FLOPS_EACH = 128 };
    tensor x = product->operands[operand];
    bool is_reused = flops_of(sizes_of(product)) >= MANY_FLOPS_EACH * (double)count_of(x);
    if (x->type == CLD_F16 || (x->type == CLD_BF16 && is_reused))
        product->operands[operand] = broadcast(widen(without_repeats(x)), x->shape);
}

static void arrange_for_cpu(tensor product, const struct compile_options *options) {
    widen_beforehand(product, 0);
    if (product->matmul.window) {
        // The few channels of a photo are not worth bringing together.
        enum { FEW_CHANNELS = 4 };
        struct layout image;
        memory_of(product->operands[0], &image);
        int64_t channels = image.shape.dims[COLUMN_AXIS], stride = image.strides[COLUMN_AXIS];
        if (channels > FEW_CHANNELS || stride < 0) {
            align_channels(product, 1);
            stride = 1;
        }
        // A tap that falls in the padding reads a pixel of zeros instead.
        struct shape pixel = SHAPE((channels - 1) * stride + 1);
        add_operand(product, unary(COPY, broadcast(like(product->operands[0], 0), pixel)));
    }
    cld_type type = type_widened(product->type);
    int64_t lanes = MIN(options->target->vector_bytes / (int64_t)type_size(type), 16);
    int64_t columns = size_of(product, COLUMN_AXIS);
    // With 16 registers, a tile three vectors wide leaves none spare, and LLVM then spills sums.
    int64_t vectors = options->target->vector_bytes >= 64 ? 4 : 2;
    int64_t panel = lanes * (columns <= 2 * lanes ? 2 : vectors);
    product->operands[1] = packed(product->operands[1], type, panel, CEIL_DIV(columns, panel),
                                  product->matmul.depth * panel);
}

static bool suits_cpu(tensor product, const struct compile_options *options) {
    (void)product;
    return options->target->vector_bytes;
}

// Tensor cores

static bool suits_mma(tensor product, const struct compile_options *options) {
    bool narrowed = product->type == CLD_F32 && options->precision == CLD_PRECISION_F16;
    return options->target->nvidia_capability >= 80 &&
           (narrowed || type_widened(product->type) != product->type);
}

static bool suits_wgmma(tensor product, const struct compile_options *options) {
    return suits_mma(product, options) && options->target->nvidia_capability == 90;
}

static cld_type operand_type(tensor product) {
    return product->type == CLD_BF16 ? CLD_BF16 : CLD_F16;
}

// A value that is computed in a layout that suits is stored in 16 bits to begin with, for all its
// readers.
static bool narrow_in_place(tensor x, int along, cld_type type) {
    struct layout layout;
    tensor memory = memory_of(x, &layout);
    bool computed = memory->primitive >= COPY && memory->primitive <= MATMUL && !memory->is_result;
    if (!is_aligned(&layout, along, 8) || (memory->stored != type && !computed)) return false;
    memory->stored = type;
    return true;
}

// The kernels copy 16 bytes at a time along the rows.
static tensor in_aligned_rows(tensor x, cld_type type) {
    if (narrow_in_place(x, COLUMN_AXIS, type)) return x;
    return packed(x, type, 0, size_of(x, ROW_AXIS), ROUND_UP(size_of(x, COLUMN_AXIS), 8));
}

static void arrange_for_tensor_cores(tensor product, const struct compile_options *options) {
    (void)options;
    if (product->matmul.window) align_channels(product, 8);
    cld_type type = operand_type(product);
    product->operands[1] = transpose(product->operands[1]);
    for (int i = 0; i < 2; i++) {
        // wgmma can read a matrix across as well, which spares a job the packing.
        tensor x = product->operands[i];
        bool as_it_lies = product->matmul.kernel == MATMUL_WGMMA && !x->constant &&
                          (i || !product->matmul.window) && narrow_in_place(x, ROW_AXIS, type);
        if (!as_it_lies) product->operands[i] = in_aligned_rows(x, type);
    }
}

bool left_runs_across(const struct node *product) {
    if (product->matmul.window) return is_filter_gradient(product);
    struct layout a;
    memory_of(product->operands[0], &a);
    return is_aligned(&a, ROW_AXIS, 8);
}

// Few rows

static bool has_few_rows(tensor product, const struct compile_options *options) {
    const struct target *target = options->target;
    return !target->vector_bytes && target->max_group_size >= VECTOR_KERNEL_ITEMS &&
           !product->matmul.window &&
           size_of(product, ROW_AXIS) <= (suits_mma(product, options) ? 1 : 4);
}

// Weights are packed as for the tensor cores, so a prompt and the tokens after it share one copy.
static void arrange_for_vector(tensor product, const struct compile_options *options) {
    tensor b = product->operands[1];
    if (b->constant && suits_mma(product, options))
        product->operands[1] = transpose(in_aligned_rows(transpose(b), operand_type(product)));
}

// Attention

static bool is_attention(tensor product, struct attention *found) {
    enum { WIDEST_HEAD = 128 };
    return size_of(product, COLUMN_AXIS) <= WIDEST_HEAD && find_attention(product, found) &&
           size_of(found->queries, COLUMN_AXIS) <= WIDEST_HEAD;
}

static bool suits_attention_mma(tensor product, const struct compile_options *options) {
    return suits_mma(product, options) && is_attention(product, &(struct attention){0});
}

static bool suits_attention_cpu(tensor product, const struct compile_options *options) {
    return suits_cpu(product, options) && type_widened(product->type) == CLD_F32 &&
           is_attention(product, &(struct attention){0});
}

static bool has_aligned_rows(tensor x) {
    struct layout layout;
    memory_of(x, &layout);
    return is_aligned(&layout, COLUMN_AXIS, 4);
}

static bool suits_attention_vector(tensor product, const struct compile_options *options) {
    struct attention found;
    return has_few_rows(product, options) && type_widened(product->type) == CLD_F32 &&
           is_attention(product, &found) && has_aligned_rows(found.queries) &&
           has_aligned_rows(found.keys) && has_aligned_rows(product->operands[1]);
}

static void arrange_for_attention(tensor product, const struct compile_options *options) {
    (void)options;
    struct attention found;
    find_attention(product, &found);
    product->operands[0] = found.queries;
    add_operand(product, found.keys);
    for (int i = 0; i < 3 && on_tensor_cores(product); i++)
        product->operands[i] = in_aligned_rows(product->operands[i], operand_type(product));
    for (int i = 1; i < 3 && product->matmul.kernel == MATMUL_ATTENTION_CPU; i++)
        widen_beforehand(product, i);
    if (found.bias) add_operand(product, found.bias);
    product->matmul.scale = found.scale;
    product->matmul.zeroes_empty_rows = found.zeroes_empty_rows;
}

// Other GPUs

static void arrange_for_tiles(tensor product, const struct compile_options *options) {
    (void)options;
    if (product->matmul.window) align_channels(product, 4);
}

// Makes the product a sum of shallower ones, which run as a batch and keep all their digits.
static void split_depth(tensor product, int64_t deepest, const struct compile_options *options) {
    enum { VERY_DEEP = 1 << 20 };
    if (product->matmul.depth >= VERY_DEEP && !on_tensor_cores(product))
        deepest = shallow_depth(sizes_of(product), deepest);
    int64_t span = depth_of_parts(product, deepest, options->target);
    if (span >= product->matmul.depth) return;
    tensor parts = resized_product(product, 0, CEIL_DIV(product->matmul.depth, span));
    parts->matmul.whole_depth = product->matmul.depth;
    parts->matmul.depth = span;
    parts->stored = type_widened(parts->type);
    replace_node(product, sum_of_parts(parts));
}

// CLBlast

static bool suits_clblast(tensor product, const struct compile_options *options) {
    return clblast_takes(product->type) && !product->matmul.window &&
           options->matmul == CLD_MATMUL_CLBLAST;
}

bool has_dense_lines(const struct layout *operand, int along, int across) {
    return operand->strides[along] == 1 && operand->strides[across] >= operand->shape.dims[along];
}

static void arrange_for_clblast(tensor product, const struct compile_options *options) {
    (void)options;
    for (int i = 0; i < 2; i++) {
        struct layout layout;
        int64_t stride;
        memory_of(product->operands[i], &layout);
        bool lines = has_dense_lines(&layout, COLUMN_AXIS, ROW_AXIS) ||
                     has_dense_lines(&layout, ROW_AXIS, COLUMN_AXIS);
        if (!lines || !batch_stride(&layout, &stride))
            product->operands[i] = unary(COPY, product->operands[i]);
    }
}

// The first that suits is taken, unless a measurement says otherwise.
static const struct candidate {
    enum matmul_kernel kernel;
    bool (*suits)(tensor product, const struct compile_options *options);
    void (*arrange)(tensor product, const struct compile_options *options);
    int64_t deepest; // Beyond this a work-group takes too long, or its sums lose too many digits.
    bool has_tiles;
    int turned_run; // The channels that it reads at once of turned windows. 0 if it cannot.
} candidates[] = {
    {MATMUL_CLBLAST, suits_clblast, arrange_for_clblast, 1 << 15},
    {MATMUL_DEPTHWISE, is_depthwise, arrange_for_depthwise, 1 << 11},
    {MATMUL_ATTENTION_CPU, suits_attention_cpu, arrange_for_attention, 1 << 16},
    {MATMUL_ATTENTION_VECTOR, suits_attention_vector, arrange_for_attention, 1 << 17},
    {MATMUL_ATTENTION_MMA, suits_attention_mma, arrange_for_attention, 1 << 17},
    {MATMUL_VECTOR, has_few_rows, arrange_for_vector, 1 << 17},
    {MATMUL_WGMMA, suits_wgmma, arrange_for_tensor_cores, 1 << 15, true, 8},
    {MATMUL_MMA, suits_mma, arrange_for_tensor_cores, 1 << 15},
    {MATMUL_CPU, suits_cpu, arrange_for_cpu, 1 << 15},
    {MATMUL_TILED, NULL, arrange_for_tiles, 1 << 14, true, 4}, // It suits everything.
};

// Keeps the leading `bits` bits.
static int64_t rounded(int64_t size, int bits) {
    int dropped = MAX(ilogb((double)size) + 1 - bits, 0);
    return llround(ldexp((double)size, -dropped)) << dropped;
}

// Columns and depth are mostly those of weights, which come in few sizes and so can be kept finer.
static int measured_choice(tensor product, const struct compile_options *options) {
    if (options->matmul != CLD_MATMUL_AUTO || !options->choose || product->constant ||
        is_filter_gradient(product))
        return CHOICE_DEFAULT;
    struct product_sizes sizes = sizes_of(product);
    int bits = sizes.batches == 1 ? 4 : 1;
    struct product_kind kind = {on_tensor_cores(product) ? CLD_F16 : product->type,
                                product->matmul.kernel,
                                {rounded(sizes.batches, 1), rounded(sizes.rows, 2),
                                 rounded(sizes.columns, bits),
                                 ROUND_UP(rounded(sizes.depth, bits), 8)}};
    return options->choose(options->context, &kind);
}

static void assign(tensor product, const struct candidate *candidate,
                   const struct compile_options *options) {
    product->matmul.kernel = candidate->kernel;
    int choice = candidate->has_tiles ? measured_choice(product, options) : CHOICE_DEFAULT;
    if (choice == CHOICE_CLBLAST && !product->matmul.window &&
        product->matmul.depth <= candidates[0].deepest) {
        assign(product, &candidates[0], options);
        return;
    }
    candidate->arrange(product, options);
    if (!candidate->has_tiles) return;
    product->matmul.tile = choose_tile(product, options->target, choice);
    split_depth(product, candidate->deepest, options);
}

static bool fuses_attention(const struct candidate *candidate) {
    return candidate->arrange == arrange_for_attention;
}

// Attention over too many keys is left as two products, which can be cut.
static const struct candidate *candidate_for(tensor product,
                                             const struct compile_options *options) {
    const struct candidate *candidate = candidates;
    while ((fuses_attention(candidate) && product->matmul.depth > candidate->deepest) ||
           (candidate->suits && !candidate->suits(product, options)))
        candidate++;
    return candidate;
}

// The kernels with tiles take the depth of a single product in parts by themselves.
static void limit_depth(tensor product, const struct candidate *candidate,
                        const struct compile_options *options) {
    (void)options;
    if (product->matmul.depth > candidate->deepest &&
        !(candidate->has_tiles && can_run_in_parts(product)))
        split_deep_product(product, candidate->deepest);
}

static void rewrite_filter_gradient(tensor product, const struct candidate *candidate,
                                    const struct compile_options *options) {
    (void)options;
    if (candidate->turned_run) align_turned_windows(product, candidate->turned_run);
    else turn_windows_back(product);
}

static void assign_attention(tensor product, const struct candidate *candidate,
                             const struct compile_options *options) {
    if (fuses_attention(candidate)) assign(product, candidate, options);
}

static bool visit_products(struct compilation *compilation, __typeof__(assign) *visit) {
    for (size_t n = 0; n < compilation->order.count; n++) {
        tensor product = compilation->order.items[n];
        if (product->primitive != MATMUL || product->matmul.kernel) continue;
        if (visit == rewrite_filter_gradient && !is_filter_gradient(product)) continue;
        compilation->graph->label = product->label;
        visit(product, candidate_for(product, compilation->options), compilation->options);
    }
    return true;
}

bool rewrite_filter_gradients(struct compilation *compilation) {
    return visit_products(compilation, rewrite_filter_gradient);
}
bool fuse_attention(struct compilation *compilation) {
    return visit_products(compilation, assign_attention);
}
bool split_deep_products(struct compilation *compilation) {
    return visit_products(compilation, limit_depth);
}
bool select_templates(struct compilation *compilation) {
    return visit_products(compilation, assign);
}
