// Marks all of a result as not yet written.
#include "gpu/pending.cl"

KERNEL {
    UNPACK_PARAMETERS
    if (GLOBAL_ID < count) ((global uint *)out)[GLOBAL_ID] = PENDING;
}
