// Launches that bring an operand to the layout of its product's kernel.
#include "daemon/compiler/codegen/launches.h"
#include "daemon/compiler/codegen/writer.h"

void write_pack(struct planner *planner, const struct group *group) {
    enum { PANEL_DEPTH = 64, TILE = 64 };
    const struct node *pack = group->result;
    struct writer writer;
    writer_init(&writer, planner, group, "pack");
    struct layout from = pass_operand(&writer, "x", pack->operands[0]);
    int64_t batches = shape_count_over(&from.shape, AXES(0, BATCH_AXES));
    int64_t rows = from.shape.dims[ROW_AXIS], columns = from.shape.dims[COLUMN_AXIS];
    pass_result(&writer, 0);
    pass_batch_sizes(&writer, pack);
    pass_index(&writer, "rows", rows);
    pass_index(&writer, "columns", columns);
    if (pack->panel) {
        writer.lanes = lanes_for(planner->target, pack->type);
        define_number(&writer, "BLOCK", PANEL_DEPTH);
        pass_index(&writer, "panel", pack->panel);
        launch_items(&writer, batches * CEIL_DIV(rows, PANEL_DEPTH) * pack->shape.dims[ROW_AXIS]);
        writer_finish(&writer, "cpu/pack_panels.cl");
    } else if (pack->in_triples) {
        pass_index(&writer, "batches", batches);
        launch_items(&writer, count_of(pack) / 6); // Two triples each.
        writer_finish(&writer, "gpu/pack_triples.cl");
    } else {
        launch_tiles(&writer, (struct product_sizes){batches, rows, columns}, TILE, TILE, 256);
        writer_finish(&writer, "gpu/pack_rows.cl");
    }
}
