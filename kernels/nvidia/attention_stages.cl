// Blocks of keys and values that are copied as they lie, in the background, to STAGES stages of
// local memory. See flash_attention.cl.
//
// The file that includes this one defines where a chunk of 16 bytes of a row lies in a block
// (KEY_PLACE, VALUE_PLACE), the sizes of the blocks (KEY_BYTES, VALUE_BYTES), and what makes the
// copies visible to its instructions (AFTER_COPIES).
#define STAGE_BYTES (KEY_BYTES + VALUE_BYTES)
#define BLOCKS_BYTES (STAGES * STAGE_BYTES)
#define PER_CHUNK ((int)(16 / sizeof *keys))
// The work-items that copy one row, and the rows that they all copy at once.
#define ACROSS (FEATURES <= 4 * PER_CHUNK && HEAD <= 4 * PER_CHUNK ? 4 : 8)
#define PASS (ITEMS / ACROSS)
#define OWN_LINE ((int)((uint)get_local_id(0) / ACROSS))
#define OWN_CHUNK ((int)((uint)get_local_id(0) % ACROSS))

struct blocks {
    uint base;
    uint keys, values;                         // Of the present block.
    global const uchar *next_key, *next_value; // The next chunks that this work-item copies.
    index page;                                // Of its SHARED_KEY of the next block.
};

#define OWN_CHUNK_OF(x, at) ((global const uchar *)(x + ((at) + OWN_CHUNK * PER_CHUNK)))

#if PAGE
// The work-items that copy a row share the lookups of all their rows, one pass each. They look a
// block ahead, so that no copy waits for the page table.
#define SHARED_KEY(first, end)                                                                     \
    max(min(first + KEY_IN_ROW(OWN_CHUNK % CEIL_DIV(BLOCK, PASS) * PASS) + KEY_IN_ROW(OWN_LINE),   \
            end - 1),                                                                              \
        0)
#define LOOK_UP(first, end) blocks->page = pages[QUOTIENT(SHARED_KEY(first, end), PAGE) * pages_1]

INLINE index of_pass(PARAMETERS, index offset, int pass) {
    uint words[2] = {offset, (long)offset >> 32};
    FOR_UNROLLED (int n = 0; n < sizeof offset / 4; n++)
        asm volatile("shfl.sync.idx.b32 %0, %0, %1, %2, -1;"
                     : "+r"(words[n])
                     : "r"(pass), "r"((32 - ACROSS) << 8 | 31));
    return upsample(words[1], words[0]);
}
#endif

// Starts copying a row of `width` elements to room for `padded`. A chunk of no bytes is not read,
// and becomes zeros.
#define FETCH_ROW(from, width, padded, to, PLACE)                                                  \
    FOR_UNROLLED (int c = 0; c < padded / PER_CHUNK; c += ACROSS)                                  \
        if (c + ACROSS <= padded / PER_CHUNK || c + OWN_CHUNK < padded / PER_CHUNK)                \
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(                            \
                     to + PLACE(OWN_LINE, OWN_CHUNK) + PLACE(i, c)),                               \
                 "l"(from + 16 * c),                                                               \
                 "r"(real & (OWN_CHUNK * PER_CHUNK < width - c * PER_CHUNK) ? 16 : 0))

// Starts copying the next block of keys and values, from `first` on, with zeros from `end` on.
INLINE void fetch(PARAMETERS, struct blocks *blocks, uint stage, int first, int end) {
#if PAGE
    index page = clamp(blocks->page, (index)0, last_page),
          slot = (uint)SHARED_KEY(first, end) % PAGE;
    index key_at = page * keys_0 + slot * keys_3, value_at = page * b_0 + slot * b_3;
    LOOK_UP(first + BLOCK, end);
#endif
    FOR_UNROLLED (int i = 0; i < BLOCK; i += PASS) {
        if (first >= end || (BLOCK < PASS && OWN_LINE >= BLOCK)) break;
        bool real = KEY_IN_ROW(OWN_LINE) < end - first - KEY_IN_ROW(i);
#if PAGE
        blocks->next_key = OWN_CHUNK_OF(keys, of_pass(ARGUMENTS, key_at, i / PASS));
        blocks->next_value = OWN_CHUNK_OF(b, of_pass(ARGUMENTS, value_at, i / PASS));
#endif
        FETCH_ROW(blocks->next_key, features, FEATURES, stage, KEY_PLACE);
        FETCH_ROW(blocks->next_value, columns, HEAD, stage + KEY_BYTES, VALUE_PLACE);
        long step = (KEY_IN_ROW(min(i + PASS, BLOCK)) - KEY_IN_ROW(i)) * (long)sizeof *keys;
        blocks->next_key += step * keys_3, blocks->next_value += step * b_3;
    }
    COMMIT_COPIES;
}

INLINE void start_blocks(PARAMETERS, struct blocks *blocks, uint base, int first, int end) {
    blocks->base = base, blocks->keys = base + (STAGES - 1) * STAGE_BYTES;
#if PAGE
    LOOK_UP(first, end);
#else
    int key = first + KEY_IN_ROW(OWN_LINE);
    blocks->next_key = OWN_CHUNK_OF(keys, key * keys_3),
    blocks->next_value = OWN_CHUNK_OF(b, key * b_3);
#endif
#pragma unroll 1
    for (int i = 0; i < STAGES - 1; i++)
        fetch(ARGUMENTS, blocks, base + i * STAGE_BYTES, first + i * BLOCK, end);
}

INLINE void await_block(PARAMETERS, struct blocks *blocks, int first, int end) {
    AWAIT_COPIES(STAGES - 2);
    AFTER_COPIES;
    barrier(CLK_LOCAL_MEM_FENCE);
    fetch(ARGUMENTS, blocks, blocks->keys, first + (STAGES - 1) * BLOCK, end);
    blocks->keys += STAGE_BYTES;
    if (blocks->keys == blocks->base + BLOCKS_BYTES) blocks->keys = blocks->base;
    blocks->values = blocks->keys + KEY_BYTES;
}
