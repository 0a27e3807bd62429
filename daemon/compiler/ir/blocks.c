#include "daemon/compiler/ir/blocks.h"

#include "daemon/compiler/ir/product.h"
#include "daemon/compiler/ir/validator.h"

// These two must match the structs in kernels/common/blocks.cl.

static int64_t run_bytes(const struct block_format *format) {
    return format->bits * RUN_LENGTH / 8 + format->sub_blocks * (1 + format->has_offsets);
}

static int64_t block_bytes(const struct block_format *format) {
    if (format->bits == 16) return 0;
    return (int64_t)type_size(format->scale_type) * (1 + format->has_offsets) +
           format->has_zero_points;
}

struct shape packed_shape(const struct block_matrix *matrix) {
    const struct block_format *format = &matrix->format;
    int64_t runs = runs_in(matrix), blocks = CEIL_DIV(runs * RUN_LENGTH, format->block_size);
    return SHAPE(1, 1, 1, panels_in(matrix),
                 PANEL_LINES * (runs * run_bytes(format) + blocks * block_bytes(format)));
}

static tensor packed_matrix(struct block_matrix matrix, tensor *sources, size_t count,
                            cld_type type) {
    struct graph *graph = sources[0]->graph;
    if (type_widened(type) != CLD_F32)
        graph_refute(graph, "blocks decode to f32, f16 or bf16, not %s", type_name(type));
    if (!matrix.lines || !matrix.depth)
        return literal(graph, type, SHAPE(matrix.lines, matrix.depth), NULL);
    struct node draft = {.primitive = PACK_BLOCKS,
                         CLD_U8,
                         .shape = packed_shape(&matrix),
                         sources,
                         count,
                         .blocks = arena_duplicate(&graph->arena, &matrix, sizeof matrix)};
    return dequantize(graph_add(graph, &draft), NULL, type);
}

tensor gguf_matrix(tensor bytes, const struct block_format *format, cld_type type) {
    if (layout_in_memory(bytes).strides[1] != 1) bytes = unary(COPY, bytes);
    int64_t depth = size_of(bytes, 1) / format->gguf_bytes * format->block_size;
    return packed_matrix((struct block_matrix){*format, size_of(bytes, 0), depth}, &bytes, 1, type);
}

tensor scaled_matrix(tensor codes, tensor scales, tensor zero_points, struct block_format format,
                     cld_type type) {
    format.scale_type = scales->type == CLD_F16 ? CLD_F16 : CLD_F32;
    format.has_zero_points = zero_points;
    tensor sources[] = {codes, cast(scales, format.scale_type), zero_points};
    return packed_matrix((struct block_matrix){format, size_of(codes, 0), size_of(codes, 1)},
                         sources, zero_points ? 3 : 2, type);
}

void dequantize_on_host(const struct node *matrix, union scalar *elements) {
    const struct node *packed = matrix->operands[0];
    const struct block_format *format = &packed->blocks->format;
    int64_t depth = packed->blocks->depth, blocks = CEIL_DIV(depth, format->block_size);
    for (int64_t i = 0; i < count_of(matrix); i++) {
        int64_t block = i / depth * blocks + i % depth / format->block_size;
        int64_t zero_point =
            format->has_zero_points ? packed->operands[2]->known[block].whole : format->zero_point;
        elements[i].real = (double)(packed->operands[0]->known[i].whole - zero_point) *
                           packed->operands[1]->known[block].real;
    }
}

tensor dequantize(tensor blocks, tensor lines, cld_type type) {
    struct shape shape = lines ? lines->shape : SHAPE(blocks->blocks->lines);
    append_dim(blocks->graph, &shape, blocks->blocks->depth);
    struct node draft = {
        .primitive = DEQUANTIZE,
        type,
        .shape = SHAPE(lines ? count_of(lines) : blocks->blocks->lines, blocks->blocks->depth),
        (tensor[]){blocks, lines ? flatten(lines) : NULL},
        lines ? 2 : 1};
    return reshape(graph_add(blocks->graph, &draft), shape);
}

tensor blocks_of_product(const struct node *product) {
    struct layout layout;
    tensor matrix = memory_of(product->operands[1], &layout);
    if (!is_block_matrix(matrix) || product->matmul.window || batch_count(product) != 1)
        return NULL;
    int64_t lines = size_of(matrix, 0), depth = size_of(matrix, 1);
    struct layout whole = {SHAPE(1, 1, 1, depth, lines),
                           {[ROW_AXIS] = depth > 1, [COLUMN_AXIS] = lines > 1 ? depth : 0}};
    return layout_equal(&layout, &whole) ? matrix->operands[0] : NULL;
}

// Invariants

static bool is_matrix(const struct node *x, cld_type type, int64_t lines, int64_t length) {
    return x->type == type && shape_equal(&x->shape, &SHAPE(lines, length));
}

static const char *check_packing(const struct node *node) {
    const struct block_matrix *matrix = node->blocks;
    const struct block_format *format = &matrix->format;
    struct shape shape = packed_shape(matrix);
    REQUIRE(node->type == CLD_U8 && shape_equal(&node->shape, &shape),
            "it is not the bytes of its matrix once packed");
    REQUIRE(node->operand_count == (format->gguf_bytes ? 1U : 2U + format->has_zero_points),
            "it has the wrong number of operands");
    int64_t lines = matrix->lines, blocks = CEIL_DIV(matrix->depth, format->block_size);
    struct node *const *sources = node->operands;
    bool fits =
        format->gguf_bytes
            ? is_matrix(sources[0], CLD_U8, lines, blocks * format->gguf_bytes)
            : is_matrix(sources[0], CLD_U8, lines, matrix->depth) &&
                  is_matrix(sources[1], format->scale_type, lines, blocks) &&
                  (!format->has_zero_points || is_matrix(sources[2], CLD_U8, lines, blocks));
    return fits ? NULL : "an operand has the wrong type or shape";
}

const char *check_block_primitive(const struct node *node) {
    if (node->primitive == PACK_BLOCKS) return check_packing(node);
    REQUIRE(node->operand_count <= 2, "it has the wrong number of operands");
    REQUIRE(node->operands[0]->primitive == PACK_BLOCKS, "its operand is not packed blocks");
    const struct block_matrix *matrix = node->operands[0]->blocks;
    const struct node *lines = node->operand_count == 2 ? node->operands[1] : NULL;
    REQUIRE(!lines || (lines->type == CLD_I64 && lines->shape.rank == 1),
            "its lines are not a list of i64");
    REQUIRE(type_widened(node->type) == CLD_F32 &&
                is_matrix(node, node->type, lines ? count_of(lines) : matrix->lines, matrix->depth),
            "it is not the floats of its lines");
    return NULL;
}
