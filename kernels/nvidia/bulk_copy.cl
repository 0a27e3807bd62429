// Hopper's copy engine, and the barriers in local memory (mbarriers) on which its copies complete.
// A barrier takes 8 bytes. It goes through phases, numbered from 0.

// A phase ends after this many arrivals.
INLINE void barrier_init(uint at, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(at), "r"(arrivals) : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

INLINE void barrier_arrive(uint at) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(at) : "memory");
}

// Arrives once the copy16s that this work-item has begun are done.
INLINE void barrier_arrive_after_copies(uint at) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(at) : "memory");
}

// Arrives, and makes the phase wait for this many bytes of copies too.
INLINE void barrier_expect(uint at, uint bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(at), "r"(bytes)
                 : "memory");
}

// Waits for the end of a phase, which may be -1. A fault of ours would fail the launch,
// and never hang the device.
INLINE void barrier_wait(uint at, int phase) {
    asm volatile("{ .reg .pred p; .reg .u32 tries; mov.u32 tries, 0;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra ended;\n"
                 "add.u32 tries, tries, 1; setp.lt.u32 p, tries, 0x400000; @p bra again; trap;\n"
                 "ended: }" ::"r"(at),
                 "r"(phase & 1)
                 : "memory");
}

// Both addresses and the size are multiples of 16.
INLINE void bulk_copy(uint to, global const void *from, uint bytes, uint barrier_at) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(to),
        "l"(from), "r"(bytes), "r"(barrier_at)
        : "memory");
}

#define SYNC_WARP asm volatile("bar.warp.sync -1;" ::: "memory")
