#include "daemon/compiler/templates/warpgroups.h"

#include "daemon/compiler/templates/tiling.h"

// Constants are computed beside the jobs, and may use no counter.
bool can_join_parts(const struct node *product) {
    return !product->constant && batch_count(product) == 1;
}

// A lone warpgroup keeps too few bytes under way to read at the memory's rate, so three share a
// compute unit if each still has a long part.
int64_t part_count(const struct node *product, const struct tile *tile, int64_t units,
                   int64_t most_parts) {
    enum { SHARERS = 3, LONG_PART = 1024, MOST_LONG_PARTS = 8 };
    struct product_sizes sizes = sizes_of(product);
    int64_t tiles = tiles_in(sizes, tile->height, tile->width);
    if (!can_join_parts(product) || tiles > units) return 1; // There is a counter for each unit.
    int64_t parts = MAX(MIN(units / tiles, most_parts), 1);
    int64_t long_parts =
        MIN(MIN(SHARERS * units / tiles, sizes.depth / LONG_PART), MOST_LONG_PARTS);
    return tile->height == 64 ? MAX(parts, long_parts) : parts;
}

void launch_warpgroups(struct writer *writer, const struct node *product, int slices,
                       int64_t parts) {
    enum { GRAIN = 64 };
    const struct tile *tile = product->matmul.tile;
    struct product_sizes sizes = sizes_of(product);
    int64_t span = ROUND_UP(CEIL_DIV(sizes.depth, parts), GRAIN);
    sizes.batches *= CEIL_DIV(sizes.depth, span);
    launch_tiles(writer, sizes, tile->height, tile->width, (size_t)2 * tile->height * slices);
    define_number(writer, "HEIGHT", tile->height);
    define_number(writer, "WIDTH", tile->width);
    define_number(writer, "SLICES", slices);
    define_number(writer, "SPLIT", parts > 1);
    if (parts > 1) {
        pass_index(writer, "span", span);
        pass_scratch(writer, "partials", writer->launch.groups * tile->height * tile->width);
        pass_counters(writer);
    }
}
