// Blocks of keys and values that are copied as they lie, in the background, to STAGES stages of
// local memory. See flash_attention.cl.
//
// The file that includes this one defines where a chunk of 16 bytes of a row lies in a block
// (KEY_PLACE, VALUE_PLACE), the sizes of the blocks (KEY_BYTES, VALUE_BYTES), and what makes the
// copies visible to its instructions (AFTER_COPIES).
#define STAGE_BYTES (KEY_BYTES + VALUE_BYTES)
#define BLOCKS_BYTES (STAGES * STAGE_BYTES)
#define PER_CHUNK ((int)(16 / sizeof *keys))
#define ACROSS (HEAD <= 4 * PER_CHUNK ? 4 : 8) // The work-items that copy one row.

struct blocks {
    uint base;
    uint keys, values; // Of the present block.
};

// Starts copying the block of keys and values from `first` on, with zeros from `end` on.
INLINE void fetch(PARAMETERS, uint stage, int first, int end) {
    int line = get_local_id(0) / ACROSS, place = get_local_id(0) % ACROSS;
    FOR_UNROLLED (int i = 0; i < BLOCK; i += ITEMS / ACROSS) {
        int row = i + line, wanted = first + KEY_IN_ROW(row), key = min(wanted, end - 1);
        if (first >= end || (BLOCK % (ITEMS / ACROSS) && row >= BLOCK)) break;
        global const ushort *from = (global const ushort *)(keys + KEY_AT(keys, key));
        FOR_UNROLLED (int c = 0; c < FEATURES / PER_CHUNK; c += ACROSS)
            if (c + ACROSS <= FEATURES / PER_CHUNK || c + place < FEATURES / PER_CHUNK)
                copy16(stage + KEY_PLACE(row, c + place), from, 8 * (c + place),
                       wanted < end && (c + place) * PER_CHUNK < features);
        from = (global const ushort *)(b + KEY_AT(b, key));
        FOR_UNROLLED (int c = 0; c < HEAD / PER_CHUNK; c += ACROSS)
            if (c + ACROSS <= HEAD / PER_CHUNK || c + place < HEAD / PER_CHUNK)
                copy16(stage + KEY_BYTES + VALUE_PLACE(row, c + place), from, 8 * (c + place),
                       wanted < end && (c + place) * PER_CHUNK < columns);
    }
    COMMIT_COPIES;
}

INLINE void start_blocks(PARAMETERS, struct blocks *blocks, uint base, int first, int end) {
    blocks->base = base, blocks->keys = base + (STAGES - 1) * STAGE_BYTES;
#pragma unroll 1
    for (int i = 0; i < STAGES - 1; i++)
        fetch(ARGUMENTS, base + i * STAGE_BYTES, first + i * BLOCK, end);
}

INLINE void await_block(PARAMETERS, struct blocks *blocks, int first, int end) {
    AWAIT_COPIES(STAGES - 2);
    AFTER_COPIES;
    barrier(CLK_LOCAL_MEM_FENCE);
    fetch(ARGUMENTS, blocks->keys, first + (STAGES - 1) * BLOCK, end);
    blocks->keys += STAGE_BYTES;
    if (blocks->keys == blocks->base + BLOCKS_BYTES) blocks->keys = blocks->base;
    blocks->values = blocks->keys + KEY_BYTES;
}
