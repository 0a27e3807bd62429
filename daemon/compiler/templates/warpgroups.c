#include "daemon/compiler/templates/warpgroups.h"

#include "daemon/compiler/templates/tiling.h"

void launch_warpgroups(struct writer *writer, const struct node *product, int64_t most_parts) {
    enum { GRAIN = 64 };
    const struct tile *tile = product->matmul.tile;
    struct product_sizes sizes = sizes_of(product);
    int64_t spare =
        writer->planner->target->compute_units / tiles_in(sizes, tile->height, tile->width);
    // Constants are computed beside the jobs, and so may not use the jobs' counters.
    int64_t parts = product->constant || sizes.batches > 1 ? 1 : MAX(MIN(spare, most_parts), 1);
    int64_t span = ROUND_UP(CEIL_DIV(sizes.depth, parts), GRAIN);
    sizes.batches *= CEIL_DIV(sizes.depth, span);
    launch_tiles(writer, sizes, tile->height, tile->width, (size_t)2 * tile->height);
    define_number(writer, "HEIGHT", tile->height);
    define_number(writer, "WIDTH", tile->width);
    define_number(writer, "SPLIT", parts > 1);
    if (parts > 1) {
        pass_index(writer, "span", span);
        pass_scratch(writer, "partials", writer->launch.groups * tile->height * tile->width);
        pass_counters(writer);
    }
}
