// The products of a hidden state with the recurrent weights, for both recurrent kernels of GPUs.
//
// A work-group of ITEMS computes one panel of UNITS units of the SIZE. Its work-items share each
// unit's sums in PARTS: a part takes every PARTS-th element of the state. A work-item keeps its
// first HELD weights of each gate in registers, and reads any others in each step.
#include "common/recurrence.cl"

#define PARTS (ITEMS / UNITS)
#define DEPTH (CEIL_DIV(SIZE, 4 * PARTS) * 4) // Of a part.
#define OWN_UNIT ((int)get_local_id(0) % UNITS)
#define OWN_PART ((int)get_local_id(0) / UNITS)
#define EACH_GATE FOR_UNROLLED (int gate = 0; gate < GATES; gate++)

#define RECURRENT_KERNEL                                                                           \
    kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void run(KERNEL_PARAMETERS)

// A hidden state in local memory has STATE_VECTORS, each with four elements of one part. The
// elements from SIZE on are zeros.
#define STATE_VECTORS (DEPTH / 4 * PARTS)
#define STATE_LOADS CEIL_DIV(4 * STATE_VECTORS, ITEMS) // By each work-item.

INLINE local float *element_of(local float4 *state, uint k) {
    uint part = k % PARTS, depth = k / PARTS;
    return (local float *)(state + depth / 4 * PARTS + part) + depth % 4;
}

INLINE void set_state(local float4 *state, uint k, float value) {
    if (k < 4 * STATE_VECTORS) *element_of(state, k) = value;
}

// The work-item's weight of each gate. `panel` is [gates][SIZE][UNITS].
INLINE float4 weights_at(global const float *panel, index gate_stride, int depth) {
    float weights[4] = {0};
    if (depth * PARTS + OWN_PART < SIZE)
        EACH_GATE weights[gate] = panel[gate * gate_stride + depth * ITEMS + get_local_id(0)];
    return (float4)(weights[0], weights[1], weights[2], weights[3]);
}

#define HOLD_WEIGHTS(held)                                                                         \
    float4 held[HELD];                                                                             \
    FOR_UNROLLED (int depth = 0; depth < HELD; depth++)                                            \
    held[depth] = weights_at(weights, weights_2, depth)

// The work-item's part of the sum of each gate.
INLINE float4 partial_sums(const float4 *held, global const float *panel, index gate_stride,
                           local const float4 *state) {
    float4 sums = 0;
#define ADD_FOUR(weight)                                                                           \
    {                                                                                              \
        float4 four = state[depth / 4 * PARTS + OWN_PART];                                         \
        sums += four.x * weight(depth);                                                            \
        sums += four.y * weight(depth + 1);                                                        \
        sums += four.z * weight(depth + 2);                                                        \
        sums += four.w * weight(depth + 3);                                                        \
    }
#define IN_REGISTERS(depth) held[depth]
#define IN_MEMORY(depth) weights_at(panel, gate_stride, depth)
    FOR_UNROLLED (int depth = 0; depth < HELD; depth += 4) ADD_FOUR(IN_REGISTERS)
#pragma unroll 2
    for (int depth = HELD; depth < DEPTH; depth += 4) ADD_FOUR(IN_MEMORY)
    return sums;
}

// The sums of the work-item's unit, from the `partial` sums of all work-items.
INLINE float4 total_sums(local const float4 *partial) {
    float4 sums = partial[OWN_UNIT];
    FOR_UNROLLED (int part = 1; part < PARTS; part++) sums += partial[part * UNITS + OWN_UNIT];
    return sums;
}

// Returns the unit's next hidden state.
INLINE float finish_unit(float4 sums, const float *wx, const float *biases, float hidden,
                         float *cell) {
    float rh[4] = {sums.x, sums.y, sums.z, sums.w};
    EACH_GATE rh[gate] += biases[gate];
    return next_hidden(wx, rh, hidden, cell);
}

#define READ_INPUTS(wx, time, row, unit)                                                           \
    EACH_GATE wx[gate] = READ(x, (time)*x_1 + (row)*x_3 + (gate * SIZE + (unit)) * x_4)
#define READ_BIASES(biases, unit)                                                                  \
    EACH_GATE biases[gate] = READ(bias, (gate * SIZE + (unit)) * bias_2)
