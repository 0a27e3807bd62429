// The mark of a float that another work-group has yet to write. It is one of the NaNs.
#define PENDING 0xFFFFFFFFu
#define IS_PENDING(value) (as_uint(value) == PENDING)
// A result that happens to be that NaN becomes another.
#define SETTLED(value) as_float(min(as_uint(value), PENDING - 1))
