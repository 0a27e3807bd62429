// With HAS_PROLOGUE, a product's only row of `a` is not in global memory. All of a work-group's
// items must pass RUN_PROLOGUE, which computes the row into `held`. See passes/prologues.c.
#if HAS_PROLOGUE
#define RUN_PROLOGUE                                                                               \
    local Held held[STEPS * TEAM_SIZE * 4] __attribute__((aligned(16)));                           \
    local ulong scratch[SHUFFLES ? TEAM_SIZE / 32 : TEAM_SIZE];                                    \
    prologue(ARGUMENTS, 0, get_local_id(0) * 4, TEAM_SIZE, depth, scratch, held);                  \
    barrier(CLK_LOCAL_MEM_FENCE)
#define READ_HELD(n, k) PASTE(HELD_CODEC, _decode)(n, *(local PASTE(Held, n) *)(held + (k)))
#else
#define RUN_PROLOGUE
#endif
