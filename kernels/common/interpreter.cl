// The general kernel: it runs a list of instructions once for each vector of points of a domain.
// daemon/compiler/interpreter/instructions.h describes the instructions, and the generator has
// included elements.cl and defined apply_formula. On a GPU a vector has one lane. Spare lanes
// repeat the last real one.
#include "common/interpreted_products.cl"

struct instruction {
    int operation, result, x, y, z, input, type, unused;
    long value, step, last, strides[RANK];
};

// Steps the coordinates from `first` to `end`, the last of them by `step`. False if they have all
// wrapped around to 0.
INLINE bool advance(long *coordinates, global const long *sizes, int first, int end, long step) {
    for (int axis = end - 1; axis >= first; axis--, step = 1) {
        if ((coordinates[axis] += step) < sizes[axis]) return true;
        coordinates[axis] = 0;
    }
    return false;
}

// See ranges.cl.
INLINE void widen_range(global int *range, float value) {
    int bits = as_int(value), size = bits & INT_MAX;
    range += bits >= 0;
    if (size > *range) atomic_max(range, size);
}

#define INPUT_CASE(n)                                                                              \
    case n: memory = in##n; break;

KERNEL {
    UNPACK_PARAMETERS
    global const struct instruction *program = (global const struct instruction *)code;
    global const long *sizes = program->strides;
    int along = outer_rank - 1;
    long first = GLOBAL_ID * vectors_each, coordinates[RANK];
    if (first >= vectors) return;
    long rest = first;
    for (int axis = rank - 1; axis >= 0; axis--) {
        long step = axis == along ? lanes : 1;
        long size = axis > along ? 1 : CEIL_DIV(sizes[axis], step);
        coordinates[axis] = rest % size * step;
        rest /= size;
    }

    Reals reals[REGISTERS];
    Wholes wholes[REGISTERS];
    for (long left_over = min(vectors_each, vectors - first); left_over; left_over--) {
        int count = min(sizes[along] - coordinates[along], lanes);
        for (global const struct instruction *now = program + 1; now->operation != OPERATION_STOP;
             now++) {
            int operation = now->operation, result = now->result, x = now->x, y = now->y;
            long at = now->value, stride = now->strides[along];
            if (operation >= OPERATION_POSITION && operation <= OPERATION_STORE) {
                NOT_UNROLLED for (int i = 0; i < rank; i++) at += coordinates[i] * now->strides[i];
            }
            global const uchar *memory = in0;
            if (operation == OPERATION_LOAD || operation == OPERATION_GATHER) {
                switch (now->input) { INPUTS(INPUT_CASE) }
            }

            switch (operation) {
            case OPERATION_REPEAT:
                if (advance(coordinates, sizes, outer_rank, rank, 1)) now += at;
                break;
            case OPERATION_REAL: reals[result] = as_float((uint)at); break;
            case OPERATION_WHOLE: wholes[result] = at; break;
            case OPERATION_POSITION: wholes[result] = POSITIONS(at, stride, count); break;
            case OPERATION_LOAD:
                if (IS_REAL(now->type))
                    reals[result] = load_reals(memory, now->type, at, stride, count);
                else
                    wholes[result] = gather_wholes(memory, now->type, POSITIONS(at, stride, count));
                break;
            case OPERATION_GATHER: {
                Wholes places = wholes[y] + clamp(wholes[x], 0L, now->last) * now->step;
                if (IS_REAL(now->type)) reals[result] = gather_reals(memory, now->type, places);
                else wholes[result] = gather_wholes(memory, now->type, places);
                break;
            }
            case OPERATION_WIDEN:
                FOR_LANES(count) {
                    long row = widened_length ? (at + lane * stride) / widened_length : 0;
                    widen_range((global int *)widened + 2 * row, REAL(reals[x]));
                }
                break;
            case OPERATION_STORE:
                if (IS_REAL(now->type)) store_reals(out, now->type, at, stride, count, reals[x]);
                else store_wholes(out, now->type, at, stride, count, wholes[x]);
                break;
            case OPERATION_CHECK:
                FOR_LANES(LANES) {
                    WHOLE(wholes[result]) =
                        check_index(header, first_check + at, WHOLE(wholes[x]), WHOLE(wholes[y]));
                }
                break;
            case OPERATION_WRAP_SIGNED:
                wholes[result] = AS(long)(AS(ulong)(wholes[x]) << (int)at) >> (int)at;
                break;
            case OPERATION_WRAP_UNSIGNED:
                wholes[result] = wholes[x] & as_long(ULONG_MAX >> at);
                break;
            case OPERATION_BITS_OF_REAL: wholes[result] = CONVERT(long)(AS(int)(reals[x])); break;
            case OPERATION_REAL_OF_BITS: reals[result] = AS(float)(CONVERT(uint)(wholes[x])); break;
            case OPERATION_SUM: {
                Reals term = reals[x] - reals[y], sum = reals[result] + term;
                Reals error = (sum - reals[result]) - term;
                reals[y] = fabs(error) < INFINITY ? error : (Reals)0;
                reals[result] = sum;
                break;
            }
            case OPERATION_PRODUCT:
                multiply(ARGUMENTS, FIRST(wholes[x]), FIRST(wholes[y]), FIRST(wholes[now->z]),
                         count, reals + result, wholes + result);
                break;
            case OPERATION_ATTENTION:
                reals[result] = attend(ARGUMENTS, FIRST(wholes[x]), FIRST(wholes[y]),
                                       FIRST(wholes[now->z]), count);
                break;
            default: apply_formula(operation, reals, wholes, result, x, y, now->z);
            }
        }
        advance(coordinates, sizes, 0, outer_rank, lanes);
    }
}
