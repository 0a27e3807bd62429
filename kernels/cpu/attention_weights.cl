// What the kernels for attention on a CPU share.
#include "common/attention.cl"

// The weights of scores from which their maximum has been taken. None is subnormal, since some
// processors take a hundred times as long to multiply by such a number.
INLINE Real weights_of(Real scores, float factor) {
    Real powers = vector_exp(scores);
    return (powers < FLT_MIN / factor ? 0.0f : powers) * factor;
}
