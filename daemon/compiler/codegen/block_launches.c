#include "daemon/compiler/codegen/block_launches.h"

#include "daemon/compiler/ir/blocks.h"

void pass_block_format(struct writer *writer, const struct node *blocks) {
    const struct block_format *format = &blocks->blocks->format;
    bool has_halves = format->sub_blocks == 2 || format->block_size == SMALLEST_BLOCK;
    define_number(writer, "BITS", format->bits);
    define(writer, "TYPE_scales", type_name(format->scale_type));
    define_number(writer, "SCALE_BYTES", (int64_t)type_size(format->scale_type));
    define_number(writer, "ZERO_POINT", format->zero_point);
    define_number(writer, "ZERO_POINTS", format->has_zero_points);
    define_number(writer, "OFFSETS", format->has_offsets);
    define_number(writer, "SUB_BLOCKS", format->sub_blocks);
    define_number(writer, "PARTS", has_halves ? 2 : 1);
    pass_index(writer, "runs", runs_in(blocks->blocks));
    pass_index(writer, "block_shift", __builtin_ctzll(format->block_size));
    pass_index(writer, "panel_bytes", blocks->shape.dims[COLUMN_AXIS]);
    writer->accessed |= 1U << CLD_U8 | 1U << CLD_I8 | 1U << CLD_U32 | 1U << format->scale_type;
}

void count_decoding(struct writer *writer, int64_t count) {
    enum { FLOPS_EACH = 8 };
    // A CPU is as slow at one number as at a vector.
    int lanes = is_cpu(writer->planner->target) && writer->lanes == 1 ? 16 : 1;
    writer->launch.slow_flops += (double)count * FLOPS_EACH * lanes;
}

void write_pack_blocks(struct planner *planner, const struct group *group) {
    static const char *const names[] = {"codes", "given_scales", "zero_points"};
    const struct node *node = group->result;
    const struct block_matrix *matrix = node->blocks;
    struct writer writer;
    writer_init(&writer, planner, group, "pack blocks");
    for (size_t i = 0; i < node->operand_count && i < LENGTH(names); i++)
        pass_operand(&writer, names[i], node->operands[i]);
    pass_result(&writer, 0);
    pass_block_format(&writer, node);
    define_number(&writer, "FROM_GGUF", matrix->format.gguf_bytes > 0);
    pass_index(&writer, "lines", matrix->lines);
    pass_index(&writer, "depth", matrix->depth);
    count_decoding(&writer, matrix->lines * matrix->depth);
    launch_items(&writer,
                 panels_in(matrix) * runs_in(matrix) * (is_cpu(planner->target) ? 1 : PANEL_LINES));
    writer_finish(&writer, "common/pack_blocks.cl");
}

void write_dequantize(struct planner *planner, const struct group *group) {
    enum { CPU_RUNS = 256, GPU_RUNS = 4 };
    const struct node *node = group->result;
    const struct target *target = planner->target;
    struct writer writer;
    writer_init(&writer, planner, group, "dequantize");
    const struct block_matrix *matrix = node->operands[0]->blocks;
    pass_buffer(&writer, "packed", node->operands[0], 0);
    pass_block_format(&writer, node->operands[0]);
    define_number(&writer, "GATHERS", node->operand_count == 2);
    if (node->operand_count == 2) pass_operand(&writer, "chosen", node->operands[1]);
    pass_result(&writer, 0);
    int64_t rows = node->shape.dims[0];
    pass_index(&writer, "lines", matrix->lines);
    pass_index(&writer, "rows", rows);
    pass_index(&writer, "depth", matrix->depth);
    count_decoding(&writer, count_of(node));
    int runs = is_cpu(target) ? CPU_RUNS : MIN(GPU_RUNS, target->max_group_size);
    int height = is_cpu(target) ? 1 : MIN(PANEL_LINES, target->max_group_size / runs);
    define_number(&writer, "TILE_ROWS", height);
    define_number(&writer, "TILE_RUNS", runs);
    launch_tiles(&writer, (struct product_sizes){1, rows, runs_in(matrix)}, height, runs,
                 is_cpu(target) ? 1 : height * runs);
    writer_finish(&writer, "common/dequantize.cl");
}
