// Tensor maps, by which the copy engine (TMA) brings a box of a matrix to local memory, swizzled
// for wgmma and filled with zeros where it overhangs. OpenCL has no call that makes one, so a
// kernel makes its own maps.
#define MAP_BYTES 128

// Sets a field of the map at `at`, which is %0 in `operands`. `value` is %1.
#define SET_FIELD(field, operands, value)                                                          \
    asm volatile("//@tensormap.replace.tile." field ".shared::cta.b1024." operands ";" ::"r"(at),  \
                 value                                                                             \
                 : "memory")

// A whole warp makes the map of a matrix with `lines` lines of `length` 16-bit elements, and boxes
// of `box_lines` lines of 64. `draft` is MAP_BYTES of local memory.
INLINE void make_map(global uchar *map, local uint *draft, global const void *matrix, uint lines,
                     uint length, ulong stride, uint box_lines) {
    uint at = (uint)(size_t)draft;
    draft[get_local_id(0) % 32] = 0;
    SYNC_WARP;
    if (get_local_id(0) % 32 == 0) {
        SET_FIELD("global_address", "b64 [%0], %1", "l"(matrix));
        SET_FIELD("rank", "b32 [%0], %1", "n"(2 - 1));
        SET_FIELD("box_dim", "b32 [%0], 0, %1", "n"(64));
        SET_FIELD("box_dim", "b32 [%0], 1, %1", "r"(box_lines));
        SET_FIELD("global_dim", "b32 [%0], 0, %1", "r"(length));
        SET_FIELD("global_dim", "b32 [%0], 1, %1", "r"(lines));
        SET_FIELD("global_stride", "b64 [%0], 0, %1", "l"(2 * stride));
        SET_FIELD("element_stride", "b32 [%0], 0, %1", "n"(1));
        SET_FIELD("element_stride", "b32 [%0], 1, %1", "n"(1));
        SET_FIELD("elemtype", "b32 [%0], %1", "n"(1));     // u16
        SET_FIELD("swizzle_mode", "b32 [%0], %1", "n"(3)); // 128 bytes
    }
    SYNC_WARP;
    asm volatile("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync."
                 "aligned [%0], [%1], 128;" ::"l"(map),
                 "r"(at)
                 : "memory");
    asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(map) : "memory");
}

INLINE void copy_box(uint to, global const uchar *map, int line, int element, uint barrier_at) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%2, %3}], [%4];" ::"r"(to),
                 "l"(map), "r"(element), "r"(line), "r"(barrier_at)
                 : "memory");
}
