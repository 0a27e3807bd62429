#include "daemon/passes/products.h"

#include <math.h>

#include "daemon/graph/builder.h"

static int64_t batch_count(tensor x) { return shape_count_over(&x->shape, AXES(0, BATCH_AXES)); }

bool batch_stride(const struct layout *operand, int64_t *stride) {
    struct layout batches = *operand;
    batches.shape.rank = BATCH_AXES;
    batches = layout_simplify(&batches);
    *stride = batches.strides[0];
    return batches.shape.rank <= 1 && *stride >= 0;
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

// CPU

static void arrange_for_cpu(tensor product, const struct compile_options *options) {
    cld_type type = type_widened(product->type);
    int64_t lanes = MIN(options->target->vector_bytes / (int64_t)type_size(type), 16);
    int64_t columns = size_of(product, COLUMN_AXIS);
    int64_t vectors = options->target->vector_bytes >= 64 ? 4 : 3;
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

// Its tiles are large, so a small product would leave most of the device idle.
static bool suits_wgmma(tensor product, const struct compile_options *options) {
    int64_t columns = size_of(product, COLUMN_AXIS);
    int64_t tiles =
        batch_count(product) * CEIL_DIV(size_of(product, ROW_AXIS), 128) * CEIL_DIV(columns, 256);
    return suits_mma(product, options) && options->target->nvidia_capability == 90 &&
           columns > 128 && tiles * 3 >= options->target->compute_units;
}

static bool can_be_stored_narrow(tensor x) {
    return x->primitive >= COPY && x->primitive <= MATMUL && !x->is_result;
}

// The kernels copy 16 bytes at a time along the depth. A value that is computed in such a layout is
// stored in 16 bits to begin with, for all its readers; any other is packed.
static tensor in_aligned_rows(tensor x, cld_type type) {
    struct layout layout;
    tensor memory = memory_of(x, &layout);
    int64_t depth = size_of(x, COLUMN_AXIS), misfit = depth | layout.offset;
    for (int i = 0; i < COLUMN_AXIS; i++)
        if (size_of(x, i) > 1) misfit |= layout.strides[i];
    if (misfit % 8 || layout.strides[COLUMN_AXIS] != 1 ||
        (memory->stored != type && !can_be_stored_narrow(memory)))
        return packed(x, type, 0, size_of(x, ROW_AXIS), ROUND_UP(depth, 8));
    memory->stored = type;
    return x;
}

static void arrange_for_tensor_cores(tensor product, const struct compile_options *options) {
    (void)options;
    cld_type type = product->type == CLD_BF16 ? CLD_BF16 : CLD_F16;
    product->operands[0] = in_aligned_rows(product->operands[0], type);
    product->operands[1] = in_aligned_rows(transpose(product->operands[1]), type);
}

// CLBlast

static int32_t rounded_log2(int64_t size) { return (int32_t)lround(log2((double)size)); }

static bool suits_clblast(tensor product, const struct compile_options *options) {
    if (product->type != CLD_F32 && product->type != CLD_F64) return false;
    if (options->matmul != CLD_MATMUL_AUTO) return options->matmul == CLD_MATMUL_CLBLAST;
    if (!options->prefers_clblast || product->constant || suits_mma(product, options)) return false;
    struct product_kind kind = {
        product->type, rounded_log2(batch_count(product)), rounded_log2(size_of(product, ROW_AXIS)),
        rounded_log2(size_of(product, COLUMN_AXIS)), rounded_log2(product->matmul.depth)};
    return options->prefers_clblast(options->context, &kind);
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

// The first that suits is taken.
static const struct candidate {
    enum matmul_kernel kernel;
    bool (*suits)(tensor product, const struct compile_options *options);
    void (*arrange)(tensor product, const struct compile_options *options);
} candidates[] = {
    {MATMUL_CLBLAST, suits_clblast, arrange_for_clblast},
    {MATMUL_WGMMA, suits_wgmma, arrange_for_tensor_cores},
    {MATMUL_MMA, suits_mma, arrange_for_tensor_cores},
    {MATMUL_CPU, suits_cpu, arrange_for_cpu},
    {MATMUL_TILED}, // It suits everything, and reads any strides.
};

void choose_product_kernels(const node_list *order, const struct compile_options *options) {
    for (size_t n = 0; n < order->count; n++) {
        tensor product = order->items[n];
        if (product->primitive != MATMUL) continue;
        const struct candidate *candidate = candidates;
        while (candidate->suits && !candidate->suits(product, options)) candidate++;
        product->graph->label = product->label;
        product->matmul.kernel = candidate->kernel;
        if (candidate->arrange) candidate->arrange(product, options);
    }
}
